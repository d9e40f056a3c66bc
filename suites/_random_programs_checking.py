"""Holds one program to its composed reference, in every way that it can be run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from opproof.impl.batching import rules
from opproof.impl.tracing.values import TRIALS

from . import _random_programs_modes as modes
from ._random_programs import Map, RandomProgram
from ._random_programs_case import ProgramCase, Run, Undefined
from ._random_programs_drawing import choice

_LENGTHS = (2, 3)  # of the inner vmap and of the outer


def check_program(case: ProgramCase, rng: np.random.Generator) -> set[str]:
    """The modes that ran. Raises an AssertionError, which shows the program, at the first that is wrong."""
    checker = _Checker()
    checker.plain(case)
    if found := _with_another_batch(case.program, rng):
        checker.dynamic(case, *found)
    inner = _draw_map(case, _LENGTHS[0], rng, always=0)
    mapped = ProgramCase.draw(case.program, rng, inner)
    checker.mapped(mapped)
    outer = _draw_map(mapped, _LENGTHS[1], rng, always=int(rng.integers(len(case.arrays))))
    checker.nested(ProgramCase.draw(case.program, rng, inner, outer))
    return checker.modes


class _Checker:
    def __init__(self) -> None:
        self.modes: set[str] = set()

    def plain(self, case: ProgramCase) -> None:
        with self._judging("eager", case) as runs:
            runs.append(modes.eager(case))
        with self._judging("static", case) as runs:
            runs += modes.captured(case)
        with self._judging("decomposed", case) as runs:
            runs += modes.captured(case, decompose=True)
        self._declared("", case, [array.shape for array in case.arrays])

    def dynamic(self, case: ProgramCase, other: ProgramCase, batched: Sequence[bool]) -> None:
        shapes = [(None, *x.shape[1:]) if it else x.shape for x, it in zip(case.arrays, batched, strict=True)]
        with self._judging("static, dynamic batch", case, other) as runs:
            runs += modes.captured(case, other, shapes=shapes)
        with self._judging("decomposed, dynamic batch", other) as runs:
            runs += modes.captured(other, shapes=shapes, decompose=True)
        self._declared(", dynamic batch", other, shapes)

    def mapped(self, case: ProgramCase) -> None:
        with self._judging("vmapped", case) as runs:
            runs.append(modes.eager(case))
        with self._judging("vmapped, decomposed", case) as runs:
            runs += modes.captured(case, decompose=True)
        has_rules = all(step.op.name in rules.RULES for step in case.program.steps)
        (only,) = case.maps
        shapes = only.around([each.shape for each in case.program.inputs], None if has_rules else only.length)
        self._declared(", vmapped over a dynamic length" if has_rules else ", vmapped", case, shapes)

    def nested(self, case: ProgramCase) -> None:
        with self._judging("vmapped twice", case) as runs:
            runs.append(modes.eager(case))

    def _declared(self, variant: str, case: ProgramCase, shapes: modes.Shapes) -> None:
        with self._judging(f"executed{variant}", case) as runs:
            runs.append(modes.executed(case, shapes))
        if _trains(case.program):  # which is no inference
            return
        with self._judging(f"exported{variant}", case) as runs:
            runs.append(modes.exported(case, shapes))
        if not variant:
            with self._judging("exported, decomposed", case) as runs:
                runs.append(modes.exported(case, shapes, decompose=True))

    @contextmanager
    def _judging(self, mode: str, *cases: ProgramCase) -> Iterator[list[Run]]:
        """The body adds a run for each case."""
        runs: list[Run] = []
        try:
            yield runs
        except Exception as error:
            raise AssertionError(f"{mode}: {type(error).__name__}: {error}\n{cases[-1]}") from error
        for case, run in zip(cases, runs, strict=True):
            if faults := list(case.faults(run)):
                raise AssertionError("\n".join([*(f"{mode}: {fault}" for fault in faults), str(case)]))
        self.modes.add(mode)


def _trains(program: RandomProgram) -> bool:
    return any(step.attrs.get("training") for step in program.steps)


def _with_another_batch(
    program: RandomProgram, rng: np.random.Generator
) -> tuple[ProgramCase, list[bool]] | None:
    """A case at another batch size, and the inputs that have it. None if the program takes no other."""
    batch = program.inputs[0].shape[:1]
    alike = [bool(batch) and each.shape[:1] == batch for each in program.inputs]
    of_its_rank = [
        it and len(each.shape) == len(program.inputs[0].shape)
        for it, each in zip(alike, program.inputs, strict=True)
    ]
    size = choice(rng, [each for each in (1, 4, 7) if (each,) != batch])
    for batched in (alike, of_its_rank) if batch else ():
        try:
            *_, other = (
                ProgramCase.draw(program.resized(batched, n), rng, attempts=3) for n in (*TRIALS, size)
            )
        except Undefined:
            continue
        return other, batched
    return None


def _draw_map(case: ProgramCase, length: int, rng: np.random.Generator, *, always: int) -> Map:
    """Any axes, negative ones too. The input at `always` is mapped, and so is any that is written to."""

    def axis(rank: int) -> int:
        return int(rng.integers(-rank - 1, rank + 1))

    in_axes = tuple(
        axis(array.ndim)
        if at == always or (each.is_updated and _trains(case.program)) or rng.random() < 0.6
        else None
        for at, (each, array) in enumerate(zip(case.program.inputs, case.arrays, strict=True))
    )
    return Map(length, in_axes, tuple(axis(expected.value.ndim) for expected in case.expected.outputs))
