"""The reverse sweep over what the tape recorded."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import eq

from .devices import check_same_place
from .dispatch import dispatch
from .dtypes import is_gradient_dtype
from .gradients import Gradient, copied, dense, plus, rounded
from .hooks import watchers
from .ops.plumbing import ones_like
from .recording import no_grad
from .sparse import RowsBackward, SparseRows
from .tape import CustomCall, CustomOutput, Node, OpCall, Source, source_of
from .tensor import Tensor
from .tracing.context import capturing

_Step = Node | CustomCall
_Totals = dict[Source, Gradient]


def grad(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Gradient | None]:
    """The gradient of Σ output·cotangent for each input, or None for an input that no output depends on.

    It leaves `.grad` alone and keeps the graph, so it can be called again.
    """
    for name, tensors in (("outputs", outputs), ("inputs", inputs), ("cotangents", cotangents)):
        if not isinstance(tensors, Sequence) or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(f"{name} must be a sequence of Tensors")
    if len(outputs) != len(cotangents):
        raise ValueError(f"{len(outputs)} outputs need as many cotangents, not {len(cotangents)}")
    if program := capturing.get():
        program._end_forward()
    return _gradients(_seeds(outputs, cotangents), inputs, is_part=False)


def partial_gradients(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Gradient | None]:
    """As `grad`, for one step of a larger sweep: it stops at the inputs, and leaves their hooks alone."""
    return _gradients(_seeds(outputs, cotangents), inputs, is_part=True)


def _gradients(seeds: _Totals, inputs: Sequence[Tensor], *, is_part: bool) -> list[Gradient | None]:
    sources = [source_of(tensor) for tensor in inputs]
    targets = {source for source in sources if source is not None}
    gradients = _sweep(_history(seeds, targets if is_part else ()), seeds, targets, complete=not is_part)
    return [None if source is None else gradients.get(source) for source in sources]


def backward(output: Tensor, cotangent: Tensor | None) -> None:
    if output.stop_gradient:
        raise ValueError("backward needs a tensor computed from one whose stop_gradient is False")
    if program := capturing.get():
        program._end_forward()
    if cotangent is None:
        cotangent = ones_like(output)
    if not isinstance(cotangent, Tensor):
        raise TypeError(f"cotangent must be a Tensor, not {type(cotangent).__name__}")
    seeds = _seeds([output], [cotangent])
    steps = _history(seeds)
    sources = [source_of(output), *(source for step in steps for source in step.sources)]
    leaves = dict.fromkeys(each for each in sources if isinstance(each, Tensor) and not each.stop_gradient)
    if program:
        program._take_gradients(leaves)
        program._swept.update(steps)
    for leaf in leaves:
        if leaf.grad is not None:
            _check_like(leaf.grad, leaf, "a leaf's .grad", is_gradient_dtype)
    # No .grad changes until the sweep is over, so an error in it leaves them all as they were.
    gradients = _sweep(steps, seeds, set(leaves))
    for leaf in leaves:
        if (gradient := gradients.get(leaf)) is not None:
            total = gradient if leaf.grad is None else plus(leaf.grad, gradient, leaf.dtype)
            leaf.grad = rounded(total, leaf.dtype)
            if program:
                program._name_gradient(leaf)
    for wrapper in () if program else watchers():
        wrapper._after_backward(leaves)


def _seeds(outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> _Totals:
    seeds: _Totals = {}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        _check_like(cotangent, output, "a cotangent")
        if (source := source_of(output)) is not None:
            _add(seeds, source, cotangent)
    return seeds


def _history(roots: Iterable[Source], ends: Collection[Source] = ()) -> list[_Step]:
    """The calls behind `roots` and after `ends`, oldest first."""
    found: set[_Step] = set()
    pending: list[Source | CustomCall | None] = list(roots)
    while pending:
        source = pending.pop()
        if isinstance(source, _Step) and source not in found and source not in ends:
            found.add(source)
            pending.extend(source.sources)
    return sorted(found, key=lambda step: step.time)


def _sweep(steps: list[_Step], seeds: _Totals, targets: set[Source], *, complete: bool = True) -> _Totals:
    needed: set[Source | CustomCall] = set(targets)
    path = set()
    for step in steps:
        if not needed.isdisjoint(step.sources):
            needed.add(step)
            path.add(step)

    # Only an op's backward rule may see the caller's own cotangent: anything else could keep or change it.
    totals: _Totals = {
        source: seed
        if isinstance(source, OpCall) and not source._hooks and source not in targets
        else copied(seed, seed.dtype)
        for source, seed in seeds.items()
        if source in needed
    }
    results: _Totals = {}
    arrived: dict[CustomCall, dict[int, Tensor]] = defaultdict(dict)
    for step in reversed(steps):
        if isinstance(step, CustomCall):
            if step in arrived:
                _pass_on(totals, step.sources, step.backward(arrived.pop(step)), needed)
        elif step in totals:
            cotangent = _completed(step, totals.pop(step))
            if step in targets:
                results[step] = cotangent
            if step in path and isinstance(step, CustomOutput):
                own = copied(cotangent, step.dtype) if step in targets else cotangent
                arrived[step.sources[0]][step.position] = dense(own)
            elif step in path and isinstance(step, OpCall):
                _pass_on(totals, step.sources, _through_op(step, cotangent, needed), needed)
    return results | {leaf: _completed(leaf, total) if complete else total for leaf, total in totals.items()}


def _through_op(
    call: OpCall, cotangent: Gradient, needed: set[Source | CustomCall]
) -> Sequence[Gradient | None]:
    call.saved.check(call.name)
    if isinstance(cotangent, SparseRows) and call.name == "cast":
        return [copied(cotangent, cotangent.dtype)]
    wanted = tuple(
        shape if source in needed else None for source, shape in zip(call.sources, call.shapes, strict=True)
    )
    results = dispatch(call.backward.op, dense(cotangent), *call.saved.tensors, wanted=wanted, **call.attrs)
    if isinstance(call.backward, RowsBackward) and wanted[0] is not None:
        rows, values = results
        return [SparseRows(rows, values, height=wanted[0][0]), None]
    return results


def _pass_on(
    totals: _Totals,
    sources: Sequence[Source | None],
    gradients: Sequence[Gradient | None],
    needed: set[Source | CustomCall],
) -> None:
    for source, gradient in zip(sources, gradients, strict=True):
        if source is not None and source in needed and gradient is not None:
            _add(totals, source, gradient)


def _add(totals: _Totals, source: Source, term: Gradient) -> None:
    if isinstance(source, Tensor) and term.place != source.place:
        term = term.to(source.place)  # the leaf has moved since the graph was recorded
    totals[source] = plus(totals[source], term, source.dtype) if source in totals else term


def _completed(source: Source, total: Gradient) -> Gradient:
    """The gradient of `source`, once every term is in: rounded, and passed through its hooks."""
    gradient = rounded(total, source.dtype)
    for hook in list(source._hooks.values()):
        with no_grad():
            returned = hook(gradient)
        if returned is None or returned is gradient:
            continue
        name = f"the gradient hook {getattr(hook, '__name__', hook)}"
        if not isinstance(returned, Gradient):
            raise RuntimeError(f"{name} returned {type(returned).__name__}, not a Tensor or None")
        if returned.dtype != gradient.dtype:
            raise RuntimeError(f"{name} changed the dtype from {gradient.dtype} to {returned.dtype}")
        if returned.shape != gradient.shape:
            raise RuntimeError(f"{name} changed the shape from {gradient.shape} to {returned.shape}")
        if returned.place != gradient.place:
            raise RuntimeError(f"{name} changed the place from {gradient.place} to {returned.place}")
        gradient = copied(returned, source.dtype)  # the hook may keep it, and a .grad changes in place
    return gradient


def _check_like(gradient: Gradient, tensor: Tensor, name: str, fits: Callable[..., bool] = eq) -> None:
    check_same_place(name, gradient.place, "its tensor", tensor.place)
    if not fits(gradient.dtype, tensor.dtype):
        raise TypeError(f"{name} has dtype {gradient.dtype}, but its tensor has {tensor.dtype}")
    if gradient.shape != tensor.shape:
        raise ValueError(f"{name} has shape {gradient.shape}, but its tensor has {tensor.shape}")
