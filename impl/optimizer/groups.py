"""An optimizer's `parameters` argument: a list of tensors, or of groups with settings of their own."""

from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ..aliasing import check_separate
from ..ops._checks import check_float
from ..parameter import L1Decay, L2Decay, Regularizer
from ..tensor import Tensor
from .checks import amount

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]

Parser: TypeAlias = Callable[[str, Any], Any]
"""`parser(name, value)` checks a setting, and returns it as the optimizer keeps it."""


class Decay(NamedTuple):
    l1: float = 0.0
    l2: float = 0.0
    decoupled: float = 0.0


@dataclass(frozen=True, eq=False)
class Group:
    """The parameters at `positions`. Their setting "learning_rate" multiplies the optimizer's rate."""

    number: int
    positions: range
    settings: Mapping[str, Any]


def coupled_decay(name: str, decay: float | Regularizer | None) -> Decay:
    if isinstance(decay, L1Decay | L2Decay):
        coeff = amount(name, decay.coeff)
        return Decay(l1=coeff) if isinstance(decay, L1Decay) else Decay(l2=coeff)
    if isinstance(decay, Regularizer):
        raise TypeError(f"{name} must be a number, an L1Decay or an L2Decay, not {type(decay).__name__}")
    return Decay() if decay is None else Decay(l2=amount(name, decay))


def decoupled_decay(name: str, decay: float | None) -> Decay:
    return Decay() if decay is None else Decay(decoupled=amount(name, decay))


def read_groups(
    parameters: Parameters | None, defaults: Mapping[str, Any], parsers: Mapping[str, Parser]
) -> tuple[list[Tensor], list[Group]]:
    """All parameters in order, and the groups. A plain list is one group."""
    parsed = {name: parsers[name](name, value) for name, value in defaults.items()}
    entries = _listed("parameters", parameters)
    if not any(isinstance(entry, Mapping) for entry in entries):
        entries = [{"params": entries}]
    tensors: list[Tensor] = []
    groups = []
    for number, entry in enumerate(entries):
        _check_group(number, entry, ["params", *parsers])
        own = {key: parsers[key](f"{key} of group {number}", entry[key]) for key in parsers if key in entry}
        first = len(tensors)
        tensors += _listed(f"params of group {number}", entry["params"])
        groups.append(Group(number, range(first, len(tensors)), parsed | own))
    _check_parameters(tensors)
    return tensors, groups


def _listed(name: str, entries: object) -> list[Any]:
    # A set has no order, and saved state goes by position.
    if not isinstance(entries, Iterable) or isinstance(entries, Mapping | AbstractSet | str):
        raise TypeError(f"{name} must be a list, not {type(entries).__name__}")
    return list(entries)


def _check_group(number: int, entry: object, keys: list[str]) -> None:
    if not isinstance(entry, Mapping):
        raise TypeError(f"group {number} must be a dict like the others, not {type(entry).__name__}")
    for key in entry:
        if key not in keys:
            raise ValueError(f"group {number} has the unknown key {key!r}; the keys are {', '.join(keys)}")
    if "params" not in entry:
        raise ValueError(f"group {number} lacks the key 'params'")


def _check_parameters(tensors: list[Tensor]) -> None:
    if not tensors:
        raise ValueError("parameters is empty")
    seen: dict[int, int] = {}
    for position, tensor in enumerate(tensors):
        check_float(f"parameter {position}", tensor)
        if tensor._node is not None:
            raise ValueError(f"parameter {position} is the result of an op, not a leaf")
        if (first := seen.setdefault(id(tensor), position)) != position:
            raise ValueError(f"parameter {first} is listed twice, the second time as parameter {position}")
    check_separate([tensor._array for tensor in tensors], range(len(tensors)), "parameter {}".format)
