"""What a framework must supply for its faults to get scripts. Each method gives source text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...core.seam import Buffer, Request
from ..backend import Backend, Kernel
from ..calls import Start
from .lifting import Code, Lifter
from .orders import CannotWrite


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


class Trainer:
    """Optimizers go by number, and parameters by position. Each method gives lines or an expression."""

    def __init__(self, dialect: "Dialect", start: Start, names: Sequence[str]) -> None:
        self.dialect, self.lifter, self.start, self.names = dialect, dialect.lifter, start, names
        self.training = dialect.backend.open_training()
        self.make = self.training.optimizers()[start.model]

    def name_of(self, optimizer: int) -> str:
        return f"optimizer{optimizer}" if len(self.start.optimizers) > 1 else "optimizer"

    def settings(self) -> list[str]:
        return []

    def parameter(self, member: int) -> list[str]:
        """From the tensor of the same name."""
        return [f"{self.names[member]} = {self._borrowed('parameter', Code(self.names[member]))}"]

    def build(self, optimizer: int) -> list[str]:
        groups = [
            ([Code(self.names[member]) for member in group.members], group.hyper)
            for group in self.start.groups_of(optimizer)
        ]

        def make(*args: Any, **keywords: Any) -> Code:
            return Code(self.lifter.call(self.make, *args, **keywords))

        built = self.training.build(make, groups, self.start.options)
        return [f"{self.name_of(optimizer)} = {self.lifter.text(built)}"]

    def build_scaler(self, settings: Any) -> list[str]:
        return [f"scaler = {self._borrowed('build_scaler', None, dict(settings))}"]

    def set_gradient(self, member: int, values: str | None, rows: str | None) -> list[str]:
        given = (name and Code(name) for name in (self.names[member], values, rows))
        return [self._borrowed("set_gradient", *given)]

    def assign(self, member: int, values: str) -> list[str]:
        return [self._borrowed("assign", Code(self.names[member]), Code(values))]

    def set_rates(self, optimizer: int, rates: list[float]) -> list[str]:
        return [self._borrowed("set_rates", Code(self.name_of(optimizer)), rates)]

    def step(self, optimizer: int) -> list[str]:
        name = self.name_of(optimizer)
        if "step" in vars(type(self.training)):
            return [self._borrowed("step", Code(name), self.start.scaler and Code("scaler"))]
        return [f"scaler.step({name})" if self.start.scaler else f"{name}.step()"]

    def call(self, method: str, owner: str, *args: Any) -> list[str]:
        """One of `Training`, on an optimizer or the scaler."""
        return [self._borrowed(method, Code(owner), *args)]

    def resume(self, optimizer: int) -> list[str]:
        renewed = [line for member in self.start.members_of(optimizer) for line in self.renewed(member)]
        return self.reloaded(self.name_of(optimizer), [*renewed, *self.build(optimizer)])

    def renewed(self, member: int) -> list[str]:
        """A new parameter with the values of the old, as a new process would make."""
        return self.parameter(member)

    def reloaded(self, name: str, building: list[str]) -> list[str]:
        return [f"earlier = {name}", *building, self._borrowed("resume", Code("earlier"), Code(name))]

    def state(self, member: int, key: str) -> str:
        """A tensor. State that has not been made yet is zero."""
        optimizer = Code(self.name_of(self.start.group_of(member).optimizer))
        zero = self.dialect.tensor("np.zeros((), 'float32')", "float32")
        return f"{self._borrowed('state', optimizer, Code(self.names[member]))}.get({key!r}, {zero})"

    def _borrowed(self, method: str, *args: Any) -> str:
        return self.lifter.call(getattr(self.training, method), *args)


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
