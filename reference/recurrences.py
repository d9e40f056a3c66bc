"""Layers that carry a state along a sequence."""

import numpy as np

from ._types import Array, stored
from .activations import sigmoid, softplus
from .projections import linear

__all__ = ["lstm_cell", "selective_scan"]


def lstm_cell(
    x: Array, hidden: Array, cell: Array, input_weight: Array, hidden_weight: Array, bias: Array | None = None
) -> tuple[Array, Array]:
    """The next hidden state and cell. The weights hold the input, forget, cell and output gates in turn."""
    gates = stored(stored(linear(x, input_weight, bias)) + stored(linear(hidden, hidden_weight)))
    admit, forget, candidate, show = np.split(gates, 4, axis=-1)
    cell = stored(sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate))
    return sigmoid(show) * np.tanh(cell), cell


def selective_scan(
    x: Array,
    delta: Array,
    a: Array,
    b: Array,
    c: Array,
    d: Array | None = None,
    *,
    delta_softplus: bool = False,
) -> Array:
    """Mamba's scan: hₜ = exp(Δₜ·a)·hₜ₋₁ + Δₜ·bₜ·xₜ from h = 0, and yₜ = cₜ·hₜ + d·xₜ.

    x and `delta` are (N, C, L), a is (C, states), b and c are (N, states, L), and d is (C,).
    """
    delta = (softplus(delta) if delta_softplus else delta)[:, :, None]
    decay, state = np.exp(delta * a[..., None]), delta * x[:, :, None] * b[:, None]
    state = np.concatenate([state[..., :1] + decay[..., :1] * 0, state[..., 1:]], axis=-1)  # h starts at 0
    # Each round doubles the stretch of the past that a position has gathered.
    for span in (2**k for k in range(max(x.shape[-1] - 1, 0).bit_length())):
        gathered = state[..., span:] + decay[..., span:] * state[..., :-span]
        state = np.concatenate([state[..., :span], gathered], axis=-1)
        decay = np.concatenate([decay[..., :span], decay[..., span:] * decay[..., :-span]], axis=-1)
    y = np.sum(state * c[:, None], axis=2)
    return y if d is None else y + d[:, None] * x
