"""How much memory a worker holds. Frameworks reserve far more than they touch."""

import contextlib
import time

import psutil

from .hardware import machine_memory

_MOST_BY_DEFAULT = 16 * 2**30
_SECONDS_BETWEEN_CENSUSES = 1.0


def default_limit() -> int:
    return min(machine_memory() // 2, _MOST_BY_DEFAULT)


def size_text(size: int) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


class Gauge:
    """For all the processes below one."""

    def __init__(self, pid: int) -> None:
        self._pid, self._counted = pid, 0.0
        self._processes: list[psutil.Process] = []

    def exceeds(self, limit: float) -> bool:
        # Forks share pages, which the quick measure counts once for each.
        return self.resident() > limit and (len(self._processes) == 1 or self._without_sharing() > limit)

    def resident(self) -> int:
        if not self._processes or time.monotonic() - self._counted > _SECONDS_BETWEEN_CENSUSES:
            with contextlib.suppress(psutil.Error):
                self._processes = psutil.Process(self._pid).children(recursive=True)
            self._counted = time.monotonic()
        total = 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def _without_sharing(self) -> int:
        total = 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                sizes = process.memory_full_info()
                total += getattr(sizes, "pss", sizes.uss)
        return total
