"""A list that covers the failures of a run, for its user to narrow and explain."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import tomli_w

from ..core.result import Draft, Report
from ..known.entry import FORMAT
from ..known.values import BOUNDS, FINITE, KINDS
from ..places.lookup import is_place

_PREAMBLE = f"""\
# Each condition is fitted to the cases of one run. Replace it with the cause, and say why in the reason.
format = {FORMAT}
"""


def starting_file(report: Report) -> str:
    """One entry for each distinct failure. Those that are alike but for the dtype share one."""
    alike: dict[Any, list[tuple[str, Draft, str]]] = defaultdict(list)
    for result in report.results:
        for failure in result.failures:
            if draft := failure.draft:
                key = result.place, result.op, replace(draft, failing=0, others=0)
                alike[key].append((result.dtype, draft, failure.message))
    return _PREAMBLE + "".join(_entry(place, op, found) for (place, op, *_), found in alike.items())


def _entry(place: str, op: str, found: list[tuple[str, Draft, str]]) -> str:
    dtypes, drafts, messages = zip(*found, strict=True)
    draft: Draft = drafts[0]
    headline, *rest = messages[0].split("\n  ")
    reason = "; ".join([headline.partition(f" on {place}: ")[2], *rest[:1]])
    table = {
        "op": op,
        "places": [place] if is_place(place) else None,
        "dtypes": list(dict.fromkeys(dtypes)),
        "fails": list(draft.fails),
        "message": draft.message,
        "when": draft.when,
    }
    failing, others = sum(d.failing for d in drafts), sum(d.others for d in drafts)
    lines = "".join(_line(key, value) for key, value in table.items() if value)
    lines += limit_lines(asdict(draft))
    # An exception's text may hold lone surrogates, which no file can.
    lines += _line("reason", reason.encode(errors="backslashreplace").decode())
    return f"\n# Cases that meet it: {failing} with this failure, {others} without.\n[[known]]\n{lines}"


def limit_lines(limits: Mapping[str, Any]) -> str:
    kinds = "".join(_line(key, _numbers(limits[key])) for key in ("got", "expected") if limits.get(key))
    bounds = (f"{name} = {limits[name]:g}\n" for name in BOUNDS if limits.get(name))
    return kinds + "".join(
        bound.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-") for bound in bounds
    )


def _numbers(kinds: tuple[str, ...]) -> list[str | float] | str | float:
    numbers = [float(kind) if kind in KINDS and kind != FINITE else kind for kind in kinds]
    return numbers if len(numbers) > 1 else numbers[0]


def _line(key: str, value: Any) -> str:
    """tomli_w gives each item of a list a line of its own."""
    if not isinstance(value, list):
        return tomli_w.dumps({key: value})
    items = (tomli_w.dumps({key: item}).removeprefix(f"{key} = ").rstrip() for item in value)
    return f"{key} = [{', '.join(items)}]\n"
