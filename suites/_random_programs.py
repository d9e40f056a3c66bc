"""A small program of catalogue ops, as data that the reference and `impl` can each run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opproof.harness import Op
from opproof.harness.core.formats import Array, Shape, cast


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: str
    domain: tuple[float, float] = (-np.inf, np.inf)  # of indices, the highest is left out
    ignored: int | None = None  # one more index, which stands for none
    is_wanted: bool = False  # it needs a gradient
    is_updated: bool = False
    is_held: bool = False  # a captured program has it as a parameter, and is not fed it

    def values(self, shape: Shape, rng: np.random.Generator) -> Array:
        low, high = self.domain
        if self.dtype == "bool":
            return np.asarray(rng.random(shape) < 0.75)
        if self.dtype.startswith("int"):
            indices = rng.integers(int(low), int(high), shape)
            ignored = indices if self.ignored is None else self.ignored
            return cast(np.where(rng.random(shape) < 0.2, ignored, indices), self.dtype)
        if np.isfinite(high):
            return cast(rng.uniform(low, high, shape), self.dtype)
        normal = rng.standard_normal(shape)
        return cast(low + np.exp(normal / 2) if np.isfinite(low) else normal, self.dtype)

    def __str__(self) -> str:
        flags = {"needs a gradient": self.is_wanted, "held": self.is_held}
        return ", ".join([f"{self.name}: {self.dtype}{list(self.shape)}", *filter(flags.get, flags)])


@dataclass(frozen=True)
class Step:
    op: Op
    operands: tuple[str | float | None, ...]  # the name of a value, a number, or absent
    attrs: Mapping[str, Any]
    results: tuple[str, ...]

    def __str__(self) -> str:
        arguments = [*map(str, self.operands), *(f"{name}={value!r}" for name, value in self.attrs.items())]
        return f"{', '.join(self.results)} = {self.op.name}({', '.join(arguments)})"


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    carries_gradient: bool


@dataclass(frozen=True)
class RandomProgram:
    dtype: str
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]

    def run(self, call: Callable[[Step, list[Any]], Any], *inputs: Any) -> tuple[Any, ...]:
        """The outputs, where `call(step, operands)` gives the result or the results of a step."""
        values = {each.name: value for each, value in zip(self.inputs, inputs, strict=True)}
        for step in self.steps:
            results = call(step, [values[each] if isinstance(each, str) else each for each in step.operands])
            values.update(
                zip(step.results, results if isinstance(results, tuple) else [results], strict=True)
            )
        return tuple(values[output.name] for output in self.outputs)

    def resized(self, batched: Sequence[bool], size: int) -> "RandomProgram":
        """With this size on the first axis of the marked inputs."""
        inputs = (
            replace(each, shape=(size, *each.shape[1:])) if is_batched else each
            for each, is_batched in zip(self.inputs, batched, strict=True)
        )
        return replace(self, inputs=tuple(inputs))

    def __str__(self) -> str:
        returned = f"return {', '.join(output.name for output in self.outputs)}"
        return "\n".join(f"  {line}" for line in (*self.inputs, *self.steps, returned))


@dataclass(frozen=True)
class Map:
    """One vmap around a program."""

    length: int
    in_axes: tuple[int | None, ...]
    out_axes: tuple[int, ...]

    def around(self, shapes: Sequence[Sequence[Any]], length: Any) -> list[tuple[Any, ...]]:
        """The shapes of the arguments, from those of their slices."""
        wholes = [list(shape) for shape in shapes]
        for whole, axis in zip(wholes, self.in_axes, strict=True):
            if axis is not None:
                whole.insert(axis % (len(whole) + 1), length)
        return list(map(tuple, wholes))

    def slices(self, arrays: Sequence[Any], axes: Sequence[int | None]) -> list[list[Any]]:
        """The arrays of each turn of the loop that vmap stands for."""
        pairs = list(zip(arrays, axes, strict=True))
        return [
            [x if x is None or axis is None else np.moveaxis(x, axis, 0)[turn, ...] for x, axis in pairs]
            for turn in range(self.length)
        ]

    def stacked(self, results: Sequence[Sequence[Any]]) -> list[Any]:
        """The outputs, from those of each turn."""
        return list(map(np.stack, zip(*results, strict=True), self.out_axes))
