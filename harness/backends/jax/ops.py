"""The catalogue's calls, in the words of JAX and optax.

Their layers live in other libraries, so there is no group_norm, rms_norm, batch_norm, average pooling, rope
or swiglu. Nor is there a sparse or raw-form Adam, or loss scaling.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array, lax, nn
from jax import numpy as jnp

from ...places.backend import Kernel
from . import ROWS

_Operands = dict[int, Any]  # by position


def _lacks(what: str, is_needed: object) -> None:
    if is_needed:
        raise NotImplementedError(f"JAX has no {what}")


def _expand(x: Array, *, shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(x, [x.shape[i - len(shape)] if n == -1 else n for i, n in enumerate(shape)])


def _slice(x: Array, *, axis: int, start: int | None, stop: int | None, step: int) -> Array:
    index = [slice(None)] * x.ndim
    index[axis] = slice(start, stop, step)
    return x[tuple(index)]


def _gather(x: Array, index: Array, *, axis: int) -> Array:
    is_smaller = np.any(np.delete(index.shape, axis) != np.delete(x.shape, axis))
    _lacks("take_along_axis from a corner of x", is_smaller)
    return jnp.take_along_axis(x, index, axis)


def _scatter_add(x: Array, index: Array, source: Array, *, axis: int) -> Array:
    coordinates: list[Any] = list(np.indices(index.shape, np.int32, sparse=True))
    coordinates[axis] = index
    return x.at[tuple(coordinates)].add(source)


def _standardize(x: Array, axes: range, scale: Array | None, bias: Array | None, epsilon: float) -> Array:
    _lacks("norm with a scale or a bias", scale is not None or bias is not None)
    # The default algorithm is documented to cancel, and this one to be the formula of the reference.
    return nn.standardize(x, tuple(axes), epsilon=epsilon, algorithm="stable")  # type: ignore[call-arg]


def _layer_norm(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, begin_norm_axis: int
) -> Array:
    return _standardize(x, range(x.ndim)[begin_norm_axis:], scale, bias, epsilon)


def _instance_norm(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, data_layout: str
) -> Array:
    space = range(2, x.ndim) if data_layout == "NCHW" else range(1, x.ndim - 1)
    return _standardize(x, space, scale, bias, epsilon)


def _cross_entropy(
    logits: Array, labels: Array, *, ignore_index: int, reduction: str, label_smoothing: float
) -> Any:
    _lacks("loss with a reduction", reduction != "none")
    _lacks("smoothing of integer labels", label_smoothing)
    return optax.softmax_cross_entropy_with_integer_labels(
        logits, labels, axis=min(logits.ndim - 1, 1), where=labels != ignore_index
    )


def _mse_loss(x: Array, target: Array, *, reduction: str) -> Any:
    _lacks("loss with a reduction", reduction != "none")
    return optax.losses.squared_error(x, target)


def _bce_with_logits(logits: Array, target: Array, *, reduction: str) -> Any:
    _lacks("loss with a reduction", reduction != "none")
    return optax.sigmoid_binary_cross_entropy(logits, target)


def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    _lacks("product with a bias", bias is not None)
    return jnp.inner(x, weight)


def _conv2d(
    x: Array, weight: Array, bias: Array | None, *, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    _lacks("convolution with a bias", bias is not None)
    both_sides = [(pad, pad) for pad in padding]
    return lax.conv_general_dilated(x, weight, stride, both_sides, None, dilation, feature_group_count=groups)


def _max_pool2d(
    x: Array, *, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Any:
    _lacks("ceil_mode", ceil_mode)
    window, both_sides = (1, 1, *kernel_size), [(pad, pad) for pad in (0, 0, *padding)]
    y = lax.reduce_window(
        x, -np.inf, lax.max, window, (1, 1, *stride), both_sides, window_dilation=(1, 1, *dilation)
    )
    _lacks("error for a window that does not fit: the result is empty", 0 in y.shape[2:])
    return y


def _attention(
    query: Array, key: Array, value: Array, mask: Array | None, *, causal: bool, scale: float | None
) -> Array:
    _lacks("attention whose values and keys differ in width", value.shape[-1] != key.shape[-1])
    bias, seen = (None, mask) if mask is not None and mask.dtype == bool else (mask, None)
    heads_third = [operand.swapaxes(1, 2) for operand in (query, key, value)]
    y: Array = nn.dot_product_attention(
        heads_third[0], heads_third[1], heads_third[2], bias, seen, scale=scale, is_causal=causal
    )
    return y.swapaxes(1, 2)


def _stepped(optimizer: Any, param: Array, grad: Array, **slots: Any) -> tuple[Any, Any]:
    """The parameter and the state, after one step from a state that holds `slots`."""
    state = optimizer.init(param)
    updates, state = optimizer.update(grad, optax.tree.set(state, **slots), param)
    return optax.apply_updates(param, updates), state


def _descent(weight_decay: float, *hyper: Any) -> Any:
    """optax spells weight decay as a link in the chain."""
    return optax.chain(*[optax.add_decayed_weights(weight_decay)] * bool(weight_decay), optax.sgd(*hyper))


def _sgd(param: Array, grad: Array, *, lr: float, weight_decay: float) -> Any:
    return _stepped(_descent(weight_decay, lr), param, grad)[0]


def _momentum(
    param: Array,
    grad: Array,
    velocity: Array,
    *,
    lr: float,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> tuple[Array, Array]:
    param, state = _stepped(_descent(weight_decay, lr, momentum, nesterov), param, grad, trace=velocity)
    return param, optax.tree.get(state, "trace")


def _adam_step(
    make: Any,
    param: Array,
    grad: Array,
    moment1: Array,
    moment2: Array,
    *,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    **decay: float,
) -> tuple[Array, Array, Array]:
    optimizer, count = make(lr, beta1, beta2, epsilon, **decay), np.int32(step - 1)
    param, state = _stepped(optimizer, param, grad, count=count, mu=moment1, nu=moment2)
    return param, optax.tree.get(state, "mu"), optax.tree.get(state, "nu")


def _clip_by_global_norm(*grads: Array, max_norm: float) -> tuple[Array, ...]:
    clipped, _ = optax.clip_by_global_norm(max_norm).update(grads, optax.EmptyState())
    return optax.tree.norm(grads), *clipped


KERNELS: dict[str, Callable[..., Any]] = {
    **ROWS.kernels(),
    "adam": lambda *tensors, **hyper: _adam_step(optax.adam, *tensors, **hyper),
    "adamw": lambda *tensors, **hyper: _adam_step(optax.adamw, *tensors, **hyper),
    "attention": _attention,
    "bce_with_logits": _bce_with_logits,
    "cast": lambda x, *, dtype: x.astype(dtype),
    "clip_by_global_norm": _clip_by_global_norm,
    "concat": lambda *xs, axis: jnp.concatenate(xs, axis),
    "conv2d": _conv2d,
    "cross_entropy": _cross_entropy,
    "embedding": lambda weight, indices: jnp.take(weight, indices, axis=0),
    "expand": _expand,
    "gather": _gather,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "max_pool2d": _max_pool2d,
    "momentum": _momentum,
    "mse_loss": _mse_loss,
    "scatter_add": _scatter_add,
    "sgd": _sgd,
    "slice": _slice,
}


def jitted(kernel: Kernel) -> Kernel:
    """Under `jax.jit`, forward and backward. Attributes are constants of the program, as in a model."""
    return lambda *inputs, **attrs: _program(kernel, repr(attrs), tuple(attrs.items()))(*inputs)


@lru_cache(maxsize=64)
def _program(kernel: Kernel, spelling: str, attrs: tuple[tuple[str, Any], ...]) -> Kernel:
    """`spelling` tells 0 from 0.0 and False, which the cache takes for equal."""
    function = partial(kernel, **dict(attrs))
    forward = jax.jit(function)

    def remember(*primals: Any) -> tuple[Any, tuple[_Operands, _Operands]]:
        inputs = [primal and primal.value for primal in primals]
        wanted = {i: primal.value for i, primal in enumerate(primals) if primal and primal.perturbed}
        return forward(*inputs), (dict(enumerate(inputs)), wanted)

    # Training compiles jit(grad(f)), where XLA rewrites across both passes. grad(jit(f)) keeps them apart.
    @jax.jit
    def backward(remembered: tuple[_Operands, _Operands], cotangent: Any) -> tuple[Any, ...]:
        inputs, wanted = remembered

        def of_wanted(varied: Mapping[int, Any]) -> Any:
            return function(*{**inputs, **varied}.values())

        (gradients,) = jax.vjp(of_wanted, wanted)[1](cotangent)
        return tuple(gradients.get(position) for position in inputs)

    program = jax.custom_vjp(lambda *inputs: forward(*inputs))
    program.defvjp(remember, backward, symbolic_zeros=True)
    return program
