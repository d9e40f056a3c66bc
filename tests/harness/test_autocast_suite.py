"""Faults planted in impl's autocast, each of which the suite must name."""

import contextlib

import numpy as np
import pytest

from opproof import impl
from opproof.harness.api.places import search_on
from opproof.harness.backends.impl.training import ImplTraining
from opproof.impl import casting, recording
from opproof.impl.amp import auto_cast, region


def search(dtype="bfloat16"):
    return search_on("impl:cpu", "amp.autocast", dtype, effort="quick", seed=0)


def messages():
    result = search()
    assert result.status == "failed"
    return "\n".join(failure.message for failure in result.failures)


@pytest.fixture
def plant(monkeypatch):
    def replace_region(enter):
        monkeypatch.setattr(
            ImplTraining,
            "autocast",
            lambda self, level, dtype, enabled=True: enter(enabled, level=level, dtype=dtype),
        )

    return replace_region


def test_an_autocast_that_does_nothing_is_unsupported(plant):
    plant(lambda *arguments, **keywords: contextlib.nullcontext())
    result = search()
    assert (result.status, result.cases) == ("unsupported", 0)


@pytest.mark.full
def test_an_op_on_the_wrong_list(plant):
    plant(lambda enabled, **keywords: auto_cast(enabled, custom_white_list=["exp"], **keywords))
    assert "exp of float32 operands, inside a region, at O1\n  y is bfloat16, expected float32" in messages()


def test_the_wrong_low_dtype(plant):
    plant(lambda enabled, level, dtype: auto_cast(enabled, level=level))
    assert "y is float16, expected bfloat16" in messages()


def test_a_disabled_region_that_disables_nothing(plant):
    plant(lambda enabled, **keywords: auto_cast(**keywords) if enabled else contextlib.nullcontext())
    assert "in a disabled region inside an enabled one" in messages()


def test_a_region_that_an_exception_leaves_open(plant):
    @contextlib.contextmanager
    def without_finally(enabled, **keywords):
        inner = auto_cast(enabled, **keywords)
        inner.__enter__()
        yield
        inner.__exit__(None, None, None)

    plant(without_finally)
    token = casting.regions.set((None,))
    try:
        assert "after an exception left a region" in messages()
    finally:
        casting.regions.reset(token)


class Shared:
    """A context variable's interface, with one value for all threads."""

    def __init__(self, value):
        self.value = value

    def get(self):
        return self.value

    def set(self, value):
        self.value, earlier = value, self.value
        return earlier

    reset = set


def test_regions_that_threads_share(monkeypatch):
    shared = Shared((None,))
    for module in (casting, region):
        monkeypatch.setattr(module, "regions", shared)
    assert "while another thread is in a region" in messages()


def test_a_cast_that_truncates(monkeypatch):
    cast = impl.Tensor.astype

    def truncated(self, dtype):
        result = cast(self, dtype)
        if (self.dtype.name, dtype) == ("float32", "bfloat16"):
            result.numpy().view(np.uint16)[...] = self.numpy().view(np.uint32) >> 16
        return result

    monkeypatch.setattr(impl.Tensor, "astype", truncated)
    assert "output y is wrong\n  matmul of float32 operands" in messages()


def test_a_cast_that_is_cached_without_its_gradient(monkeypatch):
    cast, cache = impl.Tensor.astype, {}

    def cached(self, dtype):
        if not recording.is_recording():
            cache[self, dtype] = cast(self, dtype)
        return cache[self, dtype] if (self, dtype) in cache else cast(self, dtype)

    monkeypatch.setattr(impl.Tensor, "astype", cached)
    assert (
        "is missing\n  matmul of float32 operands, in a region, after the same call under no_grad"
        in messages()
    )
