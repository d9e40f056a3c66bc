"""The catalogue. No declaration holds a tolerance."""

from . import (
    activations,
    binary,
    elementary,
    gradient_lists,
    losses,
    movement,
    normalization,
    optimizers,
    pooling,
    projections,
    reductions,
    transformer,
)

FAMILIES = {
    "elementary": elementary.OPS,
    "activations": activations.OPS,
    "broadcasting": binary.OPS,
    "along axes": reductions.OPS,
    "shape and index": movement.OPS,
    "norms": normalization.OPS,
    "losses": losses.OPS,
    "products and windows": (*projections.OPS, *pooling.OPS),
    "transformer": transformer.OPS,
    "optimizer steps": optimizers.OPS,
    "gradient lists": gradient_lists.OPS,
}

CATALOGUE = tuple(op for family in FAMILIES.values() for op in family)
