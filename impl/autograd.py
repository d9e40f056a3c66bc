"""The reverse sweep over what the tape recorded."""

from collections.abc import Iterable, Sequence

import numpy as np

from .definition import Op
from .dispatch import dispatch, dispatch_one
from .dtypes import ACCUMULATOR, DType, converted
from .tape import COPY, Node, Source, source_of
from .tensor import Tensor

# A running total stays in the accumulator type, and is rounded when it is complete.
_ACCUMULATE = Op(
    "accumulate", lambda xp, total, term, *, dtype: (xp.add(total, term, dtype=dtype),), unrounded=(0,)
)
_ROUND = Op("round_total", lambda xp, total, *, dtype: (converted(total, dtype),), native=True)


def grad(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient of Σ output·cotangent for each input, or None for an input that no output depends on.

    It leaves `.grad` alone and keeps the graph, so it can be called again.
    """
    for name, tensors in (("outputs", outputs), ("inputs", inputs), ("cotangents", cotangents)):
        if not isinstance(tensors, Sequence) or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(f"{name} must be a sequence of Tensors")
    if len(outputs) != len(cotangents):
        raise ValueError(f"{len(outputs)} outputs need as many cotangents, not {len(cotangents)}")
    seeds = _seeds(outputs, cotangents)
    sources = [source_of(tensor) for tensor in inputs]
    gradients = _sweep(_history(seeds), seeds, {source for source in sources if source is not None})
    return [None if source is None else gradients.get(source) for source in sources]


def backward(output: Tensor, cotangent: Tensor | None) -> None:
    if output.stop_gradient:
        raise ValueError("backward needs a tensor computed from one whose stop_gradient is False")
    if cotangent is None:
        cotangent = Tensor(np.ones(output.shape, output.dtype))
    if not isinstance(cotangent, Tensor):
        raise TypeError(f"cotangent must be a Tensor, not {type(cotangent).__name__}")
    seeds = _seeds([output], [cotangent])
    nodes = _history(seeds)
    sources = [source_of(output), *(source for node in nodes for source in node.sources)]
    leaves = {source for source in sources if isinstance(source, Tensor) and not source.stop_gradient}
    for leaf in leaves:
        if leaf.grad is not None:
            _check_like(leaf.grad, leaf, "a leaf's .grad")
    gradients = _sweep(nodes, seeds, set(leaves))
    for leaf in leaves:
        total = gradients[leaf] if leaf.grad is None else _plus(leaf.grad, gradients[leaf], leaf.dtype)
        leaf.grad = _rounded(total, leaf.dtype)


def _seeds(outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> dict[Source, Tensor]:
    seeds: dict[Source, Tensor] = {}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        _check_like(cotangent, output, "a cotangent")
        if (source := source_of(output)) is not None:
            _add(seeds, source, cotangent)
    return seeds


def _history(roots: Iterable[Source]) -> list[Node]:
    """The calls behind `roots`, oldest first."""
    found: set[Node] = set()
    pending: list[Source | None] = list(roots)
    while pending:
        source = pending.pop()
        if isinstance(source, Node) and source not in found:
            found.add(source)
            pending.extend(source.sources)
    return sorted(found, key=lambda node: node.time)


def _sweep(nodes: list[Node], seeds: dict[Source, Tensor], targets: set[Source]) -> dict[Source, Tensor]:
    needed, path = set(targets), []
    for node in nodes:
        if not needed.isdisjoint(node.sources):
            node.check_saved()
            needed.add(node)
            path.append(node)

    # A gradient must not be the caller's own cotangent.
    totals = {
        source: dispatch(COPY, seed)[0] if source in targets else seed for source, seed in seeds.items()
    }
    for node in reversed(path):
        cotangent = _rounded(totals[node] if node in targets else totals.pop(node), node.dtype)
        wanted = tuple(
            shape if source in needed else None
            for source, shape in zip(node.sources, node.shapes, strict=True)
        )
        gradients = dispatch(node.backward.op, cotangent, *node.saved, wanted=wanted, **node.attrs)
        for source, gradient in zip(node.sources, gradients, strict=True):
            if source is not None and source in needed:
                _add(totals, source, gradient)
    return {source: _rounded(total, source.dtype) for source, total in totals.items() if source in targets}


def _add(totals: dict[Source, Tensor], source: Source, term: Tensor) -> None:
    totals[source] = _plus(totals[source], term, source.dtype) if source in totals else term


def _plus(total: Tensor, term: Tensor, storage: DType) -> Tensor:
    return dispatch_one(_ACCUMULATE, total, term, dtype=ACCUMULATOR[storage])


def _rounded(total: Tensor, dtype: DType) -> Tensor:
    return total if total.dtype == dtype else dispatch(_ROUND, total, dtype=dtype)[0]


def _check_like(gradient: Tensor, tensor: Tensor, name: str) -> None:
    if gradient.dtype != tensor.dtype:
        raise TypeError(f"{name} has dtype {gradient.dtype}, but its tensor has {tensor.dtype}")
    if gradient.shape != tensor.shape:
        raise ValueError(f"{name} has shape {gradient.shape}, but its tensor has {tensor.shape}")
