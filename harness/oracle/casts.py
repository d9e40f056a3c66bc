"""A conversion between float types, which has one right answer and is judged bit for bit."""

import numpy as np

from ..dtypes import FORMATS, Array, Format
from .verdict import Expected


def correctly_rounded(values: Array, source: Format, target: Format) -> Expected:
    """To nearest, with ties to even. From float64 a kernel may go through float32, as most hardware does."""
    direct = _nearest(values, target)
    slack = np.zeros(values.shape)
    if source.name == "float64" and target.accumulator is not target:
        twice = _nearest(_nearest(values, FORMATS["float32"]), target)
        slack = np.where(
            (twice == direct) | np.isnan(direct), 0, np.nan_to_num(np.abs(twice - direct), nan=np.inf)
        )
    if min(source.floor, target.floor) < FORMATS["float16"].floor:
        # Subnormals of float32, bfloat16 and float64 may flush to zero.
        flushes = max(form.smallest_normal for form in (source, target) if form.name != "float16")
        slack = np.where(np.abs(values) < flushes, np.abs(direct), slack)
    return Expected(direct, slack, rounded=False)


def _nearest(values: Array, form: Format) -> Array:
    _, exponent = np.frexp(np.fmax(np.abs(values), form.smallest_normal))
    spacing = np.ldexp(form.unit_roundoff, exponent)
    nearest = np.rint(values / spacing) * spacing
    return np.where(np.abs(nearest) > form.largest, np.copysign(np.inf, values), nearest)
