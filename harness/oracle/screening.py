"""Judging every element of a large result at little more than the cost of a plain run.

A few blocks get the full tolerance. Each other is held to its plain values within a screen: a tolerance that
nearly all elements exceed in a block with similar inputs. What the screen doubts gets the full tolerance too.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..core.finding import Verdict
from ..core.formats import Array
from .blocks import Blocks, bottlenecks, estimate_of, holding
from .confirming import confirmed
from .devices import Device
from .graph import Node, Step
from .model import ErrorModel, Estimate
from .recording import Recorder
from .skews import FEWEST, skew_of, statistics
from .slicing import Box, Held, slices
from .verdict import Expected, excess, judge

Finish: TypeAlias = Callable[[Sequence[Node], Box], Expected]  # from a block's result by each formula

_SAMPLED, _FEWEST_TO_SCREEN = 3, 8  # blocks
_QUANTILE, _BY_CHANCE = 0.01, 3
_CANCELS = 30  # times: how far the relative tolerances of a block differ once some of its elements cancel
_ALIKE, _ROWS_FOR_TRAITS, _TINY = 1.0, 32, 1e-300
_SKEW_MARGIN = 1.5  # over the statistics of the blocks that passed in full
# However loose the sample's tolerance, the screen is no looser than so many unit roundoffs.
_LOOSEST_IN_ACCUMULATOR, _LOOSEST_IN_STORAGE = 2**11, 16


class Judged(NamedTuple):
    box: Box
    expected: Expected
    verdict: Verdict

    @property
    def passes(self) -> bool:
        return not (self.verdict.wrong or self.verdict.skew)


def judged(actual: Array, expected: Expected, box: Box = ()) -> Judged:
    """Its elements, and then the whole."""
    verdict = judge(actual, expected)
    if verdict.wrong and expected.is_provisional:
        verdict = judge(actual, expected := confirmed(actual, expected))
    if not verdict.wrong and (skew := skew_of(actual, expected)):
        verdict = replace(verdict, skew=skew)
    return Judged(box, expected, verdict)


class _Screen:
    """From one block's tolerance: a share of each element's size, or of what its row and column suggest."""

    def __init__(self, model: ErrorModel, sample: Expected, inputs: Sequence[Array]) -> None:
        self._traits = _traits(inputs)
        self.skews = np.zeros((3, 3))  # the statistics, in this screen's units, that blocks have passed with
        loosest = max(_LOOSEST_IN_ACCUMULATOR * model.ua, _LOOSEST_IN_STORAGE * model.storage.unit_roundoff)
        with np.errstate(all="ignore"):
            own, usual = (sample.slack / size(sample.value) for size in (np.abs, _usual_size))
        own, usual = own[np.isfinite(own)], usual[np.isfinite(usual)]
        least, most = np.quantile(own, [_QUANTILE, 1 - _QUANTILE]) if own.size else (0.0, 0.0)
        self._own = min(least, loosest)
        # Where nothing cancels, even the smallest element is held to its own size.
        self._usual = (
            min(np.quantile(usual, _QUANTILE), loosest) if usual.size and most > _CANCELS * least else 0.0
        )

    def fits(self, traits: Array) -> bool:
        """Another scale or offset may need a tighter tolerance."""
        return traits.shape == self._traits.shape and bool((np.abs(traits - self._traits) <= _ALIKE).all())

    def around(self, values: Array) -> Expected:
        with np.errstate(all="ignore"):
            slack = np.maximum(self._own * np.abs(values), self._usual * _usual_size(values))
        return Expected(np.array(values, np.float64), np.where(np.isfinite(slack) & (values != 0), slack, 0))


def _traits(inputs: Sequence[Array]) -> Array:
    """Of some rows of each input, in bits: how large they are, and how far that is above their spread."""
    traits = []
    for values in (np.atleast_2d(x) for x in inputs if x.size):
        picks = np.linspace(0, values.size // values.shape[-1] - 1, _ROWS_FOR_TRAITS).astype(int)
        with np.errstate(all="ignore"):
            rows = values[np.unravel_index(picks, values.shape[:-1])][:, : _ROWS_FOR_TRAITS**2].astype(
                np.float64
            )
            rows = np.where(np.isfinite(rows), rows, 0)
            size, spread = np.log2([np.abs(rows).mean(axis=-1) + _TINY, rows.std(axis=-1) + _TINY])
            traits += [*np.quantile([size, size - spread], [0.1, 0.9], axis=-1).ravel()]
    return np.array(traits)


def _usual_size(values: Array) -> Array:
    if values.ndim < 2 or values.shape[-1] < FEWEST:
        return np.asarray(np.abs(values))
    squares = np.square(values, dtype=np.float64)
    rows = np.sqrt(squares.mean(axis=-1, keepdims=True))
    if values.shape[-2] < FEWEST:
        return np.broadcast_to(rows, values.shape)
    shares = squares / np.where(rows > 0, rows**2, np.inf)
    columns = np.sqrt(shares.mean(axis=-2, keepdims=True))
    # Neighbouring rows are often alike, so their columns differ somewhat by chance.
    return np.asarray(rows * np.clip(1, columns / _BY_CHANCE, columns * _BY_CHANCE))


def _sampled_first(boxes: Sequence[Box]) -> list[Box]:
    return list(dict.fromkeys([boxes[0], boxes[len(boxes) // 2], boxes[-1], *boxes]))


def _screen_for(blocks: Blocks, box: Box, screens: Sequence[_Screen]) -> _Screen | None:
    """None for a block that must get the full tolerance."""
    if len(screens) < _SAMPLED:
        return None
    traits = _traits(blocks.inputs(box))
    # The middle block's comes first, since the first is often unusual, as under a causal mask.
    return next((screen for screen in (*screens[1:], screens[0]) if screen.fits(traits)), None)


class LargeResult:
    """One output of a recorded call, by each of the op's formulas."""

    def __init__(self, recorder: Recorder, steps: Sequence[Step], finish: Finish) -> None:
        self._recorder, self._steps, self._finish = recorder, steps, finish
        self.shape = steps[0].result.value.shape

    def in_full(self) -> Expected:
        blocks = Blocks(self._recorder, self._steps, holding(self._recorder, self._steps))
        parts = ((box, self._finish(blocks.nodes(box), box)) for box in blocks.boxes)
        if len(blocks.boxes) == 1:
            return next(parts)[1]
        value, slack, rounded = np.empty(self.shape), np.empty(self.shape), True
        for box, part in parts:
            value[slices(box)], slack[slices(box)], rounded = part.value, part.slack, part.rounded
        return Expected(value, slack, rounded)

    def judge(self, actual: Array, device: Device) -> tuple[list[Verdict], Judged | None]:
        """The verdict on each block, as far as the first that fails, and that block."""
        if narrowest := bottlenecks(self._steps[:1]):
            held: dict[Step, Estimate] = {}
            for step in narrowest:
                held[step] = self._screened(step, held, device)
            verdicts, failed = self._judge(actual, self._steps[:1], held, device)
            if not failed:
                return verdicts, None
        return self._judge(actual, self._steps, holding(self._recorder, self._steps), device)

    def _judge(
        self, actual: Array, steps: Sequence[Step], held: Held, device: Device
    ) -> tuple[list[Verdict], Judged | None]:
        verdicts = []
        for block in self._blocks(actual, Blocks(self._recorder, steps, held), device):
            verdicts.append(block.verdict)
            if not block.passes:
                return verdicts, block
        return verdicts, None

    def _blocks(self, actual: Array, blocks: Blocks, device: Device) -> Iterator[Judged]:
        def in_full(box: Box, *, surveys: bool = True) -> Judged:
            expected = self._finish(blocks.nodes(box), box)
            expected = expected if surveys else replace(expected, is_coarse=False)
            return judged(np.asarray(actual[slices(box)]), expected, box)

        screens, is_surveyed, rounded = list[_Screen](), False, True
        for box in _sampled_first(blocks.boxes):
            part, screen = actual[slices(box)], _screen_for(blocks, box, screens)
            if screen is None:
                yield (sample := in_full(box))
                if len(blocks.boxes) >= _FEWEST_TO_SCREEN:
                    screens.append(screen := _Screen(self._recorder, sample.expected, blocks.inputs(box)))
                    is_surveyed, rounded = sample.expected.is_coarse, sample.expected.rounded
                    if is_surveyed:
                        screen.skews = np.abs(statistics(part, screen.around(sample.expected.value)).values)
                continue
            expected = replace(screen.around(blocks.values(box, device)), rounded=rounded)
            if is_surveyed:
                found = statistics(part, expected)
                if (np.abs(found.values) > np.maximum(found.floors, _SKEW_MARGIN * screen.skews)).any():
                    yield in_full(box)
                    screen.skews = np.maximum(screen.skews, np.abs(found.values))
                    continue
            if (verdict := judge(part, expected)).wrong:
                rows = _rows_around(excess(part, expected)[2] > 1, box)
                if not (doubted := in_full(rows, surveys=False)).passes:
                    yield doubted
                inside, known = slices(rows, box), doubted.expected
                expected.value[inside], expected.slack[inside] = known.value, known.slack
                verdict = judge(part, expected)
            yield Judged(box, expected, verdict)

    def _screened(self, step: Step, held: Held, device: Device) -> Estimate:
        """Its plain values, with the screen's errors."""
        blocks, k = Blocks(self._recorder, [step], held), self._recorder.k
        if len(blocks.boxes) < _FEWEST_TO_SCREEN or step.result.value.dtype != np.float64:
            return estimate_of(self._recorder, step, held)
        value, error, screens, stored = np.empty(blocks.shape), np.empty(blocks.shape), list[_Screen](), False
        for box in _sampled_first(blocks.boxes):
            if screen := _screen_for(blocks, box, screens):
                part = screen.around(blocks.values(box, device))
            else:
                sample = blocks.nodes(box)[0].estimate
                part, stored = Expected(sample.value, k * sample.error), sample.stored
                screens.append(_Screen(self._recorder, part, blocks.inputs(box)))
            value[slices(box)], error[slices(box)] = part.value, part.slack / k
        return Estimate(value, error, stored)


def _rows_around(doubted: Array, box: Box) -> Box:
    """The least part of the box that holds them, with its last axis whole."""
    places = np.nonzero(doubted)[: max(doubted.ndim - 1, 1)]
    spans = [span[int(at.min()) : int(at.max()) + 1] for span, at in zip(box, places, strict=False)]
    return (*spans, *box[len(spans) :])


def merged(verdicts: Sequence[Verdict]) -> Verdict:
    """Of the blocks of one array. Only the last can have failed."""
    size, tolerances = sum(v.size for v in verdicts), sorted(v.tolerance for v in verdicts if v.tolerance)
    return replace(
        verdicts[-1],
        size=size,
        unjudged=sum(v.unjudged for v in verdicts),
        worst=max(v.worst for v in verdicts),
        slack_used=max(v.slack_used for v in verdicts),
        tolerance=tolerances[len(tolerances) // 2] if tolerances else None,
        blind=all(v.blind for v in verdicts),
        vague=size > 0 and 2 * math.fsum(v.size for v in verdicts if v.vague) >= size,
        zero=all(v.zero for v in verdicts),
    )
