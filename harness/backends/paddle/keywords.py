"""How Paddle's optimizers take their groups and settings. Those of `impl` do the same."""

from collections.abc import Sequence
from typing import Any

from ...places.training import Hyper, respelled

_KEYWORDS = {"lr": "learning_rate", "nesterov": "use_nesterov"}


def optimizer_keywords(groups: Sequence[tuple[list[Any], Hyper]]) -> dict[str, Any]:
    (params, defaults), *others = groups
    # A group's rate multiplies that of the optimizer.
    further = [
        {"params": members, **respelled({**hyper, "lr": hyper["lr"] / defaults["lr"]}, _KEYWORDS)}
        for members, hyper in others
    ]
    parameters = [{"params": params}, *further] if further else params
    return {"parameters": parameters, **respelled(defaults, _KEYWORDS)}
