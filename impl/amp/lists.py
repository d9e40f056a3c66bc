"""Which ops run in low precision, and which in float32. docs/training.md has them as a table."""

from collections.abc import Iterable

from .. import ops
from ..casting import NEVER_CAST, NORMS

_WHITE = frozenset({"attention", "conv2d", "linear", "matmul"})

_LOSSES = frozenset({"bce_with_logits", "cross_entropy", "mse_loss"})
_OUTGROW_FLOAT16 = frozenset({"cumsum", "exp", "expm1", "pow", "sum", "var"})
_NEED_DIGITS = frozenset({"log", "log1p", "log_softmax", "logsumexp", "mean", "softmax"})

_BLACK = {"O1": _LOSSES | _OUTGROW_FLOAT16 | _NEED_DIGITS | NORMS, "O2": _LOSSES | _OUTGROW_FLOAT16}

_WITHOUT_GRADIENT = frozenset(
    {"adam", "adam_raw", "adamw", "momentum", "sgd", "sparse_adam"}
    | {"argmax", "check_finite_and_unscale", "clip_by_global_norm", "update_loss_scaling"}
)


def merged_lists(
    level: str, custom_white_list: Iterable[str] | None, custom_black_list: Iterable[str] | None
) -> tuple[frozenset[str], frozenset[str]]:
    """The level's white and black lists. A custom entry moves its op out of the other list."""
    white = _op_names("custom_white_list", custom_white_list)
    black = _op_names("custom_black_list", custom_black_list)
    if both := white & black:
        raise ValueError(f"custom_white_list and custom_black_list both hold {', '.join(sorted(both))}")
    return (_WHITE | white) - black, (_BLACK[level] | black) - white


def _op_names(argument: str, names: Iterable[str] | None) -> frozenset[str]:
    if names is None:
        return frozenset()
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"{argument} must be a collection of op names, not {type(names).__name__}")
    listed = list(names)
    for name in listed:
        if name not in ops.__all__:
            raise ValueError(f"{argument} holds {name!r}, which is not the name of an op")
        if name in NEVER_CAST or name in _WITHOUT_GRADIENT or name.endswith("_"):
            raise ValueError(f"{argument} holds {name!r}, which is never cast")
    return frozenset(listed)
