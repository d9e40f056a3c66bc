"""The body of a script for one call of an op."""

import ast
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

from ...core.finding import COTANGENT, GRADIENT, INPUT
from ...core.seam import Buffer, Region
from ..backend import Kernel, as_tuple
from ..regions import situated
from ..training import Training
from .dialect import Dialect, Invocation
from .endings import ending
from .lifting import Code, Lifter
from .operands import Operands
from .orders import CannotWrite, Claim, Completes, Fenced, OneCall, Raises, Target


def call_body(
    dialect: Dialect, operands: Operands, kernel: Kernel, action: OneCall, claim: Claim
) -> list[str]:
    request, lifter = action.request, dialect.lifter
    if request.tiling:
        raise CannotWrite("a huge call has none")
    if any(request.cotangents[1:]):
        raise CannotWrite("several outputs carry a gradient")
    names = [lifter.variable(name) for name in action.names[: len(request.inputs)]]
    gradients = {names[i]: lifter.variable(f"d{names[i]}") for i in request.wanted}
    cotangent = lifter.variable("cotangent")

    def spell(target: Target) -> str:
        if target.kind in (INPUT, GRADIENT):
            name = names[target.position]
            return name if target.kind == INPUT else gradients[name]
        return cotangent if target.kind == COTANGENT else f"outputs[{target.position}]"

    def filled(buffers: Sequence[Buffer | None]) -> list[str]:
        return [
            line
            for i, buffer in enumerate(buffers)
            if buffer
            for line in operands.fill(names[i], [buffer], is_writable=i in request.updated)
        ]

    arguments = [Code(name) if buffer else None for name, buffer in zip(names, request.inputs, strict=True)]
    present = [argument.text for argument in arguments if argument]
    invocation = Invocation(
        _outputs(dialect.lifter, dialect.unwrapped(kernel), action, arguments), present, gradients, cotangent
    )
    call = dialect.forward(invocation)
    if request.region:
        call = situated_lines(dialect, request.region, call)
    operands.fenced = set(map(spell, claim.targets)) if isinstance(claim, Fenced) else set()
    body = filled(request.earlier_inputs or request.inputs)
    if gradients and action.has_backward and (seed := request.cotangents[0]):
        body += operands.fill(cotangent, [seed])
        call += dialect.backward(invocation)
    if isinstance(claim, Completes | Raises):
        call.append(f"finished = [{dialect.values('output')} for output in outputs]")
    if request.earlier_inputs:
        body += [*call, "", "# New values in the same memory.", *filled(request.inputs)]
    if request.repeated:
        body += [*call, "", "# The same call again.", *filled(request.inputs)]
    return [*dialect.settings(request), *body, *ending(claim, call, spell, dialect, operands)]


def _outputs(lifter: Lifter, kernel: Kernel, action: OneCall, arguments: list[Code | None]) -> str:
    """An expression for a tuple, whatever the kernel returns."""
    call = lifter.call(kernel, *arguments, **action.request.attrs)
    if action.outputs == 1 and not lifter.definitions:
        return f"({call},)"
    definition = ast.parse(lifter.definitions[-1] if lifter.definitions else "pass").body[0]
    match definition:
        case ast.FunctionDef(name, body=[*_, ast.Return(ast.Tuple())]) if call.startswith(f"{name}("):
            if sum(isinstance(node, ast.Return) for node in ast.walk(definition)) == 1:
                return call
    return f"{lifter.text(as_tuple)}({call})"


class _Recorder:
    """It stands in for a `Training`."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._depth, self._thread = dialect, 0, threading.current_thread()
        self.lines: list[str] = []

    def write(self, lines: list[str]) -> None:
        if threading.current_thread() is not self._thread:
            raise CannotWrite("the fault needs threads")
        self.lines += ["    " * self._depth + line for line in lines]

    def autocast(self, level: str, dtype: str, *, enabled: bool = True) -> AbstractContextManager[Any]:
        return self._block(self._dialect.autocast(level, dtype, enabled=enabled))

    def no_grad(self) -> AbstractContextManager[Any]:
        return self._block(self._dialect.lifter.call(self._dialect.backend.open_training().no_grad))

    @contextmanager
    def _block(self, context: str) -> Iterator[None]:
        self.write([f"with {context}:"])
        header, self._depth = len(self.lines) - 1, self._depth + 1
        try:
            yield
        except CannotWrite:
            raise
        except Exception:
            self.write(["raise InterruptedError"])
            suppress = f"{self._dialect.lifter.module('contextlib')}.suppress(InterruptedError)"
            self.lines[header] = self.lines[header].replace("with ", f"with {suppress}, ", 1)
            raise
        finally:
            self._depth -= 1


def situated_lines(dialect: Dialect, region: Region, call: list[str]) -> list[str]:
    recorder = _Recorder(dialect)
    situated(cast(Training, recorder), lambda: recorder.write(call), region)()
    return recorder.lines
