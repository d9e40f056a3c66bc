"""`decorate`: storing a model in half precision."""

from collections.abc import Sequence
from typing import Any, TypeVar, overload

from ..dtypes import ACCUMULATOR, FLOAT64
from ..nn import Layer
from ..ops._checks import check_choice, check_flag
from ..optimizer import Optimizer
from ..parallel import DataParallel
from .region import check_mode

_Models = TypeVar("_Models", bound=Layer | Sequence[Layer])
_Optimizers = TypeVar("_Optimizers", bound=Optimizer | Sequence[Optimizer])


@overload
def decorate(
    models: _Models,
    optimizers: None = None,
    level: str = ...,
    dtype: str = ...,
    master_weight: bool | None = ...,
    save_dtype: str | None = ...,
) -> _Models: ...


@overload
def decorate(
    models: _Models,
    optimizers: _Optimizers,
    level: str = ...,
    dtype: str = ...,
    master_weight: bool | None = ...,
    save_dtype: str | None = ...,
) -> tuple[_Models, _Optimizers]: ...


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    save_dtype: str | None = None,
) -> Any:
    """At level "O2", convert the parameters to `dtype` in place, but for those of norms and float64 ones.

    The optimizers then keep float32 master weights, unless `master_weight` is False. At either level,
    `save_dtype` is the dtype of the models' `state_dict`. Returns `models`, and `optimizers` if given.
    """
    check_mode(level, dtype)
    if master_weight is not None:
        check_flag("master_weight", master_weight)
    if save_dtype is not None:
        check_choice("save_dtype", save_dtype, *(each.name for each in ACCUMULATOR))
    layers = _listed("models", models, Layer)
    steppers = [] if optimizers is None else _listed("optimizers", optimizers, Optimizer)

    if level == "O2":
        if any(isinstance(each, DataParallel) for layer in layers for each in layer.sublayers(True)):
            raise RuntimeError("a model must be decorated at O2 before it is wrapped in DataParallel")
        for optimizer in steppers:
            optimizer.multi_precision = master_weight is None or master_weight
            if optimizer.multi_precision:
                optimizer._before_recast()
        _recast(layers, dtype)
    if save_dtype is not None:
        for layer in layers:
            layer._save_dtype = save_dtype
    return models if optimizers is None else (models, optimizers)


def _listed(name: str, given: object, kind: type) -> list[Any]:
    members = list(given) if isinstance(given, list | tuple) else [given]
    for member in members:
        if not isinstance(member, kind):
            raise TypeError(f"{name} must be one {kind.__name__} or a list, not {type(member).__name__}")
    return members


def _recast(models: list[Layer], dtype: str) -> None:
    layers = [layer for model in models for layer in model.sublayers(include_self=True)]
    kept = {parameter for layer in layers if layer.keeps_float32 for parameter in layer.parameters()}
    for model in models:
        for parameter in model.parameters():
            if parameter not in kept and parameter.dtype != FLOAT64:
                parameter._recast(dtype)
