"""What is known of one parameter and its state, and whether a call did right by them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.comparison import Comparison, Finding, compare
from ..core.catalogue import MASTER, PARAM, OptimizerModel
from ..core.formats import FORMATS, cast
from ..core.seam import Buffer
from ..oracle.verdict import Expected, judge
from ..places.calls import Gradient, Held
from .steps import Step


class Ledger:
    """`keys` says where the optimizer keeps each slot, the master weights and each counter."""

    def __init__(
        self,
        name: str,
        param: Buffer,
        model: OptimizerModel,
        keys: Mapping[str, str],
        *,
        float32_attributes: bool,
    ) -> None:
        self._float32_attributes = float32_attributes
        self.name, self._model, self._keys = name, model, keys
        self.dtype, self._shape = param.dtype, param.shape
        self.count = 0
        self.missed = 0  # steps of its optimizer in which it had no gradient
        self.is_sighted = False  # leaving the parameter as it was would have failed at some step
        self._held: dict[str, Held] = {PARAM: param}
        self._carried: dict[str, Expected] = {}
        self._initial = dict.fromkeys(model.slots, Buffer.of(cast(np.zeros(self._shape), self.dtype)))

    @property
    def has_master(self) -> bool:
        return MASTER in self._keys

    def overwrite(self, param: Buffer) -> None:
        self._held[PARAM] = param

    def unchanged(self, param: Held, state: Mapping[str, Held], when: str) -> Iterator[Finding]:
        """State that has not been made yet counts as its initial value."""
        before, now = self._complete(self._held), self._named(param, state)
        self._held = now
        for role, held in self._complete(now).items():
            old = before.get(role)
            if old == held or not isinstance(old, Buffer):
                continue
            exact = Expected(old.values().astype(np.float64), np.zeros(old.shape), rounded=False)
            if finding := self._compare(role, held, exact).finding:
                yield replace(finding, headline=f"{self._title(role)} changed {when}", footprint="")

    def stepped(
        self,
        param: Held,
        state: Mapping[str, Held],
        gradient: Gradient,
        hyper: Mapping[str, Any],
        precision: str,
    ) -> Iterator[Comparison]:
        self.count += 1
        before = {
            role: held.values()
            for role, held in self._complete(self._held).items()
            if isinstance(held, Buffer)
        }
        counters = [name for name in self._model.counters if name in self._keys]
        attrs = self._model.attrs(hyper, self.count)
        step = Step(self._model, before, gradient, attrs, counters, self._carried, self._float32_attributes)
        expected, self._held = step.expected(precision), self._named(param, state)
        self.is_sighted = self.is_sighted or bool(judge(before[PARAM], expected[PARAM]).wrong)
        self._carried = {slot: expected[slot] for slot in self._model.slots if slot not in self._keys}
        for role, held in self._complete(self._held).items():
            if role in self._carried or (role == MASTER and role not in self._held):
                continue
            comparison = self._compare(role, held, expected[role])
            yield (
                self._explained(comparison, step, role, held, precision) if comparison.finding else comparison
            )

    def _named(self, param: Held, state: Mapping[str, Held]) -> dict[str, Held]:
        found = {role: self._shaped(role, state[key]) for role, key in self._keys.items() if key in state}
        return {PARAM: param, **found}

    def _shaped(self, role: str, held: Held) -> Held:
        """State may be flat, and a counter may have any rank."""
        shape = () if role in self._model.counters else self._shape
        fits = isinstance(held, Buffer) and held.shape != shape and held.values().size == np.prod(shape)
        return Buffer.of(held.values().reshape(shape)) if fits and isinstance(held, Buffer) else held

    def _complete(self, held: Mapping[str, Held]) -> dict[str, Held]:
        return {PARAM: held[PARAM], MASTER: held[PARAM], **self._initial, **held}

    def _title(self, role: str) -> str:
        if role == PARAM:
            return "a parameter"
        key = self._keys.get(role, role)
        return f"state {key}" + f" ({role})" * (key != role)

    def _compare(self, role: str, held: Held, expected: Expected) -> Comparison:
        roundoff = FORMATS[self.dtype].unit_roundoff
        as_wide = (self.dtype, *(name for name, form in FORMATS.items() if form.unit_roundoff < roundoff))
        dtypes = (self.dtype,) if role == PARAM else () if role in self._model.counters else as_wide
        name = self.name if role == PARAM else f"{self.name}.{self._keys.get(role, role)}"
        comparison = compare("output", name, held, expected, dtypes, "dense")
        if comparison.finding is None:
            return Comparison(role, comparison.verdict, None)
        headline = comparison.finding.headline.replace(f"output {name}", self._title(role))
        finding = replace(comparison.finding, check="output" if role == PARAM else "state", headline=headline)
        return Comparison(role, comparison.verdict, finding)

    def _explained(
        self, comparison: Comparison, step: Step, role: str, held: Held, precision: str
    ) -> Comparison:
        assert comparison.finding
        if comparison.verdict is None or role in self._model.counters:
            return comparison
        rivals = {name: step.expected(precision, f) for name, f in self._model.step.lookalikes.items()}
        if self.missed and "step" in step.attrs:
            shared = replace(step, attrs={**step.attrs, "step": self.count + self.missed})
            rivals = {
                "a count that includes the steps without a gradient": shared.expected(precision),
                **rivals,
            }
        verdicts = {name: self._compare(role, held, rival[role]).verdict for name, rival in rivals.items()}
        matching = [name for name, v in verdicts.items() if v and not v.wrong and 2 * v.unjudged < v.size]
        return replace(comparison, finding=replace(comparison.finding, formulas=tuple(matching)))
