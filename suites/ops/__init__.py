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

_FAMILIES = (
    elementary, activations, binary, reductions, movement, normalization, losses, projections, pooling,
    transformer, optimizers, gradient_lists,
)  # fmt: skip

CATALOGUE = tuple(op for family in _FAMILIES for op in family.OPS)
