"""The declared ops, optimizers and loss scaler, by name. Built-in ones arrive by entry point too."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from .errors import UsageError, unknown
from .op import Op

PARAM, MASTER = "param", "master"
OPTIMIZER_PREFIX, SCALER_SUITE, AUTOCAST_SUITE = "optimizer.", "amp.grad_scaler", "amp.autocast"


@dataclass(frozen=True, eq=False)
class OptimizerModel:
    """`step` updates one parameter: it takes `param`, `grad` and the slots, and returns all but `grad`.

    If it also takes `rows`, every gradient is sparse. Its attribute `step`, if any, counts the gradients that
    this parameter has had.
    """

    name: str
    step: Op
    hyper: Mapping[str, tuple[Any, ...]]  # the values to try for each attribute, the plain one first
    _: KW_ONLY
    # What an optimizer without that hyper-parameter amounts to.
    neutral: Mapping[str, Any] = field(default_factory=dict)
    # f(**attrs): numbers that an optimizer may keep in place of a count, as they stand after a step.
    counters: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # By slot, the hyper-parameter without which an optimizer does not keep it.
    slots_need: Mapping[str, str] = field(default_factory=dict)
    tries_scalers: bool = True  # a loss scaler is checked with it
    takes_matrices: bool = False  # every parameter has two axes, and is stepped as a whole

    def __post_init__(self) -> None:
        step, title = self.step, f"the optimizer model {self.name!r}"
        if step.outputs[0] != PARAM or not {PARAM, "grad", *self.slots} <= set(step.inputs):
            raise UsageError(
                f"the step of {title} must take param, grad and the slots, and return all but grad"
            )
        for name, values in self.hyper.items():
            if name not in step.attributes:
                raise unknown(f"hyper-parameter of {title}", name, step.attributes)
            if not isinstance(values, tuple | list) or not values:
                raise UsageError(
                    f"{title} must list the values to try for {name}, as in {name!r}: (0.1, 0.01)"
                )

    @property
    def slots(self) -> tuple[str, ...]:
        return self.step.outputs[1:]

    @property
    def is_sparse(self) -> bool:
        return "rows" in self.step.inputs

    def neutralised(self, hyper: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.neutral.get(name, value) for name, value in hyper.items()}

    def attrs(self, hyper: Mapping[str, Any], count: int) -> dict[str, Any]:
        counted = {"step": count} if "step" in self.step.attributes else {}
        return self.step.complete_attrs({**self.neutral, **hyper, **counted})


@dataclass(frozen=True, eq=False)
class ScalerModel:
    """`update(found_inf, scale, good_steps, bad_steps, *, has_floor, **settings)` returns the last three."""

    name: str
    update: Callable[..., tuple[Any, Any, Any]]
    settings: Mapping[str, tuple[Any, ...]]  # the values to try for each, the plain one first


@cache
def registered(group: str) -> dict[str, Any]:
    """By name, all that a group's entry points hold: each is one declaration or a sequence of them."""
    found: dict[str, Any] = {}
    for entry_point in entry_points(group=group):
        title = f"the entry point {entry_point.name} = {entry_point.value!r} under {group}"
        try:
            loaded = entry_point.load()
        except Exception as error:
            raise UsageError(f"{title} cannot be loaded: {type(error).__name__}: {error}") from error
        for declaration in loaded if isinstance(loaded, tuple | list) else [loaded]:
            if not hasattr(declaration, "name"):
                raise UsageError(f"{title} must hold declarations, not a {type(declaration).__name__}")
            if found.setdefault(declaration.name, declaration) is not declaration:
                raise UsageError(f"{declaration.name!r} is registered twice under {group}")
    return found


def catalogue() -> dict[str, Op]:
    return registered("opproof.ops")


def optimizer_models() -> dict[str, OptimizerModel]:
    return registered("opproof.optimizers")


def scaler_model() -> ScalerModel:
    model: ScalerModel = registered("opproof.scalers")["grad_scaler"]
    return model


def find_op(op: str | Op) -> Op:
    if isinstance(op, Op):
        return op
    if not isinstance(op, str):
        advice = "; declare a reference of your own with Op(reference, draw)" if callable(op) else ""
        raise UsageError(f"op must be a catalogue name or an Op, not {type(op).__name__}{advice}")
    if op not in catalogue():
        raise unknown("op", op, catalogue())
    return catalogue()[op]


def suite_names() -> list[str]:
    """What is selected and reported as an op is, without being one."""
    return [*(OPTIMIZER_PREFIX + name for name in optimizer_models()), SCALER_SUITE, AUTOCAST_SUITE]
