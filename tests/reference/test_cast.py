import ml_dtypes
import numpy as np
import pytest

from opproof import reference

# The bits of the significand, and the exponents of the least and greatest normal numbers.
FORMATS = {"float16": (11, -14, 15), "bfloat16": (8, -126, 127), "float32": (24, -126, 127)}


def assert_casts(dtype, cases, source=np.float64):
    x, expected = np.array(cases).T
    result = reference.cast(np.array([x, -x], source), dtype=dtype)

    assert result.dtype == np.dtype(dtype)
    np.testing.assert_array_equal(result.astype(np.float64), [expected, -expected])


@pytest.mark.parametrize("dtype", FORMATS)
def test_cast_rounds_to_nearest_with_ties_to_even(dtype):
    ulp = 2.0 ** (1 - FORMATS[dtype][0])
    steps = [(0.25, 0), (0.5, 0), (0.75, 1), (1.25, 1), (1.5, 2), (2.5, 2)]

    assert_casts(dtype, [(1 + before * ulp, 1 + after * ulp) for before, after in steps])


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", FORMATS)
def test_cast_underflows_gradually_and_overflows_to_infinity(dtype):
    bits, least, greatest = FORMATS[dtype]
    tiny, ulp = 2.0 ** (least + 1 - bits), 2.0 ** (greatest + 1 - bits)
    largest = 2.0 ** (greatest + 1) - ulp

    assert_casts(dtype, [(tiny / 2, 0), (0.75 * tiny, tiny), (1.5 * tiny, 2 * tiny)])
    assert_casts(dtype, [(largest + ulp / 4, largest), (largest + ulp / 2, np.inf)])


@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", [*FORMATS, "float64"])
def test_cast_keeps_a_value_that_both_types_hold(source, dtype):
    assert_casts(dtype, [(value, value) for value in (0, 1 + 2**-7, 2**-20, np.inf, np.nan)], source)


def test_cast_refuses_an_unknown_type():
    with pytest.raises(TypeError, match="float24"):
        reference.cast(np.ones(2), dtype="float24")
