"""What a script should do and check, as plain data that crosses to a place; and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...core.formats import Array, Shape
from ...core.seam import Request
from ..calls import Call, Start


class CannotWrite(Exception):
    """Why a fault has no script."""


class Target(NamedTuple):
    """An array of a call. In a sequence, each parameter is an input, with a gradient and with state."""

    name: str  # as the failure's message calls it
    kind: str  # its role
    position: int
    key: str = ""  # of state


@dataclass(frozen=True)
class Near:
    target: Target
    index: Shape
    expected: float
    allowed: float
    may_overflow: bool = False  # an infinity of the same sign is right too
    shape: Shape | None = None  # that the index is for, if the array may be held in another


@dataclass(frozen=True)
class Has:
    target: Target
    what: str  # "shape" or "dtype"
    expected: Shape | str


@dataclass(frozen=True)
class Exists:
    target: Target


@dataclass(frozen=True)
class AddUp:
    """The elements of all these gradients together."""

    targets: tuple[Target, ...]
    expected: float
    allowed: float


@dataclass(frozen=True)
class Unchanged:
    """By the last call."""

    target: Target


@dataclass(frozen=True)
class Fenced:
    """The memory between and after the elements of these arrays is left alone."""

    targets: tuple[Target, ...]


@dataclass(frozen=True)
class Completes:
    seconds: float | None = None  # after which a call that may hang is ended


@dataclass(frozen=True)
class Raises:
    pass


Claim: TypeAlias = Near | Has | Exists | AddUp | Unchanged | Fenced | Completes | Raises


@dataclass(frozen=True)
class OneCall:
    kernel: str
    request: Request
    names: tuple[str, ...]  # of the op's inputs
    outputs: int  # the most that the op has
    has_backward: bool  # the fault needs it


@dataclass(frozen=True)
class ManyCalls:
    start: Start
    calls: tuple[Call, ...]  # as they were sent
    names: tuple[str, ...]  # of the parameters


@dataclass(frozen=True)
class WriteScript:
    """Answered with a `Script`, or with why there can be none."""

    message: str
    action: OneCall | ManyCalls
    claim: Claim  # what holds once the fault is fixed
    archive: str  # the file beside the script for arrays that are too large to spell out


@dataclass(frozen=True)
class Script:
    text: str
    arrays: Mapping[str, Array] = field(default_factory=dict)
