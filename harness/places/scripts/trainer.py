"""How a script builds and steps optimizers. By default it borrows the methods of the backend's `Training`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..calls import Start
from .lifting import Code

if TYPE_CHECKING:
    from .dialect import Dialect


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
