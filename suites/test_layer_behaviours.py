"""The layers of `impl`. behaviours.md lists the rows."""

import numpy as np
import pytest

from opproof import impl
from opproof.harness import check_result

from ._group_norm_oracle import check_gradients

_SHAPE = (8, 32, 32)
_CHANNELS, _GROUPS, _EPSILON = 32, 4, 1e-5


@pytest.mark.behaviour("GN-13")
@pytest.mark.parametrize("offset", [0, 30])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_two_fresh_group_norm_layers_give_the_same_right_input_gradient(dtype: str, offset: float) -> None:
    rng = np.random.default_rng(0)
    x = (rng.standard_normal(_SHAPE) + offset).astype(dtype)
    cotangent = rng.standard_normal(_SHAPE).astype(dtype)
    scale, bias = rng.uniform(-2, 2, (2, _CHANNELS)).astype(dtype)

    gradients = []
    for _ in range(2):
        layer = impl.nn.GroupNorm(
            _GROUPS, _CHANNELS, weight_attr=impl.ParamAttr(scale), bias_attr=impl.ParamAttr(bias), dtype=dtype
        )
        leaf = impl.to_tensor(x, stop_gradient=False)
        y = layer(leaf)
        y.backward(impl.to_tensor(cotangent))
        dx = np.asarray(leaf.grad)
        assert y.dtype == dx.dtype == dtype
        check_result("group_norm", y, x, scale, bias, groups=_GROUPS, epsilon=_EPSILON)
        found = (dx, *(parameter.grad for parameter in layer.parameters()))
        check_gradients(found, x, scale, cotangent, groups=_GROUPS, epsilon=_EPSILON)
        gradients.append(dx.tobytes())
    assert gradients[0] == gradients[1]
