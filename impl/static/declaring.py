"""Opening a program for capture, and naming its inputs and the tensors that it holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..devices import Device, chosen_device
from ..dtypes import ACCUMULATOR
from ..ops._checks import check_count, check_flag
from ..rewriting import rewritten_by
from ..tensor import Tensor
from ..tracing.context import CaptureError, capturing
from ..tracing.program import GRADIENT_SUFFIX, Program
from ..tracing.variable import Variable


@dataclass(frozen=True)
class InputSpec:
    """The form of an input. None or −1 in `shape` is a size that each run chooses."""

    shape: Sequence[int | None]
    dtype: DTypeLike = "float32"
    name: str | None = None
    stop_gradient: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list):
            raise TypeError(f"shape must be a tuple of sizes, not {type(self.shape).__name__}")
        sizes = tuple(None if size is None or size == -1 else size for size in self.shape)
        for size in sizes:
            check_count("each size in shape", 0 if size is None else size, least=0)
        dtype = np.dtype(self.dtype)
        if dtype not in ACCUMULATOR and dtype.kind not in "biu":
            raise TypeError(f"an input holds real numbers or booleans, not {dtype}")
        check_flag("stop_gradient", self.stop_gradient)
        if self.name is not None:
            _check_name(self.name)
        object.__setattr__(self, "shape", tuple(None if size is None else int(size) for size in sizes))
        object.__setattr__(self, "dtype", dtype)

    def _declare(self, program: Program, name: str, device: Device) -> Variable:
        return program._declare(
            self.name or name,
            tuple(self.shape),
            np.dtype(self.dtype),
            device,
            stop_gradient=self.stop_gradient,
        )


@contextmanager
def program_guard(program: Program) -> Iterator[Program]:
    """Append every op of this thread or task to `program`, in place of running it. It can be reopened."""
    check_program(program)
    with _switched_to(program), rewritten_by(program._rules):
        yield program


@contextmanager
def outside_capture() -> Iterator[None]:
    with _switched_to(None), rewritten_by({}):
        yield


@contextmanager
def _switched_to(program: Program | None) -> Iterator[None]:
    turns = [each for each in (capturing.get(), program) if each]
    for each in turns:
        each._swap_gradients()
    token = capturing.set(program)
    try:
        yield
    finally:
        capturing.reset(token)
        for each in reversed(turns):
            each._swap_gradients()


def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike = "float32", *, stop_gradient: bool = True
) -> Variable:
    """Declare an input of the open program, on the default place."""
    _check_name(name)
    spec = InputSpec(shape, dtype, name, stop_gradient)
    return spec._declare(_open_program("data"), name, chosen_device(None))


def hold(name: str, tensor: Tensor) -> None:
    """Make the open program hold a tensor under this name, before any op reads it."""
    program = _open_program("hold")
    _check_name(name)
    if not isinstance(tensor, Tensor) or isinstance(tensor, Variable):
        raise TypeError(f"hold takes a Tensor that has values, not {type(tensor).__name__}")
    program._check_unused(name)
    if tensor._storage in program._stand_ins:
        raise ValueError(f"the program already holds that tensor, as {program._traced(tensor).name!r}")
    program._traced(tensor, name)


def check_program(program: object) -> None:
    if not isinstance(program, Program):
        raise TypeError(f"program must be a Program, not {type(program).__name__}")


def _open_program(caller: str) -> Program:
    if (program := capturing.get()) is None:
        raise CaptureError(f"{caller} needs an open program: call it under program_guard")
    return program


def _check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    if not name or name.endswith(GRADIENT_SUFFIX):
        raise ValueError(f"a name cannot be empty or end in {GRADIENT_SUFFIX}, as {name!r} does")
