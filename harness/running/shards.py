"""Splitting a selection into shards, and the text by which their reports are known to belong together."""

import itertools
import json
import re
from dataclasses import asdict

import msgspec

from ..checks.selection import Selection, Target
from ..core.errors import UsageError

Shard = tuple[int, int]  # which one, from 1, and of how many


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise UsageError(f"a shard is I/N, with I from 1 to N, as in 2/3, and not {text!r}")
    return int(found[1]), int(found[2])


def targets_of(selection: Selection, shard: Shard | None) -> list[Target]:
    """They are dealt like cards, so a costly op is spread over the shards, and so is each dtype."""
    if shard is None:
        return selection.targets
    pack: list[Target] = []
    for turn, (_, of_op) in enumerate(itertools.groupby(sorted(selection.targets), lambda t: t[:2])):
        hand = list(of_op)
        # A cut that varies with no short period, or some count of shards would fall in step with it.
        cut = int(turn * 0.618 * len(hand)) % len(hand)
        pack += hand[cut:] + hand[:cut]
    ours = set(pack[shard[0] - 1 :: shard[1]])
    return [target for target in selection.targets if target in ours]


def selection_text(selection: Selection) -> str:
    """The same in whatever order the flags came. It is whole, so that a merge can name what is missing."""
    fields = {name: sorted(set(v)) if isinstance(v, tuple) else v for name, v in asdict(selection).items()}
    return json.dumps(fields, separators=(",", ":"))


def selection_from(text: str) -> Selection:
    try:
        return msgspec.json.decode(text, type=Selection)
    except msgspec.MsgspecError as error:
        raise UsageError(f"its selection is damaged: {error}") from error
