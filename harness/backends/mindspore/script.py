"""MindSpore in a script. This module loads without MindSpore."""

from ...core.seam import Buffer, Request
from ...places.scripts.dialect import Dialect, Invocation, Trainer

_SETTINGS = ["mindspore.set_device('CPU')", "mindspore.runtime.launch_blocking()"]


class _Trainer(Trainer):
    def settings(self) -> list[str]:
        return _SETTINGS


class Script(Dialect):
    trainer = _Trainer

    def settings(self, request: Request) -> list[str]:
        return _SETTINGS

    def is_plain(self, layout: Buffer) -> bool:
        return layout.laid_out().flags.c_contiguous and not layout.offset

    def tensor(self, values: str, dtype: str) -> str:
        return f"mindspore.Tensor({values}, mindspore.{'bool_' if dtype == 'bool' else dtype})"

    def strided(self, memory: str, layout: Buffer) -> str:
        where = f"{layout.shape}, {layout.strides}, {layout.offset}"
        return f"mindspore.ops.auto_generate.as_strided({memory}, {where})"

    def refill(self, variable: str, tensor: str) -> str:
        return f"{variable}.copy_({tensor})"

    def values(self, tensor: str) -> str:
        return f"np.array({tensor}.asnumpy(), 'float64')"

    def forward(self, call: Invocation) -> list[str]:
        if not call.gradients:
            return super().forward(call)
        return [f"outputs, pullback = mindspore.vjp(lambda {call.leaves}: {call.outputs}, {call.leaves})"]

    def backward(self, call: Invocation) -> list[str]:
        return [f"[{call.results}] = pullback({call.cotangent}, *map(mindspore.ops.zeros_like, outputs[1:]))"]
