"""What a subject's outputs and gradients should be for one sample."""

from ...core.formats import FORMATS, is_half
from ...inputs.sample import Sample
from ...oracle.model import ErrorModel
from ...oracle.screening import LargeResult
from ...oracle.trace import Trace
from ...oracle.verdict import Expected
from .subject import KernelSubject


class Expectations:
    """Runs the reference at most once for each precision, and only when asked."""

    def __init__(self, subject: KernelSubject, sample: Sample) -> None:
        self._subject, self._sample = subject, sample
        self._traces: dict[str, Trace] = {}
        self._outputs: list[Expected] | list[LargeResult] | None = None
        self._gradients: dict[int, dict[int, Expected]] = {}

    def outputs(self) -> list[Expected] | list[LargeResult]:
        if self._outputs is None:
            convention = self._subject.convention
            self._outputs = self._trace(self._subject.forward_precision).results(
                convention.translate if convention else None
            )
        return self._outputs

    def gradients(self, returned: int) -> dict[int, Expected]:
        """By input position, through the `returned` leading outputs."""
        if returned not in self._gradients:
            cotangents = [b.values() if b else None for b in self._sample.cotangents[:returned]]
            self._gradients[returned] = self._trace(self._subject.backward_precision).gradients(cotangents)
        return self._gradients[returned]

    def _trace(self, precision: str) -> Trace:
        if precision not in self._traces:
            sample, model = self._sample, self._model(precision)
            wanted = sample.wanted if precision == self._subject.backward_precision else ()
            self._traces[precision] = Trace(self._subject.op, model, sample.arrays(), sample.attrs, wanted)
        return self._traces[precision]

    def _model(self, precision: str) -> ErrorModel:
        subject, sample = self._subject, self._sample
        model = ErrorModel(FORMATS[sample.dtype], precision, float32_attributes=subject.float32_attributes)
        is_for_backward = sample.wanted and precision == subject.backward_precision
        if subject.output_dtypes and not (model.is_loose or is_for_backward):
            # A library stores partial sums in the type of its result.
            model.may_split &= any(is_half(dtypes[0]) for dtypes in subject.output_dtypes)
        return model
