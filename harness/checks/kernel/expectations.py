"""What a kernel's outputs and gradients should be, by a user's reference."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core.formats import Array, cast
from ...core.seam import Buffer
from ...inputs.sample import Sample
from ...oracle.choices import Choices, Pick
from ...oracle.cost import Meter
from ...oracle.screening import LargeResult
from ...oracle.trace import Trace, in_full
from ...oracle.verdict import Expected
from ..call.reference import Expectations
from ..call.subject import KernelSubject
from .reference import Reading, Reference


class KernelExpectations(Expectations):
    def __init__(
        self, subject: KernelSubject, sample: Sample, reference: Reference, reading: Reading, meter: Meter
    ) -> None:
        super().__init__(subject, sample)
        self._reference, self._reading, self._meter = reference, reading, meter
        self._backward_choices = Choices(reading.choices.preferred)
        self.has_gradients = bool(sample.wanted)

    @property
    def picks(self) -> list[Pick]:
        self.outputs()
        return self._reading.choices.made

    @property
    def is_unsettled(self) -> bool:
        return self._reading.choices.is_unsettled or self._backward_choices.is_unsettled

    def choosing(self, preferred: Mapping[int, Array]) -> "KernelExpectations":
        reading = replace(self._reading, choices=Choices(preferred), is_whole=True)
        return KernelExpectations(self._subject, self._sample, self._reference, reading, self._meter)

    def kept(self) -> "KernelExpectations":
        """Evaluated now, to judge many results by."""
        return self if all(isinstance(y, Expected) for y in self.outputs()) else self._whole()

    def _whole(self) -> "KernelExpectations":
        whole = self.choosing({})
        whole.outputs()
        return whole

    def rounded(self, position: int, dtype: str) -> Buffer:
        """What a right kernel would give."""
        return Buffer.of(cast(in_full(self.outputs()[position]).value, dtype))

    def unjudged(
        self, outputs: Sequence[Array] = (), gradients: Mapping[int, Array] | bool = False
    ) -> "KernelExpectations":
        """But for these elements. True stands for all of every gradient."""
        other = copy.copy(self)
        if outputs:
            is_any = any(mask.any() for mask in outputs)  # for the state, which follows the outputs
            other._outputs = [
                _without(self.outputs()[i], outputs[i] if i < len(outputs) else is_any)
                for i in range(len(self.outputs()))
            ]
        if gradients and self.has_gradients:
            count = len(self._sample.cotangents)
            masks_by_input = {} if gradients is True else gradients
            found = self.gradients(count).items()
            other._gradients = {
                count: {i: _without(g, masks_by_input.get(i, gradients is True)) for i, g in found}
            }
        return other

    def around(self, gradients: Mapping[int, Array]) -> "KernelExpectations":
        """With these values for the gradients of some inputs."""
        other = copy.copy(self)
        other._gradients = {
            count: {i: g.around(gradients[i]) if i in gradients else g for i, g in found.items()}
            for count, found in self._gradients.items()
        }
        return other

    def _trace(self, precision: str) -> Trace:
        if precision not in self._traces:
            subject, sample = self._subject, self._sample
            model, reading = self._model(precision), self._reading
            model.meter, model.stores_totals = self._meter, not reading.widens
            if precision != subject.forward_precision:
                # Its wider errors could make other choices valid, but must not make another the first.
                chosen = {i: pick.chosen for i, pick in enumerate(self.picks)}
                self._backward_choices = Choices(chosen)
                reading = replace(reading, choices=self._backward_choices)
            wanted = sample.wanted if precision == subject.backward_precision else ()
            arrays = [buffer.values() for buffer in sample.inputs if buffer]
            self._traces[precision] = self._reference.trace(subject.op, model, arrays, wanted, reading)
        return self._traces[precision]


def _without(result: Expected | LargeResult, mask: Array | bool) -> Expected:
    expected = in_full(result)
    fits = np.shape(mask) in ((), expected.shape)
    return replace(expected, slack=np.where(mask if fits else np.any(mask), np.inf, expected.slack))
