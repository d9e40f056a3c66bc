from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from torch.nn import functional

from opproof import reference

from .exact import assert_accurate, exact, total
from .pytorch import assert_matches
from .strategies import arrays, briefly_seeded, normal

POOLS = {
    "max_pool2d": {"kernel_size": 2},
    "avg_pool2d": {"kernel_size": (3, 2), "stride": 2, "padding": 1},
    "adaptive_avg_pool2d": {"output_size": (3, 2)},
}


def assert_follows_pytorch(op, x, **attrs):
    try:
        expected = getattr(functional, op)(torch.tensor(x), **attrs)
    except RuntimeError as error:
        assert "too small" in str(error)
        with pytest.raises(ValueError, match="does not fit"):
            getattr(reference, op)(x, **attrs)
    else:
        assert_matches(getattr(reference, op)(x, **attrs), expected)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *(("max_pool2d", {"dilation": dilation}) for dilation in (1, 2, (3, 1))),
        *(("avg_pool2d", {"count_include_pad": counted}) for counted in (False, True)),
    ],
    ids=str,
)
def test_pooling_follows_pytorch_for_every_small_window(op, attrs, ceil_mode):
    for size, kernel, stride in product([1, 2, 5, 6], range(1, 5), [None, 1, 2, 3]):
        # Negative, so that padding with zeros would win a maximum.
        x = normal((2, 2, size, 5), seed=size, offset=-5)
        for padding in range(kernel // 2 + 1):
            both = {"kernel_size": kernel, "stride": stride, "padding": padding}
            apart = {"kernel_size": (kernel, 2), "stride": stride and (stride, 3), "padding": (padding, 1)}
            for window in (both, apart):
                assert_follows_pytorch(op, x, **window, **attrs, ceil_mode=ceil_mode)


def test_adaptive_pooling_follows_pytorch_when_it_shrinks_unevenly_or_grows():
    for size, count in product(range(1, 9), repeat=2):
        for output_size in [count, (count, 3)]:
            assert_follows_pytorch(
                "adaptive_avg_pool2d", normal((2, 2, size, 5), size), output_size=output_size
            )


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_reaches_only_its_own_windows(op, special):
    # One image for each position.
    x = np.where(np.eye(20, dtype=bool).reshape(20, 1, 4, 5), special, normal((4, 5), seed=0))

    assert_follows_pytorch(op, x, **POOLS[op])


@pytest.mark.parametrize("op", POOLS)
def test_pooling_accepts_an_empty_batch(op):
    assert_follows_pytorch(op, np.empty((0, 2, 4, 5)), **POOLS[op])


@pytest.mark.parametrize(
    ("op", "attrs"),
    [("avg_pool2d", {"kernel_size": 3, "stride": 2}), ("adaptive_avg_pool2d", {"output_size": 2})],
)
@briefly_seeded
@given(x=arrays((1, 1, 5, 5)))
def test_an_average_agrees_with_mpmath(op, attrs, x):
    image = exact(x[0, 0])
    expected = {
        (0, 0, row, column): total(image[2 * row + i, 2 * column + j] / 9 for i, j in np.ndindex(3, 3))
        for row, column in np.ndindex(2, 2)
    }

    assert_accurate(getattr(reference, op)(x, **attrs), (1, 1, 2, 2), expected)


@pytest.mark.parametrize("op", POOLS)
@pytest.mark.parametrize("rank", [3, 5])
def test_pooling_refuses_any_rank_but_four(op, rank):
    with pytest.raises(ValueError, match=r"rank 4|zip"):
        getattr(reference, op)(np.ones((4,) * rank), **POOLS[op])
