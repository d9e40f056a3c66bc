"""The fixture that repeats a behaviour test on each of `impl`'s devices."""

from collections.abc import Iterator

import pytest

from opproof import impl
from opproof.impl.devices import plug_ins, why_unavailable


@pytest.fixture(params=["cpu", "cuda-emulated", "cuda", *plug_ins()])
def place(request: pytest.FixtureRequest) -> Iterator[str]:
    """Each place in turn, as the default of new tensors and layers."""
    if reason := why_unavailable(request.param):
        pytest.skip(f"impl:{request.param} is unavailable: {reason}")
    with impl.on(request.param):
        yield request.param
