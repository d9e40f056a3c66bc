"""PyTorch in float64, as the authority on what an op means. Accuracy is judged against mpmath instead."""

import numpy as np
import torch

SPECIAL_VALUES = np.array([np.nan, -np.inf, -3, -1, -0.5, -0.0, 0.0, 0.5, 1, 2, 3, np.inf])


def tensors(*arrays):
    return [None if array is None else torch.tensor(array) for array in arrays]


def assert_matches(actual, expected):
    """In shape, dtype, NaN and infinities, and to the rounding of a short sum of values near 1."""
    np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=1e-12, atol=1e-13, strict=True)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected.numpy(), strict=True)
