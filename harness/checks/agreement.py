"""How closely two places agree, whether or not they are right."""

from collections.abc import Iterator

import numpy as np

from ..core.formats import FORMATS, widened
from ..core.result import Agreement
from ..core.seam import Buffer, Reply
from .subject import Subject


def agreements(subjects: tuple[Subject, Subject], replies: tuple[Reply, Reply]) -> dict[str, Agreement]:
    """For each output and gradient that both gave, under one name and in one shape and dtype."""
    ours, theirs = (dict(_named(subject, reply)) for subject, reply in zip(subjects, replies, strict=True))
    pairs = {name: (buffer, theirs[name]) for name, buffer in ours.items() if name in theirs}
    return {
        name: _between(a, b) for name, (a, b) in pairs.items() if (a.shape, a.dtype) == (b.shape, b.dtype)
    }


def _named(subject: Subject, reply: Reply) -> Iterator[tuple[str, Buffer]]:
    gradients = {f"d{subject.op.inputs[i]}": gradient for i, gradient in (reply.gradients or {}).items()}
    for name, held in (*zip(subject.outputs, reply.outputs, strict=False), *gradients.items()):
        if isinstance(held, Buffer):
            yield name, held


def _between(first: Buffer, second: Buffer) -> Agreement:
    a, b = first.values().ravel(), second.values().ravel()
    if first.data == second.data:
        return Agreement(a.size)
    bits = f"u{a.itemsize}"
    differs = a.view(bits) != b.view(bits)
    if first.dtype not in FORMATS:
        return Agreement(a.size, int(differs.sum()))
    form, a, b = FORMATS[first.dtype], widened(a), widened(b)
    # Devices differ in the bits of a NaN, and no one depends on them.
    differs &= ~(np.isnan(a) & np.isnan(b))
    is_finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[is_finite], b[is_finite]
    # Halved, so that the gap between two huge values is finite.
    half_gap, size = np.abs(a / 2 - b / 2), np.maximum(np.abs(a), np.abs(b))
    half_ulp = np.maximum(form.half_ulp(size), np.finfo(np.float64).smallest_subnormal)
    return Agreement(
        elements=differs.size,
        differing=int(differs.sum()),
        ulps=float((half_gap / half_ulp).max(initial=0)),
        ordinary_ulps=float(half_gap.max() / half_ulp.max()) if size.size else 0.0,
        non_finite=int((differs & ~is_finite).sum()),
    )
