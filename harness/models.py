"""What the harness is told about an optimizer object and a loss scaler."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .declaration import Op

PARAM, MASTER = "param", "master"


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
