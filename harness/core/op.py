"""What the harness is told about an op: its reference, its valid calls and a few facts."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial, wraps
from typing import Any, TypeVar

import numpy as np

from .choices import Choices, Discrete, Picker, Quantised
from .errors import UsageError, require_one_of
from .formats import DTYPES, FORMATS, SMALL_FLOATS, computed_in, dtype_name
from .large import accepting

T = TypeVar("T")
_ROLES = ("storage", "accumulator", "index", "bool", "mask", "quantised")
_MEMBERS_SHOWN = 4
_TUPLES_OF_NAMES = (
    "inputs", "outputs", "mixed", "updated", "differentiable", "interpolation_weights", "uncentred",
    "exact_dtypes",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Op:
    """A declaration. The reference takes tensors by position and attributes by keyword only.

    A tensor whose default is None is optional. `draw(pick)` describes one valid call by parameter name: for
    a tensor its shape, `pick.indices(...)`, `pick.booleans(...)`, an array of fixed values or None; for an
    attribute its value. A reference that ends in `*tensors` names as many as it may draw in `inputs`.
    """

    reference: Callable[..., Any]
    draw: Callable[[Picker], Mapping[str, Any]]
    _: KW_ONLY
    name: str = ""
    inputs: tuple[str, ...] = ()  # by default, the reference's positional parameters
    outputs: tuple[str, ...] = ("y",)
    # The dtype of each input or output that is not in the storage type: "accumulator", "index", "mask" (bool
    # or storage), "quantised" (as drawn), a dtype, or the attribute that names it, as that of a cast does.
    roles: Mapping[str, str] = field(default_factory=dict)
    # Inputs that mixed precision keeps in float32 beside half-precision ones.
    mixed: tuple[str, ...] = ()
    # The lowest and highest value of an input. Others are never drawn, unless they are to give NaN.
    domains: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    nan_outside_domain: bool = False
    # Inputs that a kernel may overwrite with their new values.
    updated: tuple[str, ...] = ()
    # By default every storage-typed input.
    differentiable: tuple[str, ...] | None = None
    # Each output is one input element, so at a tie the rivals' gradients add up to its cotangent.
    selects: bool = False
    # The integer types, and bool, that may be its storage type beside the floats.
    exact_dtypes: tuple[str, ...] = ()
    widens: bool = False  # its result for those may be int64 or int32
    # It rounds to whole numbers or to a small format, so it is also given values at their ties.
    rounds: bool = False
    # f(outputs, *inputs, **attrs): the order that a kernel's outputs show it to have found in the reference's
    # one argsort, or its start, along the last axis. The reference follows any valid one.
    ranking: Callable[..., Any] | None = None
    # It is an iteration in a half type that settles, and so does not pass on the errors of its rounds.
    settles: bool = False

    # Input values at which honest kernels differ. Whatever depends on one is unjudged.
    unspecified: tuple[float, ...] = ()
    # Where the reference gives NaN, the input was outside its domain, and any result will do.
    nan_is_unspecified: bool = False
    # It is several ops in a row, which a kernel may regroup.
    is_composite: bool = False
    # f(*inputs, **attrs): more such elements, as a mask for each of some inputs, by name.
    unspecified_where: Callable[..., Mapping[str, Any]] | None = None
    # f(*inputs, **attrs): results on which they differ, as a mask by output, or by gradient as "dx".
    unspecified_results: Callable[..., Mapping[str, Any]] | None = None
    # f(*inputs, **attrs): the least and the most that the first output can be however a kernel rounds, and
    # the largest number on the way there, which must not overflow.
    bounds: Callable[..., tuple[Any, Any, float]] | None = None
    # Other formulas that the op's definition allows. Whatever lies between them and the reference passes.
    also_right: tuple[Callable[..., Any], ...] = ()
    # More of them, which count only for a half-precision kernel that is declared loose.
    also_right_if_loose: tuple[Callable[..., Any], ...] = ()
    # Attributes and inputs w that a kernel may hold as 1 − w, as in m + (1 − w)(g − m).
    interpolation_weights: tuple[str, ...] = ()
    # Inputs whose common offset a kernel may keep, as in logsumexp(x) − x, so that equals need not cancel.
    uncentred: tuple[str, ...] = ()
    # f(cotangent, y, *inputs, **attrs): the first input's gradient, as computed from the stored output.
    backward_from_output: Callable[..., Any] | None = None

    # Wrong formulas, called as the reference is, that a failure is named after if it matches one.
    lookalikes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # Calls that must raise: what is wrong with each, and what it replaces in the plain call.
    invalid: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Calls that real models make, as choices for `draw`. They run at deep effort.
    models: Mapping[str, Choices] = field(default_factory=dict)
    # More options for a `pick.one_of`, by its name, that cost too much to pair with every size and pattern:
    # a long window, or a long list. Options at the same position in two of these are also tried together.
    large: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        for role, function in (("reference", self.reference), ("draw", self.draw)):
            if not callable(function):
                raise UsageError(f"Op(reference, draw) takes two functions, and {role} is {function!r}")
        for fact in _TUPLES_OF_NAMES:
            if isinstance(names := getattr(self, fact), str):
                raise UsageError(f"{fact} must be a tuple of names, as in {fact}=({names!r},)")
        object.__setattr__(self, "name", self.name or getattr(self.reference, "__name__", "op"))
        for name, options in self.large.items():
            if not isinstance(options, tuple):
                raise UsageError(f"the large options of {name} must be a tuple, not {options!r}")
        if self.large:
            object.__setattr__(self, "draw", accepting(self.large, self.draw))
        if not self.inputs:
            positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
            object.__setattr__(
                self, "inputs", tuple(p.name for p in self._parameters if p.kind in positional)
            )
            if any(p.kind is p.VAR_POSITIONAL for p in self._parameters):
                raise UsageError(f"{self.name} takes a list of tensors, so name its members in inputs=")
        if reversed_domains := [name for name, (low, high) in self.domains.items() if not low < high]:
            raise UsageError(f"the domain of {', '.join(reversed_domains)} must be (lowest, highest)")
        for name in (
            *self.domains,
            *self.mixed,
            *self.updated,
            *self.uncentred,
            *(self.differentiable or ()),
        ):
            require_one_of(f"input of {self.name}", name, self.inputs)
        for name in self.interpolation_weights:
            require_one_of(f"parameter of {self.name}", name, (*self.inputs, *self.attributes))
        for name, role in self.roles.items():
            require_one_of(f"input or output of {self.name}", name, (*self.inputs, *self.outputs))
            if role not in (*_ROLES, *DTYPES):
                require_one_of("role", role, (*_ROLES, *self.attributes, *DTYPES))
        for name in self.exact_dtypes:
            require_one_of("exact dtype", name, [n for n in DTYPES if n not in FORMATS | SMALL_FLOATS])

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.reference).parameters.values())

    @cached_property
    def listed(self) -> tuple[str, ...]:
        """The inputs that go to the reference's `*tensors`. A call passes only those that it has."""
        named = [p.name for p in self._parameters if p.kind is not p.VAR_POSITIONAL]
        takes_list = len(named) < len(self._parameters)
        return tuple(name for name in self.inputs if takes_list and name not in named)

    @cached_property
    def optional(self) -> tuple[str, ...]:
        return tuple(p.name for p in self._parameters if p.name in self.inputs and p.default is None)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return tuple(self._defaults)

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {p.name: p.default for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def gradient_inputs(self) -> tuple[str, ...]:
        if self.differentiable is not None:
            return self.differentiable
        return tuple(name for name in self.inputs if self.role(name) == "storage")

    def describe(self) -> str:
        hidden = self.listed[_MEMBERS_SHOWN:]
        inputs, outputs = ([n for n in names if n not in hidden] for names in (self.inputs, self.outputs))
        tensors = [f"{name}=None" if name in self.optional else name for name in inputs]
        keywords = [*(["..."] if self.listed else ["*"] if self.attributes else []), *self.attributes]
        return f"{self.name}({', '.join(tensors + keywords)}) -> {', '.join(outputs)}"

    def with_formula(self, formula: Callable[..., Any], *also_right: Callable[..., Any]) -> "Op":
        """This op, computed by `formula`, which is called as the reference is whatever its own signature."""
        # A copy keeps what is known of the signature, which is slow to read.
        op = copy.copy(self)
        reference = wraps(self.reference)(partial(formula))
        vars(op).update(reference=reference, also_right=also_right, also_right_if_loose=())
        return op

    def other_formulas(self, *, is_loose: bool) -> tuple[Callable[..., Any], ...]:
        return self.also_right + self.also_right_if_loose * is_loose

    def role(self, name: str) -> str:
        return self.roles.get(name, "storage")

    def is_cast(self, output: str) -> bool:
        """An attribute names its dtype."""
        return self.role(output) not in _ROLES and self.role(output) not in DTYPES

    def carries_gradient(self, output: str) -> bool:
        return self.role(output) == "storage" or self.is_cast(output)

    def takes(self, storage: str) -> bool:
        """Whether it can be checked in this dtype."""
        has_operands = storage in SMALL_FLOATS and "storage" in map(self.role, self.inputs)
        return storage in FORMATS or has_operands or storage in self.exact_dtypes

    def dtype_of(self, name: str, storage: str, attrs: Mapping[str, Any]) -> str:
        """The usual dtype of an input or output in a call whose storage type is `storage`."""
        role = self.role(name)
        if role == "accumulator":
            return computed_in(storage).accumulator.name
        if role in ("storage", "mask", "quantised"):
            return storage
        return "int64" if role == "index" else role if role in DTYPES else dtype_name(attrs[role])

    def passed(self, inputs: Sequence[T | None]) -> tuple[T | None, ...]:
        """`inputs`, without the places that a list leaves empty at their end."""
        count, least = len(inputs), len(self.inputs) - len(self.listed[1:])
        while count > least and inputs[count - 1] is None:
            count -= 1
        return tuple(inputs[:count])

    def complete_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute, with the reference's defaults filled in."""
        for name in attrs:
            if name not in self._defaults:
                require_one_of(f"attribute of {self.name}", name, self.attributes)
        complete = {**self._defaults, **attrs}
        if missing := [name for name, value in complete.items() if value is inspect.Parameter.empty]:
            raise UsageError(f"{self.name} needs a value for {', '.join(missing)}")
        for name in [name for name in attrs if isinstance(self._defaults[name], bool)]:
            if attrs[name] not in (True, False):
                raise UsageError(f"{name} of {self.name} must be True or False, not {attrs[name]!r}")
        return complete

    def evaluate(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        """The reference's outputs, always as a tuple."""
        try:
            outputs = self.reference(*inputs, **attrs)
        except (UsageError, MemoryError):
            raise
        except Exception as error:
            shapes = ", ".join(str(operand.shape) for operand in inputs if operand is not None)
            cause = f"{type(error).__name__}: {error}"
            raise UsageError(f"the reference of {self.name} rejects inputs {shapes}: {cause}") from error
        return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def require_valid_draw(op: Op) -> None:
    """Name the slips that the plain call shows, which would otherwise surface deep in a search."""
    try:
        inspect.signature(op.draw).bind(Picker)
    except TypeError:
        raise UsageError(f"the draw function of {op.name} must take one argument, a Picker") from None
    call = op.draw(Picker(lambda dimension: dimension.plain, {}))
    if not isinstance(call, Mapping):
        wanted = f"a dict with the keys {', '.join((*op.inputs, *op.attributes))}"
        raise UsageError(f"the draw function of {op.name} must return {wanted}, not {call!r}")
    for name, drawn in call.items():
        require_one_of(f"parameter of {op.name}", name, (*op.inputs, *op.attributes))
        if name in op.inputs and not _describes_a_tensor(drawn):
            raise UsageError(
                f"{name} of {op.name} is a tensor, so it needs a shape such as (3, 5), not {drawn!r}; "
                "an attribute goes after * in the reference's signature"
            )


def _describes_a_tensor(drawn: object) -> bool:
    if isinstance(drawn, tuple | list):
        return all(isinstance(size, int | np.integer) and size >= 0 for size in drawn)
    return isinstance(drawn, Discrete | Quantised | np.ndarray | None)
