"""The side of a run that searches: the user's own process, or each of pytest-xdist's workers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ..checks.failure import FOLDER
from ..checks.retried import Retried, with_retried
from ..checks.selection import Selection, Target
from ..files import write_atomically
from ..places.lookup import parsed
from ..report import Result
from ..settings import Settings
from ..targets import compare_target, retry_target, search_target
from .lists import known_from


class Searcher:
    def __init__(self, ask: Callable[..., Any], *, is_remote: bool) -> None:
        """`ask(name, *arguments)` calls the coordinator. A remote searcher has its own current folder."""
        self._ask, self._is_remote = ask, is_remote
        text, lists = ask("brief")
        plan = json.loads(text)
        self.settings = msgspec.convert(plan["settings"], Settings)
        self.selection = msgspec.convert(plan["selection"], Selection)
        self.saved: dict[Target, list[str]] = {tuple(target): names for target, names in plan["targets"]}
        self._known = known_from(lists, no_known=self.settings.no_known)
        self._retried: dict[Target, list[Retried]] = {}

    def retry(self, target: Target) -> None:
        names = self.saved[target]
        for name in names if self._is_remote else ():
            if content := self._ask("fetch", name):
                FOLDER.mkdir(exist_ok=True)
                write_atomically(FOLDER / name, content)
        paths = [FOLDER / name for name in names]
        self._retried[target] = retry_target(*target, paths, huge=self.settings.huge, known=self._known)

    def search(self, place: str, op: str, dtype: str) -> list[Result]:
        settings = self.settings
        how: dict[str, Any] = {"effort": settings.effort, "seed": settings.seed, "known": self._known}
        if settings.against:
            results = compare_target((place, settings.against), op, dtype, **how)
        else:
            found = search_target(place, op, dtype, huge=settings.huge, **how)
            results = [with_retried(found, self._retried.pop((place, op, dtype), []))]
        for result in results if self._is_remote else ():
            self._send_files(result)
        return results

    def _send_files(self, result: Result) -> None:
        """Each saved case, with its script and the script's arrays."""
        for failure in result.failures:
            for path in FOLDER.glob(f"{Path(failure.saved).stem}*") if failure.saved else ():
                self._ask("keep", path.name, path.read_bytes())


def variables_of(settings: Settings, selection: Selection) -> dict[str, str]:
    places = map(parsed, selection.all_places)
    return settings.variables(
        has_workers=any(device not in backend.in_process for backend, device, _ in places)
    )
