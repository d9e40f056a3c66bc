"""Removing an earlier run's reports at the very start, so that none is taken for this run's.

The words of the command are read here, since its own parser may yet refuse them.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..reports.files import remove_report
from .settings import REPORTS, filed_reports


def reports_among(words: Iterable[str], prefix: str) -> tuple[dict[str, str], list[str]]:
    """The path that follows each option for a report, and the other words."""
    options = {prefix + kind: kind for kind in REPORTS}
    paths, others, remaining = {}, [], iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if option in options:
            paths[options[option]] = value if equals else next(remaining, "")
        else:
            others.append(re.sub(r"^--[\w-]+=", "", word))
    return paths, others


def remove_earlier(paths: Mapping[str, str | None], inputs: Iterable[str] = (), *, filed: bool) -> None:
    """With `filed`, the settings file names those that no option does. An input stays."""
    given = {kind: paths[kind] for kind in REPORTS if paths.get(kind)}
    kept = set(map(os.path.realpath, inputs))
    for path in ((filed_reports() if filed else {}) | given).values():
        if path and os.path.realpath(path) not in kept:
            remove_report(Path(path))
