"""Each ATen op's rule, and how that op treats a half type."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table

from . import elementwise, layers, moves, ranking, sampling, windows

Overload = torch._ops.OpOverload


class Kind(Enum):
    ARITHMETIC = auto()  # may round after each step
    FUSED = auto()  # computes in the accumulator, and rounds once
    PRODUCT = auto()  # likewise, but in a matrix unit, which takes its operands as they are
    EXACT = auto()
    MOVE = auto()
    RANKING = auto()
    FACTORY = auto()


class Rule(NamedTuple):
    function: Callable[..., Any]
    kind: Kind
    takes_indices: bool = False  # its integers and masks must be settled


_RULES = {
    name: Rule(function, kind, takes_indices)
    for kind, takes_indices, tables in (
        (Kind.ARITHMETIC, False, (elementwise.ARITHMETIC, layers.ARITHMETIC, windows.ARITHMETIC)),
        (Kind.ARITHMETIC, True, (moves.SCATTERED_SUMS,)),
        (Kind.FUSED, False, (elementwise.FUSED, layers.FUSED)),
        (Kind.PRODUCT, False, (layers.PRODUCTS,)),
        (Kind.EXACT, False, (elementwise.EXACT, elementwise.LOGIC, layers.EXACT, windows.EXACT)),
        (Kind.MOVE, False, (moves.COPIES,)),
        (Kind.MOVE, True, (moves.PICKS,)),
        (Kind.RANKING, False, (ranking.RANKINGS,)),
        (Kind.FACTORY, False, (elementwise.FACTORIES,)),
    )
    for table in tables
    for name, function in table.items()
}
COUNTING = ("histc", "searchsorted", "bucketize", "nonzero", "count_nonzero")
_PUTS = ("index_put", "_index_put_impl", "_unsafe_index_put")


@cache
def name_of(op: Overload) -> str:
    """In-place and out= forms have the name of the plain one."""
    name = op.overloadpacket.__name__
    return name.removesuffix("_") if op.namespace == "aten" else f"{op.namespace}.{name}"


@cache
def plain_form(op: Overload) -> Any:
    """The op that returns what this one writes."""
    return (
        getattr(torch.ops.aten, name_of(op), op) if op._schema.is_mutable and op.namespace == "aten" else op
    )


@cache
def is_composite(op: Overload) -> bool:
    """PyTorch defines it by other ops. Below autograd, as inside a decomposition, it arrives whole."""
    key = torch._C.DispatchKey
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op._name)
    is_own = op.namespace == "prim" or has_kernel(key.CPU)
    return not is_own and has_kernel(key.CompositeImplicitAutograd)


@cache
def is_view(op: Overload) -> bool:
    """It only describes memory anew."""
    is_named = name_of(op) in ("_unsafe_view", "set", "resize", "record_stream") or op.namespace == "profiler"
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or is_named)


@cache
def has_a_definition(op: Overload) -> bool:
    """The front end may be able to follow it. Whether it can also depends on the arguments."""
    name, plain = name_of(op), plain_form(op)
    is_named = any(name in names for names in (_RULES, COUNTING, _PUTS, moves.BY_NUMBERS, sampling.NAMES))
    forms = [op] if plain is op else [getattr(plain, overload) for overload in plain.overloads()]
    return is_named or any(form in decomposition_table or is_composite(form) for form in forms)


def rule_for(op: Overload, args: Sequence[Any]) -> Rule | None:
    name = name_of(op)
    if name in _PUTS:
        if moves.fills_a_mask(*args[1:]):
            return Rule(moves.masked_put, Kind.MOVE)
        return Rule(moves.index_put, Kind.ARITHMETIC if any(args[3:4]) else Kind.MOVE, True)
    if name in moves.BY_NUMBERS:
        return Rule(moves.by_numbers(plain_form(op)), Kind.MOVE, True)
    if name in sampling.NAMES and args[2] == sampling.LINEAR:
        return Rule(sampling.sampled, Kind.ARITHMETIC)
    if name.startswith("bitwise_") and getattr(args[0], "dtype", None) != torch.bool:
        return None
    if name.endswith("_softmax") and name in _RULES and (args[1] + 1) % max(args[0].ndim, 1):
        return _RULES[name]._replace(kind=Kind.ARITHMETIC)  # only along the last axis is it fused
    return _RULES.get(name)


def argument(op: Overload, args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
    """None if the op has none of that name."""
    for position, declared in enumerate(op._schema.arguments):
        if declared.name == name:
            return args[position] if position < len(args) else kwargs.get(name, declared.default_value)
    return None


def arguments(op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of them by name, with the defaults."""
    return {each.name: argument(op, args, kwargs, each.name) for each in op._schema.arguments}


def is_random(op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    switches = (argument(op, args, kwargs, name) for name in ("dropout_p", "dropout", "train", "training"))
    return all(switch is None or switch for switch in switches)


def written_by(op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    names = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    if name_of(op).endswith("_batch_norm") and argument(op, args, kwargs, "training"):
        names += ["running_mean", "running_var"]  # which its schema does not admit
    return tensors_in([argument(op, args, kwargs, name) for name in dict.fromkeys(names)])


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []
