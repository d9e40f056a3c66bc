"""Judging samples in turn. Those that differ only in layout share one run of the reference."""

from typing import Any

from ..core.seam import Reply
from ..inputs.sample import Sample
from .allocator import reuse_large_temporaries
from .expectations import Expectations
from .subject import Subject
from .trial import Trial, judge_replies, request_for


class Examiner:
    """For subjects of one op and convention. It remembers only the latest values."""

    def __init__(self) -> None:
        reuse_large_temporaries()
        self._content: Any = None
        self._known: dict[tuple[str, str], tuple[Expectations, list[tuple[tuple[Reply, ...], Trial]]]] = {}

    def attempt(self, subject: Subject, sample: Sample) -> Trial:
        replies = subject.run(request_for(subject, sample))
        arrays = [b and (b.dtype, b.shape, b.data) for b in (*sample.inputs, *sample.cotangents)]
        content = (arrays, sample.dtype, repr(sample.attrs), sample.wanted, sample.invalid)
        if content != self._content:
            self._content, self._known = content, {}
        precision = subject.forward_precision, subject.backward_precision
        expectations, judged = self._known.setdefault(precision, (Expectations(subject, sample), []))
        trial = next((trial for earlier, trial in judged if earlier == replies), None)
        if trial is None:
            trial = judge_replies(subject, sample, replies, expectations)
            judged.append((replies, trial))
        return trial
