"""Adam in one pass over memory."""

from functools import partial

import numpy as np

from ..dtypes import ACCUMULATOR, Array
from ..ops.optimizers import AdamScalars, compute_adam, compute_adam_raw
from .compiler import Input, Output, WideInput, flat, is_dense, kernel
from .intrinsics import narrow, widen
from .threads import launch


def _update(
    param: Array, grad: Array, moment1: Array, moment2: Array, scalars: AdamScalars
) -> tuple[Array, Array, Array]:
    state = (param, moment1, moment2)
    views = [param, grad, moment1, moment2]
    if not is_dense(param):
        # Any order of elements will do, so operands that share the parameter's layout need no copy.
        order = sorted(range(param.ndim), key=lambda axis: -param.strides[axis])
        views = [view.transpose(order) for view in views]
    buffers = [flat(view) for view in views]
    packed = np.array(scalars, ACCUMULATOR[param.dtype])
    launch(_adam(param.dtype), param.size, param.size, *buffers, packed)
    for position in (0, 2, 3):
        if not is_dense(view := views[position]):
            view[...] = buffers[position].view(view.dtype).reshape(view.shape)
    return state


adam = partial(compute_adam, np, update=_update)
adam_raw = partial(compute_adam_raw, np, update=_update)


@kernel
def _adam(
    start: int, stop: int, param: Output, grad: Input, moment1: Output, moment2: Output, scalars: WideInput
) -> None:
    beta1, beta1_complement, beta2, beta2_complement, step_size, epsilon = scalars
    # A loop from zero has no negative index to allow for, so it vectorises.
    param, grad = param[start:stop], grad[start:stop]
    moment1, moment2 = moment1[start:stop], moment2[start:stop]
    for i in range(len(param)):
        g = widen(grad[i])
        m = beta1 * widen(moment1[i]) + beta1_complement * g
        v = beta2 * widen(moment2[i]) + beta2_complement * g * g
        param[i] = narrow(widen(param[i]) - step_size * m / (np.sqrt(v) + epsilon), param)
        moment1[i] = narrow(m, moment1)
        moment2[i] = narrow(v, moment2)
