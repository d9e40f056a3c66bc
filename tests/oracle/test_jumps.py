"""Where rounding may turn a branch over, a kernel may take either side, and then go on rounding."""

import numpy as np
import pytest
from quick_checks import complaint, quick

from opproof.harness import Op, check_result

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(size=20_000).astype(np.float32)
TURNED = np.arange(WEIGHTS.size) % 4 == 0


def updated(weights, direction):
    return (weights * 0.98 - 0.1 * direction) * 1.1


@pytest.mark.parametrize("side", [-1, 0, 1])
def test_the_sign_of_what_has_cancelled(side):
    def reference(weights, a, b):
        return updated(weights, np.sign(a * 0.7 - b))

    operands = WEIGHTS, np.ones_like(WEIGHTS), np.where(TURNED, 0.7, 0.1).astype(np.float32)
    assert check_result(reference, updated(WEIGHTS, np.where(TURNED, side, 1).astype("f4")), *operands).passed
    assert complaint(reference, updated(WEIGHTS, np.where(TURNED, -1.5, 1).astype("f4")), *operands)


@pytest.mark.parametrize("neighbour", [2, 3])
def test_either_neighbour_at_a_boundary(neighbour):
    def reference(weights, x):
        return updated(weights, np.floor(x / 0.1))

    x = np.where(TURNED, 0.3, 0.35).astype(np.float32)
    whole = np.where(TURNED, neighbour, 3).astype(np.float32)
    assert check_result(reference, updated(WEIGHTS, whole), WEIGHTS, x).passed
    assert complaint(reference, updated(WEIGHTS, whole + 2 * TURNED.astype("f4")), WEIGHTS, x)


@pytest.mark.parametrize("is_open", [np.greater, np.greater_equal])
@pytest.mark.parametrize(
    "rectified", [lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, x, 0)], ids=["maximum", "where"]
)
def test_either_slope_at_a_kink(rectified, is_open):
    def reference(x):
        return rectified(x * 1.3 * 0.7 * 1.1) + x * 0.98 * 1.1 * 0.9

    def vjp(dy, x):
        return (dy * is_open(x, 0) * 1.1 * 0.7 * 1.3 + dy * 0.9 * 1.1 * 0.98,)

    op = Op(reference, lambda pick: {"x": (pick.size("length", 1000),)})
    assert quick(op, reference, vjp=vjp).passed


@pytest.mark.parametrize(("whole", "is_right"), [(1, False), (2, True), (3, True), (4, False)])
def test_a_second_rounding_allows_no_further_neighbour(whole, is_right):
    def reference(x):
        return np.trunc(np.floor(x / 0.1))

    x, y = np.where(TURNED, 0.3, 0.35).astype("f4"), np.where(TURNED, whole, 3).astype("f4")
    assert check_result(reference, y, x).passed if is_right else complaint(reference, y, x)


COMPARISONS = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]


@pytest.mark.parametrize("bound", [1, 2, 3, 4])
@pytest.mark.parametrize("compare", COMPARISONS)
def test_a_comparison_allows_what_either_neighbour_gives_and_no_more(compare, bound):
    def reference(x):
        return np.where(compare(np.floor(x / 0.1), bound), -x, x)

    x = np.where(TURNED, 0.3, 0.35).astype("f4")
    for outcome in (False, True):
        y = np.where(np.where(TURNED, outcome, compare(3, bound)), -x, x)
        is_right = outcome in (compare(2, bound), compare(3, bound))
        assert check_result(reference, y, x).passed if is_right else complaint(reference, y, x)


@pytest.mark.parametrize("whole", [2, 3])
@pytest.mark.parametrize("after", [*COMPARISONS, lambda y, bound: np.floor(y / bound)])
def test_a_neighbour_may_round_onto_the_next_boundary(after, whole):
    def reference(x, scale, bound):
        return x + after(np.floor(x / 0.1) * scale, bound) * x

    x, scale = np.where(TURNED, 0.3, 0.35).astype("f4"), 1 + WEIGHTS**2
    bound = np.where(TURNED, whole, 7).astype("f4") * scale
    y = x + after(np.where(TURNED, whole, 3).astype("f4") * scale, bound) * x
    assert check_result(reference, y, x, scale, bound).passed
