"""Finding ops and other declarations by name. Built-in ones arrive by entry point, like anyone's."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from .declaration import Op
from .errors import UsageError, unknown
from .models import OptimizerModel, ScalerModel


@cache
def registered(group: str) -> dict[str, Any]:
    """By name, all that a group's entry points hold: each is one declaration or a sequence of them."""
    found: dict[str, Any] = {}
    for entry_point in entry_points(group=group):
        title = f"the entry point {entry_point.name} = {entry_point.value!r} under {group}"
        try:
            loaded = entry_point.load()
        except Exception as error:
            raise UsageError(f"{title} cannot be loaded: {type(error).__name__}: {error}") from error
        for declaration in loaded if isinstance(loaded, tuple | list) else [loaded]:
            if not hasattr(declaration, "name"):
                raise UsageError(f"{title} must hold declarations, not a {type(declaration).__name__}")
            if found.setdefault(declaration.name, declaration) is not declaration:
                raise UsageError(f"{declaration.name!r} is registered twice under {group}")
    return found


def catalogue() -> dict[str, Op]:
    return registered("opproof.ops")


def optimizer_models() -> dict[str, OptimizerModel]:
    return registered("opproof.optimizers")


def scaler_model() -> ScalerModel:
    model: ScalerModel = registered("opproof.scalers")["grad_scaler"]
    return model


def find_op(op: str | Op) -> Op:
    if isinstance(op, Op):
        return op
    if not isinstance(op, str):
        advice = "; declare a reference of your own with Op(reference, draw)" if callable(op) else ""
        raise UsageError(f"op must be a catalogue name or an Op, not {type(op).__name__}{advice}")
    if op not in catalogue():
        raise unknown("op", op, catalogue())
    return catalogue()[op]
