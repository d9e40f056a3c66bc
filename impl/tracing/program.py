"""A program: a list of ops over named inputs, the tensors that it holds, and what the ops make."""

from __future__ import annotations

import copy
import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..definition import Op
from ..devices import CPU, Device, moved
from ..dtypes import Array, DType, Shape
from ..tensor import Storage, Tensor
from .context import CaptureError
from .values import TRIALS, Value, sized_by
from .variable import Variable
from .watching import Watched, is_unchanged, members_of, watch

GRADIENT_SUFFIX = "@GRAD"


@dataclass(frozen=True, eq=False)
class Node:
    """One op of a program. An output that is stored in an operand is that operand's value."""

    op: Op
    operands: tuple[Value | None, ...]
    attrs: Mapping[str, Any]
    outputs: tuple[Value | None, ...]
    flows: tuple[bool, ...] = ()  # for each operand, whether autograd leads back to it

    @property
    def type(self) -> str:
        return self.op.name

    @cached_property
    def is_sized(self) -> bool:
        """Whether an attribute depends on a dynamic size."""
        return any(sized_by(self.attrs))

    def __str__(self) -> str:
        outputs = (
            "_" if value is None else value.name if value in self.operands else f"{value.name}: {value.form}"
            for value in self.outputs
        )
        arguments = [
            *("None" if value is None else value.name for value in self.operands),
            *(f"{name}={attribute!r}" for name, attribute in self.attrs.items()),
        ]
        return f"{', '.join(outputs)}{' = ' * bool(self.outputs)}{self.type}({', '.join(arguments)})"


class Program:
    """Filled under `program_guard`, or by `to_static`. It holds parameters by reference, not as copies."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._variables: dict[str, Variable] = {}
        self._inputs: dict[str, Variable] = {}
        self._held: dict[Value, Tensor] = {}
        self._stand_ins: dict[Storage, Variable] = {}
        self._suggested_names: dict[Storage, str] = {}
        self._renewals: dict[str, tuple[object, list[Value], Callable[[], Mapping[str, Tensor]]]] = {}
        self._differentiated: set[Value] = set()  # the held values that needed a gradient when captured
        self._twinned: set[Value] = set()  # those of them that stand for two tensors on one memory
        self._conditions: list[Callable[[], None]] = []  # each raises if the program is out of date
        self._notes: dict[object, Any] = {}  # what an object keeps for this program, apart from eager code
        self._name_counts: Counter[str] = Counter()
        self._writes: Counter[Value] = Counter()
        self._forward_length: int | None = None  # once a backward pass has been appended
        self._swept: set[object] = set()  # the recorded calls that a backward pass has gone through
        self._named_gradients: dict[str, Any] = {}
        self._first_gradient: Callable[[Tensor], Any] | None = None  # of a leaf, if runs start with one
        # The `.grad` of each leaf: the program's while it is closed, and the eager one while it is open.
        self._other_gradients: dict[Tensor, Any] = {}
        self._layers: dict[int, tuple[object, dict[str, Any]]] = {}  # each with its attributes, as captured
        self._watched: Watched = {}
        # By id: the memory that a captured function can reach, and the part of it that Python has read.
        self._reachable: set[int] = set()
        self._read: dict[int, tuple[Array, bytes]] = {}
        self._rules: Mapping[str, Any] = {}  # for decomposing whatever is appended
        self._form_rules: Mapping[str, Any] = {}  # for the ops that are appended without a trial on zeros
        self._cache: dict[Any, Any] = {}

    @property
    def ops(self) -> list[Node]:
        """In the order that they run. Each has a `type`, which is the op's name, and `attrs`."""
        return list(self._nodes)

    @property
    def inputs(self) -> dict[str, Variable]:
        return dict(self._inputs)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """Every tensor that the program holds: parameters, buffers, constants and an optimizer's state."""
        return {value.name: tensor for value, tensor in self._current_held().items()}

    def variable(self, name: str) -> Any:
        """The variable of this name, or for "NAME@GRAD" the gradient that a backward pass gave a leaf."""
        known = self._variables | self._named_gradients
        if name not in known:
            near = difflib.get_close_matches(str(name), known)
            hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise ValueError(f"the program has no variable named {name!r}{hint}")
        return known[name]

    def __str__(self) -> str:
        return "\n".join(
            [
                *(f"input {name}: {variable._value.form}" for name, variable in self._inputs.items()),
                *(f"parameter {value.name}: {value.form}" for value in self._held),
                *map(str, self._nodes),
            ]
        )

    def _unused_name(self, stem: str) -> str:
        while True:
            name = f"{stem}_{self._name_counts[stem]}"
            self._name_counts[stem] += 1
            if name not in self._variables:
                return name

    def _check_unused(self, name: str) -> None:
        if name in self._variables:
            raise ValueError(f"the program already has a variable named {name!r}")

    def _add(self, value: Value, *, stop_gradient: bool = True) -> Variable:
        self._check_unused(value.name)
        variable = self._variables[value.name] = Variable(value, stop_gradient=stop_gradient)
        return variable

    def _rename(self, variable: Variable, name: str) -> None:
        """Whatever had that name gets this variable's old one."""
        old, other = variable.name, self._variables.get(name)
        del self._variables[old]
        for each, new in ((other, old), (variable, name)):
            if each is not None:
                each._value.name, self._variables[new] = new, each

    def _redirect(self, variable: Variable, successor: Variable) -> Variable:
        """Make this very object stand for `successor` from now on. An input cannot, and gives way to it."""
        if variable._value in self._held or variable.name in self._inputs:
            return successor
        self._variables[variable.name] = variable.detach()
        variable._value, variable._storage = successor._value, successor._storage
        self._variables[variable.name] = variable
        return variable

    def _declare(
        self, name: str, shape: tuple[int | None, ...], dtype: DType, device: Device, *, stop_gradient: bool
    ) -> Variable:
        trials = tuple(tuple(trial if size is None else size for size in shape) for trial in TRIALS)
        self._inputs[name] = self._add(Value(name, dtype, device, shape, trials), stop_gradient=stop_gradient)
        return self._inputs[name]

    def _append(self, node: Node) -> None:
        self._nodes.append(node)
        self._writes.update(value for at in node.op.written if (value := node.operands[at]))
        self._cache.clear()

    def _traced(self, tensor: Tensor, name: str | None = None) -> Variable:
        """The variable for a tensor. A real one is held from now on."""
        if isinstance(tensor, Variable):
            own = self._variables.get(tensor.name)
            if own is None or own._value is not tensor._value:
                raise CaptureError(f"{tensor.name} is a variable of another program")
            return tensor
        storage = tensor._storage
        if storage not in self._stand_ins:
            name = name or self._suggested_names.get(storage)
            if name is None or name in self._variables:
                name = self._unused_name("constant" if tensor.stop_gradient else "parameter")
            shape: Shape = tensor.shape
            value = Value(name, tensor.dtype, tensor._device, shape, (shape,) * len(TRIALS))
            self._stand_ins[storage], self._held[value] = self._add(value), tensor
        variable = self._stand_ins[storage]
        if not tensor.stop_gradient:  # a detached alias may have come first
            if variable._value in self._differentiated and self._held[variable._value] is not tensor:
                self._twinned.add(variable._value)
            self._held[variable._value] = tensor
            self._differentiated.add(variable._value)
        return variable

    def _hold_current(self, owner: object, tensors: Callable[[], Mapping[str, Tensor]]) -> None:
        """Hold the tensors of an owner that may replace them. Each run asks it for them again."""
        stem = self._unused_name(type(owner).__name__.lower())
        values = [self._traced(tensor, f"{stem}.{name}")._value for name, tensor in tensors().items()]
        self._renewals[stem] = owner, values, tensors

    def _current_held(self) -> dict[Value, Tensor]:
        for check in self._conditions:
            check()
        held = dict(self._held)
        for stem, (_, values, tensors) in self._renewals.items():
            current = tensors()
            if len(current) != len(values):
                raise CaptureError(f"{stem} keeps other state than when it was captured: capture it again")
            held.update(zip(values, current.values(), strict=True))
        return held

    def _meet_layer(self, layer: Any) -> None:
        if id(layer) not in self._layers:
            stem = self._unused_name(type(layer).__name__.lower())
            for key, tensor, _ in layer._state():
                self._suggested_names.setdefault(tensor._storage, f"{stem}.{key}")
            for each in layer.sublayers(include_self=True):
                self._layers.setdefault(id(each), (each, dict(vars(each))))
                watch(self._watched, each)

    def _check_members(self) -> None:
        """Raise if a layer that was captured no longer has a tensor or a layer that the program uses."""
        if is_unchanged(self._watched):
            return
        for holder, before in self._watched.values():
            used = [id(member) for member in before if self._uses(member)]
            if [id(member) for member in members_of(holder) if id(member) in used] != used:
                raise CaptureError(
                    "a parameter, a buffer or a layer has been replaced since it was captured: capture "
                    "the program again, or copy new values in with set_state_dict"
                )

    def _uses(self, member: Any) -> bool:
        if isinstance(member, Tensor):
            return member._storage in self._stand_ins
        if isinstance(member, list | tuple | dict):
            return any(map(self._uses, member.values() if isinstance(member, dict) else member))
        if id(member) not in self._layers:
            return False
        state = member._state()
        return not state or any(self._uses(tensor) for _, tensor, _ in state)

    def _note_read(self, array: Array, storage: Storage | None = None) -> None:
        """Python takes these values now, so the program is right only for as long as they stay."""
        if id(array) not in self._reachable and id(getattr(array, "base", None)) not in self._reachable:
            return
        if storage in self._stand_ins and self._writes[(written := self._stand_ins[storage])._value]:
            raise CaptureError(f"{written.name} has been updated by an op that has not run yet: return it")
        self._read.setdefault(id(array), (array, moved(array, CPU).tobytes()))

    def _reads_hold(self) -> bool:
        return all(moved(array, CPU).tobytes() == seen for array, seen in self._read.values())

    def _take_gradients(self, leaves: Iterable[Tensor]) -> None:
        """Set the eager gradients aside until the program is closed."""
        for leaf in leaves:
            if leaf in self._other_gradients:
                continue
            if isinstance(getattr(leaf.grad, "values", leaf.grad), Variable):
                self._other_gradients[leaf] = None
            else:
                first = self._first_gradient(leaf) if self._first_gradient else None
                self._other_gradients[leaf], leaf.grad = leaf.grad, first

    def _swap_gradients(self) -> None:
        for leaf, other in self._other_gradients.items():
            leaf.grad, self._other_gradients[leaf] = other, leaf.grad

    def _end_forward(self) -> None:
        if self._forward_length is None:
            self._forward_length = len(self._nodes)

    def _forward_nodes(self) -> list[Node]:
        return self._nodes[: self._forward_length]

    def _check_in_forward(self, values: Iterable[Value]) -> None:
        known = {*self._held, *(each._value for each in self._inputs.values())}
        known.update(value for node in self._forward_nodes() for value in node.outputs if value)
        for value in values:
            if value not in known:
                raise ValueError(
                    f"{value.name} comes after the forward pass, so only an Executor can fetch it"
                )

    def _name_gradient(self, leaf: Tensor) -> None:
        self._named_gradients[self._traced(leaf).name + GRADIENT_SUFFIX] = leaf.grad

    def _fork(self, nodes: Sequence[Node]) -> Program:
        """A program with the same variables and these ops. What is appended to one leaves the other alone."""
        fork = Program()
        vars(fork).update({name: copy.copy(member) for name, member in vars(self).items()})
        fork._nodes, fork._writes, fork._cache = [], Counter(), {}
        for node in nodes:
            fork._append(node)
        return fork
