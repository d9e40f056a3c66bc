"""Holds one program to its composed reference, in every way that it can be run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from opproof.impl.batching import rules
from opproof.impl.tracing.values import TRIALS

from . import _random_programs_modes as modes
from ._random_programs import Map, RandomProgram
from ._random_programs_drawing import choice
from ._random_programs_trial import Run, Trial, Undefined

_LENGTHS = (2, 3)  # of the inner vmap and of the outer


def check_program(trial: Trial, rng: np.random.Generator) -> set[str]:
    """The modes that ran. Raises an AssertionError, which shows the program, at the first that is wrong."""
    checker = _Checker()
    checker.plain(trial)
    if found := _with_another_batch(trial.program, rng):
        checker.dynamic(trial, *found)
    inner = _draw_map(trial, _LENGTHS[0], rng, always=0)
    mapped = Trial.draw(trial.program, rng, inner)
    checker.mapped(mapped)
    outer = _draw_map(mapped, _LENGTHS[1], rng, always=int(rng.integers(len(trial.arrays))))
    checker.nested(Trial.draw(trial.program, rng, inner, outer))
    return checker.modes


class _Checker:
    def __init__(self) -> None:
        self.modes: set[str] = set()

    def plain(self, trial: Trial) -> None:
        with self._judging("eager", trial) as runs:
            runs.append(modes.eager(trial))
        with self._judging("static", trial) as runs:
            runs += modes.captured(trial)
        with self._judging("decomposed", trial) as runs:
            runs += modes.captured(trial, decompose=True)
        self._declared("", trial, [array.shape for array in trial.arrays])

    def dynamic(self, trial: Trial, other: Trial, batched: Sequence[bool]) -> None:
        shapes = [
            (None, *x.shape[1:]) if it else x.shape for x, it in zip(trial.arrays, batched, strict=True)
        ]
        with self._judging("static, dynamic batch", trial, other) as runs:
            runs += modes.captured(trial, other, shapes=shapes)
        with self._judging("decomposed, dynamic batch", other) as runs:
            runs += modes.captured(other, shapes=shapes, decompose=True)
        self._declared(", dynamic batch", other, shapes)

    def mapped(self, trial: Trial) -> None:
        with self._judging("vmapped", trial) as runs:
            runs.append(modes.eager(trial))
        with self._judging("vmapped, decomposed", trial) as runs:
            runs += modes.captured(trial, decompose=True)
        has_rules = all(step.op.name in rules.RULES for step in trial.program.steps)
        (only,) = trial.maps
        shapes = only.around(
            [each.shape for each in trial.program.inputs], None if has_rules else only.length
        )
        self._declared(", vmapped over a dynamic length" if has_rules else ", vmapped", trial, shapes)

    def nested(self, trial: Trial) -> None:
        with self._judging("vmapped twice", trial) as runs:
            runs.append(modes.eager(trial))

    def _declared(self, variant: str, trial: Trial, shapes: modes.Shapes) -> None:
        with self._judging(f"executed{variant}", trial) as runs:
            runs.append(modes.executed(trial, shapes))
        if _trains(trial.program):  # which is no inference
            return
        with self._judging(f"exported{variant}", trial) as runs:
            runs.append(modes.exported(trial, shapes))
        if not variant:
            with self._judging("exported, decomposed", trial) as runs:
                runs.append(modes.exported(trial, shapes, decompose=True))

    @contextmanager
    def _judging(self, mode: str, *trials: Trial) -> Iterator[list[Run]]:
        """The body adds a run for each trial."""
        runs: list[Run] = []
        try:
            yield runs
        except Exception as error:
            raise AssertionError(f"{mode}: {type(error).__name__}: {error}\n{trials[-1]}") from error
        for trial, run in zip(trials, runs, strict=True):
            if faults := list(trial.faults(run)):
                raise AssertionError("\n".join([*(f"{mode}: {fault}" for fault in faults), str(trial)]))
        self.modes.add(mode)


def _trains(program: RandomProgram) -> bool:
    return any(step.attrs.get("training") for step in program.steps)


def _with_another_batch(program: RandomProgram, rng: np.random.Generator) -> tuple[Trial, list[bool]] | None:
    """A trial at another batch size, and the inputs that have it. None if the program takes no other."""
    batch = program.inputs[0].shape[:1]
    alike = [bool(batch) and each.shape[:1] == batch for each in program.inputs]
    of_its_rank = [
        it and len(each.shape) == len(program.inputs[0].shape)
        for it, each in zip(alike, program.inputs, strict=True)
    ]
    size = choice(rng, [each for each in (1, 4, 7) if (each,) != batch])
    for batched in (alike, of_its_rank) if batch else ():
        try:
            *_, other = (Trial.draw(program.resized(batched, n), rng, attempts=3) for n in (*TRIALS, size))
        except Undefined:
            continue
        return other, batched
    return None


def _draw_map(trial: Trial, length: int, rng: np.random.Generator, *, always: int) -> Map:
    """Any axes, negative ones too. The input at `always` is mapped, and so is any that is written to."""

    def axis(rank: int) -> int:
        return int(rng.integers(-rank - 1, rank + 1))

    in_axes = tuple(
        axis(array.ndim)
        if at == always or (each.is_updated and _trains(trial.program)) or rng.random() < 0.6
        else None
        for at, (each, array) in enumerate(zip(trial.program.inputs, trial.arrays, strict=True))
    )
    return Map(length, in_axes, tuple(axis(expected.value.ndim) for expected in trial.expected.outputs))
