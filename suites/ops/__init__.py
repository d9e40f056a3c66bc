"""The catalogue. No declaration holds a tolerance."""

from . import (
    activations,
    adaptive_steps,
    binary,
    elementary,
    gradient_lists,
    losses,
    movement,
    normalization,
    optimizers,
    pooling,
    projections,
    quantisation,
    quantised_products,
    ranking,
    recurrences,
    reductions,
    resampling,
    serving,
    transformer,
)

FAMILIES = {
    "elementary": elementary.OPS,
    "activations": activations.OPS,
    "broadcasting": binary.OPS,
    "comparisons": binary.COMPARISONS,
    "along axes": reductions.OPS,
    "shape and index": movement.OPS,
    "norms": normalization.OPS,
    "losses": losses.OPS,
    "products and windows": (*projections.OPS, *pooling.OPS),
    "transformer": transformer.OPS,
    "resampling": resampling.OPS,
    "recurrences": recurrences.OPS,
    "serving": serving.OPS,
    "experts and sampling": ranking.OPS,
    "quantised": (*quantisation.OPS, *quantised_products.OPS),
    "optimizer steps": (*optimizers.OPS, *adaptive_steps.OPS),
    "gradient lists": gradient_lists.OPS,
}

CATALOGUE = tuple(op for family in FAMILIES.values() for op in family)
