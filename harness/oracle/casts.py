"""A conversion between float types, which has one right answer and is judged bit for bit."""

import numpy as np

from ..core.formats import FORMATS, Array, Format
from .verdict import Expected


def correctly_rounded(values: Array, source: Format, target: Format) -> Expected:
    """To nearest, with ties to even. From float64 a kernel may go through float32, as most hardware does."""
    value, slack = _nearest(values, target), np.zeros(values.shape)
    if source.name == "float64" and target.accumulator is not target:
        twice = _nearest(_nearest(values, FORMATS["float32"]), target)
        differs = (twice != value) & ~np.isnan(value)
        slack = np.where(differs, np.abs(twice - value) / 2, 0)
        value = np.where(differs, (twice + value) / 2, value)
    # Subnormals may flush to zero, but for those of float16.
    flushed = [form.smallest_normal for form in (source, target) if form.name != "float16"]
    slack = np.where(np.abs(values) < max(flushed, default=0), np.abs(value) + slack, slack)
    return Expected(value, slack, rounded=False)


def _nearest(values: Array, form: Format) -> Array:
    _, exponent = np.frexp(np.fmax(np.abs(values), form.smallest_normal))
    spacing = np.ldexp(form.unit_roundoff, exponent)
    nearest = np.rint(values / spacing) * spacing
    return np.where(np.abs(nearest) > form.largest, np.copysign(np.inf, values), nearest)
