"""What crosses to a place that keeps live optimizers and a loss scaler between calls. All is plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ..core.formats import Array, cast, widened
from ..core.seam import Buffer, Foreign, Raised

BACKWARD, STEP, UNSCALE, CLAMP, UPDATE, SET_RATE, OVERWRITE, RESUME = _OF_TRAINING = (
    "backward", "step", "unscale", "clamp", "update", "set rate", "overwrite", "resume",
)  # fmt: skip
# A loop's other calls, each named after its method of `Training`. None may change a parameter or any state.
CLEAR, ZERO, INSPECT, RELOAD, ADD_GROUP, HALVE = NEUTRAL_VERBS = (
    "clear_gradients", "zero_gradients", "inspect", "reload", "add_group", "halve_settings",
)  # fmt: skip
# What schedules change beside the rate. No β: optimizers differ on its powers once it has changed.
SCHEDULED = ("momentum", "weight_decay")
VERBS = (*_OF_TRAINING, *NEUTRAL_VERBS)
LOSS = 0.75  # what `backward` gives a scaler to scale
# A scaler's settings are part of its state, so the one that `resume` loads into begins with others.
OTHER_SCALER = {
    "init_loss_scaling": 32.0,
    "incr_every_n_steps": 7,
    "decr_every_n_nan_or_inf": 5,
    "incr_ratio": 8.0,
    "decr_ratio": 0.125,
}

Held: TypeAlias = Buffer | Foreign


@dataclass(frozen=True)
class Group:
    members: tuple[int, ...]  # positions among the parameters
    hyper: Mapping[str, Any]  # in the reference's spelling
    optimizer: int = 0


@dataclass(frozen=True)
class Start:
    """Builds new objects, in place of any earlier ones."""

    model: str
    params: tuple[Buffer, ...]
    groups: tuple[Group, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # further keywords, in the framework's spelling
    scaler: Mapping[str, Any] | None = None  # its settings

    @property
    def optimizers(self) -> list[int]:
        return sorted({group.optimizer for group in self.groups})

    @property
    def scheduled(self) -> list[str]:
        return [name for name in SCHEDULED if name in self.groups[0].hyper]

    def groups_of(self, optimizer: int) -> list[Group]:
        return [group for group in self.groups if group.optimizer == optimizer]

    def members_of(self, optimizer: int) -> list[int]:
        return [member for group in self.groups_of(optimizer) for member in group.members]

    def group_of(self, member: int) -> Group:
        return next(group for group in self.groups if member in group.members)


@dataclass(frozen=True)
class Gradient:
    values: Buffer
    rows: Buffer | None = None  # for a sparse one, the row that each of its values belongs to

    def changed(self, function: Callable[[Array], Array]) -> "Gradient":
        """With a function of its values, rounded to their dtype."""
        values = cast(function(widened(self.values.values())), self.values.dtype)
        return replace(self, values=replace(self.values, data=values.tobytes()))


@dataclass(frozen=True)
class Call:
    verb: str
    optimizer: int = 0  # which one it concerns
    gradients: tuple[Gradient | None, ...] = ()  # what `backward` or `clamp` leaves in each parameter
    params: tuple[Buffer | None, ...] = ()  # what `overwrite` puts in each, if anything
    factor: float = 1.0  # the new learning rates, as a multiple of the first ones
    with_closure: bool = False  # a step gets its gradients from a closure


@dataclass(frozen=True)
class Observation:
    """All that can be seen after a call, whether or not it raised."""

    params: tuple[Held, ...] = ()
    states: tuple[Mapping[str, Held], ...] = ()  # for each parameter, under the optimizer's own keys
    gradients: Mapping[int, Held] = field(default_factory=dict)  # after they were unscaled, cleared or zeroed
    scale: float | None = None
    scaled_loss: tuple[Held, ...] = ()  # after `backward`: the scaled loss, and its derivative if it has one
    strayed: tuple[str, ...] = ()  # INPUT if memory around a parameter was written, and GRADIENT likewise
    modified: tuple[int, ...] = ()  # the parameters whose dense gradient is no longer what was written
    settings: tuple[str, ...] = ()  # those of the process that the call left changed
    raised: Raised | None = None
