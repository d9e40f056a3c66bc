"""group_norm through a fusing compiler. JAX has no group_norm, so the compiler is PyTorch's."""

from typing import Any

import numpy as np
import pytest

from opproof.harness import OpTest
from opproof.harness.places.lookup import why_unavailable

_SHAPE = (2, 100, 3, 5)


class TestCompiledGroupNorm(OpTest):
    op_type = "group_norm"
    places = ("torch:cpu", "torch:cpu:compile")

    def setUp(self) -> None:
        if reason := why_unavailable(self.places[1]):
            self.skipTest(f"{self.places[1]} is unavailable: {reason}")
        self.attrs = {"epsilon": 1e-5, "groups": 2, "data_layout": "NCHW"}

    # One test, so that parallel workers do not each start a compiler.
    @pytest.mark.behaviour("GN-19")
    @pytest.mark.behaviour("GN-20")
    def test_it_agrees_with_the_eager_op_in_float32_and_float16(self) -> None:
        for dtype in (np.float32, np.float16):
            self.inputs = _inputs(dtype)
            eager, compiled = self.check_across_places().results
            assert eager.status == compiled.status == "passed"
            for name in ("y", "dx"):
                # Of the largest element. The row's own figure is a ceiling for float32.
                gap = compiled.agreement[name].ordinary_ulps * float(np.finfo(dtype).eps)
                derived = sum(side.evidence[name].median_tolerance or 0 for side in (eager, compiled))
                # With no gap at all, the compiler would only have called the eager kernel.
                assert 0 < gap <= min(derived, 5e-5) if dtype is np.float32 else gap <= derived


def _inputs(dtype: Any) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    shapes = {"X": _SHAPE, "Scale": _SHAPE[1:2], "Bias": _SHAPE[1:2]}
    return {slot: rng.random(shape).astype(dtype) for slot, shape in shapes.items()}
