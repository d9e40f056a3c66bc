"""What a subject's outputs and gradients should be for one sample."""

from collections.abc import Callable

import numpy as np

from ...core.formats import FORMATS, Array
from ...core.seam import Buffer, Foreign
from ...inputs.sample import Sample
from ...oracle.model import ErrorModel
from ...oracle.trace import Trace
from ...oracle.verdict import Expected, excess
from .subject import KernelSubject

_FIRST_SUSPECTS = 256


class Expectations:
    """Runs the reference at most once for each precision, and only when asked."""

    def __init__(self, subject: KernelSubject, sample: Sample, suspects: Array | None = None) -> None:
        self._subject, self._sample, self._suspects = subject, sample, suspects
        self._traces: dict[str, Trace] = {}
        self._outputs: list[Expected] | None = None
        self._gradients: dict[int, dict[int, Expected]] = {}

    def outputs(self) -> list[Expected]:
        if self._outputs is None:
            convention = self._subject.convention
            self._outputs = self._trace(self._subject.forward_precision).outputs(
                convention.translate if convention else None
            )
        return self._outputs

    def gradients(self, returned: int) -> dict[int, Expected]:
        """By input position, through the `returned` leading outputs."""
        if returned not in self._gradients:
            cotangents = [b.values() if b else None for b in self._sample.cotangents[:returned]]
            self._gradients[returned] = self._trace(self._subject.backward_precision).gradients(cotangents)
        return self._gradients[returned]

    def output(self, position: int, got: Buffer | Foreign) -> Expected:
        return self._confirmed(lambda source: source.outputs()[position], got)

    def gradient(self, position: int, returned: int, got: Buffer | Foreign | None) -> Expected:
        return self._confirmed(lambda source: source.gradients(returned)[position], got)

    def _confirmed(
        self, select: Callable[["Expectations"], Expected], got: Buffer | Foreign | None
    ) -> Expected:
        """The selected expectation, redone in full where a large product's cheap estimate rejects `got`."""
        expected = select(self)
        used_cheap_form = any(trace.model.cheap_products for trace in self._traces.values())
        if not used_cheap_form or not isinstance(got, Buffer) or got.shape != expected.value.shape:
            return expected
        ratio = excess(got.values(), expected)[2]
        worst = np.zeros(ratio.shape, bool)
        worst.flat[np.argsort(ratio, axis=None)[-_FIRST_SUSPECTS:]] = True
        # The worst few settle it for a kernel that is plainly wrong, at a fraction of the cost.
        for suspects in (worst & (ratio > 1), ratio > 1):
            if not suspects.any():
                break
            expected = select(Expectations(self._subject, self._sample, suspects))
            still_wrong = excess(got.values(), expected)[2] > 1
            if still_wrong[suspects].any() or not still_wrong.any():
                break
        return expected

    def _trace(self, precision: str) -> Trace:
        if precision not in self._traces:
            sample = self._sample
            narrow = self._subject.float32_attributes
            model = ErrorModel(FORMATS[sample.dtype], precision, self._suspects, float32_attributes=narrow)
            wanted = sample.wanted if precision == self._subject.backward_precision else ()
            self._traces[precision] = Trace(self._subject.op, model, sample.arrays(), sample.attrs, wanted)
        return self._traces[precision]
