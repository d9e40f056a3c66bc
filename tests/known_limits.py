"""Sets the limits of the bundled known failures from what their frameworks do.

    known_limits.py measure PLACE REPORT.json   run the cases of the entries that wait for limits
    known_limits.py write REPORT.json ...       put the limits in suites/known/, from a report for each place

An entry waits if it is for values and has no limit, or has a bound of `inf`, which says what kind it needs.
With --again, given to both, so do the bounds that follow the tolerances. `measure` resumes from its report,
and runs an op again if its entries have changed. Read the failures that it prints, and the diff.
"""

import argparse
import hashlib
import math
import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from opproof.harness.api.places import check_on
from opproof.harness.checks.call import CallCheck
from opproof.harness.core.formats import DEFAULT_DTYPES
from opproof.harness.core.result import Listed, Report, Result
from opproof.harness.engine.search import search
from opproof.harness.known.entry import OF_VALUES, Entry, entries_in
from opproof.harness.known.lists import Known
from opproof.harness.known.values import BOUNDS, KINDS, Limits, bound_over, stated_limits
from opproof.harness.places.lookup import place_names
from opproof.harness.reports.files import read_report
from opproof.harness.reports.starting_list import limit_lines

FOLDER = Path(__file__).parents[1] / "suites/known"
HEADER = "[[known]]\n"
EFFORT, SEED = "standard", 0
_FOLLOW_TOLERANCES = ("at_most", "times_slack")
_FEWEST_CASES = 5


@dataclass(frozen=True)
class Item:
    entry: Entry  # its source names what it says, so a report outlives changes to the other entries
    waits: bool
    bound: str | None  # the kind that it waits for
    is_new: bool  # it waits for `got` and `expected` too

    @property
    def lifted(self):
        limits = self.entry.limits
        if self.is_new:
            return replace(self.entry, limits=Limits(tuple(KINDS.values()), tuple(KINDS.values())))
        others = {name: bound for name, bound in limits.bounds.items() if name != self.bound}
        return replace(self.entry, limits=replace(limits, bounds=others))

    @property
    def turn(self):
        """An element counts for the first entry that covers it, so gross faults go before inaccuracies."""
        size = self.entry.limits.bounds.get(self.bound, math.inf)
        return self.waits, self.bound is not None, self.entry.when.is_always, -size


def items_in(text, *, again):
    for entry, table in zip(entries_in(text.encode(), "list"), tomllib.loads(text)["known"], strict=True):
        says = repr([table.get(key) for key in ("op", "places", "dtypes", "fails", "when")])
        source = f"{entry.fault} {hashlib.sha256(says.encode()).hexdigest()[:6]}"
        unset = [name for name in BOUNDS if table.get(name) == math.inf]
        stale = [name for name in _FOLLOW_TOLERANCES if again and name in table]
        is_new = any(fails.kind in OF_VALUES for fails in entry.fails) and not entry.limits.are_stated
        bound = next(iter(unset + stale), None)
        yield Item(replace(entry, source=source), is_new or bound is not None, bound, is_new)


def list_of(place):
    (path,) = FOLDER.glob(f"{place.partition(':')[0]}-*.toml")
    return path


def targets_of(entry, places):
    everywhere = ((place, op, dtype) for place in places for op in entry.ops for dtype in DEFAULT_DTYPES)
    return [target for target in everywhere if entry.applies_to(*target)]


def narrowed(check, entries):
    """It leaves out the calls that meet none of them, which are most. A sequence must run whole."""
    attempt = check.attempt

    def attempt_if_met(case, gate):
        return attempt(case, lambda facts: any(e.is_met_by(facts[0]()) for e in entries) and gate(facts))

    if isinstance(check, CallCheck):
        check.attempt = attempt_if_met
    return check


def measure(place, path, ops=(), *, again):
    items = sorted(items_in(list_of(place).read_text(), again=again), key=lambda item: item.turn)
    known, waiting = Known(tuple(item.lifted for item in items)), [item.entry for item in items if item.waits]
    results = {(r.place, r.op, r.dtype): r for r in (read_report(path).results if path.exists() else ())}
    for target in sorted({target for entry in waiting for target in targets_of(entry, [place])}):
        own = [entry for entry in waiting if entry.applies_to(*target)]
        earlier = {listed.entry for listed in results[target].known} if target in results else set()
        if (ops and target[1] not in ops) or earlier >= {entry.source for entry in own}:
            continue
        if check := check_on(*target, effort=EFFORT, seed=SEED):
            result = search(narrowed(check, own), known)
        else:
            result = Result(*target, "unsupported")
        results[target] = result
        path.write_text(Report(tuple(results.values()), SEED, EFFORT).to_json())
        print(*target, f"{result.cases} cases", flush=True)
        for failure in result.failures:
            print(failure.message, flush=True)


def limits_for(item, seen):
    """`seen` has each result in which cases met it, with what became of it there."""
    listed = reduce(Listed.merged, (each for _, each in seen))
    total = listed.measured
    name = item.bound or "at_most"
    size = bound_over(total, name)
    if not total.got:
        # An inaccuracy that did not show gets the margin alone.
        return {name: size} if item.is_new and item.bound and size else {}
    # Unless the entry asks for a bound, it gets one only if enough cases back it and zeros would break it.
    rejects_zeros = any(size * (result.median_tolerance or math.inf) < 1 for result, _ in seen)
    has_each_dtype = {result.dtype for result, _ in seen} >= set(item.entry.dtypes or DEFAULT_DTYPES)
    is_useful = item.bound or (rejects_zeros and has_each_dtype and listed.matched >= _FEWEST_CASES)
    bound = {name: size} if is_useful and total.off_by and size < math.inf else {}
    return stated_limits(total, bound) if item.is_new else bound


def rewritten(text, results, *, again):
    seen = defaultdict(list)
    for result in results:
        for listed in result.known:
            if listed.met:
                seen[listed.entry].append((result, listed))
    preamble, *blocks = text.split(HEADER)
    for index, item in enumerate(items_in(text, again=again)):
        if item.waits and (covered := seen[item.entry.source]) and (limits := limits_for(item, covered)):
            block = re.sub(rf"^{item.bound} = .*\n", "", blocks[index], flags=re.M)
            blocks[index] = block.replace("\nwhen = ", f"\n{limit_lines(limits)}when = ")
        elif item.waits:
            print(f"entry {index + 1}, {item.entry.source}: left as it is, since it covered nothing to bound")
    return HEADER.join([preamble, *blocks])


def write(paths, *, again):
    results = [result for path in paths for result in read_report(path).results]
    for path in sorted({list_of(result.place) for result in results}):
        framework, text = path.name.partition("-")[0], path.read_text()
        places = [place for place in place_names() if place.startswith(f"{framework}:cpu")]
        needed = {
            t for item in items_in(text, again=again) if item.waits for t in targets_of(item.entry, places)
        }
        for target in sorted(needed - {(r.place, r.op, r.dtype) for r in results}):
            print("not measured:", *target)
        own = [result for result in results if result.place in places]
        path.write_text(rewritten(text, own, again=again))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--again", action="store_true")
    steps = parser.add_subparsers(dest="step", required=True)
    measuring = steps.add_parser("measure")
    measuring.add_argument("place")
    measuring.add_argument("report", type=Path)
    measuring.add_argument("ops", nargs="*", help="by default, all that wait")
    steps.add_parser("write").add_argument("reports", type=Path, nargs="+")
    given = parser.parse_args()
    if given.step == "measure":
        measure(given.place, given.report, given.ops, again=given.again)
    else:
        write(given.reports, again=given.again)


if __name__ == "__main__":
    main()
