"""What the harness is told about an op: its reference, its valid calls and a few facts."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from .choices import Picker
from .dtypes import FORMATS
from .errors import UsageError, require_one_of

_ROLES = ("storage", "accumulator", "index", "bool")


@dataclass(frozen=True, eq=False)
class Op:
    """A declaration. The reference takes tensors by position and attributes by keyword only.

    A tensor whose default is None is optional. `draw(pick)` describes one valid call by parameter name: for
    a tensor its shape, None, or an array of fixed values; for an attribute its value.
    """

    reference: Callable[..., Any]
    draw: Callable[[Picker], Mapping[str, Any]]
    _: KW_ONLY
    name: str = ""
    inputs: tuple[str, ...] = ()  # by default, the reference's positional parameters
    outputs: tuple[str, ...] = ("y",)
    # The dtype role of each input or output that is not "storage": "accumulator", "index" or "bool".
    roles: Mapping[str, str] = field(default_factory=dict)
    nonnegative: tuple[str, ...] = ()
    # Inputs that a kernel may overwrite with their new values.
    updated: tuple[str, ...] = ()
    # By default every storage-typed input. Only storage-typed outputs carry a gradient.
    differentiable: tuple[str, ...] | None = None
    # Input values at which honest kernels differ. Whatever depends on one is unjudged.
    unspecified: tuple[float, ...] = ()
    # Attributes and inputs w that a kernel may hold as 1 − w, as in m + (1 − w)(g − m).
    interpolation_weights: tuple[str, ...] = ()
    # f(cotangent, y, **attrs): the first input's gradient as kernels compute it from the stored output.
    backward_from_output: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or getattr(self.reference, "__name__", "op"))
        if not self.inputs:
            positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
            object.__setattr__(
                self, "inputs", tuple(p.name for p in self._parameters if p.kind in positional)
            )
        for name in (*self.nonnegative, *self.updated, *(self.differentiable or ())):
            require_one_of(f"input of {self.name}", name, self.inputs)
        for name in self.interpolation_weights:
            require_one_of(f"parameter of {self.name}", name, (*self.inputs, *self.attributes))
        for name, role in self.roles.items():
            require_one_of(f"input or output of {self.name}", name, (*self.inputs, *self.outputs))
            require_one_of("role", role, _ROLES)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.reference).parameters.values())

    @cached_property
    def optional(self) -> tuple[str, ...]:
        return tuple(p.name for p in self._parameters if p.name in self.inputs and p.default is None)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return tuple(p.name for p in self._parameters if p.kind is p.KEYWORD_ONLY)

    @cached_property
    def gradient_inputs(self) -> tuple[str, ...]:
        if self.differentiable is not None:
            return self.differentiable
        return tuple(name for name in self.inputs if self.role(name) == "storage")

    def describe(self) -> str:
        tensors = [f"{name}=None" if name in self.optional else name for name in self.inputs]
        keywords = ["*", *self.attributes] if self.attributes else []
        return f"{self.name}({', '.join(tensors + keywords)}) -> {', '.join(self.outputs)}"

    def role(self, name: str) -> str:
        return self.roles.get(name, "storage")

    def dtype_of(self, name: str, storage: str) -> str:
        """The dtype of an input or output in a call whose storage type is `storage`."""
        accumulator = FORMATS[storage].accumulator.name
        return {"storage": storage, "accumulator": accumulator, "index": "int64", "bool": "bool"}[
            self.role(name)
        ]

    def complete_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute, with the reference's defaults filled in."""
        for name in attrs:
            require_one_of(f"attribute of {self.name}", name, self.attributes)
        complete = {
            p.name: attrs.get(p.name, p.default) for p in self._parameters if p.name in self.attributes
        }
        if missing := [name for name, value in complete.items() if value is inspect.Parameter.empty]:
            raise UsageError(f"{self.name} needs a value for {', '.join(missing)}")
        for name in (p.name for p in self._parameters if p.name in attrs and isinstance(p.default, bool)):
            if attrs[name] not in (True, False):
                raise UsageError(f"{name} of {self.name} must be True or False, not {attrs[name]!r}")
        return complete

    def evaluate(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        """The reference's outputs, always as a tuple."""
        try:
            outputs = self.reference(*inputs, **attrs)
        except UsageError:
            raise
        except Exception as error:
            shapes = ", ".join(str(operand.shape) for operand in inputs if operand is not None)
            cause = f"{type(error).__name__}: {error}"
            raise UsageError(f"the reference of {self.name} rejects inputs {shapes}: {cause}") from error
        return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
