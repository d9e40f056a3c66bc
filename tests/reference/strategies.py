"""Small arrays of ordinary and hard values."""

import ml_dtypes
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)

NARROW_DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32]

# Each is (offset, spread).
PATTERNS = [(0, 1), (1e4, 1), (-1e4, 1), (0, 1e-6), (0, 1e-30), (0, 1e6), (0.1, 0)]
LOGITS = [(0, 1), (0, 30), (0, 700), (700, 1), (-700, 1), (1e4, 1), (-1e4, 1), (0.1, 0)]


def shapes(min_dims=0, max_dims=3, max_side=4):
    return array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=max_side)


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@st.composite
def arrays(draw, shape, patterns=PATTERNS):
    offset, spread = draw(st.sampled_from(patterns))
    return normal(shape, draw(st.integers(0, 2**32)), offset, spread)


def normal(shape, seed, offset=0, spread=1):
    return np.asarray(np.random.default_rng(seed).normal(offset, spread, shape))
