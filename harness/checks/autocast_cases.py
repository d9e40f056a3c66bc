"""The calls that an autocast policy is tried on, and the dtype in which each should run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ..core.catalogue import catalogue
from ..core.op import Op
from ..core.seam import Region
from ..known.conditions import Facts, facts_from
from ..places.regions import INSIDE, SITUATIONS
from ..places.training import Training

LOW, FLOAT32, WIDEST, INPUT, CHAIN = "low", "float32", "widest", "input", "chain"


@dataclass(frozen=True)
class AutocastCase:
    op: Op
    region: Region
    rule: str
    given: tuple[str, str]  # the dtype of the first float operand, and that of the others
    spares_float64: bool
    is_refilled: bool = False

    @property
    def dtype(self) -> str:
        """The one in which the op should run."""
        is_spared = self.given[0] == "float64" and (self.spares_float64 or self.rule == WIDEST)
        if self.rule == INPUT or is_spared or not SITUATIONS[self.region.situation].is_cast:
            return self.given[0]
        # Operands that mixed precision keeps in float32 do not widen a call.
        widest = FLOAT32 if FLOAT32 in self.given[: 1 if self.op.mixed else 2] else self.region.dtype
        return {LOW: self.region.dtype, FLOAT32: FLOAT32, WIDEST: widest}[self.rule]

    def facts(self) -> Facts:
        operands = {"first_dtype": self.given[0], "other_dtype": self.given[1], "refilled": self.is_refilled}
        region = {"situation": self.region.situation, "level": self.region.level}
        return facts_from({"op": self.op.name, **region, **operands})

    def describe(self) -> str:
        first, others = self.given
        operands = f"{first} operands" if first == others else f"a {first} operand and then {others} ones"
        refilled = ", after other values in the same tensors" * self.is_refilled
        return f"{self.op.name} of {operands}, {self.region.situation}, at {self.region.level}{refilled}"


def policy_cases(training: type[Training], device: str, low: str) -> Iterator[AutocastCase]:
    case = partial(AutocastCase, spares_float64=training.autocast_spares_float64)
    for level, policy in training.autocast_policies(device).items():
        inside = Region(level, low, INSIDE)
        for op in catalogue().values():
            rule = policy.get(op.name, policy.get("*", INPUT)) if op.gradient_inputs else INPUT
            mixes = rule != INPUT and len(op.gradient_inputs) > 1
            given = [(dtype, dtype) for dtype in (FLOAT32, low, "float64")]
            given += [(low, FLOAT32)] * (mixes or bool(op.mixed)) + [(FLOAT32, low)] * mixes
            yield from (case(op, inside, rule, dtypes) for dtypes in given)
            if rule == LOW and op.name in policy:
                plain = case(op, inside, rule, (FLOAT32, FLOAT32))
                yield replace(plain, is_refilled=True)
                others = (name for name in _situations(training) if name != INSIDE)
                yield from (replace(plain, region=inside._replace(situation=other)) for other in others)


def _situations(training: type[Training]) -> list[str]:
    return [name for name in SITUATIONS if training.autocast_is_per_thread or "thread" not in name]
