"""The far side of the seam: lays out a request's operands, calls the kernel and watches its side effects."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.seam import GRADIENT, OUTPUT, Buffer, Damage, Foreign, Raised, Reply, Request
from .backend import Backend, Kernel, as_tuple, out_keyword, outputs_of
from .guards import Guarded, Scattered, fetch, has_nan_filler, raised_by
from .memory import growing_by_at_most, lacks_memory
from .regions import situated
from .settings import set_to, watching
from .tiling import run_tiled

_CALLS_BETWEEN = 2  # a kernel may take turns with several buffers
_TOO_FAR_APART = Raised("it allocates memory for all that lies between scattered elements", unsupported=True)


@dataclass(frozen=True)
class Runner:
    backend: Backend
    kernel: Kernel
    vjp: Kernel | None = None

    @cached_property
    def is_host(self) -> bool:
        return self.backend.traits(self.backend.device).is_host

    def __call__(self, request: Request) -> tuple[Reply, ...]:
        """One reply, or two for a repeated call."""
        backend = self.backend
        name, value = backend.varied_settings.get(request.setting, ("", None))
        with (
            backend.calling(request),
            set_to(backend.process_settings()[name], value) if name else nullcontext(),
        ):
            return self._replies(request)

    def _replies(self, request: Request) -> tuple[Reply, ...]:
        if request.tiling:
            with watching(self.backend.process_settings(), []):
                return run_tiled(self.backend, self.kernel, request, request.tiling)
        if request.region:
            kernel = situated(self.backend.open_training(), self.kernel, request.region)
            return replace(self, kernel=kernel)(replace(request, region=None))
        try:
            call = _Call(self, request)
        except NotImplementedError as error:
            return (Reply(raised=Raised(str(error), unsupported=True)),)
        if not request.scattered:
            return self._calls(call, request)
        # Some frameworks copy an operand with all that lies between its elements.
        span = min(buffer.span * buffer.values().itemsize for buffer in request.scattered)
        try:
            with growing_by_at_most(span // 2):
                return self._calls(call, request)
        except Exception as error:
            if not lacks_memory(error):
                raise
            return (Reply(raised=_TOO_FAR_APART),)

    def _calls(self, call: "_Call", request: Request) -> tuple[Reply, ...]:
        if request.earlier_inputs:
            call.refill(request.earlier_inputs)
            if (earlier := call.run()).raised and earlier.raised.crashed:
                return (earlier,)
            call.refill(request.inputs)
            other = _Call(self, replace(request, inputs=request.earlier_inputs))
            return (call.run(between=other),)
        first = call.run()
        if not request.repeated or first.raised or first.damage:
            return (first,)
        call.refill(request.inputs)
        return first, call.run()


class _OwnMemoryError(MemoryError):
    pass


class _Call:
    def __init__(self, runner: Runner, request: Request) -> None:
        self.runner, self.backend, self.request = runner, runner.backend, request
        self._changed_settings: list[str] = []
        nan_filler = has_nan_filler(request.inputs)

        def guard(buffer: Buffer | None, writable: bool) -> Guarded | Scattered | None:
            if buffer is None:
                return None
            if not buffer.is_scattered:
                return Guarded(self.backend, buffer, writable=writable, nan_filler=nan_filler)
            if not (self.backend.uploads_in_place and self.backend.device == "cpu"):
                raise NotImplementedError(
                    "its operands would have to be copied with all that lies between them"
                )
            try:
                return Scattered(self.backend, buffer)
            except OSError as error:
                raise NotImplementedError(f"this process may not reserve the addresses ({error})") from error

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

    def run(self, between: "_Call | None" = None, *, forward_only: bool = False) -> Reply:
        """`between` is a call on other memory. It is made after forward and after backward, unjudged."""
        # What goes wrong in making these is no fault of the kernel.
        inputs, out, cotangents = map(self._arrays, ("inputs", "out", "cotangents"))
        self._changed_settings.clear()
        outputs, gradients, raised = tuple[Any, ...](), dict[int, Any](), None
        fetched: tuple[Buffer | Foreign, ...] = ()
        fetched_gradients = None
        try:
            # A kernel's overflow warnings are not its verdict, even where warnings are errors.
            with np.errstate(all="ignore"):
                outputs, pullback = self._forward(
                    inputs, tuple(out), () if forward_only else self.request.wanted
                )
                fetched = tuple(map(self._fetch, outputs))
                if pullback and self._fits_cotangents(fetched):
                    _interrupt(between, forward_only=self.backend.has_one_tape)
                    found = self._watched(pullback, cotangents[: len(outputs)])
                    gradients = dict(zip(self.request.wanted, found, strict=True))
                    fetched_gradients = {
                        i: None if held is None else self._fetch(held) for i, held in gradients.items()
                    }
        except _OwnMemoryError:
            raise
        except (Exception, SystemExit) as error:
            raised = self._raised(error, in_backward=bool(fetched))
        if raised and raised.crashed:
            return Reply(fetched, fetched_gradients, raised=raised)
        (damage, overwritten), settings = self._memory_changes(), tuple(dict.fromkeys(self._changed_settings))
        spoilt, aliased = list[tuple[str, int]](), tuple[int, ...]()
        if between and not (raised or damage):
            _interrupt(between)
            spoilt += [(OUTPUT, i) for i in self._changed(dict(enumerate(outputs)), fetched)]
            spoilt += [(GRADIENT, i) for i in self._changed(gradients, fetched_gradients or {})]
        if not (raised or damage or spoilt):
            aliased = self._aliased(outputs, fetched)
        return Reply(
            fetched, fetched_gradients, overwritten, damage, raised, aliased, tuple(spoilt), settings
        )

    def _raised(self, error: BaseException, *, in_backward: bool) -> Raised:
        raised = raised_by(self.backend, error, in_backward=in_backward)
        if self.request.scattered and lacks_memory(error) and not raised.crashed:
            return _TOO_FAR_APART
        # Some settings exist to make a kernel refuse. It is wrong only if it answers, and wrongly.
        return replace(raised, unsupported=True) if self.request.setting and not raised.crashed else raised

    def _watched(self, function: Kernel, *arguments: Any, **keywords: Any) -> Any:
        with (
            watching(self.backend.process_settings(), self._changed_settings),
            self.backend.without_fallback(),
        ):
            return function(*arguments, **keywords)

    def _changed(self, arrays: Mapping[int, Any], before: Any) -> list[int]:
        return [i for i, array in arrays.items() if array is not None and self._fetch(array) != before[i]]

    def _aliased(self, outputs: Sequence[Any], before: Sequence[Buffer | Foreign]) -> tuple[int, ...]:
        """Those that change with an input. Addresses would not tell, since not every framework gives them."""
        for position, operand in enumerate(self.operands["inputs"]):
            if operand and position not in self.request.updated:
                operand.scramble()
        return tuple(self._changed(dict(enumerate(outputs)), before))

    def _forward(
        self, inputs: Sequence[Any], out: tuple[Any, ...], wanted: Sequence[int]
    ) -> tuple[tuple[Any, ...], Callable[[Sequence[Any]], Sequence[Any]] | None]:
        keywords = {**self.request.attrs, **out_keyword(out)}

        def function(*operands: Any) -> Any:
            return self._watched(self.runner.kernel, *operands, **keywords)

        if wanted and not self.runner.vjp:
            returned, pullback = self.backend.differentiate(function, inputs, wanted)
        else:
            returned, pullback = function(*inputs), self._through_vjp if wanted else None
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
        if not self.runner.is_host and (device := self.backend.strays(array)):
            return Foreign(f"on {device}, not {self.backend.device}")
        try:
            return fetch(self.backend, array)
        except MemoryError as error:
            raise _OwnMemoryError(*error.args) from error

    def _fits_cotangents(self, outputs: Sequence[Buffer | Foreign]) -> bool:
        """A wrong shape or dtype is reported as that, not as whatever it makes backward raise."""
        return 0 < len(outputs) <= len(self.request.cotangents) and all(
            isinstance(output, Buffer) and (output.shape, output.dtype) == (cotangent.shape, cotangent.dtype)
            for output, cotangent in zip(outputs, self.request.cotangents, strict=False)
            if cotangent
        )

    def _memory_changes(self) -> tuple[tuple[Damage, ...], dict[int, Buffer | Foreign]]:
        damage, overwritten = [], {}
        for group, operands in self.operands.items():
            for position, operand in enumerate(operands):
                inside, outside = operand.changes() if operand else (False, False)
                is_state = group == "inputs" and position in self.request.updated
                if outside or (inside and not is_state and group != "out"):
                    damage.append(Damage(group, position, inside=not outside))
                if operand and inside and is_state:
                    overwritten[position] = self._fetch(operand.array())
        return tuple(damage), overwritten


def _interrupt(call: _Call | None, *, forward_only: bool = False) -> None:
    for _ in range(_CALLS_BETWEEN) if call else ():
        assert call
        call.refill(call.request.inputs)
        call.run(forward_only=forward_only)
