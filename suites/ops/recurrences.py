import math
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import INFINITIES

_LONGEST_SCAN = 1031  # the oracle's work grows faster than the length


def _lstm_cell(pick: Picker) -> dict[str, Any]:
    batch, inputs, width = (
        pick.size("batch", 3),
        pick.size("inputs", 5, least=1),
        min(pick.size("width", 4, least=1), 513),
    )
    states = dict.fromkeys(("hidden", "cell"), (batch, width))
    return {
        "x": (batch, inputs),
        **states,
        "input_weight": (4 * width, inputs),
        "hidden_weight": (4 * width, width),
        "bias": (4 * width,),
    }


def _selective_scan(pick: Picker) -> dict[str, Any]:
    batch, channels, states = (
        pick.size("batch", 2),
        pick.size("channels", 3, least=1),
        pick.size("states", 2, least=1),
    )
    length = min(pick.size("length", 5, least=1), _LONGEST_SCAN)
    return {
        **dict.fromkeys(("x", "delta"), (batch, channels, length)),
        "a": (channels, states),
        **dict.fromkeys(("b", "c"), (batch, states, length)),
        "d": (channels,),
        "delta_softplus": pick.one_of("delta_softplus", False, True),
    }


def _open_in_a_scan(x: Any, delta: Any, a: Any, b: Any, *others: Any, **attrs: Any) -> dict[str, Any]:
    """The first decay may be skipped. Of three factors, the two that meet first may leave float32's range."""
    factors = {"x": np.abs(x), "delta": np.abs(delta), "b": np.abs(b)}
    return {"a": np.isnan(a)} | {n: (v > 2.0**63) | ((v > 0) & (v < 2.0**-63)) for n, v in factors.items()}


OPS = (
    Op(
        reference.lstm_cell,
        _lstm_cell,
        outputs=("next_hidden", "next_cell"),
        unspecified=INFINITIES,
        is_composite=True,
        models={"a speech model": {"batch": 16, "inputs": 512, "width": 512}},
    ),
    Op(
        reference.selective_scan,
        _selective_scan,
        mixed=("a", "d"),
        domains={"delta": (0, math.inf), "a": (-math.inf, 0)},
        unspecified_where=_open_in_a_scan,
        unspecified=INFINITIES,
        is_composite=True,
        models={"Mamba": {"batch": 1, "channels": 64, "states": 16, "length": 256, "delta_softplus": True}},
    ),
)
