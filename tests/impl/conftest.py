import warnings

import numpy as np
import pytest

from opproof.impl import cpu
from opproof.impl.devices import why_unavailable


def _reversed_axes(values):
    return values.T.copy().T


def _channels_last(values):
    return np.moveaxis(np.moveaxis(values, 1, -1).copy(), -1, 1) if values.ndim > 1 else values.copy()


def _strided(values):
    view = np.full((*values.shape, 2), 7, values.dtype)[..., 0]
    view[...] = values
    return view


def _backwards(values):
    return np.flip(np.flip(values).copy()) if values.ndim else values.copy()


def _off_by_a_byte(values):
    view = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


@pytest.fixture(params=[np.array, _reversed_axes, _channels_last, _strided, _backwards, _off_by_a_byte])
def laid_out(request):
    """Copies an array into each memory layout in turn."""
    return request.param


@pytest.fixture(params=["float64", "float32", "float16", "bfloat16"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=["cuda-emulated", "cuda"])
def device(request):
    if reason := why_unavailable(request.param):
        pytest.skip(reason)
    return request.param


@pytest.fixture(params=["fused", "generic"])
def either_kernel(request, monkeypatch):
    if request.param == "generic":
        monkeypatch.setattr(cpu, "fused_kernel", lambda op: None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def assert_rounded():
    """Holds a result to half an ulp of its dtype, plus a few accumulator ulps of the largest value."""
    half_ulp = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}

    def check(actual, expected, ulps=16):
        actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
        assert actual.shape == expected.shape
        largest = np.max(np.abs(expected), where=np.isfinite(expected), initial=0)
        slack = ulps * half_ulp["float64" if actual.dtype == np.float64 else "float32"] * largest
        subnormal = 2.0**-25 if actual.dtype == np.float16 else 0
        np.testing.assert_allclose(
            actual.astype(np.float64), expected, rtol=half_ulp[actual.dtype.name], atol=slack + subnormal
        )

    return check


@pytest.fixture(autouse=True)
def _no_runtime_warning_leaks():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield
