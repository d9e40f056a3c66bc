"""Where errors add as squares, noisy runs show what moves together before an element is rejected."""

from dataclasses import replace

import numpy as np

from ..core.formats import Array
from .verdict import Expected, excess

RUNS = 16
# A spread is estimated from few runs. At 12 of them, Student's t leaves a chance of 2e-9.
SPREADS = 12.0
# After so many runs, a result that lies so many times further out is as unlikely to be honest.
HOPELESS = {2: 300.0, 4: 30.0, 8: 3.0, RUNS: 1.0}


def confirmed(actual: Array, expected: Expected) -> Expected:
    """With each slack at least `SPREADS` times the runs' rms error, as far as `actual` needs that known."""
    if not (expected.runs and expected.is_provisional):
        return expected
    expected = replace(expected, is_provisional=False)
    error, allowed, ratio = excess(actual, expected)
    # No rounding makes a NaN.
    is_doubted = (ratio > 1) & np.isfinite(error)
    if not np.count_nonzero(is_doubted):
        return expected
    needed, squares = (
        error[is_doubted] - allowed[is_doubted] + expected.slack[is_doubted],
        np.zeros(actual.shape),
    )
    # Scaled, since the squares of float64 errors may leave the range.
    unit = np.where(allowed > 0, allowed, 1)
    with np.errstate(all="ignore"):
        for count in range(1, RUNS + 1):
            assert expected.runs
            gap = (expected.runs(count - 1) - expected.value) / unit
            squares += np.where(np.isfinite(expected.value), np.nan_to_num(gap**2, nan=np.inf), 0)
            # Further runs can only add to this.
            slack = SPREADS * np.sqrt(squares / RUNS) * unit
            if (needed <= slack[is_doubted]).all():
                break
            slack = slack * np.sqrt(RUNS / count)
            # The first runs may all have taken the same sides at the kinks.
            widest = np.fmax(slack, expected.slack)[is_doubted]
            if count in HOPELESS and (needed > HOPELESS[count] * widest).any():
                break
    return replace(expected, slack=np.asarray(np.fmax(expected.slack, slack)))
