"""What a framework must supply for its faults to get scripts. Each method gives source text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..backend import Backend, Kernel
from ..seam import Buffer, Request
from .lifting import Lifter
from .orders import CannotWrite
from .trainer import Trainer


@dataclass(frozen=True)
class Invocation:
    """One call, in terms of the script's variables."""

    outputs: str  # an expression for the tuple of them
    inputs: Sequence[str]  # those that are present
    gradients: Mapping[str, str]  # for each input that needs one, the variable to put it in
    cotangent: str  # of the first output

    @property
    def operands(self) -> str:
        return ", ".join(self.inputs)

    @property
    def leaves(self) -> str:
        return ", ".join(self.gradients)

    @property
    def results(self) -> str:
        return ", ".join(self.gradients.values())

    @property
    def function(self) -> str:
        return f"lambda {self.operands}: {self.outputs}"


class Dialect:
    """As it is, it suits a backend whose arrays are NumPy's. It must load without its framework."""

    trainer: ClassVar[type[Trainer]] = Trainer

    def __init__(self, backend: Backend) -> None:
        self.backend, self.has_strides = backend, backend.has_strides
        self.framework = (backend.requires or "numpy").partition(".")[0]
        adapters = {"opproof", type(backend).__module__.partition(".")[0]} - {self.framework}
        self.lifter = Lifter(adapters, self.framework)
        self.lifter.module(self.framework)

    def version(self) -> str:
        """The arguments of the `print` that names the framework."""
        return f"{self.framework!r}, {self.framework}.__version__"

    def settings(self, request: Request) -> list[str]:
        """The lines that set the framework up as the place does."""
        return []

    def unwrapped(self, kernel: Kernel) -> Kernel:
        """Without any wrapper for the mode, which `forward` and `backward` spell out."""
        return kernel

    def is_plain(self, layout: Buffer) -> bool:
        """Whether the place's operand is as `tensor` makes it, and so need not be a view."""
        sizes = [max(size, 1) for size in layout.shape]
        packed = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
        return (layout.strides, layout.offset) == (packed, 0)

    def tensor(self, values: str, dtype: str) -> str:
        """From a NumPy array of that dtype, or of float32 for bfloat16."""
        if dtype == "bfloat16":
            raise CannotWrite("NumPy has no bfloat16")
        return values

    def strided(self, memory: str, layout: Buffer) -> str:
        """A view of a flat tensor."""
        width = layout.values().itemsize
        strides = tuple(stride * width for stride in layout.strides)
        return f"np.ndarray({layout.shape}, {memory}.dtype, {memory}, {layout.offset * width}, {strides})"

    def refill(self, variable: str, tensor: str) -> str:
        return f"{variable}[...] = {tensor}"

    def values(self, tensor: str) -> str:
        """As a NumPy array of float64."""
        return f"np.asarray({tensor}, 'float64')"

    def forward(self, call: Invocation) -> list[str]:
        """They set `outputs`, ready for any gradients to be taken."""
        return [f"outputs = {call.outputs}"]

    def backward(self, call: Invocation) -> list[str]:
        raise CannotWrite("its backend does not say how a script takes gradients")

    def autocast(self, level: str, dtype: str, *, enabled: bool) -> str:
        return self.lifter.call(self.backend.open_training().autocast, level, dtype, enabled=enabled)
