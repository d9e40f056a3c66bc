"""Holds the gradients of a channels-first group_norm to their formulas."""

from typing import Any

import numpy as np

from opproof.harness import check_result


def check_gradients(gradients: tuple[Any, ...], x: Any, scale: Any, dy: Any, **attrs: Any) -> None:
    """Those of x, the scale and the bias. The attributes are `groups` and `epsilon`."""
    check_result(_gradients, gradients, x, scale, dy, shape=np.shape(x), **attrs)


def _gradients(x: Any, scale: Any, dy: Any, *, shape: tuple[int, ...], groups: int, epsilon: float) -> Any:
    """dX = (d − ⟨d⟩ − x̂⟨d·x̂⟩) / √(σ² + ε), where d = dY·γ and ⟨·⟩ is the mean of a group."""
    by_channel, by_group = (*shape[:2], -1), (shape[0], groups, -1)
    dy, grouped = np.reshape(dy, by_channel), np.reshape(x, by_group)
    d, deviation = np.reshape(dy * scale[:, None], by_group), grouped - _group_mean(grouped)
    std = np.sqrt(_group_mean(deviation * deviation) + epsilon)
    standard = deviation / std
    dx = (d - _group_mean(d) - standard * _group_mean(d * standard)) / std
    dscale = np.sum(dy * np.reshape(standard, by_channel), axis=(0, 2))
    return np.reshape(dx, shape), dscale, np.sum(dy, axis=(0, 2))


def _group_mean(grouped: Any) -> Any:
    return np.mean(grouped, axis=-1, keepdims=True)
