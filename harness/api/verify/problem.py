"""A problem and its solution, whatever files they came in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...places.backend import Kernel
from ...places.user_code import Address

LABEL = "the solution"  # the place of each result


@dataclass(frozen=True)
class Pair:
    name: str  # of its row in a report
    problem: Path
    solution: Path


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the command line asks of each pair."""

    workloads: Path | None = None
    device: str = "cpu"
    dtypes: tuple[str, ...] = ()
    gradients: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    precision: str = "strict"
    effort: str = "standard"
    seed: int = 0
    memory: int  # that one pair may take
    options: tuple[str, ...] = ()  # all this, as it is typed
    is_one_of_many: bool = False  # so it need not have each name of `settings`


class Workload(NamedTuple):
    label: str
    arguments: Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Problem:
    reference: Kernel
    solution: Address
    workloads: Sequence[Workload]  # the first gets the full search
    out: bool = False  # the solution is given its outputs
    output_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
