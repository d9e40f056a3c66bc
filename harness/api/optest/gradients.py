"""`check_grad` on one subject: against the tape, central differences and the test's own gradients."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...checks.call.judge import compare_gradient, incidents, request_for
from ...checks.call.reference import Expectations
from ...checks.call.subject import KernelSubject
from ...checks.compare import compare, findings_in
from ...core.errors import UsageError
from ...core.finding import Comparison, Finding, Outcome, Wrong
from ...core.formats import Array, cast
from ...core.seam import COTANGENT, OUTPUT, Buffer, Reply
from ...inputs.operand import Operand
from ...inputs.sample import Sample
from ...oracle.verdict import Expected
from ...places.backend import as_tuple
from . import tolerances
from .differences import NumericGradients
from .slots import Setup, as_array

RANDOM_COTANGENTS = ("values near 0", "values in [0, 1)")


@dataclass(frozen=True)
class GradientOptions:
    checked: Sequence[int]
    wanted: tuple[int, ...]
    outputs: Sequence[int]
    step: float | None
    max_relative_error: float | None
    given_gradients: Mapping[int, Array]
    given_cotangents: Mapping[int, Array]


def gradient_options(
    setup: Setup,
    *,
    checked: Sequence[int],
    outputs: Sequence[int],
    frozen: Sequence[int],
    step: float | None,
    max_relative_error: float | None,
    gradients: Any,
    cotangents: Any,
) -> GradientOptions:
    """Refuses a request that cannot be checked."""
    op, inputs = setup.op, setup.sample.inputs
    differentiable = [i for i, operand in enumerate(inputs) if operand and op.inputs[i] in op.gradient_inputs]
    wanted = tuple(position for position in differentiable if position not in frozen)
    if not checked or not outputs:
        raise UsageError("nothing to check: check_grad needs at least one input and one output")
    if refused := [op.inputs[position] for position in checked if position not in wanted]:
        raise UsageError(f"input {refused[0]} is absent, in no_grad_set, or has no gradient")
    if refused := [
        op.outputs[position] for position in outputs if not op.carries_gradient(op.outputs[position])
    ]:
        raise UsageError(f"output {refused[0]} carries no gradient")
    given = _by_position("user_defined_grads", gradients, checked)
    for position, gradient in given.items():
        if (operand := inputs[position]) and gradient.shape != operand.shape:
            raise UsageError(
                f"the gradient for {op.inputs[position]} has shape {gradient.shape}, not {operand.shape}"
            )
    stated = _by_position("user_defined_grad_outputs", cotangents, outputs)
    return GradientOptions(checked, wanted, outputs, step, max_relative_error, given, stated)


def _by_position(option: str, arrays: Any, positions: Sequence[int]) -> dict[int, Array]:
    listed = () if arrays is None else as_tuple(arrays)
    if listed and len(listed) != len(positions):
        raise UsageError(f"{option} has {len(listed)} arrays for {len(positions)} names")
    return dict(zip(positions, map(as_array, listed), strict=False))


def check_gradients(setup: Setup, subject: KernelSubject, options: GradientOptions) -> tuple[Outcome, Sample]:
    """Also returns the sample that was judged last."""
    forward = subject.run(request_for(subject, setup.sample))[0]
    if forward.raised and forward.raised.unsupported:
        return Outcome(declined=forward.raised.message), setup.sample
    if problems := incidents(subject, forward) + _malformed(setup, subject, forward, options):
        return Outcome(findings=tuple(problems)), setup.sample

    numeric = NumericGradients(setup, subject, options.step, options.max_relative_error)
    # An output that is rounded even in a float64 call is a staircase, whose differences are not its slope.
    is_smooth = not setup.has_reference or all(
        setup.op.dtype_of(setup.op.outputs[i], "float64", setup.sample.attrs) == "float64"
        for i in options.outputs
    )
    comparisons: list[Comparison] = []
    for cotangents, given, by_differences in _rounds(subject, forward, options):
        sample = replace(setup.sample, wanted=options.wanted, cotangents=cotangents)
        reply = subject.run(request_for(subject, sample))[0]
        has_autograd = reply.gradients is not None
        if not has_autograd and not setup.has_reference and options.given_gradients:
            comparisons += [
                numeric.compare(sample, i, Buffer.of(values), None) for i, values in given.items()
            ]
        elif reply.raised and reply.raised.unsupported:
            return Outcome(declined=reply.raised.message), sample
        elif problems := incidents(subject, reply):
            return Outcome(tuple(comparisons), tuple(problems)), sample
        elif not has_autograd:
            needs = "" if setup.has_reference else " or user_defined_grads"
            raise UsageError(
                f"check_grad needs a python_api that is differentiable{needs}; {subject.label} is not"
            )
        else:
            differenced = by_differences and is_smooth
            comparisons += _judge(setup, subject, sample, reply, given, numeric, differenced, options)
        if any(comparison.finding for comparison in comparisons):
            break
    return Outcome(tuple(comparisons), findings_in(comparisons), notes=numeric.notes * is_smooth), sample


def _malformed(
    setup: Setup, subject: KernelSubject, forward: Reply, options: GradientOptions
) -> list[Finding]:
    """Outputs that no cotangent would fit."""
    if forward.raised:
        return []
    if absent := [subject.outputs[i] for i in options.outputs if i >= len(forward.outputs)]:
        return [Finding(Wrong.MISSING, OUTPUT, absent[0])]
    expected = Expectations(subject, setup.sample).outputs() if setup.has_reference else None
    findings = []
    for i in options.outputs:
        got = forward.outputs[i]
        shape = expected[i].shape if expected else getattr(got, "shape", ())
        anything = Expected(np.zeros(shape), np.full(shape, np.inf))
        findings.append(
            compare(
                OUTPUT,
                subject.outputs[i],
                got,
                anything,
                subject.dtypes_for(i, setup.sample),
                subject.arrays,
            ).finding
        )
    return [finding for finding in findings if finding]


def _rounds(
    subject: KernelSubject, forward: Reply, options: GradientOptions
) -> Iterator[tuple[tuple[Buffer | None, ...], Mapping[int, Array], bool]]:
    """Each set of cotangents, the gradients that the test states for it, and whether to take differences."""
    outputs = {i: output for i in options.outputs if isinstance(output := forward.outputs[i], Buffer)}
    shapes = {i: output.shape for i, output in outputs.items()}

    def spread(buffers: Mapping[int, Buffer]) -> tuple[Buffer | None, ...]:
        return tuple(buffers.get(i) for i in range(len(subject.outputs)))

    for i, cotangent in options.given_cotangents.items():
        if cotangent.shape != shapes[i]:
            raise UsageError(
                f"the cotangent for {subject.outputs[i]} has shape {cotangent.shape}, not {shapes[i]}"
            )
    if options.given_cotangents or options.given_gradients:
        # Paddle's tests state the gradient of the outputs' mean, unless they give a cotangent.
        stated = options.given_cotangents or {
            i: np.full(shape, 1 / (len(shapes) * max(math.prod(shape), 1))) for i, shape in shapes.items()
        }
        yield (
            spread({i: Buffer.of(cast(c, outputs[i].dtype)) for i, c in stated.items()}),
            options.given_gradients,
            True,
        )
    for pattern in RANDOM_COTANGENTS:
        random = {
            i: Operand(COTANGENT, shape, outputs[i].dtype, pattern).buffer(i) for i, shape in shapes.items()
        }
        yield spread(random), {}, pattern == RANDOM_COTANGENTS[0]


def _judge(
    setup: Setup,
    subject: KernelSubject,
    sample: Sample,
    reply: Reply,
    given: Mapping[int, Array],
    numeric: NumericGradients,
    by_differences: bool,
    options: GradientOptions,
) -> Iterator[Comparison]:
    expectations, limit = Expectations(subject, sample), options.max_relative_error
    for position in options.checked:
        got = (reply.gradients or {}).get(position)
        derived = None
        if setup.has_reference:
            derived = tolerances.derived(expectations.gradients(len(reply.outputs))[position], got)
        held, held_to = [], partial(compare_gradient, subject, sample, position, got)
        if derived:
            expected = derived if limit is None else _relative(derived.value, limit, np.isinf(derived.slack))
            held.append(tolerances.sharpest(held_to, expected, derived.slack))
        if position in given:
            stated = given[position]
            slack = derived.slack if derived else numeric.generic_slack(sample, position, stated)
            expected = tolerances.given(stated, slack) if limit is None else _relative(stated, limit, False)
            least = derived.slack if derived else 0
            held.append(tolerances.sharpest(held_to, expected, least).against("user_defined_grads"))
        if by_differences and not any(comparison.finding for comparison in held):
            differenced = numeric.compare(sample, position, got, derived)
            # Beside another witness they may object, and owe no evidence of their own.
            if differenced.finding or tolerances.has_evidence(differenced) or not held:
                held.append(differenced)
        yield from held


def _relative(values: Array, limit: float, unjudged: Array | bool) -> Expected:
    slack = np.where(unjudged, np.inf, tolerances.relative_slack(values, limit))
    return Expected(values.astype(np.float64), slack, rounded=False)
