"""Which wrong elements of one array an entry covers."""

import numpy as np
import pytest
import tomli_w
from ml_dtypes import bfloat16
from numpy import inf, nan

from opproof.harness.checks.compare import compare
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import FORMATS
from opproof.harness.core.seam import Buffer
from opproof.harness.known.drafting import Sighting, draft_for
from opproof.harness.known.entry import entries_in
from opproof.harness.known.matching import matched
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.trace import Trace
from opproof.harness.oracle.verdict import Expected
from opproof.reference import log_softmax

SLACK = 1e-3


def finding(got, expected=(1, 2, 3), slack=SLACK, dtype="float64"):
    wanted = Expected(np.array(expected, float), np.full(len(got), slack))
    return compare("gradient", "x", Buffer.of(np.array(got, dtype)), wanted, (), "numpy").finding


def rest(found, *limits):
    tables = [
        {"op": "exp", "reason": "r", "fails": "gradient x", "when": "always", **each} for each in limits
    ]
    return matched(found, entries_in(tomli_w.dumps({"format": 1, "known": tables}).encode(), "list")).rest


@pytest.mark.parametrize(
    ("got", "limits", "index", "advice"),
    [
        ([9, nan, 3], {}, 1, 'give it got = [nan, "finite"]'),
        ([1e300, 2, -inf], {}, 2, 'give it got = [-inf, "finite"]'),
        ([nan, 2, 7], {"got": nan}, 2, 'add "finite" to its got'),
        ([nan, inf, 3], {"got": nan}, 1, "add inf to its got"),
        ([nan, 2.005, 3.45], {"got": [nan, "finite"], "at_most": 10}, 2, "raise its at_most to 500"),
        ([1.005, nan, 3], {"at_most": 1e300}, 1, 'give it got = [nan, "finite"]'),
        ([1.005, 2.25, 3], {"off_by": 0.01}, 1, "raise its off_by to 0.3"),
        ([0, 0, 3], {"expected": 1}, 1, 'add "finite" to its expected'),
    ],
)
def test_the_element_that_is_left_is_named_with_its_cure(got, limits, index, advice):
    left = rest(finding(got), limits)
    assert left.miss.index == (index,)
    assert left.detail.endswith(advice)


@pytest.mark.parametrize(
    ("got", "limits"),
    [
        ([9, -1e300, 3], [{}]),
        ([nan, inf, 3], [{"got": [nan, inf]}]),
        ([nan, 2.005, 3], [{"got": [nan, "Finite"], "at_most": 10}]),
        ([nan, 2.005, 0], [{"got": nan}, {"at_most": 10}, {"got": 0}]),
    ],
)
def test_entries_cover_an_array_between_them(got, limits):
    assert rest(finding(got), *limits) is None


def test_a_lost_nan_breaks_every_bound_unless_it_is_named():
    lost = finding([1.005, 2, 3], expected=[1, nan, 3])
    assert rest(lost, {"at_most": 1e300}).detail.endswith('give it expected = [nan, "finite"]')
    assert rest(lost, {"at_most": 10, "expected": [nan, "finite"]}) is None
    assert rest(lost, {"expected": nan}).miss.index == (0,)


def test_an_error_of_the_whole_needs_no_entry_for_the_nans_and_infinities_that_are_right():
    x = np.random.default_rng(0).normal(size=(64, 64)).astype(bfloat16)
    x[0, 0], x[1, 1] = nan, -inf
    y = (log_softmax(x.astype(np.float32), axis=-1) * 1.012).astype(bfloat16)
    trace = Trace(find_op("log_softmax"), ErrorModel(FORMATS["bfloat16"], "loose"), [x], {"axis": -1}, ())
    found = compare("gradient", "x", Buffer.of(y), trace.results(None)[0], (), "numpy").finding
    assert "too large on the whole" in found.detail
    assert rest(found, {"at_most": 2}) is None
    assert rest(found, {"got": [nan, -inf]})
    assert "nan" not in draft_for([Sighting.of({}, [found])], "always").got


def test_a_multiple_of_the_slack_covers_a_sum_that_cancels_and_no_gross_error():
    def summed(got):
        return finding(got, expected=[0, 8], slack=1e-6, dtype="float16")

    assert rest(summed([0.01, 8]), {"times_slack": 2e4}) is None
    assert rest(summed([0, 16]), {"times_slack": 2e4})
    # The multiple of the allowed error that the first needs would cover the second.
    assert rest(summed([0.01, 8]), {"at_most": 5000})
    assert rest(summed([0, 16]), {"at_most": 5000}) is None


@pytest.mark.parametrize(
    ("arrays", "got", "at_most"),
    [
        ([[1.0032, 2, 3], [1, 2.0062, 3]], (), 30),
        ([[1.0032, 2, 3], [1, nan, 3]], ("finite", "nan"), 20),
        ([[1, inf, 3]], ("-inf", "inf"), None),
        ([[1, 2, -3]], ("finite",), None),
    ],
)
def test_a_draft_states_what_was_measured(arrays, got, at_most):
    draft = draft_for([Sighting.of({}, [finding(array)]) for array in arrays], "always")
    assert (draft.got, draft.at_most, draft.times_slack, draft.off_by) == (got, at_most, None, None)
