"""The gradient of an op that selects. At a tie each rival may take any share, but the shares make a whole."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..core.formats import FORMATS, Array, widened
from ..core.seam import Buffer, Reply
from ..inputs.sample import Sample
from ..oracle.model import ErrorModel
from .comparison import Finding
from .subject import Subject


def unshared_cotangent(subject: Subject, sample: Sample, reply: Reply) -> Iterator[Finding]:
    """For gradients that have passed element by element."""
    op = subject.op
    if not op.selects or len(sample.wanted) < len(op.gradient_inputs):
        return
    returned = (reply.gradients or {}).values()
    gradients, cotangents = _flat(returned), _flat(sample.cotangents)
    if not all(np.isfinite(part).all() for part in (gradients, _flat(sample.inputs))):
        return
    model = ErrorModel(FORMATS[sample.dtype], subject.backward_precision)
    # The worst case of any order of addition: a lost or doubled share shows in small cases.
    summing = (model.k * model.compute.unit_roundoff + cotangents.size * model.ua) * np.abs(cotangents).sum()
    stored = [(FORMATS[b.dtype], _flat([b])) for b in returned if isinstance(b, Buffer)]
    allowed = summing + 2 * sum((form.half_ulp(values) + form.floor).sum() for form, values in stored)
    if abs(gradients.sum() - cotangents.sum()) > allowed:
        name = op.inputs[sample.wanted[0]]
        detail = f"the gradients add up to {gradients.sum():.4g}, and the cotangent to {cotangents.sum():.4g}"
        yield Finding("gradient", f"d{name}", "tied elements do not share their cotangent", detail)


def _flat(buffers: Iterable[object]) -> Array:
    return np.concatenate([[], *(widened(b.values()).ravel() for b in buffers if isinstance(b, Buffer))])
