import numpy as np
import pytest

from opproof.harness.core.formats import FORMATS, cast
from opproof.harness.oracle.verdict import Expected, judge


def expect(*values, slack=0.0):
    return Expected(np.array(values, float), np.full(len(values), slack))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_only_the_nearest_value_passes_without_slack(name):
    bits = np.arange(2, cast(FORMATS[name].largest, name).view(np.uint16) - 1, dtype=np.uint16)
    here, above, below = ((bits + step).view(FORMATS[name].dtype) for step in np.uint16([0, 1, 2**16 - 1]))
    for share in (0.0, 0.45):
        value = here.astype(float) + share * (above.astype(float) - here.astype(float))
        expected = Expected(value, np.zeros(value.shape))
        assert judge(here, expected).wrong == 0
        assert judge(above, expected).wrong == judge(below, expected).wrong == len(bits)


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        (np.inf, 70000, True),
        (-np.inf, 70000, False),
        (np.inf, 60000, False),
        (65504, 70000, False),
        (np.nan, 1, False),
        (np.nan, np.nan, True),
        (0, np.nan, False),
        (np.inf, np.nan, False),
        (np.inf, np.inf, True),
        (65504, np.inf, False),
        (-np.inf, np.inf, False),
    ],
)
def test_special_values_must_match_in_class(actual, expected, passes):
    assert (judge(np.float16([actual]), expect(expected)).wrong == 0) == passes


def test_an_unjudged_element_is_counted_and_is_no_evidence():
    verdict = judge(np.float32([np.nan, 5]), expect(1, 2, slack=np.inf))
    assert (verdict.wrong, verdict.unjudged, verdict.blind) == (0, 2, True)


def test_a_case_is_blind_when_zeros_would_pass():
    assert judge(np.float32([0.5]), expect(0.5, slack=1)).blind
    assert not judge(np.float32([0.5]), expect(0.5, slack=0.1)).blind


def test_the_miss_is_the_element_furthest_outside():
    verdict = judge(np.float64([1.2, 2, 3.5]), expect(1, 2, 3, slack=0.1))
    assert (verdict.wrong, verdict.miss.index, verdict.miss.actual) == (2, (2,), 3.5)
    assert verdict.worst == pytest.approx(5)
