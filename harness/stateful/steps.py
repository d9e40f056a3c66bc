"""What one optimizer step should make of one parameter, from the optimizer's own previous state."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..core.catalogue import MASTER, PARAM, OptimizerModel
from ..core.formats import FORMATS, Array
from ..oracle.model import ErrorModel, Estimate
from ..oracle.trace import Trace
from ..oracle.tracked import Tracked
from ..oracle.verdict import Expected
from ..places.calls import Gradient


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
        if precision == "loose" and master.dtype != self.before[PARAM].dtype:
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
