"""The far side of the seam: lays out a request's operands, calls the kernel and watches its memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.formats import Array
from ..core.seam import Buffer, Damage, Foreign, Raised, Reply, Request, Tiling
from .backend import Backend, Kernel, as_tuple, out_keyword, outputs_of
from .guards import Guarded, fetch, foreign, has_nan_filler, raised_by
from .hardware import machine_memory
from .regions import situated


@dataclass(frozen=True)
class Runner:
    backend: Backend
    kernel: Kernel
    vjp: Kernel | None = None

    def __call__(self, request: Request) -> tuple[Reply, ...]:
        """One reply, or two for a repeated call."""
        with self.backend.calling(request):
            return self._replies(request)

    def _replies(self, request: Request) -> tuple[Reply, ...]:
        if request.tiling:
            return (run_tiled(self.backend, self.kernel, request, request.tiling),)
        if request.region:
            kernel = situated(self.backend.open_training(), self.kernel, request.region)
            return replace(self, kernel=kernel)(replace(request, region=None))
        call = _Call(self, request)
        if request.earlier_inputs:
            call.refill(request.earlier_inputs)
            if (earlier := call.run()).raised and earlier.raised.crashed:
                return (earlier,)
            call.refill(request.inputs)
        first = call.run()
        if not request.repeated or first.raised or first.damage:
            return (first,)
        call.refill(request.inputs)
        return first, call.run()


class _Call:
    def __init__(self, runner: Runner, request: Request) -> None:
        self.runner, self.backend, self.request = runner, runner.backend, request
        nan_filler = has_nan_filler(request.inputs)

        def guard(buffer: Buffer | None, writable: bool) -> Guarded | None:
            return Guarded(self.backend, buffer, writable=writable, nan_filler=nan_filler) if buffer else None

        self.operands = {
            "inputs": [guard(buffer, i in request.updated) for i, buffer in enumerate(request.inputs)],
            "cotangents": [guard(buffer, False) for buffer in request.cotangents],
            "out": [guard(buffer, True) for buffer in request.out],
        }

    def refill(self, inputs: Sequence[Buffer | None]) -> None:
        contents = {"inputs": inputs, "cotangents": self.request.cotangents, "out": self.request.out}
        for group, operands in self.operands.items():
            for operand, buffer in zip(operands, contents[group], strict=True):
                if operand and buffer:
                    operand.refill(buffer)

    def run(self) -> Reply:
        reply = Reply()
        try:
            # A kernel's overflow warnings are not its verdict, even where warnings are errors.
            with np.errstate(all="ignore"):
                outputs, pullback = self._forward()
                reply = Reply(tuple(map(self._fetch, outputs)))
                if pullback and self._fits_cotangents(reply.outputs):
                    gradients = pullback(self._arrays("cotangents")[: len(outputs)])
                    fetched = (None if gradient is None else self._fetch(gradient) for gradient in gradients)
                    reply = replace(reply, gradients=dict(zip(self.request.wanted, fetched, strict=True)))
        except (Exception, SystemExit) as error:
            reply = replace(reply, raised=raised_by(self.backend, error, in_backward=bool(reply.outputs)))
        return reply if reply.raised and reply.raised.crashed else self._with_memory(reply)

    def _forward(self) -> tuple[tuple[Any, ...], Callable[[Sequence[Any]], Sequence[Any]] | None]:
        inputs, out = self._arrays("inputs"), tuple(self._arrays("out"))
        keywords = {**self.request.attrs, **out_keyword(out)}

        def function(*operands: Any) -> Any:
            return self.runner.kernel(*operands, **keywords)

        if self.request.wanted and not self.runner.vjp:
            returned, pullback = self.backend.differentiate(function, inputs, self.request.wanted)
        else:
            returned, pullback = function(*inputs), self._through_vjp if self.request.wanted else None
        return outputs_of(returned, out), pullback

    def _through_vjp(self, cotangents: Sequence[Any]) -> list[Any]:
        assert self.runner.vjp
        inputs = self._arrays("inputs")
        cotangent = tuple(cotangents) if len(cotangents) > 1 else cotangents[0]
        gradients = as_tuple(self.runner.vjp(cotangent, *inputs, **self.request.attrs))
        if len(gradients) != len(inputs):
            raise ValueError(
                f"vjp returned {len(gradients)} entries, not one for each of {len(inputs)} inputs"
            )
        return [gradients[position] for position in self.request.wanted]

    def _arrays(self, group: str) -> list[Any]:
        return [operand and operand.array() for operand in self.operands[group]]

    def _fetch(self, array: Any) -> Buffer | Foreign:
        # A kernel that is given CPU arrays may move them. One that is given a device's must stay there.
        if not self.backend.traits(self.backend.device).is_host and (device := self.backend.strays(array)):
            return Foreign(f"on {device}, not {self.backend.device}")
        return fetch(self.backend, array)

    def _fits_cotangents(self, outputs: Sequence[Buffer | Foreign]) -> bool:
        """A wrong shape or dtype is reported as that, not as whatever it makes backward raise."""
        return 0 < len(outputs) <= len(self.request.cotangents) and all(
            isinstance(output, Buffer) and (output.shape, output.dtype) == (cotangent.shape, cotangent.dtype)
            for output, cotangent in zip(outputs, self.request.cotangents, strict=False)
            if cotangent
        )

    def _with_memory(self, reply: Reply) -> Reply:
        damage, overwritten = [], {}
        for group, operands in self.operands.items():
            for position, operand in enumerate(operands):
                inside, outside = operand.changes() if operand else (False, False)
                is_state = group == "inputs" and position in self.request.updated
                if outside or (inside and not is_state and group != "out"):
                    damage.append(Damage(group, position, inside=not outside))
                if operand and inside and is_state:
                    overwritten[position] = self._fetch(operand.array())
        return replace(reply, damage=tuple(damage), overwritten=overwritten)


def run_tiled(backend: Backend, kernel: Kernel, request: Request, tiling: Tiling) -> Reply:
    def allocate(values: Array, copies: int) -> Any:
        whole = np.tile(values, (copies, *[1] * (values.ndim - 1))) if copies > 1 else values.copy()
        strides = tuple(stride // whole.itemsize for stride in whole.strides)
        return backend.view(backend.upload(whole.reshape(-1)), 0, whole.shape, strides, 0)

    def sample(array: Any) -> Buffer | Foreign:
        values, block = backend.download(array), len(tiling.sampled)
        if values is None:
            return foreign(array)
        if values.shape[:1] != (block * tiling.copies,):
            return Foreign(f"an array of shape {values.shape}")
        return Buffer.of(np.ascontiguousarray(values[np.array(tiling.sampled) * block + np.arange(block)]))

    blocks = [request.inputs[position] for position in tiling.positions]
    # The inputs, and a result as large as the largest of them.
    sizes = [len(block.data) * tiling.copies for block in blocks if block]
    needed, installed = sum(sizes) + max(sizes), machine_memory()
    if needed > 0.75 * installed:
        message = f"it needs {needed / 1e9:.0f} GB, and this machine has {installed / 1e9:.0f}"
        return Reply(raised=Raised(message, unsupported=True))
    try:
        inputs = [
            buffer and allocate(buffer.values(), tiling.copies if position in tiling.positions else 1)
            for position, buffer in enumerate(request.inputs)
        ]
        out = tuple(allocate(buffer.values(), tiling.copies) for buffer in request.out)
        with np.errstate(all="ignore"):
            returned = kernel(*inputs, **request.attrs, **out_keyword(out))
        return Reply(tuple(map(sample, outputs_of(returned, out))))
    except Exception as error:
        raised = raised_by(backend, error)
        return Reply(raised=replace(raised, unsupported=True) if isinstance(error, MemoryError) else raised)
