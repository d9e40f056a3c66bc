"""The reference's gradients as autograd computes them, by formulas that the trace cannot see.

They are never the truth. But a kernel that gives the same is as good as the reference is as written.
"""

import numpy as np

from ...core.formats import Array
from ...core.seam import Buffer, Reply
from ...inputs.sample import Sample
from ...oracle.screening import judged
from .expectations import KernelExpectations
from .reference import Reference


class OwnBackward:
    def __init__(self, reference: Reference, sample: Sample, reply: Reply) -> None:
        """`reply` is the kernel's."""
        arrays, cotangents = [x.values() for x in sample.inputs if x], sample.cotangents
        self._own = reference.plain_gradients(
            arrays, sample.wanted, [g.values() if g else None for g in cotangents]
        )
        self._returned = len(reply.outputs)
        self._got = {
            i: got.values()
            for i, got in (reply.gradients or {}).items()
            if isinstance(got, Buffer) and i in self._own and got.shape == self._own[i].shape
        }

    def lost(self, expectations: KernelExpectations) -> dict[int, Array]:
        """By input, where it gives NaN, as for where(x > 0, sqrt(x), 0), or overflows as the kernel does."""
        expected, lost = expectations.gradients(self._returned), {}
        for i, got in self._got.items():
            own, are_numbers = self._own[i], np.isfinite(got) & np.isfinite(expected[i].value)
            lost[i] = (np.isnan(own) & ~are_numbers) | (np.isinf(own) & (own == got))
        return {i: mask for i, mask in lost.items() if mask.any()}

    def followed(self, expectations: KernelExpectations) -> dict[int, Array]:
        """By input, those that are past the allowed error, and that the kernel's are within it of."""
        expected = expectations.gradients(self._returned)
        return {
            i: self._own[i]
            for i, got in self._got.items()
            if not judged(self._own[i], expected[i]).passes
            and not judged(got, expected[i]).passes
            and judged(got, expected[i].around(self._own[i])).passes
        }
