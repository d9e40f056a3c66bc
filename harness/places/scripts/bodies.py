"""The body of a script: one call of an op, or a sequence of calls on optimizers and a loss scaler."""

import ast
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby
from typing import Any, cast

from ...core.seam import COTANGENT, GRADIENT, INPUT, STATE, Buffer, Region
from .. import calls
from ..backend import Kernel, as_tuple
from ..calls import Call
from ..regions import situated
from ..training import Training
from .dialect import Dialect, Invocation
from .endings import ending, indented
from .lifting import Code, Lifter
from .operands import Operands
from .orders import CannotWrite, Claim, Completes, Fenced, ManyCalls, OneCall, Raises, Target

_FEWEST_FOR_A_LOOP = 3


def call_body(
    dialect: Dialect, operands: Operands, kernel: Kernel, action: OneCall, claim: Claim
) -> list[str]:
    request, lifter = action.request, dialect.lifter
    if request.tiling:
        raise CannotWrite("a huge call has none")
    if any(buffer and buffer.is_scattered for buffer in (*request.inputs, *request.cotangents)):
        raise CannotWrite("its operands lie billions of elements apart")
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
    if varied := dialect.backend.varied_settings.get(request.setting):
        body.insert(0, lifter.call(dialect.backend.process_settings()[varied[0]].set, varied[1]))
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


def sequence_body(dialect: Dialect, operands: Operands, action: ManyCalls, claim: Claim) -> list[str]:
    writer = _Writer(dialect, operands, action)
    operands.fenced = set(map(writer.spell, claim.targets)) if isinstance(claim, Fenced) else set()
    body, last = writer.trainer.settings() + writer.parameters(), writer.building()
    if action.calls:
        body += last
        for _, alike in groupby(_iterations(action.calls[:-1]), key=_outline):
            # The first defines the variables that the others refill.
            first, *others = alike
            body += ["", *writer.lines([first])]
            if len(others) >= _FEWEST_FOR_A_LOOP:
                body += [f"for i in range({len(others)}):", *indented(writer.lines(others))]
            else:
                body += [line for iteration in others for line in ("", *writer.lines([iteration]))]
        last = writer.lines([action.calls[-1:]])
    return [*body, *ending(claim, last, writer.spell, dialect, operands)]


def _iterations(made: Sequence[Call]) -> list[list[Call]]:
    iterations: list[list[Call]] = []
    for call in made:
        if call.verb == calls.BACKWARD or not iterations:
            iterations.append([])
        iterations[-1].append(call)
    return iterations


def _outline(iteration: Sequence[Call]) -> object:
    """All but the values."""
    return [
        (
            (
                call.verb,
                call.optimizer,
                call.factor,
                call.with_closure,
                [bool(param) for param in call.params],
            ),
            [g and (g.values.shape, g.values.strides, bool(g.rows)) for g in call.gradients],
        )
        for call in iteration
    ]


class _Writer:
    def __init__(self, dialect: Dialect, operands: Operands, action: ManyCalls) -> None:
        self._operands, self._start = operands, action.start
        self._names = [dialect.lifter.variable(name) for name in action.names]
        self.trainer = dialect.trainer(dialect, action.start, self._names)
        self._has_gradient: set[int] = set()

    def spell(self, target: Target) -> str:
        if target.kind == STATE:
            return self.trainer.state(target.position, target.key)
        return self._names[target.position] + "_grad" * (target.kind == GRADIENT)

    def parameters(self) -> list[str]:
        return [
            line
            for member, buffer in enumerate(self._start.params)
            for line in (
                *self._operands.fresh(self._names[member], [buffer]),
                *self.trainer.parameter(member),
            )
        ]

    def building(self) -> list[str]:
        lines = [line for optimizer in self._start.optimizers for line in self.trainer.build(optimizer)]
        return lines + (self.trainer.build_scaler(self._start.scaler) if self._start.scaler else [])

    def lines(self, iterations: Sequence[Sequence[Call]]) -> list[str]:
        """Of one iteration, or of the body of a loop over several with one outline."""
        return [line for alike in zip(*iterations, strict=True) for line in self._call(alike)]

    def _call(self, alike: Sequence[Call]) -> Iterator[str]:
        call, trainer, start = alike[0], self.trainer, self._start
        match call.verb:
            case calls.BACKWARD | calls.CLAMP:
                for member in range(len(self._names)):
                    yield from self._gradient(member, alike)
                if start.scaler and call.verb == calls.BACKWARD:
                    loss = trainer.dialect.tensor(f"np.array({calls.LOSS}, 'float32')", "float32")
                    yield f"scaler.scale({loss})  # the gradients above are those of the scaled loss"
            case calls.OVERWRITE:
                for member, buffers in enumerate(zip(*(each.params for each in alike), strict=True)):
                    if buffers[0]:
                        yield from self._operands.fresh("new", buffers)
                        yield from trainer.assign(member, "new")
            case calls.STEP if call.with_closure:
                yield from trainer.call("step_with_closure", trainer.name_of(call.optimizer))
            case calls.CLEAR | calls.ZERO | calls.ADD_GROUP:
                yield from trainer.call(call.verb, trainer.name_of(call.optimizer))
            case calls.HALVE:
                yield from trainer.call(call.verb, trainer.name_of(call.optimizer), start.scheduled)
            case calls.INSPECT | calls.RELOAD:
                for name in (trainer.name_of(call.optimizer), *["scaler"] * bool(start.scaler)):
                    yield from trainer.call(call.verb, name)
            case calls.STEP:
                yield from trainer.step(call.optimizer)
            case calls.UNSCALE:
                yield f"scaler.unscale_({trainer.name_of(call.optimizer)})"
            case calls.UPDATE:
                yield "scaler.update()"
            case calls.SET_RATE:
                for owner in start.optimizers:
                    rates = [group.hyper["lr"] * call.factor for group in start.groups_of(owner)]
                    yield from trainer.set_rates(owner, rates)
            case calls.RESUME:
                for owner in start.optimizers:
                    yield from trainer.resume(owner)
                if start.scaler:
                    yield from trainer.reloaded("scaler", trainer.build_scaler(calls.OTHER_SCALER))

    def _gradient(self, member: int, alike: Sequence[Call]) -> Iterator[str]:
        given = [gradient for call in alike if (gradient := call.gradients[member])]
        name, rows = f"{self._names[member]}_grad", [gradient.rows for gradient in given if gradient.rows]
        if not given:
            if alike[0].verb == calls.BACKWARD and member in self._has_gradient:
                self._has_gradient.remove(member)
                yield from self.trainer.set_gradient(member, None, None)
            return
        self._has_gradient.add(member)
        values = [gradient.values for gradient in given]
        if rows:
            yield from (*self._operands.fresh(name, values), *self._operands.fresh("rows", rows))
        else:
            yield from self._operands.fill(name, values, is_writable=True)
        yield from self.trainer.set_gradient(member, name, "rows" if rows else None)
