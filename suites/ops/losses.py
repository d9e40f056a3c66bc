import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import ANY_RANK, INFINITIES, activations_of_models, ending_in, shaped

_REDUCTIONS = ("mean", "none", "sum")


def _cross_entropy(pick: Picker) -> dict[str, Any]:
    labels, classes = pick.shape("labels", ranks=(1, 0, 2, 3)), pick.size("classes", 7, least=1)
    ignored = pick.one_of("ignore_index", -100, 0, 255)
    return {
        "logits": (*labels[:1], classes, *labels[1:]),
        "labels": pick.indices(labels, classes, ignored=ignored),
        "ignore_index": ignored,
        "reduction": pick.one_of("reduction", *_REDUCTIONS),
        "label_smoothing": pick.one_of("label_smoothing", 0.0, 0.1, 0.7),
    }


def _where_losses_differ(logits: Any, labels: Any, *, ignore_index: int, **attrs: Any) -> dict[str, Any]:
    """+∞, as for softmax. And a row that one kernel skips is NaN in another that scales it by 0."""
    ignored = np.expand_dims(labels == ignore_index, min(labels.ndim, 1))
    return {"logits": (logits == np.inf) | (~np.isfinite(logits) & ignored)}


def _mean_of_nothing(logits: Any, labels: Any, *, ignore_index: int, reduction: str, **attrs: Any) -> Any:
    """0/0 is NaN in PyTorch, and 0 in kernels that guard the divisor."""
    return {"y": reduction == "mean" and bool(np.all(labels == ignore_index))}


def _mean_over_every_label(logits: Any, labels: Any, *, reduction: str, **attrs: Any) -> Any:
    total = reference.cross_entropy(
        logits, labels, reduction="none" if reduction == "none" else "sum", **attrs
    )
    return total / labels.size if reduction == "mean" else total


def _against_target(name: str, pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=ANY_RANK)
    return {name: shape, "target": shape, "reduction": pick.one_of("reduction", *_REDUCTIONS)}


def _kl_div(pick: Picker) -> dict[str, Any]:
    shape, reduction = (
        pick.shape("x", ranks=(2, 1, 3), least=1),
        pick.one_of("reduction", "batchmean", *_REDUCTIONS),
    )
    return {
        "x": shape,
        "target": shape,
        "reduction": reduction,
        "log_target": pick.one_of("log_target", False, True),
    }


def _linear_cross_entropy(pick: Picker) -> dict[str, Any]:
    tokens, classes, features = (
        pick.size("tokens", 5),
        pick.size("classes", 7, least=1),
        pick.size("features", 4, least=1),
    )
    ignored = pick.one_of("ignore_index", -100, 0)
    tensors = {
        "x": (tokens, features),
        "weight": (classes, features),
        "labels": pick.indices((tokens,), classes, ignored=ignored),
    }
    return tensors | {"ignore_index": ignored, "reduction": pick.one_of("reduction", *_REDUCTIONS)}


def _nonfinite_factors(x: Any, weight: Any, labels: Any, **attrs: Any) -> Any:
    """As for cross_entropy, an ignored token is skipped or scaled by 0."""
    is_any_ignored = np.any(labels == attrs["ignore_index"])
    nonfinite = not (np.isfinite(x).all() and np.isfinite(weight).all())
    return _mean_of_nothing(x, labels, **attrs) | dict.fromkeys(
        ("y", "dx", "dweight") * bool(nonfinite and is_any_ignored), True
    )


def _range_of_losses(x: Any, weight: Any, labels: Any, *, reduction: str, **attrs: Any) -> Any:
    """However its logits are rounded, no loss is negative or passes their spread. They may be in float16."""
    x, weight = (np.abs(each.astype(np.float64)) for each in (x, weight))
    reach = x @ weight.max(axis=0)
    most = 2.1 * reach + math.log(2 * len(weight))
    high = most if reduction == "none" else most.sum()
    return -high / 64, high, reach.max(initial=0) * 2**10


def _bce_as_usually_computed(logits: Any, target: Any, *, reduction: str) -> Any:
    """With one logarithm. It cancels where the loss is small beside the logit."""
    losses = (1 - target) * logits + reference.softplus(-logits)
    return losses if reduction == "none" else getattr(np, reduction)(losses)


_elementwise = partial(
    Op, invalid={"a target of another shape": {"target": (2, 3, 4)}}, models=activations_of_models()
)

OPS = (
    Op(
        reference.cross_entropy,
        _cross_entropy,
        roles={"labels": "index"},
        unspecified_where=_where_losses_differ,
        unspecified_results=_mean_of_nothing,
        # Fused kernels keep the log-sum-exp for backward, and take the loss from that.
        uncentred=("logits",),
        lookalikes={"a mean that counts ignored labels": _mean_over_every_label},
        invalid={
            "a label equal to the number of classes": {"labels": ending_in(7, 5)},
            "too few labels": {"labels": ending_in(0, 4)},
        },
        models={
            "ResNet-50": {**shaped("labels", 256), "classes": 1000, "label_smoothing": 0.1},
            "GPT-2": {**shaped("labels", 32), "classes": 50257},
            "Llama": {**shaped("labels", 32), "classes": 32000},
        },
    ),
    _elementwise(reference.mse_loss, partial(_against_target, "x")),
    # The usual stable forms each give ∞ − ∞ at one infinity or the other.
    _elementwise(
        reference.bce_with_logits,
        partial(_against_target, "logits"),
        domains={"target": (0, 1)},
        also_right=(_bce_as_usually_computed,),
        backward_from_output=lambda cotangent, y, logits, target, reduction: (
            cotangent * (reference.sigmoid(logits) - target) / (logits.size if reduction == "mean" else 1)
        ),
        unspecified=INFINITIES,
    ),
    _elementwise(
        reference.kl_div,
        _kl_div,
        invalid={"a target of another shape": {"target": (3, 4)}},
        models={"distillation": shaped("x", 32, 32000)},
        unspecified=INFINITIES,
        domains={"target": (0, 1)},
        unspecified_results=lambda x, target, log_target, **attrs: {
            "dtarget": (target == 0) & (not log_target)
        },
    ),
    Op(
        reference.linear_cross_entropy,
        _linear_cross_entropy,
        roles={"labels": "index"},
        unspecified=INFINITIES,
        unspecified_results=_nonfinite_factors,
        bounds=_range_of_losses,
        is_composite=True,
        invalid={"a label equal to the number of classes": {"labels": ending_in(7, 5)}},
        models={"GPT-2": {"tokens": 16, "classes": 50257, "features": 64}},
    ),
)
