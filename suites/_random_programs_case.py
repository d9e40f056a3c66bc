"""A program with its data, and the verdict on a run of it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from opproof.harness.checks.compare import compare
from opproof.harness.core.formats import FORMATS, Array, Shape, cast, widened
from opproof.harness.core.seam import Buffer
from opproof.harness.oracle.verdict import Expected

from ._random_programs import Map, RandomProgram, Step
from ._random_programs_reference import Expectations, expectations


@dataclass(frozen=True)
class Run:
    outputs: Sequence[Array]
    gradients: dict[int, Array | None]  # by the input's position. None stands for zeros


class Undefined(Exception):
    """The reference rejects these inputs, or some value is empty or not finite."""


@dataclass(frozen=True)
class ProgramCase:
    program: RandomProgram
    maps: tuple[Map, ...]  # innermost first
    arrays: list[Array]
    cotangents: list[Array | None]

    @staticmethod
    def draw(
        program: RandomProgram, rng: np.random.Generator, *maps: Map, attempts: int = 50
    ) -> "ProgramCase":
        """On data for which every value is finite. Special values are for the ops' own cases."""
        shapes: list[Shape] = [each.shape for each in program.inputs]
        for each_map in maps:
            shapes = each_map.around(shapes, each_map.length)
        for _ in range(attempts):
            arrays = [each.values(shape, rng) for each, shape in zip(program.inputs, shapes, strict=True)]
            try:
                outputs = _finite_outputs(program, maps, list(map(widened, arrays)))
            except Undefined:
                continue
            cotangents = [
                cast(rng.standard_normal(np.shape(y)), output.dtype) if output.carries_gradient else None
                for y, output in zip(outputs, program.outputs, strict=True)
            ]
            return ProgramCase(program, maps, arrays, cotangents)
        raise Undefined(f"no data of {attempts} samples gives finite values in\n{program}")

    @cached_property
    def expected(self) -> Expectations:
        return expectations(self.program, self.maps, self.arrays, self.cotangents)

    @property
    def wanted(self) -> list[int]:
        return [position for position, each in enumerate(self.program.inputs) if each.is_wanted]

    def faults(self, run: Run) -> Iterator[str]:
        outputs = zip(self.program.outputs, run.outputs, self.expected.outputs, strict=True)
        comparisons = [
            compare("output", output.name, Buffer.of(got), expected, (output.dtype,), "impl")
            for output, got, expected in outputs
        ]
        for position, gradient in run.gradients.items():
            own, expected = self.program.inputs[position], self.expected.gradients[position]
            got = np.zeros_like(self.arrays[position]) if gradient is None else gradient
            comparisons.append(compare("gradient", own.name, Buffer.of(got), expected, (own.dtype,), "impl"))
        return (f"{each.finding.headline}: {each.finding.detail}" for each in comparisons if each.finding)

    def judged_share(self) -> float:
        """Of the outputs' elements or the gradients', the lesser share that is held to half its size."""
        return min(_sharp_share(self.expected.outputs), _sharp_share(list(self.expected.gradients.values())))

    def __str__(self) -> str:
        return "\n".join([str(self.program), *(f"  inside {each}" for each in self.maps)])


def _sharp_share(expectations: Sequence[Expected]) -> float:
    """Exact zeros are left out: a program that gives nothing else has shown nothing."""
    size = np.concatenate([np.abs(each.value).ravel() for each in expectations])
    slack = np.concatenate([each.slack.ravel() for each in expectations])
    return int(np.count_nonzero(slack < size / 2)) / max(int(np.count_nonzero(size + slack)), 1)


def _finite_outputs(program: RandomProgram, maps: Sequence[Map], arrays: Sequence[Array]) -> Sequence[Array]:
    if not maps:
        return program.run(partial(_finite_step, FORMATS[program.dtype].largest), *arrays)
    *inner, outer = maps
    return outer.stacked(
        [_finite_outputs(program, inner, each) for each in outer.slices(arrays, outer.in_axes)]
    )


def _finite_step(largest: float, step: Step, operands: list[Any]) -> tuple[Array, ...]:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            results = tuple(widened(np.asarray(each)) for each in step.op.evaluate(operands, step.attrs))
    except ValueError as error:
        raise Undefined from error
    if not all(result.size and (np.abs(result) < largest).all() for result in results):
        raise Undefined
    return results
