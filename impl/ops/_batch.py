"""What every optimizer's update does around its own rule, for a list of parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias

from ..definition import Namespace
from ..dtypes import ACCUMULATOR, Array, widen
from ._bits import select

Rule: TypeAlias = Callable[..., tuple[Array, ...]]
"""`rule(xp, scalars, param, grad, *state)` is the new parameter and state, all in the accumulator type."""


@dataclass(frozen=True)
class Batch:
    """Parameters that step together, in columns with one array per parameter. A column has one dtype."""

    params: Sequence[Array]
    grads: Sequence[Array]
    state: Sequence[Sequence[Array]]
    masters: Sequence[Array] = ()
    skip: Array | None = None
    clip_factor: Array | None = None
    l1: float = 0.0
    l2: float = 0.0

    @property
    def written(self) -> list[Array]:
        return list(chain(self.params, *self.state, self.masters))

    def scalars(self, xp: Namespace, *values: Any) -> Array:
        return scalar_table(xp, self.params[0], len(self.params), *values)

    def gathered(self, rows: Array) -> "Batch":
        """A copy of these rows of everything but the gradients."""
        params, masters, *state = (
            [array[rows] for array in column] for column in (self.params, self.masters, *self.state)
        )
        return replace(self, params=params, masters=masters, state=state)


Update: TypeAlias = Callable[[Batch, Array], None]
"""`update(batch, scalars)` applies one rule in place. It is all that a fused kernel replaces."""


def scalar_table(xp: Namespace, param: Array, count: int, *values: Any) -> Array:
    """A row of the values for each of `count` parameters like this one, in their accumulator type."""
    table: Array = xp.empty((count, len(values)), ACCUMULATOR[param.dtype])
    for column, value in enumerate(values):
        table[:, column] = value
    return table


def regularized(xp: Namespace, grad: Array, param: Array, l1: float = 0.0, l2: float = 0.0) -> Array:
    if l1:
        grad = grad + float(l1) * xp.sign(param)
    return grad + float(l2) * param if l2 else grad


def apply_rule(xp: Namespace, rule: Rule, batch: Batch, scalars: Array) -> None:
    for position, (param, grad) in enumerate(zip(batch.params, batch.grads, strict=True)):
        state = [column[position] for column in batch.state]
        masters = batch.masters[position : position + 1]
        weight, grad = widen(param), widen(grad)
        for master in masters:
            # An element that no longer is its master rounded was written from outside, and that write stands.
            weight = xp.where(master.astype(param.dtype) == param, master, weight)
        if batch.clip_factor is not None:
            # In float64, because the factor for a huge norm underflows in float32.
            grad = xp.multiply(grad, batch.clip_factor[0], dtype=xp.float64).astype(grad.dtype)
        grad = regularized(xp, grad, weight, batch.l1, batch.l2)
        moved, *stepped = rule(xp, scalars[position], weight, grad, *map(widen, state))
        # A rule may answer in a wider type, and the parameter must be its stored master rounded.
        weight = moved.astype(weight.dtype, copy=False)
        for target, value in zip((*state, param, *masters), (*stepped, weight, weight), strict=False):
            target[...] = unless_skipped(xp, batch.skip, target, value)


def unless_skipped(xp: Namespace, skip: Array | None, old: Array, new: Array) -> Array:
    """Chosen on the device, so that the host need not wait for the flag."""
    new = new.astype(old.dtype, copy=False)
    return new if skip is None else select(xp, skip[0], old, new)
