"""The composed reference: each op as the oracle traces it alone, on operands that are already uncertain.

A result is rounded to the storage type before the next op reads it, and so is a cotangent.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opproof.harness.core.formats import FORMATS, Array
from opproof.harness.oracle.model import ErrorModel, Estimate
from opproof.harness.oracle.numpy import Tracked
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import Expected

from ._random_programs import Map, RandomProgram, Step


class Expectations(NamedTuple):
    outputs: list[Expected]
    gradients: dict[int, Expected]  # by the input's position


def expectations(
    program: RandomProgram, maps: Sequence[Map], arrays: Sequence[Array], cotangents: Sequence[Array | None]
) -> Expectations:
    model = _Model(FORMATS[program.dtype])
    with np.errstate(all="ignore"):
        outputs, gradients = _mapped(model, program, maps, arrays, cotangents)
    return Expectations(list(map(_expected, outputs)), {at: _expected(g) for at, g in gradients.items()})


class _Uncertain(np.ndarray[Any, Any]):
    """Values that pass for a kernel's operand, and bring their error along."""

    estimate: Estimate


class _Model(ErrorModel):
    def start_chain(self) -> None:
        """Each op is traced alone, so no noisy run could confirm a rejection."""

    def tensor(self, values: Any, *, stored: bool) -> Estimate:
        if not isinstance(values, _Uncertain):
            return super().tensor(values, stored=stored)
        return values.estimate._replace(error=values.estimate.error.copy())

    def tracked(self, expected: Expected) -> Tracked:
        is_exact = bool((expected.slack <= self.k * self.accumulator.floor).all())
        return Tracked(self, Estimate(expected.value, np.asarray(expected.slack / self.k), True, is_exact))


_Found = tuple[list[Tracked], dict[int, Tracked]]


def _mapped(
    model: _Model,
    program: RandomProgram,
    maps: Sequence[Map],
    arrays: Sequence[Any],
    cotangents: Sequence[Any],
    sums: int = 0,
) -> _Found:
    if not maps:
        return _both_ways(model, program, arrays, cotangents, sums)
    *inner, outer = maps
    sums += any(
        each.is_wanted and axis is None for each, axis in zip(program.inputs, outer.in_axes, strict=True)
    )
    slices = zip(outer.slices(arrays, outer.in_axes), outer.slices(cotangents, outer.out_axes), strict=True)
    outputs, gradients = zip(
        *(_mapped(model, program, inner, each[0], each[1], sums) for each in slices), strict=True
    )
    joined: dict[int, Any] = {}
    for at in gradients[0]:
        terms, axis = [each[at] for each in gradients], outer.in_axes[at]
        joined[at] = _total(terms) if axis is None else np.stack(terms, axis)
    return list(outer.stacked(outputs)), joined


def _both_ways(
    model: _Model, program: RandomProgram, arrays: Sequence[Any], cotangents: Sequence[Any], sums: int
) -> _Found:
    """In `sums` of the maps, the slices' cotangents may be added up and stored before any other step."""
    flowing = {each.name for each in program.inputs if each.is_wanted}
    traces: list[Trace] = []

    def forward(step: Step, operands: list[Any]) -> tuple[Tracked, ...]:
        named = enumerate(zip(step.op.inputs, step.operands, strict=False))
        wanted = [at for at, (role, name) in named if name in flowing and role in step.op.gradient_inputs]
        flowing.update(step.results[:1] if wanted else ())
        # The verdict on a cast alone is bit for bit, which an uncertain operand does not allow.
        op = replace(step.op, roles={}) if step.op.name == "cast" else step.op
        traces.append(Trace(op, model, list(map(_as_operand, operands)), step.attrs, wanted))
        return tuple(map(model.tracked, traces[-1].outputs()))

    outputs = program.run(forward, *arrays)
    terms: dict[Any, list[Tracked]] = defaultdict(list)
    for output, cotangent in zip(program.outputs, cotangents, strict=True):
        if cotangent is not None:
            seed = model.tensor(cotangent, stored=True)
            for _ in range(sums):
                seed = model.narrowed(seed._replace(exact=False), model.storage)
            terms[output.name].append(Tracked(model, seed))
    for step, trace in zip(reversed(program.steps), reversed(traces), strict=True):
        if arrived := terms[step.results[0]]:
            for at, gradient in trace.gradients([_as_operand(_total(arrived))]).items():
                terms[step.operands[at]].append(model.tracked(gradient))
    gradients = {
        at: _total(terms[each.name] or [Tracked(model, model.literal(np.zeros(each.shape)))])
        for at, each in enumerate(program.inputs)
        if each.is_wanted
    }
    return list(outputs), gradients


def _rounded(x: Tracked) -> Tracked:
    return x.astype(x.model.storage.dtype)


def _total(terms: Sequence[Any]) -> Any:
    """Autograd adds the rounded terms in the accumulator type."""
    rounded: list[Any] = list(map(_rounded, terms))
    return terms[0] if len(terms) == 1 else np.stack(rounded, axis=-1).sum(axis=-1)


def _as_operand(x: Any) -> Any:
    if not isinstance(x, Tracked):
        return None if x is None else np.asarray(x)
    estimate = _rounded(x).estimate
    operand = np.asarray(estimate.value).view(_Uncertain)
    operand.estimate = estimate._replace(error=np.asarray(estimate.error))
    return operand


def _expected(x: Tracked) -> Expected:
    return Expected(np.asarray(x.estimate.value), np.asarray(x.model.k * x.estimate.error))
