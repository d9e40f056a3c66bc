"""One call of an ATen op, apart from its model: its arrays, its judge and its smaller neighbours."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ...core.formats import DTYPES, FOUR_BITS
from ...core.nested import leaves, mapped
from ...core.seam import Buffer, Reply
from ...inputs.example import Example
from ...inputs.operand import shape_text
from ...inputs.sample import Sample
from ...oracle.aten.memory import dtype_name, values_of
from ...oracle.aten.table import Overload, has_a_definition, written_by
from ...places.binding import Binding, Slot
from ..kernel.building import Options, example_judge
from ..kernel.example import Call
from ..kernel.judge import Judge
from .formulas import OpFunction, has_formula, results_of

_SMALLEST_SIZE = 4  # a smaller number among the arguments is more likely an axis
_DEVICE = "device"


def can_judge(op: Overload) -> bool:
    return op.namespace == "aten" and (has_formula(op) or has_a_definition(op))


def is_plain(x: Tensor) -> bool:
    is_dense = type(x) in (Tensor, torch.nn.Parameter) and x.layout is torch.strided and not x.is_nested
    return is_dense and not x.is_meta and dtype_name(x) in DTYPES and dtype_name(x) not in FOUR_BITS


def buffer_of(x: Tensor) -> Buffer:
    with _disable_current_modes():
        return replace(Buffer.over(values_of(x.cpu())), strides=x.stride())


@dataclass(frozen=True)
class OpCall:
    op: Overload
    binding: Binding
    names: tuple[str, ...]
    inputs: tuple[Buffer, ...]
    device: str

    @classmethod
    def of(
        cls, op: Overload, args: Sequence[Any], kwargs: Mapping[str, Any], device: str
    ) -> tuple["OpCall", list[Tensor]]:
        """With the tensor behind each input."""
        names, tensors = list[str](), list[Tensor]()

        def slotted(name: str, tree: Any) -> Any:
            labels = (".".join((name, *place)) for place, _ in leaves(tree))

            def slot(x: Any) -> Any:
                label = next(labels)
                if not isinstance(x, Tensor):
                    return x
                names.append(label)
                tensors.append(x)
                return Slot(len(tensors) - 1)

            return mapped(slot, tree)

        # A factory has no other tensor.
        has_device = any(each.name == _DEVICE and each.kwarg_only for each in op._schema.arguments)
        with _disable_current_modes():
            named = {**kwargs, **({_DEVICE: torch.zeros(1, dtype=torch.uint8)} if has_device else {})}
        binding = Binding(
            tuple(slotted(each.name, x) for each, x in zip(op._schema.arguments, args, strict=False)),
            {name: slotted(name, x) for name, x in named.items()},
        )
        return cls(op, binding, tuple(names), tuple(map(buffer_of, tensors)), device), tensors

    def sample(self, dtype: str) -> Sample:
        return Sample(dtype, self.inputs, {})

    def describe(self) -> str:
        def text(x: Any) -> str:
            if isinstance(x, Slot):
                return f"{shape_text(self.inputs[x.position].shape)} {self.inputs[x.position].dtype}"
            return f"[{', '.join(map(text, x))}]" if isinstance(x, list | tuple) else repr(x)

        declared = (each.name for each in self.op._schema.arguments)
        given = dict(zip(declared, self.binding.args, strict=False)) | dict(self.binding.kwargs)
        return "; ".join(f"{name} {text(x)}" for name, x in given.items() if name != _DEVICE)

    def judge(self, precision: str, kept: tuple[int, ...] | None) -> Judge:
        """The reference takes its shapes and its integers from the CPU, unless only the device has the op."""
        examples = (
            Example(name, x.values(), x.strides) for name, x in zip(self.names, self.inputs, strict=True)
        )
        home = "cpu" if has_formula(self.op) or _runs_on_a_cpu(self.op) else self.device
        code = OpFunction(self.op, is_reference=True, kept=kept)
        options = Options(precision=precision, name=code.__name__, label=f"torch:{self.device}")
        return example_judge(code, Call(self.binding, tuple(examples), "torch", home), options)

    def around(self, arrays: Sequence[Any]) -> Any:
        """Its (args, kwargs), with these for its inputs."""
        given = self.binding.args, self.binding.kwargs
        return mapped(lambda x: arrays[x.position] if isinstance(x, Slot) else x, given)

    def run(self) -> "Results":
        tensors = [_tensor(x, self.device) for x in self.inputs]
        args, kwargs = self.around(tensors)
        returned = OpFunction(self.op)(*args, **kwargs)
        return Results.of(returned, tensors, written_by(self.op, args, kwargs))

    def halves(self) -> Iterator["OpCall"]:
        """All axes of one size are cut together, with each argument that names that size."""
        # Backward kernels trust their indices, and would write past a tensor that was cut.
        if "backward" in self.op._name and any(x.dtype.startswith("int") for x in self.inputs):
            return
        for size in sorted({n for x in self.inputs for n in x.shape if n > 1}, reverse=True):
            for part in (range((size + 1) // 2), range(size // 2, size)):
                yield self._cut(size, part)

    def _cut(self, size: int, part: range) -> "OpCall":
        def cut(x: Buffer) -> Buffer:
            key = tuple(slice(part.start, part.stop) if n == size else slice(None) for n in x.shape)
            order = np.argsort(np.negative(x.strides), kind="stable")
            values = x.values()[(*key, ...)].transpose(order).copy().transpose(np.argsort(order))
            return Buffer.of(values) if size in x.shape else x

        args, kwargs = mapped(
            lambda x: len(part) if type(x) is int and x == size >= _SMALLEST_SIZE else x,
            (self.binding.args, self.binding.kwargs),
        )
        return replace(self, binding=Binding(args, kwargs), inputs=tuple(map(cut, self.inputs)))


@dataclass(frozen=True)
class Results:
    outputs: Mapping[int, Buffer]  # by their positions
    written: Mapping[int, Buffer]  # by those of the inputs

    @classmethod
    def of(cls, returned: Any, inputs: Sequence[Tensor], written: Sequence[Tensor]) -> "Results":
        return cls(
            {i: buffer_of(y) for i, y in enumerate(results_of(returned)) if y is not None},
            {i: buffer_of(x) for i, x in enumerate(inputs) if any(x is each for each in written)},
        )

    def reply(self, kept: Sequence[int]) -> Reply:
        """An op that only writes in place is judged by what it has written."""
        outputs = [y for i, y in self.outputs.items() if i in kept] or list(self.written.values())[:1]
        return Reply(tuple(outputs), overwritten=self.written)


@cache
def _runs_on_a_cpu(op: Overload) -> bool:
    return bool(torch._C._dispatch_has_computed_kernel_for_dispatch_key(op._name, "CPU"))


def _tensor(x: Buffer, device: str) -> Tensor:
    memory = np.zeros(x.span + 1, DTYPES[x.dtype])
    x.view(memory)[...] = x.values()
    with _disable_current_modes():
        flat = torch.from_numpy(memory.view(np.uint8)).view(getattr(torch, x.dtype)).to(device)
        return flat.as_strided(x.shape, x.strides, x.offset)
