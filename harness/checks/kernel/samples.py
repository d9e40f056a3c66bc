"""The arrays of a case around an example, and the words for it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...core.choices import Kind
from ...core.formats import FORMATS, Shape
from ...core.op import Op
from ...core.seam import Buffer
from ...inputs.case import ONCE, REFILLED, REPEATED, Case
from ...inputs.example import REDRAWN
from ...inputs.operand import shape_text
from ...inputs.patterns import SPECIALS
from ...inputs.sample import Sample
from .reference import Reference, Rejected

_MOST_NAMED = 6


class Samples:
    """The reference is run only where the shapes of its results, or whether it runs at all, are in doubt."""

    def __init__(self, op: Op, reference: Reference, *, needs_shapes: bool) -> None:
        self._op, self._reference, self._needs_shapes = op, reference, needs_shapes
        self._latest: tuple[Case, Sample | None] | None = None
        example = tuple(each.values.shape for each in reference.examples)
        self._output_shapes = {example: tuple(output.shape for output in reference.facts.outputs)}

    def of(self, case: Case) -> Sample | None:
        """None if the reference rejects it."""
        if self._latest is None or self._latest[0] is not case:
            self._latest = case, self._expanded(case)
        return self._latest[1]

    def _expanded(self, case: Case) -> Sample | None:
        inputs, facts, key = case.buffers(case.seed), self._reference.facts, tuple(case.shapes.values())
        shapes: tuple[Shape, ...] | None = self._output_shapes.get(key)
        may_differ = facts.reads_values and bool(case.wanted or self._needs_shapes)
        if shapes is None or may_differ or unusual(case, Kind.ENTRIES):
            try:
                shapes = self._reference.shapes([x.values() for x in inputs if x])
            except Rejected:
                return None
            self._output_shapes[key] = shapes
        cotangents = tuple(
            replace(case.cotangent, shape=shape, dtype=output.dtypes[0]).buffer(case.seed + i)
            if output.has_gradient and output.dtypes[0] in FORMATS
            else None
            for i, (output, shape) in enumerate(zip(facts.outputs, shapes, strict=False))
            if case.cotangent
        )
        return Sample(
            case.dtype,
            inputs,
            {},
            shapes,
            tuple(map(self._op.inputs.index, case.wanted)),
            cotangents,
            repeated=case.calls == REPEATED,
            earlier_inputs=self._before(case, inputs) if case.calls == REFILLED else (),
            setting="" if case.calls in (ONCE, REPEATED, REFILLED) else case.calls,
        )

    def _before(self, case: Case, inputs: Sequence[Buffer | None]) -> tuple[Buffer | None, ...]:
        """Other floats among the arguments, even where this case has the example's."""
        floats = {d.operand for d in case.dimensions.values() if d.kind is Kind.VALUES}
        return tuple(
            replace(x, values=REDRAWN).buffer(case.seed + 1)
            if x and x.name in floats and not example.kind
            else held
            for x, example, held in zip(case.operands, self._reference.examples, inputs, strict=True)
        )


def unusual(case: Case, *kinds: Kind) -> list[str]:
    """Its choices of these kinds that are not the example's."""
    return [n for n, d in case.dimensions.items() if d.kind in kinds and case.choices[n] != d.plain]


def has_nonfinite(case: Case) -> bool:
    return any(x and x.special and not math.isfinite(SPECIALS[x.special].value) for x in case.operands)


def described(case: Case, example: Case) -> str:
    changed = [x for x, usual in zip(case.operands, example.operands, strict=True) if x and x != usual]
    parts = [x.describe(case.dtype) for x in changed[:_MOST_NAMED]]
    if len(changed) > _MOST_NAMED:
        parts.append(f"{len(changed) - _MOST_NAMED} more inputs with other values")
    if not changed:
        shapes = (f"{x.name} {shape_text(x.shape)}" for x in case.operands[:_MOST_NAMED] if x)
        parts.append(f"the example: {', '.join(shapes)}")
    elif len(changed) < len(case.operands):
        parts.append("the rest as in the example")
    if case.cotangent:
        wanted = ", ".join(case.wanted) if len(case.wanted) <= _MOST_NAMED else f"{len(case.wanted)} inputs"
        parts += [case.cotangent.describe(case.dtype).replace(" ()", "", 1), f"gradient of {wanted}"]
    return "; ".join(parts + [case.calls] * (case.calls != ONCE))
