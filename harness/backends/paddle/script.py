"""Paddle in a script. This module loads without Paddle."""

from functools import partial

from ...core.seam import Buffer, Request
from ...places.backend import Kernel
from ...places.scripts.dialect import Dialect, Invocation, Trainer
from ...places.scripts.lifting import Code


class _Trainer(Trainer):
    def settings(self) -> list[str]:
        return [f"paddle.set_device({self.dialect.backend.device!r})"]

    def set_gradient(self, member: int, values: str | None, rows: str | None) -> list[str]:
        if values and not rows:
            return [f"{self.names[member]}._set_grad_ivar({values})"]
        return super().set_gradient(member, values, rows)

    def renewed(self, member: int) -> list[str]:
        name = self.names[member]
        return [f"{name} = {name}.detach()", *self.parameter(member)]


class Script(Dialect):
    trainer = _Trainer

    def settings(self, request: Request) -> list[str]:
        return [f"paddle.set_device({self.backend.device!r})"]

    def unwrapped(self, kernel: Kernel) -> Kernel:
        return kernel.args[0] if self.backend.mode == "static" and isinstance(kernel, partial) else kernel

    def is_plain(self, layout: Buffer) -> bool:
        """An empty tensor from `to_tensor` has no storage, and Paddle takes it for one that was never set."""
        return super().is_plain(layout) and 0 not in layout.shape

    def tensor(self, values: str, dtype: str) -> str:
        return f"paddle.to_tensor({values}){'.astype(paddle.bfloat16)' * (dtype == 'bfloat16')}"

    def strided(self, memory: str, layout: Buffer) -> str:
        in_bytes = layout.offset * layout.values().itemsize
        return f"paddle.as_strided({memory}, {layout.shape}, {layout.strides}, {in_bytes}).detach()"

    def refill(self, variable: str, tensor: str) -> str:
        return f"paddle.assign({tensor}, {variable}.detach())"

    def values(self, tensor: str) -> str:
        return f"{tensor}.astype('float64').numpy()"

    def forward(self, call: Invocation) -> list[str]:
        if self.backend.mode != "static":
            return [*(f"{name}.stop_gradient = False" for name in call.gradients), *super().forward(call)]
        from .static import as_program

        return [
            f"function = {call.function}",
            f"outputs = {self.lifter.text(as_program)}(function, {call.operands})",
        ]

    def backward(self, call: Invocation) -> list[str]:
        if self.backend.mode != "static":
            taken = f"paddle.grad([outputs[0]], [{call.leaves}], [{call.cotangent}], allow_unused=True)"
            return [f"[{call.results}] = {taken}"]
        from .static import gradients

        wanted = list(map(call.inputs.index, call.gradients))
        given = (Code("function"), list(map(Code, call.inputs)), wanted, [Code(call.cotangent)])
        return [f"[{call.results}] = {self.lifter.call(gradients, *given)}"]
