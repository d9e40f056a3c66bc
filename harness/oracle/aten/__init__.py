"""The ATen front end: it follows a PyTorch reference as that runs, and lowers each call to primitives.

PyTorch runs each call too, for its shapes, dtypes and errors, and for arithmetic on integers, which is exact.
Whatever depends on a float input comes from the float64 run, and that run decides indices and branches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import _disable_current_modes

from ...core.formats import DTYPES, FORMATS, SMALL_FLOATS, is_half
from ..choices import Choices
from ..model import ErrorModel
from ..numpy import Tracked, now
from ..numpy.composites import refuse
from .complex import COMPLEX
from .memory import Held, Memory, dtype_name, values_of
from .modes import Dispatch, watched
from .survey import Change
from .table import (
    COUNTING,
    Kind,
    Overload,
    Rule,
    argument,
    is_composite,
    is_view,
    name_of,
    plain_form,
    rule_for,
    tensors_in,
    written_by,
)

_OF_THE_RESULT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "out_dtype")
_STEPS = ("floor", "ceil", "round", "trunc")


class Recording:
    """One run. `side` is +1 or −1 for the end of its range at which a number read with `.item()` is taken."""

    def __init__(
        self,
        model: ErrorModel,
        choices: Choices,
        *,
        widens: bool = True,
        side: int = 0,
        change: Change | None = None,
    ) -> None:
        self._model, self._choices, self._memory = model, choices, Memory(model)
        self._widens, self._side, self._change = widens, side, change
        self._calls, self._within = 0, list[Overload]()

    def run(
        self, function: Callable[..., Sequence[Any]], tensors: Sequence[Tensor], values: Sequence[Any]
    ) -> list[Any]:
        """The function's results, as tracked arrays. `values` has one for each float among `tensors`."""
        for tensor, value in zip(tensors, values, strict=True):
            if isinstance(value, Tracked):
                self._memory.write(tensor, Held(value))
                tensor.requires_grad_(value.step.needs_gradient)
                # Backward sums over the batch, where a half type's errors would leave nothing to judge.
                if value.step.needs_gradient and self._model.is_half:
                    self._model.start_chain()
        with watched(self._call, self._escape):
            results = function(*tensors)
        return [self._result(x) if isinstance(x, Tensor) else x for x in results]

    def _result(self, tensor: Tensor) -> Tracked:
        """Its last rounding is the verdict's to allow. Its cotangent is widened again on the way back."""
        value, is_unrounded = (held := self._read(tensor)).value, held.is_unrounded
        is_widened = is_unrounded and value.step.needs_gradient and self._widens
        return value.apply("cast", dtype="float32", source="float32") if is_widened else value

    def _call(self, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_composite(op):
            with Dispatch(self._call):
                return op.decompose(*args, **kwargs)
        if is_view(op):
            return self._literal(args[0]) if name_of(op) == "lift_fresh" else op(*args, **kwargs)
        change = (
            self._change if self._change and self._change.call == self._calls and not self._within else None
        )
        self._calls += not self._within
        if change and change.argument:
            args, kwargs = _with_argument(op, args, kwargs, change)
        if name_of(op) == "_local_scalar_dense" and self._memory.has(args[0]):
            return self._item(args[0])
        operands, rule = tensors_in([args, list(kwargs.values())]), rule_for(op, args)
        if name_of(op) in ("polar", "complex") or any(x.is_complex() for x in operands):
            return self._complex(op, args, kwargs)
        if name_of(op) in COUNTING:
            return self._counted(op, args, kwargs, operands)
        written = written_by(op, args, kwargs)
        for x in operands:
            if self._memory.has(x) and not x.is_floating_point() and (rule is None or rule.takes_indices):
                self._settle(x)
        is_exact = not any(x.is_floating_point() or self._memory.has(x) for x in operands)
        for x in () if is_exact else written:
            self._memory.keep(x)
        result = op(*args, **kwargs)
        results = tensors_in(result) or written
        is_constant = all(map(self._memory.is_constant, operands))
        has_floats = any(x.is_floating_point() for x in results[:1])
        if not results or (not written and is_constant and (not has_floats or name_of(op) in _STEPS)):
            return result
        if is_exact and not has_floats:
            return result
        if change and change.operand is not None:
            values: Any = self._read(tensors_in(args)[change.operand])
        elif rule:
            values = self._lowered(op, rule, args, kwargs, results[0])
        else:
            values = self._decomposed(op, args, kwargs)
        by_place = (
            values
            if isinstance(values, dict)
            else dict(enumerate(values if type(values) is list else [values]))
        )
        for place in {**dict.fromkeys(range(len(results))), **by_place}:
            target = results[place] if isinstance(place, int) else argument(op, args, kwargs, place)
            self._store(op, target, by_place.get(place), is_constant)
        return result

    def _complex(self, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        result: Tensor = op(*args, **kwargs)
        if name_of(op) not in COMPLEX or op._schema.is_mutable or not result.is_complex():
            refuse(f"{op.overloadpacket} on complex numbers", "write it on their real and imaginary parts")
        args = self._own(args)
        self._within.append(op)
        try:
            with Dispatch(self._call):
                parts = torch.stack([x.expand(result.shape) for x in COMPLEX[name_of(op)](*args)], dim=-1)
            self._memory.write(torch.view_as_real(result), self._read(parts))
        finally:
            self._within.pop()
        return result

    def _counted(
        self, op: Overload, args: Sequence[Any], kwargs: dict[str, Any], operands: Sequence[Tensor]
    ) -> Any:
        """Its result is whole numbers, which are exact if its operands are."""
        for x in filter(self._memory.has, operands):
            if x.is_floating_point():
                self._choices.is_unsettled |= not (
                    self._memory.is_constant(x) or now(self._read(x).value).exact
                )
            else:
                self._settle(x)
        return op(*args, **kwargs)

    def _lowered(
        self, op: Overload, rule: Rule, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor
    ) -> dict[int | str, Any]:
        kind, dtype, model = rule.kind, dtype_name(result), self._model
        outs = [each.name for each in op._schema.arguments if each.is_out]
        kwargs = {name: value for name, value in kwargs.items() if name not in (*_OF_THE_RESULT, *outs)}
        if kind is Kind.FACTORY:
            value = rule.function(self._lift, result.numel(), *args, **kwargs)
            return {0: Held(self._lift(value), is_half(dtype), is_constant=True)}
        tensors = tensors_in([args, list(kwargs.values())])
        overwrites = name_of(op) in ("copy", "fill")
        held = {
            id(x): self._read(x)
            for x in tensors[overwrites:]
            if x.is_floating_point() or not rule.takes_indices or x is tensors[0]
        }
        # Backward kernels start from what forward has stored, and so round more often than it does.
        needs_gradient = any(each.value.step.needs_gradient for each in held.values())
        is_norm = bool(self._within) and name_of(self._within[0]) == "linalg_vector_norm"
        widens = self._widens and (not self._within or (is_norm and not needs_gradient))
        is_fused = kind is Kind.FUSED and widens and not needs_gradient
        has_stored = has_unrounded = False

        def operand(x: Any) -> Any:
            nonlocal has_stored, has_unrounded
            if isinstance(x, list | tuple):
                return [operand(part) for part in x]
            if not isinstance(x, Tensor):
                return self._scalar(x, tensors) if result.dtype == torch.bool and isinstance(x, float) else x
            if id(x) not in held:
                return None if overwrites else values_of(x)
            value, source, is_unrounded = held[id(x)].value, dtype_name(x), held[id(x)].is_unrounded
            if value.dtype == bool and result.dtype != torch.bool and kind is not Kind.EXACT:
                return value.apply("cast", dtype="float64")
            if not is_half(source):
                has_unrounded |= source != dtype and value.dtype != bool
                return value
            if is_unrounded and kind is Kind.MOVE and source == dtype:
                has_unrounded = True
                return value
            value = value.apply("cast", dtype=source, source="float32") if is_unrounded else value
            if is_fused or (widens and dtype in FORMATS and source != dtype):
                has_unrounded = True
                return value.apply("cast", dtype="float32", source=source)
            has_stored |= source == model.storage.name
            return value

        first = [self._choices] if kind is Kind.RANKING else []
        values = rule.function(*first, *operand(args), **{name: operand(x) for name, x in kwargs.items()})
        if kind in (Kind.MOVE, Kind.EXACT, Kind.RANKING):
            numbers = [x for x in (*args, *kwargs.values()) if isinstance(x, float)]
            is_unrounded = has_unrounded or any(not _holds(result.dtype, number) for number in numbers)
        else:
            is_unrounded = not (has_stored and model.is_loose)
        if not isinstance(values, dict):
            values = dict(enumerate(values if isinstance(values, tuple) else [values]))
        return {place: x if callable(x) else Held(self._lift(x), is_unrounded) for place, x in values.items()}

    def _decomposed(self, op: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Held]:
        """By PyTorch's own decomposition. Kernels differ on its casts to a wider type, except in a norm."""
        plain = plain_form(op)
        formula = getattr(op, "impl_aten", None) or (decomposition_table.get(op) if plain is op else plain)
        if formula is None or op in self._within:
            outermost = (*self._within, op)[0]
            refuse(str(outermost.overloadpacket), "write that step with other PyTorch functions")
        outs = [each.name for each in op._schema.arguments if each.is_out]
        args, kwargs = self._own(args), {name: self._own(x) for name, x in kwargs.items() if name not in outs}
        self._within.append(op)
        try:
            with Dispatch(self._call):
                results = formula(*args, **kwargs)
            return [self._read(x) for x in tensors_in(results)]
        finally:
            self._within.pop()

    def _own(self, x: Any) -> Any:
        """Below autograd no tensor says that it was detached, so one that was gets memory of its own."""
        if isinstance(x, list | tuple):
            return type(x)(map(self._own, x))
        if (
            self._within
            or not isinstance(x, Tensor)
            or x.requires_grad
            or x.is_complex()
            or not self._memory.has(x)
        ):
            return x
        self._memory.write(copy := x.clone(memory_format=torch.contiguous_format), self._read(x))
        return copy

    def _read(self, tensor: Tensor) -> Held:
        held = self._memory.read(tensor)
        if held.value.step.needs_gradient and not (tensor.requires_grad or self._within):
            held.value = held.value.apply("detach")
        return held

    def _store(
        self, op: Overload, tensor: Tensor, held: Held | Callable[[], Any] | None, is_constant: bool
    ) -> None:
        if not tensor.numel():
            return
        if held is None:
            self._memory.promise(tensor, partial(refuse, f"a further result of {op.overloadpacket}"))
            return
        if callable(held):
            alias = tensor.detach()
            self._memory.promise(tensor, lambda: self._overwrite(alias, held()))
            return
        value, dtype, shape = held.value, dtype_name(tensor), tuple(tensor.shape)
        if value.shape != shape:
            value = value.apply("reshape" if value.size == tensor.numel() else "broadcast", shape=shape)
        if dtype == "bool":
            value = value if value.dtype == bool else value != 0
        elif dtype not in DTYPES:
            refuse(f"a tensor of {dtype}")
        elif value.dtype == bool:
            value = value.apply("cast", dtype="float64")
        elif dtype in SMALL_FLOATS or (dtype not in FORMATS and name_of(op) in ("_to_copy", "copy")):
            value = value.apply("step", to=dtype)
        self._memory.write(
            tensor, Held(value, held.is_unrounded and is_half(dtype), is_constant or held.is_constant)
        )
        if dtype not in (*FORMATS, *SMALL_FLOATS, "bool"):
            self._settle(tensor, only_if_sure=True)

    def _settle(self, tensor: Tensor, *, only_if_sure: bool = False) -> None:
        """PyTorch goes on with the integers or the mask of the float64 run."""
        whole = self._memory.whole(tensor)
        value, error = now(self._memory.read(whole).value)[:2]
        is_sure = not np.count_nonzero(self._model.k * error >= 0.5)
        if is_sure or not only_if_sure:
            self._choices.is_unsettled |= not is_sure
            self._overwrite(whole, np.rint(np.nan_to_num(value.astype(np.float64))))

    def _overwrite(self, tensor: Tensor, values: Any) -> None:
        tensor.data.copy_(torch.from_numpy(np.array(values)).reshape(tensor.shape))
        self._memory.forget(tensor)

    def _item(self, tensor: Tensor) -> bool | int | float:
        held = self._memory.read(tensor)
        value = held.value.apply("cast", dtype=dtype_name(tensor)) if held.is_unrounded else held.value
        estimate = now(value)
        number, reach = (
            float(estimate.value.item()),
            0.0 if estimate.exact else self._model.k * estimate.error.item(),
        )
        if tensor.dtype == torch.bool:
            return self._side > 0 if self._side and reach >= 0.5 else bool(number)
        if not (tensor.is_floating_point() and np.isfinite(reach)):
            self._choices.is_unsettled |= reach >= 0.5
            return number if tensor.is_floating_point() else round(number)
        return float(number + self._side * reach)

    def _escape(self, method: str, tensor: Tensor) -> None:
        with _disable_current_modes():
            if not tensor.is_floating_point() and self._memory.has(tensor):
                self._settle(tensor)
            elif not self._memory.is_constant(tensor):
                refuse(f"Tensor.{method}() on computed floats", "stay with tensors, or read one with .item()")

    def _literal(self, tensor: Tensor) -> Tensor:
        """`torch.tensor` has rounded its numbers already, and a kernel may hold them more exactly."""
        if is_half(dtype_name(tensor)) and tensor.numel() and not torch.equal(tensor, tensor.round()):
            self._memory.write(
                tensor, Held(self._memory.read(tensor).value.apply("multiply", 1), True, is_constant=True)
            )
        return tensor

    def _scalar(self, number: float, tensors: Sequence[Tensor]) -> Any:
        """One that a tensor is compared with may be rounded to its type first."""
        dtype = dtype_name(tensors[0])
        return self._lift(number).apply("cast", dtype=dtype) if is_half(dtype) else number

    def _lift(self, x: Any) -> Tracked:
        return x if isinstance(x, Tracked) else Tracked(self._model, self._model.literal(x))


def _holds(dtype: torch.dtype, number: float) -> bool:
    return not dtype.is_floating_point or torch.tensor(number, dtype=dtype).item() == number


def _with_argument(
    op: Overload, args: Sequence[Any], kwargs: dict[str, Any], change: Change
) -> tuple[Sequence[Any], dict[str, Any]]:
    declared = [each for each in op._schema.arguments if not each.kwarg_only]
    if change.argument not in (names := [each.name for each in declared]):
        return args, {**kwargs, change.argument: change.value}
    position = names.index(change.argument)
    filled = [*args, *(each.default_value for each in declared[len(args) : position + 1])]
    filled[position] = change.value
    return filled, kwargs
