import numpy as np
import pytest
from plain_kernels import softmax
from quick_checks import failures, quick

from opproof import reference
from opproof.harness import Op
from opproof.harness.api.replay import replay_file


def wraps_its_axis(x, *, axis):
    return softmax(x, axis=axis % x.ndim)


def test_a_kernel_that_raises_passes_and_the_calls_are_counted():
    (result,) = quick("softmax", softmax).results
    assert result.invalid_calls == 2


def test_a_result_for_an_invalid_call_fails_and_replays():
    past, before = failures("softmax", wraps_its_axis)
    assert past.check == before.check == "error"
    assert "an invalid call returned a result" in past.message
    assert "axis past the last" in past.message
    assert not replay_file(past.saved, kernel=wraps_its_axis).passed
    assert replay_file(past.saved, kernel=softmax).passed


def test_where_can_leave_invalid_calls_out():
    (result,) = quick("softmax", wraps_its_axis, where=lambda case: not case.invalid).results
    assert (result.status, result.invalid_calls) == ("passed", 0)
    assert "`where` leaves out an invalid call: axis past the last" in result.notes


def test_a_kernel_for_one_rank_gets_invalid_calls_of_that_rank():
    found = failures("softmax", wraps_its_axis, where=lambda case: len(case.shapes["x"]) == 2)
    assert "x (3,5)" in found[0].message


def test_a_where_that_assumes_a_valid_axis_still_works():
    assert quick("softmax", softmax, where=lambda case: case.shapes["x"][case.attrs["axis"]] > 1).passed


def test_raising_for_every_call_is_no_pass():
    def declines(x, *, axis):
        raise NotImplementedError

    with pytest.raises(ValueError, match="nothing to check"):
        quick("softmax", declines)


def test_a_declaration_that_calls_a_valid_call_invalid_is_refused():
    op = Op(reference.exp, lambda pick: {"x": (3,)}, invalid={"a matrix": {"x": (2, 2)}})
    with pytest.raises(ValueError, match="'a matrix' invalid, but its reference accepts it"):
        quick(op, np.exp)
