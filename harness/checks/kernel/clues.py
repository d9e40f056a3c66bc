"""What else can be said of a kernel's failure: a changed reference that it matches, or a wider precision."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.errors import UsageError
from ...core.finding import Finding
from ...core.formats import FORMATS
from ...core.seam import GRADIENT, OUTPUT, Buffer, Reply
from ...inputs.sample import Sample
from ...oracle.arithmetic import PRECISIONS, joined, wider_precisions
from ...oracle.screening import LargeResult
from ...oracle.trace import in_full
from ...oracle.verdict import Expected, excess
from ..compare import compare, is_matched
from .judge import Judge
from .reference import Reading

_MOST_NAMED = 3


def matching_changes(
    judge: Judge, sample: Sample, reply: Reply, finding: Finding, may_go_on: Callable[[], bool]
) -> list[str]:
    """Those under which the array that `finding` is about would have passed."""
    if not finding.is_wrong_number or finding.role not in (OUTPUT, GRADIENT):
        return []
    sample = sample if finding.role == GRADIENT else replace(sample, wanted=(), cotangents=())
    names = list[str]()
    for name, changed, reading in _changes(judge, sample):
        if not may_go_on() or len(names) == _MOST_NAMED:
            break
        names += [name] * _matches(judge, changed, reading, reply, finding)
    return names


def _matches(judge: Judge, sample: Sample, reading: Reading, reply: Reply, finding: Finding) -> bool:
    op, expectations = judge.subject.op, judge.expectations(sample, reading)
    try:
        if finding.role == GRADIENT:
            position = op.inputs.index(finding.about)
            got = (reply.gradients or {}).get(position)
            expected = expectations.gradients(len(reply.outputs))[position]
            return isinstance(got, Buffer) and _is_sharply(got, expected, judge, finding)
        position = op.outputs.index(finding.about)
        got = reply.outputs[position]
        return isinstance(got, Buffer) and _is_sharply(got, expectations.outputs()[position], judge, finding)
    except UsageError:  # the changed reference cannot run
        return False


def _is_sharply(got: Buffer, expected: Expected | LargeResult, judge: Judge, finding: Finding) -> bool:
    # A change that brings the result no nearer is not worth noisy runs.
    is_plain = isinstance(expected, Expected) and expected.shape == got.shape
    if is_plain and excess(got.values(), in_full(expected))[2].max(initial=0) > np.clip(
        finding.severity / 2, 1, 4
    ):
        return False
    verdict = compare(OUTPUT, "", got, expected, (), judge.subject.arrays).verdict
    return is_matched(verdict) and verdict is not None and not verdict.vague


def _changes(judge: Judge, sample: Sample) -> Iterator[tuple[str, Sample, Reading]]:
    """Inputs come first: each is one change, where its effect may take several steps. Small ones lead."""
    floats = [(i, x) for i, x in enumerate(sample.inputs) if x and x.dtype in FORMATS]
    for i, buffer in sorted(floats[1:], key=lambda each: len(each[1].data)):
        for number in (0, 1):
            if (buffer.values() != number).any():
                neutral = replace(buffer, data=np.full(buffer.shape, number, buffer.values().dtype).tobytes())
                changed = replace(sample, inputs=(*sample.inputs[:i], neutral, *sample.inputs[i + 1 :]))
                yield (
                    f"the reference with {judge.subject.op.inputs[i]} ignored, as if it were {number}",
                    changed,
                    Reading(),
                )
    for name, change in judge.reference.facts.changes.items():
        yield name, sample, Reading(change=change)


def wider_precision(judge: Judge, sample: Sample, replies: Sequence[Reply], only: str) -> str:
    """The first under which the sample passes, of those that bear on the reference's steps."""
    steps = " ".join(judge.reference.facts.steps)
    has_products = any(word in steps for word in ("mm", "conv", "attention"))
    for name in [only] if only else wider_precisions(judge.subject.dtype):
        row = PRECISIONS[name]
        needs = (
            (row.product_bits, has_products),
            (row.sum_bits, any(x and x.dtype.startswith("float8") for x in sample.inputs)),
            (row.mixes_tiles, "conv" in steps),
            (row.tanh_error, any(word in steps for word in ("tanh", "gelu", "mish"))),
        )
        if all(has for needed, has in needs if needed) and joined(judge.precision, name) != judge.precision:
            outcome = replace(judge, precision=joined(judge.precision, name)).outcome(sample, replies)
            if outcome.is_evidence and not (outcome.findings or outcome.declined):
                return name
    return ""
