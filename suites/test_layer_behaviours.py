"""The layers of `impl`. docs/behaviours.md lists the rows."""

from typing import Any

import numpy as np
import pytest

from opproof import impl
from opproof.harness import check_result

_SHAPE = (8, 32, 32)
_CHANNELS, _GROUPS, _EPSILON = 32, 4, 1e-5


def _input_gradient(x: Any, scale: Any, dy: Any) -> Any:
    """dX = (d − ⟨d⟩ − x̂⟨d·x̂⟩) / √(σ² + ε), where d = dY·γ and ⟨·⟩ is the mean of a group."""
    by_group = (_SHAPE[0], _GROUPS, -1)
    d, grouped = np.reshape(dy * scale[:, None], by_group), np.reshape(x, by_group)
    deviation = grouped - _group_mean(grouped)
    std = np.sqrt(_group_mean(deviation * deviation) + _EPSILON)
    standard = deviation / std
    return np.reshape((d - _group_mean(d) - standard * _group_mean(d * standard)) / std, _SHAPE)


def _group_mean(grouped: Any) -> Any:
    return np.mean(grouped, axis=-1, keepdims=True)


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
        check_result(_input_gradient, dx, x, scale, cotangent)
        gradients.append(dx.tobytes())
    assert gradients[0] == gradients[1]
