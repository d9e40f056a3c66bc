import math
from functools import partial
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker

_EPSILONS = (1e-5, 0.5, 1e-12)


def _group_norm(pick: Picker) -> dict[str, Any]:
    samples, groups = pick.size("samples", 2), pick.size("groups", 2, least=1)
    width = pick.size("channels per group", 3, least=1)
    space = pick.shape("space", ranks=(2, 0, 1, 3), least=1)
    # PyTorch defines no group_norm for a batch that gives each group a single value.
    channels = groups * (2 if samples * width * math.prod(space) == 1 else width)
    layout = pick.one_of("data_layout", "NCHW", "NHWC")
    x = (samples, channels, *space) if layout == "NCHW" else (samples, *space, channels)
    attrs = {"epsilon": pick.one_of("epsilon", *_EPSILONS), "groups": groups, "data_layout": layout}
    return {"x": x, "scale": (channels,), "bias": (channels,), **attrs}


def _layer_norm(pick: Picker) -> dict[str, Any]:
    rows, features = pick.shape("rows", ranks=(2, 0, 1)), pick.shape("features", ranks=(1, 2, 3), least=1)
    begin = -len(features) if pick.one_of("negative axis", True, False) else len(rows)
    attrs = {"epsilon": pick.one_of("epsilon", *_EPSILONS), "begin_norm_axis": begin}
    return {"x": rows + features, "scale": features, "bias": features, **attrs}


_norm = partial(
    Op,
    outputs=("y", "mean", "variance"),
    roles={"mean": "accumulator", "variance": "accumulator"},
    # Welford's update and a folded scale and shift turn into NaN what the formula leaves infinite.
    unspecified=(math.inf, -math.inf),
)
GROUP_NORM = _norm(reference.group_norm, _group_norm)
LAYER_NORM = _norm(reference.layer_norm, _layer_norm)
