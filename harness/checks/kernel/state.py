"""Which of the reference module's tensors a kernel can be given new values of. A few calls tell."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...core.formats import Array
from ...core.seam import Buffer, Reply, Request
from ...core.text import abridged
from ...inputs.entries import SHUFFLED
from ...inputs.example import EXAMPLE, Example, ExampleOperand
from ...places.binding import Binding, Link
from ...places.modules import PARAMETER, Holdings
from .example import Call
from .pairing import paired
from .reference import Reference, Rejected

COUNTER = "num_batches_tracked"  # on which no result depends, while a momentum is set
_NEAR = 0.02  # of the rms, within which two results are taken for the same function's
_MOST_NAMED = 4


class State(NamedTuple):
    links: tuple[Link, ...] = ()
    held: Sequence[int] = ()  # the inputs that keep the example's values, and are not judged as state
    notes: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Probes:
    reference: Reference
    call: Call
    originals: Sequence[Example]  # in the dtypes that the modules have
    run: Callable[[Binding, Request], tuple[Reply, ...]]
    holdings: Callable[[], Holdings]
    has_module: bool  # a function without one may read the reference's own tensors
    binding: Binding
    out: tuple[Buffer, ...]
    is_seeded: bool

    def state(self) -> State:
        call, positions = self.call, list(dict.fromkeys(self.call.state.values()))
        links, spare = (
            self._paired() if self.has_module else (list(self.binding.links), self.holdings().further)
        )
        linked = {i for link in links for i in link.positions}
        needed = [i for i in positions if self._must_be_followed(i)]
        # A tensor that the kernel does not follow may be folded into one of its own, if that is large enough.
        suspects = [
            i for i in positions if call.examples[i].values.size <= spare and not call.examples[i].is_fixed
        ]
        usual = self._kernel(links) if linked.intersection(suspects) else None
        folded = [i for i in suspects if i not in linked or self._is_ignored(i, links, usual)]
        unread = [i for i in positions if i in self.reference.facts.unread]
        held = sorted({*folded, *unread, *(i for i in positions if i not in linked and i not in needed)})
        shown = [i for i in folded if i in needed and i not in unread]
        hiding = [
            i for i in shown if np.isin(call.examples[i].values, (0, 1)).all() or i in self.binding.updated
        ]
        note = f"the kernel does not follow {self._listed(shown)}, so only the example's values were tried"
        cure = "let it read them in each call, or give them other values than 0 and 1"
        lack = f"the kernel could ignore {self._listed(hiding)} unseen; {cure}"
        return State(tuple(links), held, (note,) * bool(shown), (lack,) * bool(hiding))

    def _paired(self) -> tuple[list[Link], float]:
        """The links, and how many elements the kernel holds besides."""
        call, before = self.call, self.holdings()
        links, loads = paired(self.originals, call.state, before.tensors, is_seeded=self.is_seeded)
        is_cast = any(a.dtype != b.dtype for a, b in zip(self.originals, call.examples, strict=True))
        updated = [x for x in (*links, *loads) if is_cast or x.positions[0] in self.binding.updated]
        # A first call, on its own weights. Those may be the reference's in another form. It may fill a cache.
        first = self._kernel(updated)
        if loads and (is_cast or not _is_near(first, self._reference())):
            links += loads
        after, names = self.holdings(), {link.name for link in links}
        spare = after.further + sum(x.values.values().size for x in after.tensors if x.name not in names)
        return self._told_apart(links), spare

    def _told_apart(self, links: list[Link]) -> list[Link]:
        """Equal constants of other names are paired by what a change in each does to the result."""
        groups = defaultdict(list)
        for link in links:
            example = self.call.examples[link.positions[0]]
            if example.is_constant and not example.is_fixed and link.name not in self.call.state:
                groups[example.values.shape, float(example.values.flat[0])].append(link.positions[0])
        for group in (list(dict.fromkeys(group)) for group in groups.values() if len(set(group)) > 1):
            # Two gains may act alike while the biases are 0.
            others = {i for each in groups.values() for i in each}.difference(group)
            theirs, ours = (
                [run(i, *others) for i in group] for run in (self._reference, partial(self._kernel, links))
            )
            gaps = np.nan_to_num([[_gap(a, b) for b in theirs] for a in ours], nan=1e9, posinf=1e9)
            moved = {group[i]: group[j] for i, j in zip(*linear_sum_assignment(gaps), strict=True)}
            links = [x._replace(positions=tuple(moved.get(i, i) for i in x.positions)) for x in links]
        return links

    def _is_ignored(self, position: int, links: Sequence[Link], usual: Array | None) -> bool:
        """Though the reference's result depends on it."""
        if usual is None or not np.array_equal(self._kernel(links, position), usual, equal_nan=True):
            return False
        return not np.array_equal(self._reference(position), self._reference(), equal_nan=True)

    def _must_be_followed(self, position: int) -> bool:
        """Another buffer is a table, which a kernel may compute as it goes."""
        example = self.call.examples[position]
        is_state = example.kind == PARAMETER or example.is_constant or position in self.binding.updated
        return is_state and not (example.is_fixed or example.name.endswith(COUNTER))

    def _inputs(self, changed: Collection[int]) -> list[Buffer]:
        """An input is changed in a way that depends on its shape and values alone."""
        operands = (
            ExampleOperand(
                "", x.values.shape, x.dtype, SHUFFLED if i in changed else EXAMPLE, x.layout, example=x
            )
            for i, x in enumerate(self.call.examples)
        )
        return [operand.buffer(0) for operand in operands]

    def _kernel(self, links: Sequence[Link], *changed: int) -> Array:
        request = Request(tuple(self._inputs(changed)), {}, self.binding.updated, out=self.out)
        outputs = self.run(replace(self.binding, links=tuple(links)), request)[0].outputs
        return _flat([x.values() for x in outputs if isinstance(x, Buffer)])

    def _reference(self, *changed: int) -> Array:
        try:
            return _flat(self.reference.plain([x.values() for x in self._inputs(changed)]))
        except Rejected:
            return _flat([])

    def _listed(self, positions: Sequence[int]) -> str:
        return abridged([self.call.examples[i].name for i in positions], _MOST_NAMED)


def _flat(arrays: Collection[Array]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.concatenate([[], *(x.astype(np.float64).ravel() for x in arrays)])


@np.errstate(all="ignore")
def _gap(a: Array, b: Array) -> float:
    return float(np.linalg.norm(a - b) / np.linalg.norm(b)) if a.shape == b.shape else np.inf


def _is_near(a: Array, b: Array) -> bool:
    return _gap(a, b) < _NEAR
