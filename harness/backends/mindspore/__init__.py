"""MindSpore as a place. This module loads without MindSpore; calls that need translating are in `ops`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...core.formats import DTYPES, Array, Shape
from ...core.seam import Request, strided_view
from ...places.backend import RSTD, Convention, Kernel, as_tuple
from .. import BACKWARD, BOTH, FORWARD, Memory, Row, Rows, ZeroCopyBackend
from .training import MindSporeTraining

_REFUSALS = re.compile(
    # There is no CPU kernel for the dtypes.
    r"Select CPU operator\[\w+\] fail|Unsupported op \[\w+\] on CPU|The kernel \w+ unregistered"
    r"|Reduce does not support this kernel data type|KernelMod Init Failed: GroupNorm"
    # The same, found by the op's own checks.
    r"|must be a type of \{|the input dtype (should|must) be|GroupNorm\. input arguments' types must be"
    r"|the element of 'parameters' must be one of"
    # Calls that it refuses by design.
    r"|alpha must be 1\.0|'beta1' must be in range of \(0\.0, 1\.0\), but got 0\.0"
    r"|\[AdaptiveAvgPool2D\], the 0th dimension of x must be|'AvgPool3D', output shape's .* vector\]\{0,"
)


def _with_any_divisor(
    y: Any, *, inputs: Sequence[Any], axis: Any, keepdims: bool, correction: int
) -> tuple[Any]:
    """Its divisor is documented as n − correction, and may be negative."""
    count = inputs[0].size // max(y.size, 1)
    if not 0 < count < correction:
        return (y,)
    return (np.var(inputs[0], axis, keepdims=keepdims) * count / (count - correction),)


_GRADS = ("grad0", "grad1", "grad2")
# It keeps the norm to itself.
_WITHOUT_NORM = Convention(lambda norm, *grads, **unused: grads, _GRADS, in_storage_type=_GRADS)
# Its flag is true where ours is false.
_ALL_FINITE = Convention(
    lambda found_inf, *grads, **unused: (np.logical_not(found_inf), *grads), ("found_inf", *_GRADS)
)
# It does not count overflows.
_WITHOUT_BAD_STEPS = Convention(lambda *state, **unused: state[:2], ("scale", "good_steps"))
# The powers of β are the caller's to advance.
_WITHOUT_POWERS = Convention(lambda *state, **unused: state[:3], ("param", "moment1", "moment2"))
_OPS = "mindspore.ops"
ROWS = Rows(
    Row("abs adaptive_avg_pool2d add exp log log_softmax maximum minimum relu reshape softplus", _OPS),
    Row("sqrt tanh where", _OPS),
    Row("expand", f"{_OPS}:broadcast_to"),
    Row("subtract", f"{_OPS}:sub"),
    Row("adam_raw", convention=_WITHOUT_POWERS),
    Row("update_loss_scaling", convention=_WITHOUT_BAD_STEPS),
    # A chain of tensor ops, or a formula that is evaluated in the half type.
    Row("celu cross_entropy cumsum expm1 hardswish log1p mish mse_loss rsqrt selu sigmoid", _OPS, BOTH),
    Row("silu softmax", _OPS, BOTH),
    Row("bce_with_logits", f"{_OPS}:binary_cross_entropy_with_logits", BOTH),
    Row("linear", f"{_OPS}:dense", BOTH),
    Row("log_sigmoid", f"{_OPS}:logsigmoid", BOTH),
    Row("conv2d gelu layer_norm leaky_relu logsumexp", loose=BOTH),
    Row("var", loose=BOTH, convention=Convention(_with_any_divisor, ("y",))),
    Row("adamw momentum scatter_add sgd sparse_adam", loose=FORWARD),
    Row("check_finite_and_unscale", loose=FORWARD, convention=_ALL_FINITE),
    Row("clip_by_global_norm", loose=FORWARD, convention=_WITHOUT_NORM),
    Row("erf pow", _OPS, BACKWARD),
    Row("divide", f"{_OPS}:div", BACKWARD),
    Row("mean", loose=BACKWARD),
    # nn.Adam stores the gradient with its decay added.
    Row("adam", loose=FORWARD),
    # Forward stored the statistics in the half type.
    Row("group_norm", loose=BACKWARD, convention=replace(RSTD, in_storage_type=("mean", "rstd"))),
    # Each part of a gradient is stored, and then they are summed.
    Row("matmul max_pool2d", _OPS, BACKWARD),
    Row("multiply", f"{_OPS}:mul", BACKWARD),
    Row("embedding", loose=BACKWARD),
)


@cache
def _set_up(mindspore: Any) -> None:
    """It allows this only once."""
    mindspore.set_device("CPU")
    mindspore.device_context.cpu.op_tuning.threads_num(1)
    mindspore.runtime.dispatch_threads_num(1)
    # An error then belongs to the call that caused it.
    mindspore.runtime.launch_blocking()


class MindSporeBackend(ZeroCopyBackend):
    requires = "mindspore"
    oldest = (2, 10)
    script = f"{__name__}.script"
    training = MindSporeTraining
    float32_attributes = True
    has_one_tape = True
    conventions, loose = ROWS.conventions, ROWS.loose

    @classmethod
    def why_unavailable(cls, device: str) -> str | None:
        if find_spec("mindspore"):
            return super().why_unavailable(device)
        return (
            "mindspore is not installed, and needs NumPy 1, so give it an environment of its own: "
            "python3 -m venv ms && ms/bin/pip install mindspore ml_dtypes; "
            "then pass --python ms/bin/python, or set OPPROOF_PYTHON_MINDSPORE"
        )

    def __init__(self, device: str = "cpu", mode: str = "") -> None:
        # Otherwise it logs each exception, and dumps a graph that does not compile into the current folder.
        os.environ.setdefault("GLOG_v", "4")
        os.environ.setdefault("MS_OM_PATH", os.devnull)
        import mindspore

        super().__init__(device, mode)
        self._mindspore, self._has_tape = mindspore, False

    def kernels(self) -> Mapping[str, Kernel]:
        from .ops import KERNELS

        # Only a place asks for these. A user's own kernel keeps whatever settings its user chose.
        _set_up(self._mindspore)
        return KERNELS

    @contextmanager
    def calling(self, request: Request) -> Iterator[None]:
        try:
            yield
        finally:
            self._drop_tape()

    def view(self, memory: Memory, start: int, shape: Shape, strides: Shape, offset: int) -> Any:
        values = memory.values[start:]
        laid_out = strided_view(values, shape, strides, offset)
        # Views take another path to a kernel, so an ordinary operand must not be one.
        if laid_out.flags.c_contiguous and not offset:
            return self._mindspore.from_numpy(laid_out)
        storage = self._mindspore.from_numpy(values)
        return self._mindspore.ops.auto_generate.as_strided(storage, shape, strides, offset)

    def download(self, array: Any) -> Array | None:
        if not isinstance(array, self._mindspore.Tensor):
            return super().download(array)
        values: Array = np.asarray(array.asnumpy())
        # It registers a bfloat16 of its own with NumPy.
        return values.view(DTYPES["bfloat16"]) if array.dtype == self._mindspore.bfloat16 else values

    def declines(self, error: BaseException) -> bool:
        return super().declines(error) or bool(_REFUSALS.search(str(error)))

    def differentiate(
        self, function: Kernel, inputs: Sequence[Any], wanted: Sequence[int]
    ) -> tuple[Any, Callable[[Sequence[Any]], Sequence[Any]] | None]:
        def of_wanted(*leaves: Any) -> Any:
            given = dict(zip(wanted, leaves, strict=True))
            outputs = as_tuple(function(*(given.get(i, operand) for i, operand in enumerate(inputs))))
            return outputs if len(outputs) > 1 else outputs[0]

        self._drop_tape()
        self._has_tape = True
        returned, vjp = self._mindspore.vjp(of_wanted, *(inputs[position] for position in wanted))

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            pairs = zip(as_tuple(returned), cotangents, strict=True)
            gradients = vjp(*(self._mindspore.ops.zeros_like(y) if c is None else c for y, c in pairs))
            self._has_tape = False
            return as_tuple(gradients)

        return returned, pullback

    def _drop_tape(self) -> None:
        """A pass that raised, or was never pulled back, goes on recording. This also drops compiled ops."""
        if self._has_tape:
            from mindspore.common.api import _pynative_executor

            _pynative_executor.clear_res()
            self._has_tape = False
