"""Small arrays of ordinary and hard values."""

import ml_dtypes
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
# For a test that runs once for each row of a table.
briefly_seeded = settings(seeded, max_examples=20)

NARROW_DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32]

# Each is (offset, spread).
PATTERNS = [(0, 1), (1e4, 1), (-1e4, 1), (0, 1e-6), (0, 1e-30), (0, 1e6), (0.1, 0)]
LOGITS = [(0, 1), (0, 30), (0, 700), (700, 1), (-700, 1), (1e4, 1), (-1e4, 1), (0.1, 0)]


def shapes(min_dims=0, max_dims=3, max_side=4):
    return array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=max_side)


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


def reduced_axes_of(shape):
    several = st.lists(axes_of(shape), unique_by=lambda axis: axis % len(shape)).map(tuple)
    return st.none() | axes_of(shape) | several


def pairs(least, most):
    """One number for both height and width, or one for each."""
    sizes = st.integers(least, most)
    return sizes | st.tuples(sizes, sizes)


@st.composite
def arrays(draw, shape, patterns=PATTERNS):
    offset, spread = draw(st.sampled_from(patterns))
    return normal(shape, draw(st.integers(0, 2**32)), offset, spread)


def normal(shape, seed, offset=0, spread=1):
    return np.asarray(np.random.default_rng(seed).normal(offset, spread, shape))
