"""One plain run of a PyTorch reference, to learn how it rounds, what it writes and what its steps are."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor

from ...core.formats import FORMATS, is_half
from .memory import dtype_name
from .modes import watched
from .table import Kind, Overload, argument, is_random, is_view, name_of, rule_for, tensors_in, written_by

_NOT_THE_USERS = (
    os.path.dirname(torch.__file__),
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))),
)
_ALWAYS_RANKED = ("topk", "sort", "kthvalue", "median", "_local_scalar_dense")
# The slips that kernels make with an op's arguments.
_SLIPS: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    "eps": lambda eps: (0.0, 1e-6 if eps == 1e-5 else 1e-5),
    "approximate": lambda kind: ("tanh" if kind == "none" else "none",),
    "correction": lambda correction: (int(correction == 0),),
    "is_causal": lambda is_causal: (not is_causal,),
    "scale": lambda scale: (1.0,),
    "count_include_pad": lambda counts: (not counts,),
    "align_corners": lambda aligns: (not aligns,),
}


class Change(NamedTuple):
    """To one call of a reference: an operand stands for its result, or an argument has another value."""

    call: int
    operand: int | None = None
    argument: str = ""
    value: Any = None


@dataclass
class Survey:
    dtypes: set[str] = field(default_factory=set)  # those that it computes in or casts to
    rounds_each_step: bool = False
    random: str = ""  # its first op that draws random numbers
    leaves_pytorch: bool = False
    reads_values: bool = False  # to choose a shape, an index or a branch
    reads_a_float: bool = False
    reductions: int = 0
    elements: list[int] = field(default_factory=list)  # the most that the oracle holds for each call
    largest_bytes: int = 0  # of any result
    products: int = 0  # of two numbers, in its matrix products
    changes: dict[str, Change] = field(default_factory=dict)
    written: WeakSet[Any] = field(default_factory=WeakSet)  # storages
    read: WeakSet[Any] = field(default_factory=WeakSet)
    indexes_backwards: bool = False
    calls: int = 0
    most_calls: int | None = None
    steps: set[str] = field(default_factory=set)

    def run(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        with watched(self._see, self._escape):
            return function(*tensors)

    def writes(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self.written

    def reads(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self.read

    def _escape(self, method: str, tensor: Tensor) -> None:
        self.reads_values = True
        self.read.add(tensor.untyped_storage())
        self.leaves_pytorch |= method != "tolist" and tensor.is_floating_point()

    def _see(self, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.reads_values |= name_of(op) in _ALWAYS_RANKED
        if self.calls == self.most_calls:
            raise NotImplementedError("the rest is not surveyed")
        result = op(*args, **kwargs)
        if is_view(op):
            return result
        name, rule, operands, results = name_of(op), rule_for(op, args), tensors_in(args), tensors_in(result)
        kind = rule.kind if rule else Kind.ARITHMETIC
        self.written.update(x.untyped_storage() for x in written_by(op, args, kwargs))
        self.read.update(x.untyped_storage() for x in tensors_in([args, list(kwargs.values())]))
        for index in tensors_in(args[1]) if name in ("index", "index_put") else ():
            self.indexes_backwards |= (
                not index.is_meta and index.dtype != torch.bool and bool((index < 0).any())
            )
        self.random = self.random or (name if is_random(op, args, kwargs) else "")
        self.reads_values |= torch.Tag.dynamic_output_shape in op.tags and name != "index"
        self.reads_values |= any(x.dtype == torch.bool for x in operands[1:]) and name == "index"
        self.reads_a_float |= name == "_local_scalar_dense" and args[0].dtype not in (
            torch.int64,
            torch.int32,
        )
        if results and (dtype := dtype_name(results[0])) in FORMATS:
            if kind is not Kind.FACTORY:
                self.dtypes.add(dtype)
            self.rounds_each_step |= is_half(dtype) and kind is Kind.ARITHMETIC
            self._measure(name, args, operands, results[0])
            for what, change in (
                _changes(self.calls, op, args, kwargs, results[0]) if kind is not Kind.FACTORY else ()
            ):
                self.changes.setdefault(what, change)
        self.calls += 1
        self.steps.add(name)
        return result

    def _measure(self, name: str, args: Sequence[Any], operands: Sequence[Tensor], result: Tensor) -> None:
        held, terms = max(x.numel() for x in (*operands, result)), 0
        if name == "convolution":
            x, weight, is_transposed = args[0], args[1], args[6]
            terms = (x if is_transposed else result).numel() * weight[0].numel()
            held = max(held, terms // (weight.shape[1] if is_transposed else len(weight) // args[8]))
        elif "pool" in name and "adaptive" not in name:
            held = max(held, result.numel() * max(args[1]) ** (result.ndim - 2))
        elif "attention" in name:
            held = max(held, result.numel() // result.shape[-1] * args[1].shape[-2])
            terms = 2 * held * result.shape[-1]
        elif name.endswith(("mm", "mv")):
            terms = result.numel() * operands[-2 if name.startswith(("add", "badd")) else 0].shape[-1]
        self.elements.append(held)
        self.products += terms
        self.largest_bytes = max(self.largest_bytes, result.numel() * result.element_size())
        self.reductions += bool(terms) or result.numel() < held or name.endswith(("norm", "softmax"))


def _changes(
    call: int, op: Overload, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor
) -> Iterator[tuple[str, Change]]:
    what = f"{name_of(op).removeprefix('native_').strip('_')} at {users_line()}"
    rule, operands = rule_for(op, args), tensors_in(args)
    if not rule or rule.kind is not Kind.MOVE or name_of(op) in ("tril", "triu"):
        kept = [i for i, x in enumerate(operands) if x.shape == result.shape and x.is_floating_point()]
        for i in kept[:2]:
            which = f", with only its {('first', 'second')[kept.index(i)]} operand" * (len(kept) > 1)
            yield f"the reference without the {what}{which}", Change(call, i)
    for declared in op._schema.arguments:
        if declared.name in _SLIPS:
            for value in _SLIPS[declared.name](argument(op, args, kwargs, declared.name)):
                change = Change(call, None, declared.name, value)
                yield f"the reference with {declared.name}={value!r} in the {what}", change


def users_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((*_NOT_THE_USERS, "<frozen")):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def own_backwards(outputs: Sequence[Any]) -> Iterator[str]:
    """The custom autograd functions on the way to these, whose gradients no trace would follow."""
    waiting, seen = [getattr(output, "grad_fn", None) for output in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                yield type(node).__name__.removesuffix("Backward")
            waiting += [source for source, _ in node.next_functions]
