import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import ANY_RANK, AXIS_OUT_OF_RANGE, INFINITIES, INTEGERS, along_an_axis, shaped

_MODELS: dict[str, dict[str, Any]] = {
    "ResNet-50, global pooling": {**shaped("x", 8, 2048, 7, 7), "axis": (-1, -2)},
    "GPT-2, vocabulary": shaped("x", 16, 50257),
    "Llama, hidden state": shaped("x", 1, 256, 4096),
}
_RANGE = 80  # of float32, as a natural logarithm
_ONE_AXIS_MODELS = {name: call for name, call in _MODELS.items() if "axis" not in call}
_OF_NOTHING = {**AXIS_OUT_OF_RANGE, "an empty axis, which has no extreme": {"x": (2, 3, 0)}}


def _reduction(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=ANY_RANK)
    return {"x": shape, "axis": pick.axes(len(shape)), "keepdims": pick.one_of("keepdims", False, True)}


def _reduced_axes(axis: Any, rank: int) -> list[int]:
    return list(range(rank) if axis is None else np.ravel(axis) % rank)


def _not_empty(call: dict[str, Any]) -> dict[str, Any]:
    shape = call["x"]
    reduced = _reduced_axes(call["axis"], len(shape))
    return call | {"x": tuple(max(size, 1) if i in reduced else size for i, size in enumerate(shape))}


def _var(pick: Picker) -> dict[str, Any]:
    return {**_reduction(pick), "correction": pick.one_of("correction", 1, 0, 2)}


def _without_a_degree_of_freedom(x: Any, *, axis: Any, correction: int, **attrs: Any) -> dict[str, bool]:
    """The gradient is a quotient by 0, which PyTorch answers with NaN or an infinity by a rule of its own."""
    return {"dx": math.prod(x.shape[i] for i in _reduced_axes(axis, x.ndim)) <= correction}


def _argmax(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=ANY_RANK)
    axis = pick.one_of("axis", -1, None, *range(len(shape)), -len(shape)) if shape else None
    return _not_empty({"x": shape, "axis": axis, "keepdims": pick.one_of("keepdims", False, True)})


def _vector_norm(pick: Picker) -> dict[str, Any]:
    call = {**_reduction(pick), "ord": pick.one_of("ord", 2, 1, math.inf, 3)}
    return _not_empty(call) if call["ord"] == math.inf else call


def _where_order_matters(x: Any, *, axis: Any, **attrs: Any) -> dict[str, Any]:
    """Some of the factors may leave the range together, and a kernel may take just those first."""
    logs = np.log(np.where(np.isfinite(x) & (x != 0), np.abs(x), 1))
    up, down = (np.sum(np.maximum(way * logs, 0), axis=axis, keepdims=True) for way in (1, -1))
    return {"x": (up > _RANGE) | ((down > _RANGE) & ((up > 1) | np.isinf(x).any(axis=axis, keepdims=True)))}


def _as_kept(reduced: Any, x: Any, axis: Any) -> Any:
    """With the axes that `keepdims` would have kept."""
    axes = _reduced_axes(axis, x.ndim)
    return reduced.reshape([1 if i in axes else size for i, size in enumerate(x.shape)])


_over_axes = partial(Op, draw=_reduction, invalid=AXIS_OUT_OF_RANGE, models=_MODELS)
_extreme = partial(
    _over_axes,
    draw=lambda pick: _not_empty(_reduction(pick)),
    selects=True,
    invalid=_OF_NOTHING,
    exact_dtypes=INTEGERS,
)
_along_an_axis = partial(_over_axes, draw=along_an_axis, models=_ONE_AXIS_MODELS)
_position = partial(
    _along_an_axis,
    draw=_argmax,
    roles={"y": "index"},
    differentiable=(),
    invalid=_OF_NOTHING,
    exact_dtypes=INTEGERS,
)
# At +∞, subtracting the peak makes the whole row NaN, and subtracting the log-sum only that element.
_of_logits = partial(_along_an_axis, unspecified_where=lambda x, axis: {"x": x == np.inf})

OPS = (
    _over_axes(reference.sum, exact_dtypes=INTEGERS, widens=True),
    _over_axes(reference.mean),
    _extreme(reference.max),
    _extreme(reference.min),
    _over_axes(
        reference.logsumexp,
        backward_from_output=lambda cotangent, y, x, axis, keepdims: (
            _as_kept(cotangent, x, axis) * np.exp(x - _as_kept(y, x, axis))
        ),
    ),
    _over_axes(
        reference.var,
        draw=_var,
        # Welford's update turns into NaN what the formula leaves infinite.
        unspecified=INFINITIES,
        unspecified_results=_without_a_degree_of_freedom,
        lookalikes={
            "the biased variance": lambda x, correction, **attrs: reference.var(x, correction=0, **attrs),
            "the unbiased variance": lambda x, correction, **attrs: reference.var(x, correction=1, **attrs),
        },
    ),
    _position(reference.argmax),
    _along_an_axis(reference.cumsum, exact_dtypes=INTEGERS, widens=True),
    _of_logits(
        reference.softmax,
        backward_from_output=lambda cotangent, y, x, axis: reference.softmax_backward(
            cotangent, y, axis=axis
        ),
    ),
    _of_logits(reference.log_softmax),
    _position(reference.argmin),
    _over_axes(reference.prod, unspecified_where=_where_order_matters),
    _along_an_axis(reference.cumprod, unspecified_where=_where_order_matters),
    _over_axes(reference.vector_norm, draw=_vector_norm, unspecified=INFINITIES),
    _along_an_axis(
        reference.normalize,
        draw=lambda pick: along_an_axis(pick) | {"epsilon": pick.one_of("epsilon", 1e-12, 0.5)},
        unspecified=INFINITIES,
    ),
)
