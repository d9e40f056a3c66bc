"""The ops that an optimizer dispatches. It checks their operands itself, before the first of them runs.

An update takes the learning rate, a skip flag, a clip factor, the rows of a lazy step and the rule's own
tensors. Then come columns of `count` tensors: parameters, gradients, each state, and any master weights.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from ..definition import Arrays, Namespace, Op
from ..dispatch import dispatch
from ..dtypes import Array
from ..tensor import Tensor
from ._adaptive_rules import FORMULAS, nadam_momentum
from ._batch import Batch, Rule, Update, apply_rule, unless_skipped
from ._rules import adam_rule, adam_scalars, momentum_rule, sgd_rule

_Compute: TypeAlias = Callable[..., Arrays]


class Controls(NamedTuple):
    """What steers an update from the device. `rows` are distinct; the others have shape (1,)."""

    lr: Tensor
    skip: Tensor | None
    clip_factor: Tensor | None
    rows: Tensor | None


def dispatch_update(
    compute: _Compute, controls: Controls, own: Sequence[Tensor], columns: list[list[Tensor]], **attrs: Any
) -> None:
    count = len(columns[0])
    op = _update_op(compute, len(controls) + len(own), len(columns), count)
    dispatch(op, *controls, *own, *chain.from_iterable(columns), count=count, **attrs)


@lru_cache(maxsize=256)
def _update_op(compute: _Compute, first: int, width: int, count: int) -> Op:
    writes = (*range(first, first + count), *range(first + 2 * count, first + width * count))
    return Op(compute.__name__, compute, writes=writes, native=True)


def sgd_update(xp: Namespace, lr: Array, *operands: Any, lr_ratio: float, **attrs: Any) -> Arrays:
    return _run(xp, sgd_rule, 0, (lr * lr_ratio,), *operands, **attrs)


def momentum_update(
    xp: Namespace, lr: Array, *operands: Any, lr_ratio: float, momentum: float, nesterov: bool, **attrs: Any
) -> Arrays:
    rule = partial(momentum_rule, nesterov=nesterov)
    return _run(xp, rule, 1, (lr * lr_ratio, momentum), *operands, **attrs)


def adam_update(
    xp: Namespace,
    lr: Array,
    skip: Array | None,
    clip_factor: Array | None,
    rows: Array | None,
    powers: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    *tensors: Array,
    power_rows: tuple[int, ...],
    lr_ratio: float,
    epsilon_form: str,
    decoupled_decay: float,
    **attrs: Any,
) -> Arrays:
    """Parameter k has its β₁ᵗ and β₂ᵗ in row `power_rows[k]` of `powers`."""
    # Each β is rounded as its power is, or the bias correction would not cancel the bias.
    betas = [beta.astype(powers.dtype).astype(xp.float64) for beta in (beta1, beta2)]
    own_powers = powers[xp.asarray(power_rows)].astype(xp.float64).T
    scalars = adam_scalars(xp, lr * lr_ratio, betas, own_powers, epsilon, epsilon_form, decoupled_decay)
    return _run(xp, adam_rule, 2, scalars, skip, clip_factor, rows, *tensors, **attrs)


def formula_update(
    xp: Namespace,
    lr: Array,
    skip: Array | None,
    clip_factor: Array | None,
    rows: Array | None,
    counts: Array,
    *tensors: Array,
    kind: str,
    settings: tuple[tuple[str, Any], ...],
    slots: int,
    count_rows: tuple[int, ...],
    lr_ratio: float,
    decoupled_decay: float,
    **attrs: Any,
) -> Arrays:
    """Parameter k has its counts in row `count_rows[k]`."""
    formula, numbers, lr = FORMULAS[kind], dict(settings), lr * lr_ratio
    options = {name: numbers.pop(name) for name in formula.options}

    def rule(xp: Namespace, scalars: Array, param: Array, *others: Array) -> tuple[Array, ...]:
        return formula.rule(xp, scalars[1:], scalars[0] * param, *others, **options)

    scalars = formula.scalars(xp, lr, counts[xp.asarray(count_rows)].T, **numbers)
    return _run(
        xp, rule, slots, (1 - lr * decoupled_decay, *scalars), skip, clip_factor, rows, *tensors, **attrs
    )


def _run(
    xp: Namespace,
    rule: Rule,
    slots: int,
    scalars: tuple[Any, ...],
    skip: Array | None,
    clip_factor: Array | None,
    rows: Array | None,
    *tensors: Array,
    count: int,
    l1: float,
    l2: float,
    update: Update | None = None,
) -> Arrays:
    params, grads, *others = (tensors[start : start + count] for start in range(0, len(tensors), count))
    masters = others.pop() if len(others) > slots else ()
    batch = Batch(params, grads, others, masters, skip, clip_factor, l1, l2)
    part = batch if rows is None else batch.gathered(rows)
    (update or partial(apply_rule, xp, rule))(part, batch.scalars(xp, *scalars))
    if rows is not None:
        for whole, stepped in zip(batch.written, part.written, strict=True):
            whole[rows] = stepped
    return tuple(batch.written)


def advance_powers(
    powers: Tensor, beta1: Tensor, beta2: Tensor, skip: Tensor | None, *, power_rows: tuple[int, ...]
) -> None:
    """Multiplies the listed rows of `powers` by (β₁, β₂)."""
    dispatch(_ADVANCE, powers, beta1, beta2, skip, power_rows=power_rows)


def _advance(
    xp: Namespace,
    powers: Array,
    beta1: Array,
    beta2: Array,
    skip: Array | None,
    *,
    power_rows: tuple[int, ...],
) -> Arrays:
    listed = xp.asarray(power_rows)
    old = powers[listed]
    powers[listed] = unless_skipped(xp, skip, old, old * xp.concatenate([beta1, beta2]).astype(powers.dtype))
    return (powers,)


_ADVANCE = Op("advance_powers", _advance, writes=(0,), native=True)


def advance_counts(
    counts: Tensor, skip: Tensor | None, *, count_rows: tuple[int, ...], **schedule: float
) -> None:
    dispatch(_COUNT, counts, skip, count_rows=count_rows, **schedule)


def _count(
    xp: Namespace, counts: Array, skip: Array | None, *, count_rows: tuple[int, ...], **schedule: float
) -> Arrays:
    listed = xp.asarray(count_rows)
    old = counts[listed]
    step = old[:, :1] + 1
    new = xp.concatenate([step, old[:, 1:] * nadam_momentum(step, **schedule)], axis=1)
    counts[listed] = unless_skipped(xp, skip, old, new)
    return (counts,)


_COUNT = Op("advance_counts", _count, writes=(0,), native=True)
