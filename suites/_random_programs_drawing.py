"""Draws a program. Its calls come from the ops' own declarations, and only a seed decides them."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from opproof.harness import Op, Picker
from opproof.harness.core.choices import Dimension, Discrete, Kind
from opproof.harness.core.formats import Array, widened
from opproof.impl import ops

from ._random_programs import Input, Output, RandomProgram, Step
from .ops import CATALOGUE, gradient_lists, optimizers
from .ops._calls import shaped

T = TypeVar("T")

_STEPS = (*optimizers.OPS, *gradient_lists.OPS)
DRAWN_OPS = tuple(op for op in CATALOGUE if op.name in ops.__all__ and op not in _STEPS)

_SIZES = (1, 2, 2, 3, 3, 4, 5)
_MOST_ELEMENTS = 256
_LARGEST = 100.0  # of a sample's values, so that other samples seldom overflow float16
_POSITIVE = {"exp", "rsqrt", "sigmoid", "softmax", "softplus", "sqrt"}
_TAKE_NUMBERS = {"add", "divide", "maximum", "minimum", "multiply", "pow", "subtract"}
_REALS = (-math.inf, math.inf)
# Most of the catalogue is unary. Choosing the family first gives the others their turn.
_FAMILIES = [
    [op for op in DRAWN_OPS if op.reference.__module__ == module]
    for module in dict.fromkeys(op.reference.__module__ for op in DRAWN_OPS)
]


def choice(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def draw_program(featured: Op, dtype: str, rng: np.random.Generator) -> RandomProgram:
    """Two to six steps, of which the first or the second is `featured`. Every value is finite."""
    while True:
        draft, length = _Draft(dtype, rng), rng.integers(2, 7)
        if draft.start(featured):
            while len(draft.steps) < length:
                draft.grow(choice(rng, [draft.latest, draft.latest, *draft.usable]))
            if len(draft.steps) <= 6:
                return draft.program()


def _domain(op: Op, name: str) -> tuple[float, float]:
    # A divisor may be an exact zero, as after relu. What a pole gives is for the op's own cases to check.
    return (0, math.inf) if (op.name, name) == ("divide", "b") else op.domains.get(name, _REALS)


def _connectable(op: Op) -> tuple[str, ...]:
    """The operands that may be another step's result."""
    return op.gradient_inputs or op.inputs[:1]


class _Draft:
    def __init__(self, dtype: str, rng: np.random.Generator) -> None:
        self.dtype, self.rng = dtype, rng
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        self.results: list[Output] = []
        self.samples: dict[str, Array] = {}
        self.usable: dict[str, bool] = {}  # the values that a step may read, and whether each is positive

    @property
    def latest(self) -> str:
        return next(reversed(self.usable))

    def start(self, op: Op) -> bool:
        call, name = self._call(op, {}, _SIZES), _connectable(op)[0]
        first = Input("x0", call[name], self.dtype, _domain(op, name), is_wanted=True)
        self._admit(first, first.values(first.shape, self.rng), is_usable=True)
        if self._chance(0.5):
            self.grow("x0")
        source = self.latest if self._fits(self.latest, op, name, call) else "x0"
        return self._add(op, call, {name: source})

    def grow(self, source: str) -> None:
        """Try to add a step that reads `source`."""
        op, shape = choice(self.rng, choice(self.rng, _FAMILIES)), self.samples[source].shape
        hints = shaped("x", *shape) | dict(zip(("width", "height"), reversed(shape), strict=False))
        hints |= dict.fromkeys(("samples", "batch"), shape[0]) if shape else {}
        for _ in range(30):
            call = self._call(op, hints, (*shape, *shape, 1, 2))
            if names := [name for name in _connectable(op) if self._fits(source, op, name, call)]:
                self._add(op, call, {choice(self.rng, names): source})
                return

    def program(self) -> RandomProgram:
        read = {operand for step in self.steps for operand in step.operands}
        outputs = [
            each
            for each in self.results
            if each.name not in read or (each.name in self.usable and self._chance(0.25))
        ]
        return RandomProgram(self.dtype, tuple(self.inputs), tuple(self.steps), tuple(outputs))

    def _chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def _call(self, op: Op, hints: dict[str, int], sizes: Sequence[int]) -> dict[str, Any]:
        def decide(dimension: Dimension) -> Any:
            if dimension.name in hints and dimension.accepts(hints[dimension.name]):
                return hints[dimension.name]
            return choice(self.rng, sizes if dimension.kind is Kind.SIZE else dimension.options)

        return dict(op.draw(Picker(decide, {})))

    def _fits(self, value: str, op: Op, name: str, call: dict[str, Any]) -> bool:
        low, high = _domain(op, name)
        is_in_domain = high == math.inf and (low == -math.inf or (low <= 0 and self.usable[value]))
        return is_in_domain and call.get(name) == self.samples[value].shape

    def _add(self, op: Op, call: dict[str, Any], connected: dict[str, str]) -> bool:
        """Add the step, unless one of its arrays is empty, large or far from 1."""
        attrs = op.complete_attrs({name: call[name] for name in op.attributes if name in call})
        if op.name == "cast":  # there and back, since the oracle has one storage type
            attrs["dtype"] = "float64" if self.dtype in ("float32", "float64") else "float32"
        fresh: list[Input] = []
        operands = op.passed(
            [connected.get(name) or self._operand(op, name, call, fresh) for name in op.inputs]
        )
        samples = self.samples | {each.name: each.values(each.shape, self.rng) for each in fresh}
        arrays = [widened(samples[each]) if isinstance(each, str) else each for each in operands]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            results = [np.asarray(each) for each in op.evaluate(arrays, attrs)]
        sizes = [each.size for each in (*results, *samples.values())]
        if not 0 < min(sizes) <= max(sizes) <= _MOST_ELEMENTS:
            return False
        if not all((np.abs(result) <= _LARGEST).all() for result in results):
            return False
        for each in fresh:
            self._admit(each, samples[each.name], is_usable=each.is_wanted)
        self._append(op, operands, attrs, results)
        if op.name == "cast":
            del self.usable[wide := self.latest]
            self._append(op, (wide,), {"dtype": self.dtype}, results)
        return True

    def _operand(self, op: Op, name: str, call: dict[str, Any], fresh: list[Input]) -> str | float | None:
        """A value of the program, a number, nothing, or an input that is added to `fresh`."""
        drawn, is_connectable = call.get(name), name in _connectable(op)
        if drawn is None or (name in op.optional and self._chance(0.25)):
            return None
        if op.name in _TAKE_NUMBERS and drawn == () and self._chance(0.5):
            return choice(self.rng, (0.3, 2.0))
        known = [value for value in self.usable if is_connectable and self._fits(value, op, name, call)]
        if known and self._chance(0.5):
            return choice(self.rng, known)
        label, dtype = f"x{len(self.inputs) + len(fresh)}", op.dtype_of(name, self.dtype, call)
        flags = {"is_updated": name in op.updated, "is_held": name not in op.updated and self._chance(0.3)}
        if not isinstance(drawn, Discrete):
            is_wanted = is_connectable and self._chance(0.85)
            fresh.append(Input(label, drawn, dtype, _domain(op, name), None, is_wanted, **flags))
        elif drawn.bound is None:
            fresh.append(Input(label, drawn.shape, "bool", _REALS, None, **flags))
        else:
            dtype = choice(self.rng, ("int32", "int64"))
            fresh.append(Input(label, drawn.shape, dtype, (0, drawn.bound), drawn.ignored, **flags))
        return label

    def _admit(self, new: Input, sample: Array, *, is_usable: bool) -> None:
        self.inputs.append(new)
        self.samples[new.name] = sample
        if is_usable:
            self.usable[new.name] = new.domain == (0, math.inf)

    def _append(
        self, op: Op, operands: tuple[str | float | None, ...], attrs: dict[str, Any], results: list[Array]
    ) -> None:
        stem = f"v{len(self.steps)}"
        names = (stem, *(f"{stem}_{name}" for name in op.outputs[1:]))
        self.steps.append(Step(op, operands, attrs, names))
        for name, output in zip(names, op.outputs, strict=True):
            self.results.append(
                Output(name, op.dtype_of(output, self.dtype, attrs), op.carries_gradient(output))
            )
        if op.carries_gradient(op.outputs[0]):
            self.samples[stem], self.usable[stem] = results[0], op.name in _POSITIVE
