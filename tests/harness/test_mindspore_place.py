"""MindSpore as a place: what it does wrong must be named, with no list to help.

It needs an environment of its own, named by OPPROOF_PYTHON_MINDSPORE.
"""

import re
from functools import cache

import pytest

from opproof.harness.api.places import search_on
from opproof.harness.places.lookup import why_unavailable

pytestmark = pytest.mark.full

PLACE = "mindspore:cpu"


@pytest.fixture(autouse=True)
def available_place():
    if reason := why_unavailable(PLACE):
        pytest.skip(reason)


@cache
def quick(op):
    return search_on(PLACE, op, "float32", effort="quick", seed=0)


def is_reported(op, pattern):
    return any(re.search(pattern, failure.message, re.DOTALL) for failure in quick(op).failures)


def test_selu_has_a_wrong_gradient_on_ordinary_values():
    assert is_reported("selu", r"gradient of x is wrong\n *x \(\), values near 0;")


def test_momentum_ignores_nesterov():
    assert is_reported("momentum", "output param is wrong.*nesterov=True.*a step without Nesterov's term")


def test_a_gradient_that_depends_on_earlier_calls_is_not_hidden_by_a_fresh_start():
    assert is_reported("bce_with_logits", "gradient of logits is wrong.*reduction='mean'")


def test_group_norm_conforms():
    assert quick("group_norm").status == "passed"


def test_a_dtype_that_it_takes_without_documenting_it_is_judged():
    assert search_on(PLACE, "celu", "float64", effort="quick", seed=0).status == "failed"


def test_no_other_tape_is_begun_between_a_forward_and_its_backward():
    assert not is_reported("selu", "Can not find top cell")
