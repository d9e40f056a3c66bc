"""A user's reference: how it is run plainly, and how the oracle follows it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.errors import UsageError
from ...core.formats import FORMATS, Array, Shape, is_half, name_of
from ...core.nested import Place
from ...core.op import Op
from ...inputs.example import Example
from ...oracle.choices import Choices
from ...oracle.model import ErrorModel
from ...oracle.trace import Trace
from ...places.backend import Kernel
from ...places.binding import Binding
from ...places.modules import module_behind


class Rejected(UsageError):
    """The reference raised."""


@dataclass(frozen=True)
class Output:
    place: Place
    shape: Shape
    dtypes: tuple[str, ...]  # the usual one first
    is_view: bool = False  # of an input
    has_gradient: bool = True


@dataclass(frozen=True)
class Facts:
    """What its run on the example shows."""

    dtype: str  # the narrowest that it holds or computes in
    outputs: tuple[Output, ...]
    updated: tuple[int, ...] = ()
    is_loose: tuple[bool, bool] = (False, False)  # forward and backward round after each step
    random: str = ""  # an op that draws random numbers
    own_backward: str = ""  # a function whose gradient is not that of its steps
    reads_values: bool = False  # to choose a shape, an index or a branch
    changes: Mapping[str, Any] = field(
        default_factory=dict
    )  # slips that a kernel might make, by their wording
    calls: int = 0
    arithmetic: int = 0  # operations
    unread: Collection[int] = ()  # inputs
    steps: Collection[str] = ()  # the names of its ops


@dataclass(frozen=True)
class Reading:
    """How one trace takes the reference."""

    choices: Choices = field(default_factory=Choices)
    widens: bool = True  # a cast to a wider type makes the steps after it more exact
    change: Any = None
    is_whole: bool = False  # it is not evaluated in blocks


class Reference(ABC):
    facts: Facts

    def __init__(self, code: Kernel, binding: Binding, examples: Sequence[Example]) -> None:
        self.code, self.module, self.binding, self.examples = (
            code,
            module_behind(code, (binding.args, binding.kwargs)),
            binding,
            examples,
        )
        self._rebound = set[int]()

    def plain(self, arrays: Sequence[Array]) -> list[Array]:
        """Its results in its own arithmetic. They give shapes and domains, and are never the truth."""
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return self._plain(arrays)

    def shapes(self, arrays: Sequence[Array]) -> tuple[Shape, ...]:
        """Of its results. Raises Rejected for inputs that are no valid call."""
        return tuple(y.shape for y in self.plain(arrays))

    def plain_gradients(
        self, arrays: Sequence[Array], wanted: Sequence[int], cotangents: Sequence[Array | None]
    ) -> dict[int, Array]:
        return {}

    def find_gradients(self, wanted: Collection[int]) -> None:
        """Learns which outputs carry one. By default each float does."""
        return None

    @abstractmethod
    def trace(
        self, op: Op, model: ErrorModel, arrays: Sequence[Array], wanted: Collection[int], reading: Reading
    ) -> Trace: ...

    @abstractmethod
    def _plain(self, arrays: Sequence[Array]) -> list[Array]: ...

    def _called(self, arrays: Sequence[Any]) -> dict[Place, Any]:
        parts = [] if self.module is None else [(vars(x), vars(x).copy()) for x in self.module.modules()]
        try:
            with self.binding.lent(self.module):
                return self.binding.call(self.code, self.module, arrays, rebound=self._rebound)
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            raise Rejected(f"the reference raised {type(error).__name__}: {error}") from error
        finally:
            # What it has cached would be stale in the next call.
            for members, before in parts:
                members.clear()
                members.update(before)

    def _results(self, op: Op, *arrays: Any) -> list[Any]:
        """In the order of the op's outputs, which end with the inputs that it updates."""
        results = list(self._called(arrays).values())
        if len(results) != len(self.facts.outputs):
            raise Rejected("the reference returned other outputs than for the example")
        return results + [arrays[op.inputs.index(name)] for name in op.outputs[len(results) :]]

    def _learn(self, facts: Facts) -> None:
        if not (facts.outputs or facts.updated):
            raise UsageError("the reference returns no array, and changes none")
        self.facts, self.binding = facts, replace(self.binding, updated=facts.updated)

    def _narrowest(self, others: Collection[str]) -> str:
        floats = [name for name in (*(each.dtype for each in self.examples), *others) if name in FORMATS]
        return max(floats, key=lambda name: FORMATS[name].unit_roundoff, default="float32")


class NumpyReference(Reference):
    def __init__(self, code: Kernel, binding: Binding, examples: Sequence[Example]) -> None:
        super().__init__(code, binding, examples)
        arrays = [np.array(example.values) for example in examples]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = {place: np.asarray(x) for place, x in self._called(arrays).items()}
        dtype = self._narrowest([name_of(x.dtype) for x in results.values()])
        floats = {example.dtype for example in examples}
        outputs = []
        for place, x in results.items():
            if x.dtype.hasobject:
                raise UsageError(f"the reference returned {type(x.item()).__name__}, not an array")
            # NumPy promotes to float64 where frameworks do not.
            is_promoted = x.dtype == np.float64 and "float64" not in floats
            is_view = any(np.may_share_memory(x, array) for array in arrays)
            dtypes = (dtype,) * is_promoted + (name_of(x.dtype),)
            outputs.append(Output(place, x.shape, dtypes, is_view, dtypes[0] in FORMATS))
        updated = [i for i, x in enumerate(arrays) if x.tobytes() != examples[i].values.tobytes()]
        self._learn(Facts(dtype, tuple(outputs), tuple(updated)))
        steps = Trace(self._as_op(), ErrorModel(FORMATS[dtype]), arrays, {}, records=True).steps()
        is_wide = any(step.primitive == "cast" and not is_half(step.parameters["dtype"]) for step in steps)
        is_loose, names = (
            is_half(dtype) and not is_wide,
            {step.primitive.replace("matmul", "mm") for step in steps},
        )
        self.facts = replace(self.facts, is_loose=(is_loose, is_loose), reads_values=True, steps=names)

    def trace(
        self, op: Op, model: ErrorModel, arrays: Sequence[Array], wanted: Collection[int], reading: Reading
    ) -> Trace:
        formula = op.with_formula(lambda *inputs: self._results(op, *map(_writable, inputs)))
        return Trace(formula, model, arrays, {}, wanted, records=False if reading.is_whole else None)

    def _plain(self, arrays: Sequence[Array]) -> list[Array]:
        return [np.asarray(x) for x in self._called([np.array(x) for x in arrays]).values()]

    def _as_op(self) -> Op:
        names = tuple(example.name for example in self.examples)
        return Op(lambda *inputs: list(self._called(inputs).values()), lambda pick: {}, inputs=names)


def _writable(x: Any) -> Any:
    return np.array(x) if isinstance(x, np.ndarray) else x
