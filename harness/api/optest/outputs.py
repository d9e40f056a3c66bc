"""`check_output` on one subject."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ...checks.call.judge import incidents, request_for, shared_memory
from ...checks.call.reference import Expectations
from ...checks.call.subject import KernelSubject
from ...checks.compare import compare, findings_in
from ...core.errors import UsageError
from ...core.finding import Comparison, Finding, Outcome, Wrong
from ...core.formats import Array
from ...core.seam import OUTPUT, Buffer, Foreign, Reply
from ...oracle.verdict import Expected
from . import tolerances
from .slots import Setup


@dataclass(frozen=True)
class OutputOptions:
    atol: float | None
    rtol: float | None
    inplace_atol: float | None
    skipped: Collection[int]

    @property
    def leaves_one_out(self) -> bool:
        return (self.atol is None) != (self.rtol is None)


def check_outputs(
    setup: Setup, subject: KernelSubject, in_place: KernelSubject | None, options: OutputOptions
) -> Outcome:
    if not setup.has_reference and not setup.given_outputs:
        raise UsageError(f"{setup.op.name} is not in the catalogue, so check_output needs self.outputs")
    request = request_for(subject, setup.sample)
    reply = subject.run(request)[0]
    if reply.raised and reply.raised.unsupported:
        return Outcome(declined=reply.raised.message)
    expectations = Expectations(subject, setup.sample)
    comparisons = _compare_all(setup, subject, expectations, reply, options)
    findings = [*findings_in(comparisons), *incidents(subject, reply)]
    if setup.has_reference:
        findings += shared_memory(subject, setup.sample, reply)
    stated = (i for i in setup.given_outputs if not reply.raised and i not in options.skipped)
    absent = [subject.outputs[i] for i in stated if i >= len(reply.outputs)]
    # A framework's function may keep its statistics to itself.
    notes = [f"{subject.label} does not return {name}, so that is not checked" for name in absent]
    findings += [] if subject.is_place else [Finding(Wrong.MISSING, OUTPUT, name) for name in absent]

    first_input = setup.sample.inputs[0]
    if in_place and not findings and first_input and 0 not in first_input.strides:
        overwritten = in_place.run(replace(request, updated=(0,)))[0]
        if options.inplace_atol is None:
            again = _compare_all(setup, subject, expectations, overwritten, options)
        else:
            again = _compare_replies(subject, reply, overwritten, options.inplace_atol)
        wrong = [*findings_in(again), *incidents(in_place, overwritten)]
        findings += [replace(finding, is_in_place=True) for finding in wrong]
    return Outcome(tuple(comparisons), tuple(findings), notes=tuple(notes) * subject.is_place)


def _compare_all(
    setup: Setup, subject: KernelSubject, expectations: Expectations, reply: Reply, options: OutputOptions
) -> list[Comparison]:
    return [
        _compare_one(setup, subject, expectations, position, got, options)
        for position, got in enumerate(reply.outputs[: len(subject.outputs)])
        if position not in options.skipped
    ]


def _compare_one(
    setup: Setup,
    subject: KernelSubject,
    expectations: Expectations,
    position: int,
    got: Buffer | Foreign,
    options: OutputOptions,
) -> Comparison:
    name = subject.outputs[position]
    is_known = setup.has_reference or setup.op.role(name) == "storage"
    dtypes = subject.dtypes_for(position, setup.sample) if is_known else ()
    derived = tolerances.derived(expectations.outputs()[position], got) if setup.has_reference else None
    stated = _stated(setup, subject, position, derived)

    def held_to(expected: Expected) -> Comparison:
        return compare(OUTPUT, name, got, expected, dtypes, subject.arrays)

    expected = _expected(stated, derived, options, subject.dtype)
    fits = derived and derived.value.shape == expected.value.shape
    comparison = tolerances.sharpest(held_to, expected, derived.slack if derived and fits else 0)
    if derived and stated is not None and not comparison.finding and options.atol is options.rtol is None:
        # The test's own values are rounded too, so the tests over the whole tensor go by the reference.
        of_all = held_to(derived)
        return of_all if of_all.verdict and of_all.verdict.skew else comparison
    if not (comparison.finding and derived) or held_to(derived).finding:
        return comparison
    # The kernel is right, so this is about the test's own values.
    if stated is not None and fits and options.leaves_one_out:
        rough = tolerances.as_in_paddle(stated, options.atol, options.rtol, subject.dtype)
        slack = np.where(np.isinf(derived.slack), expected.slack, np.maximum(expected.slack, rough))
        comparison = held_to(replace(expected, slack=slack))
    cause = "the test's own values or tolerance; the kernel does agree with the reference"
    return comparison.against(cause) if comparison.finding else comparison


def _expected(stated: Array | None, derived: Expected | None, options: OutputOptions, dtype: str) -> Expected:
    """The derived tolerance stands in for `atol` or `rtol`, or both, where the test leaves them out."""
    if stated is None:
        assert derived
        if options.atol is None and options.rtol is None:
            return derived
        stated = derived.value
    own = tolerances.within(stated, options.atol or 0, options.rtol or 0)
    if options.atol is not None and options.rtol is not None:
        return own
    slack = tolerances.output_slack(stated, dtype)
    if derived and derived.value.shape == stated.shape:
        slack = np.where(np.isinf(derived.slack), slack, derived.slack)
    return tolerances.given(stated, own.slack + slack)


def _stated(setup: Setup, subject: KernelSubject, position: int, derived: Expected | None) -> Array | None:
    """The test's own expectation for an output, in the subject's convention."""
    stated = setup.given_outputs.get(position)
    if stated is None or derived is None:
        return stated
    # Paddle gives a scalar the shape (1,), and flattens some statistics.
    may_be_flat = setup.op.outputs[position] in setup.flat_outputs or derived.value.ndim == 0
    if may_be_flat and stated.shape == (derived.value.size,):
        stated = stated.reshape(derived.value.shape)
    if subject.convention and subject.outputs[position] != setup.op.outputs[position]:
        alike = [stated.astype(np.float64)] * len(subject.outputs)
        with np.errstate(all="ignore"):
            return np.asarray(subject.convention.translate(*alike, **setup.sample.attrs)[position])
    return stated


def _compare_replies(subject: KernelSubject, first: Reply, second: Reply, atol: float) -> list[Comparison]:
    """Paddle adds a relative tolerance to `atol`. Here that is a few roundings."""

    def near(values: Array) -> Expected:
        own = tolerances.within(values, atol, 0)
        return replace(own, slack=own.slack + tolerances.output_slack(values, subject.dtype))

    return [
        compare(OUTPUT, name, got, near(base.values()), (base.dtype,), subject.arrays)
        for name, base, got in zip(subject.outputs, first.outputs, second.outputs, strict=False)
        if isinstance(base, Buffer)
    ]
