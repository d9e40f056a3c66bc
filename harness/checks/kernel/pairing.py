"""Which of a kernel module's tensors stands for which of the reference's: by name, or else by value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core.formats import FORMATS, Array
from ...inputs.example import Example
from ...places.binding import Link, Owned


class Pairing(NamedTuple):
    links: tuple[Link, ...]
    unpaired: tuple[str, ...]  # the kernel's own


def paired(examples: Sequence[Example], names: Mapping[str, int], owned: Sequence[Owned]) -> Pairing:
    """`names` gives the position among `examples` of each of the reference's tensors."""
    links: dict[str, Link] = {}

    def link(own: Owned, positions: Sequence[int], is_transposed: bool) -> None:
        keeps_dtype = own.values.dtype != examples[positions[0]].dtype
        links[own.name] = Link(own.name, tuple(positions), is_transposed, keeps_dtype)

    for own in (own for own in owned if own.name in names):
        theirs, ours = examples[names[own.name]].values, own.values.values()
        if theirs.shape == ours.shape:
            link(
                own, [names[own.name]], ours.ndim == 2 and not _equal(theirs, ours) and _equal(theirs, ours.T)
            )
    for own in (own for own in owned if own.name not in links and len(own.values.data)):
        taken, ours = {i for each in links.values() for i in each.positions}, own.values.values()
        # One constant looks like any other, so each is paired once, and in order.
        free = [i for i in dict.fromkeys(names.values()) if not (i in taken and examples[i].is_constant)]
        free.sort(
            key=lambda i: (i in taken, examples[i].kind != own.kind, _is_unlike(examples[i].name, own.name))
        )
        for is_transposed in (False, True)[: 1 + (ours.ndim == 2)]:
            if parts := next(_tilings((ours.T if is_transposed else ours).ravel(), examples, free), None):
                link(own, parts, is_transposed)
                break
    return Pairing(tuple(links.values()), tuple(own.name for own in owned if own.name not in links))


def _tilings(flat: Array, examples: Sequence[Example], free: Sequence[int]) -> Iterator[list[int]]:
    """Tensors that make it up when they are laid end to end. One alone comes first."""
    for i in sorted(free, key=lambda i: examples[i].values.size != flat.size):
        part = examples[i].values.ravel()
        if (
            0 < part.size <= flat.size
            and _equal(part[:4], flat[:4][: part.size])
            and _equal(part, flat[: part.size])
        ):
            if part.size == flat.size:
                yield [i]
            elif not examples[i].is_constant:
                yield from (
                    [i, *rest] for rest in _tilings(flat[part.size :], examples, [j for j in free if j != i])
                )


def _equal(theirs: Array, ours: Array) -> bool:
    """A kernel may hold them in another float type."""
    is_comparable = theirs.dtype == ours.dtype or {str(theirs.dtype), str(ours.dtype)} <= FORMATS.keys()
    with np.errstate(all="ignore"):
        return is_comparable and bool(np.array_equal(theirs.astype(ours.dtype, copy=False), ours))


def _is_unlike(a: str, b: str) -> bool:
    return a.rpartition(".")[2] != b.rpartition(".")[2]
