"""What one optimizer step should make of one parameter, from the optimizer's own previous state."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.catalogue import MASTER, PARAM, OptimizerModel
from ...core.finding import Comparison, Finding, Wrong
from ...core.formats import FORMATS, Array, cast
from ...core.seam import OUTPUT, STATE, Buffer
from ...known.facts import COUNTER
from ...oracle.arithmetic import names_in
from ...oracle.model import ErrorModel, Estimate
from ...oracle.numpy import Tracked
from ...oracle.trace import Trace
from ...oracle.verdict import Expected, excess
from ...places.calls import SCHEDULED, Gradient, Held
from ..compare import compare, is_matched

_FIRST_LOOK = 256  # elements


def scheduled(hyper: Mapping[str, Any], rate_factor: float, halvings: int) -> dict[str, Any]:
    factors = {"lr": rate_factor, **dict.fromkeys(SCHEDULED, 0.5**halvings)}
    return {
        name: value if factors.get(name, 1) == 1 else value * factors[name] for name, value in hyper.items()
    }


@dataclass(frozen=True)
class Step:
    model: OptimizerModel
    before: Mapping[str, Array]  # the parameter, its master weights and each slot
    gradient: Gradient
    attrs: Mapping[str, Any]
    counters: Collection[str]  # those of the model to work out
    # Slots that cannot be read from the optimizer, as the step before expected them.
    carried: Mapping[str, Expected] = field(default_factory=dict)
    float32_attributes: bool = False

    def expected(self, precision: str, formula: Callable[..., Any] | None = None) -> dict[str, Expected]:
        """By the names in `before`, and those of the counters. `formula` replaces the reference."""
        expected, master = self._traced(precision, formula), self.before[MASTER]
        if "loose" in names_in(precision) and master.dtype != self.before[PARAM].dtype:
            # The update may be rounded loosely, but not the weights: that is what master weights are for.
            from_zero = replace(self, before={**self.before, MASTER: np.zeros_like(master)})
            update, strict = (
                from_zero._traced(precision, formula)[PARAM],
                self._traced("strict", formula)[PARAM],
            )
            expected[PARAM] = expected[MASTER] = Expected(strict.value, strict.slack + update.slack)
        return expected

    def _traced(self, precision: str, formula: Callable[..., Any] | None) -> dict[str, Expected]:
        op, counters = self.model.step, {name: self.model.counters[name] for name in self.counters}
        rows = self.gradient.rows.values() if self.gradient.rows else None
        densify = rows is not None and not self.model.is_sparse
        storage = FORMATS[self.before[PARAM].dtype.name]
        error_model = ErrorModel(storage, precision, float32_attributes=self.float32_attributes)

        def with_counters(reference: Callable[..., Any], *inputs: Any, **attrs: Any) -> tuple[Any, ...]:
            named = dict(zip(op.inputs, inputs, strict=True))
            named |= {slot: _as_stored(error_model, expected) for slot, expected in self.carried.items()}
            if densify:
                named["grad"] = _dense(named[PARAM], rows, named["grad"])
            stepped = reference(*named.values(), **attrs)
            state = stepped if isinstance(stepped, tuple) else (stepped,)
            return *state, *(counter(**attrs) for counter in counters.values())

        given = {
            **self.before,
            PARAM: self.before[MASTER],
            "grad": self.gradient.values.values(),
            "rows": rows,
        }
        formulas = [formula] if formula else [op.reference, *op.other_formulas(is_loose=error_model.is_loose)]
        counting = op.with_formula(*(partial(with_counters, each) for each in formulas))
        trace = Trace(counting, error_model, [given[n] for n in op.inputs], self.attrs)
        expected = dict(zip((*op.outputs, *counters), trace.outputs(), strict=True))
        # A count that its dtype can no longer hold is wrong, however well it was rounded.
        unrounded = {name: Expected(expected[name].value, expected[name].slack, False) for name in counters}
        return {**expected, **unrounded, MASTER: expected[PARAM]}


def _as_stored(model: ErrorModel, expected: Expected) -> Tracked:
    estimate = Estimate(expected.value, expected.slack / model.k, stored=True)
    return Tracked(model, model.narrowed(estimate, model.storage))


def _dense(param: Any, rows: Any, grad: Any) -> Any:
    dense = np.zeros_like(param)
    np.add.at(dense, rows, grad)
    return dense


def _must_move(before: Array, expected: Expected) -> bool:
    """Whether staying as it was would fail. A NaN that has to spread says nothing of the update's size."""
    rows = before.ravel(), expected.value.ravel(), np.broadcast_to(expected.slack, before.shape).ravel()
    for part in (slice(_FIRST_LOOK), slice(_FIRST_LOOK, None)):
        old, value, slack = (row[part] for row in rows)
        if (
            old.size
            and (np.isfinite(value) & (excess(old, Expected(value, slack, expected.rounded))[2] > 1)).any()
        ):
            return True
    return False


def _is_narrower(dtype: str, than: str) -> bool:
    if dtype not in FORMATS or than not in FORMATS:
        return False
    new, old = FORMATS[dtype], FORMATS[than]
    return new.unit_roundoff > old.unit_roundoff or new.largest < old.largest


class ParameterState:
    """What is known of one parameter, and whether a call did right by it.

    `keys` says where the optimizer keeps each slot, the master weights and each counter.
    """

    def __init__(
        self,
        name: str,
        position: int,
        param: Buffer,
        model: OptimizerModel,
        keys: Mapping[str, str],
        *,
        float32_attributes: bool,
    ) -> None:
        self._float32_attributes = float32_attributes
        self.name, self._position, self._model, self._keys = name, position, model, keys
        self.dtype, self._shape = param.dtype, param.shape
        self.count = 0
        self.missed = 0  # steps of its optimizer in which it had no gradient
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
        yield from (replace(finding, when=when) for finding in self._losses(now))
        self._held = now
        for role, held in self._complete(now).items():
            old = before.get(role)
            if old == held or not isinstance(old, Buffer):
                continue
            exact = Expected(old.values().astype(np.float64), np.zeros(old.shape), rounded=False)
            if finding := self._compare(role, held, exact).finding:
                yield replace(finding, kind=Wrong.CHANGED, when=when, footprint="")

    def stepped(
        self,
        param: Held,
        state: Mapping[str, Held],
        gradient: Gradient,
        hyper: Mapping[str, Any],
        precision: str,
    ) -> Iterator[Comparison]:
        """A comparison is blind if staying as it was would have passed."""
        now = self._named(param, state)
        yield from (Comparison(finding.about, None, finding) for finding in self._losses(now))
        self.count += 1
        before = {
            role: held.values()
            for role, held in self._complete(self._held).items()
            if isinstance(held, Buffer)
        }
        counters = [name for name in self._model.counters if name in self._keys]
        attrs = self._model.attrs(hyper, self.count)
        step = Step(self._model, before, gradient, attrs, counters, self._carried, self._float32_attributes)
        expected, self._held = step.expected(precision), now
        self._carried = {slot: expected[slot] for slot in self._model.slots if slot not in self._keys}
        for role, held in self._complete(self._held).items():
            if role in self._carried or (role == MASTER and role not in self._held):
                continue
            comparison, old = self._compare(role, held, expected[role]), before.get(role)
            if (
                (verdict := comparison.verdict)
                and old is not None
                and old.shape == expected[role].value.shape
            ):
                blind = not _must_move(old, expected[role])
                # State may have to be zero. Weights that stay at zero say nothing of the update.
                zero = verdict.zero and role not in (PARAM, MASTER)
                comparison = replace(comparison, verdict=replace(verdict, blind=blind, zero=zero))
            yield (
                self._explained(comparison, step, role, held, precision) if comparison.finding else comparison
            )

    def _losses(self, now: Mapping[str, Held]) -> Iterator[Finding]:
        """State that was there, and is gone or narrower. Until the first step, only master weights matter."""
        for role, key in self._keys.items():
            old, new = self._held.get(role), now.get(role)
            if not isinstance(old, Buffer) or not (self.count or role == MASTER):
                continue
            if new is None:
                kind, detail = Wrong.MISSING, f"is gone, after {self.count} step{'s' * (self.count != 1)}"
            elif role in self._model.counters or not isinstance(new, Buffer):
                continue
            elif _is_narrower(new.dtype, old.dtype):
                kind, detail = Wrong.DTYPE, f"is {new.dtype}, and was {old.dtype}"
            else:
                continue
            finding = Finding(kind, STATE, self._about(role), f"{self.name}.{key} {detail}", dtype=old.dtype)
            yield self._placed(finding, role)

    def _about(self, role: str) -> str:
        return COUNTER if role in self._model.counters else role

    def _key(self, role: str) -> str:
        return "" if role == PARAM else self._keys.get(role, role)

    def _placed(self, finding: Finding, role: str) -> Finding:
        key = self._key(role)
        title = f"state {key}" + f" ({role})" * (key != role) if key else "a parameter"
        return replace(finding, title=title, parameter=self._position, key=key)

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

    def _compare(self, role: str, held: Held, expected: Expected) -> Comparison:
        roundoff = FORMATS[self.dtype].unit_roundoff
        as_wide = (self.dtype, *(name for name, form in FORMATS.items() if form.unit_roundoff < roundoff))
        dtypes = (self.dtype,) if role == PARAM else () if role in self._model.counters else as_wide
        key = self._key(role)
        name = f"{self.name}.{key}" if key else self.name
        compared = compare(STATE if key else OUTPUT, self._about(role), held, expected, dtypes, "dense", name)
        return Comparison(role, compared.verdict, compared.finding and self._placed(compared.finding, role))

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
        matching = [name for name, verdict in verdicts.items() if is_matched(verdict)]
        return replace(comparison, finding=replace(comparison.finding, formulas=tuple(matching)))
