"""Which of a kernel module's tensors stands for which of the reference's: by name, or else by value."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...core.formats import FORMATS, Array
from ...inputs.example import Example
from ...places.binding import Link
from ...places.modules import BUFFER, Owned

_ROUNDINGS = 8  # by which two ways to compute one table may differ


def paired(
    examples: Sequence[Example], names: Mapping[str, int], owned: Sequence[Owned], *, is_seeded: bool
) -> tuple[list[Link], list[Link]]:
    """The links between equal tensors, and those that load other values, as a state_dict would.

    `names` gives each of the reference's tensors among `examples`. Modules that are `seeded` alike have no
    reason to differ in a buffer.
    """
    links, loads, by_memory = dict[str, Link](), list[Link](), dict[object, Link]()

    def link(own: Owned, positions: Sequence[int], is_transposed: bool) -> Link:
        return Link(
            own.name, tuple(positions), is_transposed, own.values.dtype != examples[positions[0]].dtype
        )

    for own in (own for own in owned if own.name in names):
        position, ours = names[own.name], own.values.values()
        theirs = examples[position].values
        if theirs.shape != ours.shape:
            continue
        if (is_equal := _equal(theirs, ours)) or (ours.ndim == 2 and _equal(theirs, ours.T)):
            links[own.name] = by_memory[own.memory] = link(own, [position], not is_equal)
        elif own.is_saved and not (examples[position].is_fixed or (is_seeded and own.kind == BUFFER)):
            loads.append(link(own, [position], False))
    for own in owned:
        if own.name in links or any(own.name == each.name for each in loads) or not len(own.values.data):
            continue
        if alias := by_memory.get(own.memory):
            links[own.name] = alias._replace(name=own.name)
            continue
        taken, ours = {i for each in (*links.values(), *loads) for i in each.positions}, own.values.values()
        # One constant looks like any other, so each is paired once, and in order.
        free = [i for i in dict.fromkeys(names.values()) if not (i in taken and examples[i].is_constant)]
        free.sort(
            key=lambda i: (i in taken, examples[i].kind != own.kind, _is_unlike(examples[i].name, own.name))
        )
        for is_transposed in (False, True)[: 1 + (ours.ndim == 2)]:
            if parts := next(_tilings((ours.T if is_transposed else ours).ravel(), examples, free), None):
                links[own.name] = by_memory[own.memory] = link(own, parts, is_transposed)
                break
    return list(links.values()), loads


def _tilings(flat: Array, examples: Sequence[Example], free: Sequence[int]) -> Iterator[list[int]]:
    """Tensors that make it up when they are laid end to end. One alone comes first."""
    for i in sorted(free, key=lambda i: examples[i].values.size != flat.size):
        part = examples[i].values.ravel()
        if 0 < part.size <= flat.size and all(_equal(x, flat[: x.size]) for x in (part[:4], part)):
            if part.size == flat.size:
                yield [i]
            elif not examples[i].is_constant:
                rest = _tilings(flat[part.size :], examples, [j for j in free if j != i])
                yield from ([i, *others] for others in rest)


def _equal(theirs: Array, ours: Array) -> bool:
    """A kernel may hold them in another float type."""
    if theirs.shape != ours.shape:
        return False
    if not {str(theirs.dtype), str(ours.dtype)} <= FORMATS.keys():
        return theirs.dtype == ours.dtype and bool(np.array_equal(theirs, ours))
    with np.errstate(all="ignore"):
        if np.array_equal(theirs.astype(ours.dtype, copy=False), ours):
            return True
        share = _ROUNDINGS * FORMATS["float32"].unit_roundoff
        return bool(np.allclose(theirs.astype(np.float64), ours.astype(np.float64), share, 0))


def _is_unlike(a: str, b: str) -> bool:
    return a.rpartition(".")[2] != b.rpartition(".")[2]
