"""PyTorch in a script. This module loads without PyTorch."""

from functools import partial
from typing import Any

from ...core.formats import is_foreign
from ...core.seam import Buffer, Request
from ...places.backend import Kernel
from ...places.hardware import CUDA, kind_of
from ...places.scripts.dialect import Dialect, Invocation, Trainer
from ...places.scripts.lifting import Code


class _Trainer(Trainer):
    def settings(self) -> list[str]:
        return ["torch.use_deterministic_algorithms(True, warn_only=True)  # torch.empty then gives NaN"]

    def build_scaler(self, settings: Any) -> list[str]:
        def make(**keywords: Any) -> str:
            return self.lifter.call(
                Code("torch.amp.GradScaler"), kind_of(self.dialect.backend.device), **keywords
            )

        return [f"scaler = {self.training.build_scaler(make, settings)}"]

    def set_gradient(self, member: int, values: str | None, rows: str | None) -> list[str]:
        name = self.names[member]
        sparse = f"torch.sparse_coo_tensor({rows}[None], {values}, {name}.shape, check_invariants=True)"
        return [f"{name}.grad = {sparse if rows else values}"]

    def set_rates(self, optimizer: int, rates: list[float]) -> list[str]:
        return [f"{self.name_of(optimizer)}.param_groups[{i}]['lr'] = {rate}" for i, rate in enumerate(rates)]

    def step(self, optimizer: int) -> list[str]:
        name = self.name_of(optimizer)
        return [f"scaler.step({name})" if self.start.scaler else f"{name}.step()"]

    def renewed(self, member: int) -> list[str]:
        return []

    def state(self, member: int, key: str) -> str:
        optimizer = self.name_of(self.start.group_of(member).optimizer)
        return f"torch.as_tensor({optimizer}.state.get({self.names[member]}, {{}}).get({key!r}, 0))"


class Script(Dialect):
    trainer = _Trainer

    def settings(self, request: Request) -> list[str]:
        from .ops import set_product_precision

        if self.backend.traits(self.backend.device) is not CUDA:
            return []
        return [self.lifter.call(set_product_precision, tf32=self.backend.mode == "tf32")]

    def unwrapped(self, kernel: Kernel) -> Kernel:
        return kernel.args[0] if self.backend.mode == "compile" and isinstance(kernel, partial) else kernel

    def tensor(self, values: str, dtype: str) -> str:
        device = self.backend.device
        moved = "" if self.backend.traits(device).is_host else f", device={device!r}"
        rounded = ".bfloat16()" if dtype == "bfloat16" else f".to(torch.{dtype})" * is_foreign(dtype)
        return f"torch.tensor({values}{moved}){rounded}"

    def strided(self, memory: str, layout: Buffer) -> str:
        return f"{memory}.as_strided({layout.shape}, {layout.strides}, {layout.offset})"

    def refill(self, variable: str, tensor: str) -> str:
        return f"{variable}.detach().copy_({tensor})"

    def values(self, tensor: str) -> str:
        moved = "" if self.backend.traits(self.backend.device).is_host else ".cpu()"  # it may lack float64
        return f"{tensor}{moved}.double().numpy(force=True)"

    def forward(self, call: Invocation) -> list[str]:
        outputs = call.outputs
        if self.backend.mode == "compile":
            outputs = f"torch.compile({call.function}, fullgraph=True)({call.operands})"
        return [*(f"{name}.requires_grad_()" for name in call.gradients), f"outputs = {outputs}"]

    def backward(self, call: Invocation) -> list[str]:
        taken = f"torch.autograd.grad(outputs[0], [{call.leaves}], {call.cotangent}, allow_unused=True)"
        return [f"[{call.results}] = {taken}"]

    def autocast(self, level: str, dtype: str, *, enabled: bool) -> str:
        return f"torch.autocast({kind_of(self.backend.device)!r}, torch.{dtype}, enabled={enabled})"
