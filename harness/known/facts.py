"""What a condition can ask about an array, and the names that it may use for each op and suite."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..core.catalogue import (
    AUTOCAST_SUITE,
    MASTER,
    OPTIMIZER_PREFIX,
    PARAM,
    SCALER_SUITE,
    OptimizerModel,
    catalogue,
    optimizer_models,
    scaler_model,
    suite_names,
)
from ..core.formats import DTYPES, Array, Shape
from ..core.op import Op
from ..core.seam import COTANGENT, Buffer
from ..inputs.case import Space
from ..inputs.layouts import LAYOUTS, arrange
from ..places.calls import VERBS
from ..places.lookup import backend_classes
from ..places.regions import SITUATIONS

FLAGS = (
    "contiguous", "has_gaps", "needs_gradient", "has_nan", "has_inf", "has_negative_inf", "has_zero",
)  # fmt: skip
COUNTS = ("ndim", "size", "storage_offset", "most_repeats")
MEASURES = ("min", "max", "min_abs", "max_abs", "spread", "mean_over_spread", "row_mean_over_spread")
ARRAY_FACTS = ("dtype", "layout", "shape", "strides", *FLAGS, *COUNTS, *MEASURES)


@dataclass(frozen=True, eq=False)
class Layout:
    """It equals each of its names: at rank 3, transposed and channels-last are the same strides."""

    names: tuple[str, ...]

    def __eq__(self, other: object) -> bool:
        return any(name == other for name in self.names)


class ArrayFacts:
    """Each is worked out on first use. Measures are of the finite elements, and None if there is none."""

    def __init__(self, buffer: Buffer, *, needs_gradient: bool = False) -> None:
        self._buffer, self.needs_gradient = buffer, needs_gradient
        self.dtype, self.shape, self.strides = buffer.dtype, buffer.shape, buffer.strides
        self.ndim, self.size, self.storage_offset = len(self.shape), math.prod(self.shape), buffer.offset

    @cached_property
    def layout(self) -> Layout:
        lying = self.strides, self.storage_offset
        names = tuple(name for name in LAYOUTS if arrange(self.shape, name) == lying)
        return Layout(names[:1] if "contiguous" in names else names)

    @cached_property
    def contiguous(self) -> bool:
        packed = arrange(self.shape, "contiguous")[0]
        return all(a == b for a, b, size in zip(self.strides, packed, self.shape, strict=True) if size > 1)

    @cached_property
    def has_gaps(self) -> bool:
        distinct = math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)
        return self._buffer.span - self.storage_offset > distinct

    @cached_property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.values()).any())

    @cached_property
    def has_inf(self) -> bool:
        return bool(np.isinf(self.values()).any())

    @cached_property
    def has_negative_inf(self) -> bool:
        return bool(np.isneginf(self.values()).any())

    @cached_property
    def has_zero(self) -> bool:
        return bool((self.values() == 0).any())

    @cached_property
    def most_repeats(self) -> int:
        return int(np.unique(self._finite(), return_counts=True)[1].max(initial=0))

    @cached_property
    def min(self) -> float | None:
        return float(values.min()) if (values := self._finite()).size else None

    @cached_property
    def max(self) -> float | None:
        return float(values.max()) if (values := self._finite()).size else None

    @cached_property
    def min_abs(self) -> float | None:
        """Zeros aside."""
        values = self._finite()
        return float(np.abs(values[values != 0]).min()) if values.any() else None

    @cached_property
    def max_abs(self) -> float | None:
        return float(np.abs(values).max()) if (values := self._finite()).size else None

    @cached_property
    def spread(self) -> float | None:
        largest = self.max_abs
        return largest and float(np.std(self._finite() / largest)) * largest

    @cached_property
    def mean_over_spread(self) -> float | None:
        return mean_over_spread(self, None)

    @cached_property
    def row_mean_over_spread(self) -> float | None:
        return mean_over_spread(self, -1 if self.ndim else None)

    def values(self) -> Array:
        return self._buffer.values().astype(np.float64)

    def _finite(self) -> Array:
        values = self.values()
        finite: Array = values[np.isfinite(values)]
        return finite


_ODD_MEMBERS: dict[str, Callable[[ArrayFacts], bool]] = {
    "empty": lambda array: not array.size,
    "not contiguous": lambda array: not array.contiguous,
    "nan": lambda array: array.has_nan,
    "inf": lambda array: array.has_inf,
}


def odd_members(members: Sequence[ArrayFacts]) -> tuple[str, ...]:
    """What some member of a list is, or holds."""
    return tuple(word for word, applies in _ODD_MEMBERS.items() if any(map(applies, members)))


def along(array: ArrayFacts, axis: int | Shape | None) -> int:
    """How many elements a reduction over `axis` joins."""
    axes = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return math.prod(array.shape[i] for i in axes)


def mean_over_spread(array: ArrayFacts, axis: Any, shape: Shape | None = None) -> float | None:
    """The greatest |mean| / standard deviation along `axis`, which says how much a variance can cancel."""
    if not array.size:
        return None
    values = array.values().reshape(array.shape if shape is None else shape)
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, 0)
    with np.errstate(all="ignore"):
        values = values / np.abs(values).max(axis, keepdims=True)
        count = is_finite.sum(axis, keepdims=True)
        mean = values.sum(axis, keepdims=True) / count
        ratios = np.abs(mean) / np.sqrt((is_finite * (values - mean) ** 2).sum(axis, keepdims=True) / count)
    return None if np.isnan(ratios).all() else float(np.nanmax(ratios))


START, COUNTER, GRAD, LOSS, SCALE = "start", "counter", "grad", "loss", "scale"
_OF_A_CALL = ("repeated", "refilled", "huge", "scattered", "setting")
_OF_A_SEQUENCE = (
    "step", "missed", "sparse", "options", "params", "groups", "optimizers", "mixed_dtypes", "scaler",
    "overflow", "overflows", "resumed", "rate_changed", "overwritten", "strides_differ",
)  # fmt: skip


@dataclass(frozen=True)
class Vocabulary:
    arrays: tuple[str, ...]  # in a condition, these have facts of their own
    values: tuple[str, ...]
    # By kind of failure, what it can be about.
    subjects: Mapping[str, tuple[str, ...]]
    # The strings that some of the values can be.
    strings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def checkable_names() -> list[str]:
    return [*catalogue(), *suite_names()]


@cache
def vocabulary_of(name: str) -> Vocabulary:
    if name in catalogue():
        return _of_op(catalogue()[name])
    if name in _AMP_SUITES:
        return _AMP_SUITES[name]()
    return _of_sequences(optimizer_models()[name.removeprefix(OPTIMIZER_PREFIX)])


def _of_op(op: Op) -> Vocabulary:
    conventions = (backend.conventions.get(op.name) for backend in backend_classes().values())
    outputs = (
        *op.outputs,
        *(name for convention in conventions if convention for name in convention.outputs),
    )
    dimensions = Space(op, "float32").case({}).dimensions
    strings = {
        name: dimension.options
        for name, dimension in dimensions.items()
        if name in op.attributes and all(isinstance(option, str) for option in dimension.options)
    }
    return Vocabulary(
        (*op.inputs, COTANGENT),
        (*op.attributes, *_OF_A_CALL, "invalid", *["members"] * bool(op.listed)),
        _subjects(outputs, op.gradient_inputs, op.updated, (*op.inputs, *outputs, COTANGENT)),
        {**strings, "invalid": tuple(op.invalid), "members": tuple(_ODD_MEMBERS)},
    )


def _of_sequences(*models: OptimizerModel) -> Vocabulary:
    hyper = (name for model in models for name in model.hyper)
    state = (*(slot for model in models for slot in model.slots), MASTER, COUNTER, SCALE)
    return Vocabulary(
        (PARAM, GRAD, "rows"),
        (*hyper, *scaler_model().settings, *_OF_A_SEQUENCE, "call", "optimizer"),
        _subjects((PARAM, LOSS), (GRAD, LOSS), state, (PARAM, GRAD)),
        {"call": (START, *VERBS), "optimizer": tuple(optimizer_models())},
    )


def _of_autocast() -> Vocabulary:
    ops = catalogue().values()
    outputs = tuple(name for op in ops for name in op.outputs)
    inputs = tuple(name for op in ops for name in op.inputs)
    strings = {
        "op": tuple(catalogue()),
        "situation": tuple(SITUATIONS),
        "first_dtype": tuple(DTYPES),
        "other_dtype": tuple(DTYPES),
    }
    subjects = _subjects(outputs, (*inputs, *outputs), inputs, (*inputs, *outputs, COTANGENT))
    return Vocabulary((), (*strings, "level", "refilled"), subjects, strings)


def _subjects(
    outputs: tuple[str, ...], gradients: tuple[str, ...], state: tuple[str, ...], memory: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    returned = (*outputs, *state, *(f"d{name}" for name in gradients), "outputs")
    return {
        "output": outputs,
        "gradient": gradients,
        "state": state,
        "memory": memory,
        **dict.fromkeys(("shape", "dtype", "missing", "determinism", "aliased"), returned),
    }


_AMP_SUITES = {
    SCALER_SUITE: lambda: _of_sequences(*optimizer_models().values()),
    AUTOCAST_SUITE: _of_autocast,
}
