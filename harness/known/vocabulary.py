"""The names that an entry may use for each op and suite."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from ..declaration import Op
from ..dtypes import DTYPES
from ..inputs.case import COTANGENT, Space
from ..models import MASTER, PARAM, OptimizerModel
from ..places.calls import VERBS
from ..places.lookup import backend_classes
from ..places.regions import SITUATIONS
from ..registry import catalogue, optimizer_models, scaler_model

START, COUNTER, GRAD, LOSS, SCALE = "start", "counter", "grad", "loss", "scale"
_OF_A_CALL = ("repeated", "refilled", "huge")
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
    return [*catalogue(), *(f"optimizer.{name}" for name in optimizer_models()), *_AMP_SUITES]


@cache
def vocabulary_of(name: str) -> Vocabulary:
    if name in catalogue():
        return _of_op(catalogue()[name])
    if name in _AMP_SUITES:
        return _AMP_SUITES[name]()
    return _of_sequences(optimizer_models()[name.removeprefix("optimizer.")])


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
        (*op.attributes, *_OF_A_CALL, "invalid"),
        _subjects(outputs, op.gradient_inputs, op.updated, (*op.inputs, *outputs, COTANGENT)),
        {**strings, "invalid": tuple(op.invalid)},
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
        **dict.fromkeys(("shape", "dtype", "determinism"), returned),
    }


_AMP_SUITES = {
    "amp.grad_scaler": lambda: _of_sequences(*optimizer_models().values()),
    "amp.autocast": _of_autocast,
}
