"""Kernels with known verdicts: the harness must accept all of `HONEST` and reject all of `PLANTED`.

Each op has an honest skeleton whose steps are methods. A variant overrides a step or two, and a planted bug
is one such override on top of a kernel that is itself in `HONEST`.
"""

from . import (
    activations,
    adam,
    adam_variants,
    attention,
    basics,
    batch_norm,
    binary,
    cast,
    clipping,
    concat,
    convolution,
    experts,
    extrema,
    fast_convolution,
    flash_attention,
    fused_layers,
    indexing,
    linear,
    log_sums,
    loss_scaling,
    losses,
    matmul,
    momentum,
    norms,
    pooling,
    quantised,
    reductions,
    reported,
    rms_norm,
    rope,
    scans,
    serving,
    softmax,
    unary,
    variance,
    vision,
)
from .variant import Variant

_FAMILIES = (
    norms,
    softmax,
    reductions,
    matmul,
    activations,
    adam,
    unary,
    cast,
    binary,
    extrema,
    variance,
    scans,
    concat,
    indexing,
    rms_norm,
    batch_norm,
    log_sums,
    losses,
    linear,
    convolution,
    fast_convolution,
    pooling,
    attention,
    flash_attention,
    rope,
    adam_variants,
    momentum,
    clipping,
    loss_scaling,
    quantised,
    serving,
    experts,
    fused_layers,
    vision,
    basics,
    reported,
)

HONEST = [variant for family in _FAMILIES for variant in family.HONEST]
PLANTED = [variant for family in _FAMILIES for variant in family.PLANTED]

__all__ = ["HONEST", "PLANTED", "Variant"]
