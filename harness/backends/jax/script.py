"""JAX and optax in a script. This module loads without them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.seam import Request
from ...places.backend import Kernel
from ...places.calls import Start
from ...places.scripts.dialect import Dialect, Invocation, Trainer
from ...places.scripts.lifting import Code

_X64 = "jax.config.update('jax_enable_x64', True)"
_STEP = """\
def step{group}(numbers, params, grads, state):
    updates, state = {make}({flags}**numbers).update(grads, state, params)
    return optax.apply_updates(params, updates), state"""


def _on(device: str) -> list[str]:
    platform, _, index = device.partition(":")
    if platform == "cpu":
        return ["jax.config.update('jax_platforms', 'cpu')"]
    return [
        f"jax.config.update('jax_default_device', jax.devices({platform!r})[{int(index or 0)}])",
        "jax.config.update('jax_default_matmul_precision', 'highest')",
    ]


class _Trainer(Trainer):
    """Each group has a function, its numbers and its state."""

    def __init__(self, dialect: Dialect, start: Start, names: Sequence[str]) -> None:
        super().__init__(dialect, start, names)
        self._has_gradient: set[int] = set()
        stand_in = [self.training.parameter(np.zeros(1, np.float32))]
        self._built = self.training.build(
            self.make, [(stand_in, g.hyper) for g in start.groups], start.options
        )

    def _groups(self, optimizer: int) -> list[tuple[str, Sequence[int], Any]]:
        """The suffix of its variables, its members, and what the place builds for it."""
        groups = self.start.groups
        return [
            (str(i) * (len(groups) > 1), group.members, self._built[i])
            for i, group in enumerate(groups)
            if group.optimizer == optimizer
        ]

    def _listed(self, members: Sequence[int], suffix: str = "") -> str:
        return self.lifter.text([Code(self.names[member] + suffix) for member in members])

    def settings(self) -> list[str]:
        return _on(self.dialect.backend.device) + [_X64] * any(
            param.dtype == "float64" for param in self.start.params
        )

    def parameter(self, member: int) -> list[str]:
        return []

    def build(self, optimizer: int) -> list[str]:
        lines, make = [], self.lifter.text(self.make)
        for group, members, built in self._groups(optimizer):
            numbers = {name: value for name, value in built.keywords.items() if isinstance(value, float)}
            flags = "".join(f"{k}={v!r}, " for k, v in built.keywords.items() if k not in numbers)
            decorator = "@jax.jit\n" * (self.dialect.backend.mode == "jit")
            self.lifter.definitions.append(decorator + _STEP.format(group=group, make=make, flags=flags))
            lines.append(f"numbers{group} = {self.lifter.text(numbers)}")
            lines.append(f"state{group} = {make}({flags}**numbers{group}).init({self._listed(members)})")
        return lines

    def set_gradient(self, member: int, values: str | None, rows: str | None) -> list[str]:
        (self._has_gradient.add if values else self._has_gradient.discard)(member)
        return []

    def assign(self, member: int, values: str) -> list[str]:
        return [f"{self.names[member]} = {values}"]

    def set_rates(self, optimizer: int, rates: list[float]) -> list[str]:
        pairs = zip(self._groups(optimizer), rates, strict=True)
        return [f"numbers{group}['learning_rate'] = {rate}" for (group, _, _), rate in pairs]

    def step(self, optimizer: int) -> list[str]:
        return [
            f"{self._listed(members)}, state{group} = step{group}"
            f"(numbers{group}, {self._listed(members)}, {self._listed(members, '_grad')}, state{group})"
            for group, members, _ in self._groups(optimizer)
            if self._has_gradient.issuperset(members)
        ]

    def resume(self, optimizer: int) -> list[str]:
        return [f"state{g} = jax.device_put(jax.device_get(state{g}))" for g, _, _ in self._groups(optimizer)]

    def state(self, member: int, key: str) -> str:
        groups = self._groups(self.start.group_of(member).optimizer)
        group, members, built = next(found for found in groups if member in found[1])
        held, path = built.state, f"state{group}"
        for step in key.split("."):
            held = held[int(step)] if step.isdigit() else getattr(held, step)
            path += f"[{step}]" if step.isdigit() else f".{step}"
        return f"{path}[{members.index(member)}]" if isinstance(held, Mapping) else path


class Script(Dialect):
    trainer = _Trainer

    def version(self) -> str:
        uses_optax = any("optax" in line for line in self.lifter.imports)
        return super().version() + (
            f", 'optax', {self.lifter.module('optax')}.__version__" if uses_optax else ""
        )

    def settings(self, request: Request) -> list[str]:
        import jax

        with self.backend.calling(request):
            return _on(self.backend.device) + [_X64] * jax.enable_x64.value

    def unwrapped(self, kernel: Kernel) -> Kernel:
        # Both jit and the check of the indices hold what they wrap as `kernel`.
        while self.lifter.is_borrowed(kernel) and (
            inner := inspect.getclosurevars(kernel).nonlocals.get("kernel")
        ):
            kernel = inner
        return kernel

    def tensor(self, values: str, dtype: str) -> str:
        return f"jax.device_put({values}{'.astype(jax.numpy.bfloat16)' * (dtype == 'bfloat16')})"

    def refill(self, variable: str, tensor: str) -> str:
        return f"{variable} = {tensor}"

    def forward(self, call: Invocation) -> list[str]:
        if self.backend.mode == "jit":
            return [f"function = {call.function}", f"outputs = jax.jit(function)({call.operands})"]
        if call.gradients:
            return [f"outputs, pullback = jax.vjp(lambda {call.leaves}: {call.outputs}, {call.leaves})"]
        return super().forward(call)

    def backward(self, call: Invocation) -> list[str]:
        if self.backend.mode != "jit":
            return [f"[{call.results}] = pullback(({call.cotangent},))"]
        given = f"{call.operands}, {call.cotangent}"
        pullback = f"jax.vjp(lambda {call.leaves}: function({call.operands}), {call.leaves})[1]"
        return [
            f"backward = lambda {given}: {pullback}(({call.cotangent},))",
            f"[{call.results}] = jax.jit(backward)({given})",
        ]
