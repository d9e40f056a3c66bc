"""What a subject's outputs and gradients should be for one sample."""

import numpy as np

from ...core.formats import Array, computed_in, is_half, widened
from ...core.seam import Buffer, Reply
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
        self._ranking: Array | None = None

    def following(self, reply: Reply) -> "Expectations":
        """With the order that the kernel found, if the op leaves ties to it."""
        op, sample = self._subject.op, self._sample
        outputs = [widened(got.values()) for got in reply.outputs if isinstance(got, Buffer)]
        if not op.ranking or [y.shape for y in outputs] != [y.shape for y in self.outputs()]:
            return self
        followed = Expectations(self._subject, sample)
        inputs = [x if x is None else widened(x) for x in sample.arrays()]
        with np.errstate(all="ignore"):
            followed._ranking = np.asarray(op.ranking(outputs, *inputs, **sample.attrs)).astype(np.int64)
        return followed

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
            op, model.ranking = self._subject.op, self._ranking
            count = len(self._subject.output_dtypes or self._subject.outputs[: len(op.outputs)])
            dtypes = [self._subject.dtypes_for(i, sample)[0] for i in range(0 if op.listed else count)]
            self._traces[precision] = Trace(op, model, sample.arrays(), sample.attrs, wanted, dtypes=dtypes)
        return self._traces[precision]

    def _model(self, precision: str) -> ErrorModel:
        subject, sample = self._subject, self._sample
        model = ErrorModel(
            computed_in(sample.dtype), precision, float32_attributes=subject.float32_attributes
        )
        is_for_backward = sample.wanted and precision == subject.backward_precision
        if subject.output_dtypes and not (model.is_loose or is_for_backward):
            # A library stores partial sums in the type of its result.
            model.may_split &= any(is_half(dtypes[0]) for dtypes in subject.output_dtypes)
        return model
