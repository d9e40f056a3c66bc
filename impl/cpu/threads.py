"""Splits a large kernel launch over threads. Numba's own parallel loops do not survive a fork."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

_ELEMENTS_PER_THREAD = 1 << 18


def launch(kernel: Callable[..., None], tasks: int, elements: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that cover `tasks` independent pieces of work."""
    threads = min(tasks, elements // _ELEMENTS_PER_THREAD)
    if threads > 1:
        threads = min(threads, thread_limit())
    if threads <= 1:
        kernel(0, tasks, *arguments)
        return
    unassigned = list(pairwise(tasks * thread // threads for thread in range(threads + 1)))
    futures = []
    try:
        # The pool takes no work once the main thread has returned, though other threads may go on.
        while len(unassigned) > 1 and (future := _submitted(kernel, *unassigned[-1], *arguments)):
            futures.append(future)
            unassigned.pop()
        for bounds in unassigned:
            kernel(*bounds, *arguments)
    finally:
        wait(futures)
    for future in futures:
        future.result()


def _submitted(kernel: Callable[..., None], *arguments: Any) -> Future[None] | None:
    try:
        return _pool(os.getpid()).submit(kernel, *arguments)
    except RuntimeError as error:
        if "cannot schedule" not in str(error):
            raise  # the work is queued all the same, so it must not be done here too
        return None


def thread_limit() -> int:
    if setting := os.environ.get("OPPROOF_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"OPPROOF_NUM_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    if "PYTEST_XDIST_WORKER" in os.environ:
        return 1  # the other workers have the other cores
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(max_workers=os.cpu_count(), thread_name_prefix="opproof")
