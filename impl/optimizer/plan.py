"""The first half of a step, which changes nothing: check every gradient, and sort parameters into calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ..aliasing import check_separate
from ..devices import check_same_place
from ..dtypes import is_gradient_dtype
from ..ops.row_gradients import merge_rows
from ..parameter import Parameter
from ..sparse import SparseRows
from ..tensor import Tensor
from ..tracing.context import capturing
from .groups import Decay, Group, coupled_decay


@dataclass(eq=False)
class Bucket:
    """Parameters of one dtype with the same settings, which one call updates.

    A sparse gradient is alone in its bucket. It is `merged`, and `grads` holds its values.
    """

    group: Group
    lr_ratio: float
    decay: Decay
    merged: SparseRows | None = None
    positions: list[int] = field(default_factory=list)
    grads: list[Tensor] = field(default_factory=list)


def plan_step(parameters: Sequence[Tensor], groups: Sequence[Group], *, together: bool) -> list[Bucket]:
    """The buckets of the parameters that have a gradient. Unless `together`, each has its own."""
    buckets: dict[Any, Bucket] = {}
    for group in groups:
        latest = None  # neighbours mostly share a bucket, and comparing is quicker than hashing
        for position in group.positions:
            param = parameters[position]
            grad: Any = param.grad
            if grad is None:
                continue
            is_dense, own = isinstance(grad, Tensor), param._storage
            if type(grad) is not Tensor or not (
                (given := grad._storage).array.dtype is own.array.dtype
                and given.array.shape == own.array.shape
                and given.device is own.device
            ):
                _check_gradient(position, param, grad)
            settings = (
                (param.learning_rate, param.regularizer) if isinstance(param, Parameter) else (1.0, None)
            )
            key = (group, param.dtype, grad.dtype, settings) if together and is_dense else position
            if key != latest:
                if key not in buckets:
                    buckets[key] = _new_bucket(group, position, *settings)
                latest, bucket = key, buckets[key]
            if not is_dense:
                bucket.merged = _merged(position, grad, bucket.decay)
                grad = bucket.merged.values
            bucket.positions.append(position)
            bucket.grads.append(grad)
    planned = list(buckets.values())
    if not capturing.get():
        _check_memory(parameters, planned)
    return planned


def _new_bucket(group: Group, position: int, learning_rate: float, regularizer: Any) -> Bucket:
    decay = group.settings["weight_decay"]
    if regularizer is not None:
        decay = coupled_decay(f"the regularizer of parameter {position}", regularizer)
    return Bucket(group, group.settings["learning_rate"] * float(learning_rate), decay)


def _check_gradient(position: int, param: Tensor, grad: object) -> None:
    name = _gradient_name(position)
    if not isinstance(grad, Tensor | SparseRows):
        raise TypeError(f"{name} must be a Tensor, a SparseRows or None, not {type(grad).__name__}")
    if not is_gradient_dtype(grad.dtype, param.dtype):
        raise TypeError(f"{name} must have dtype {param.dtype}, not {grad.dtype}")
    if grad.shape != param.shape:
        raise ValueError(f"{name} must have shape {param.shape}, not {grad.shape}")
    check_same_place(name, grad.place, "its parameter", param.place)


def _merged(position: int, grad: SparseRows, decay: Decay) -> SparseRows:
    if decay.l1 or decay.l2:
        raise RuntimeError(
            f"{_gradient_name(position)} is sparse, and weight decay would make it dense: "
            "give that parameter no decay, or use AdamW's"
        )
    return merge_rows(grad)


def _check_memory(parameters: Sequence[Tensor], buckets: Sequence[Bucket]) -> None:
    """The dispatcher sees one call at a time, so it would find an overlap too late or not at all."""
    positions = list(chain.from_iterable(bucket.positions for bucket in buckets))
    arrays = [parameters[position]._storage.array for position in positions]
    arrays += [grad._storage.array for bucket in buckets for grad in bucket.grads]

    def name(index: int) -> str:
        position = positions[index % len(positions)]
        return f"parameter {position}" if index < len(positions) else _gradient_name(position)

    check_separate(arrays, range(len(positions)), name)


def _gradient_name(position: int) -> str:
    return f"the gradient of parameter {position}"
