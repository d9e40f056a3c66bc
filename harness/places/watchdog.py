"""A small process above each worker, which ends it and all that it started once the parent lets go or dies.

The worker cannot do that for itself: it may be stuck in C with the GIL.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def fork_under_watchdog(lifeline: int, socket: int) -> None:
    """Returns in the worker alone. Call it before anything has started a thread."""
    # Crashes are expected, and each would leave a core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if worker := os.fork():
        os.close(socket)
        _keep(worker, lifeline)
    os.setpgid(0, 0)
    os.close(lifeline)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _keep(worker: int, lifeline: int) -> NoReturn:
    threading.Thread(target=_kill_when_let_go, args=(worker, lifeline), daemon=True).start()
    ended, status = os.wait()
    while ended != worker:
        ended, status = os.wait()
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    # Those that left the group are handed to this process as their parents die.
    while orphans := _children():
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    _end_as(os.waitstatus_to_exitcode(status))


def _kill_when_let_go(worker: int, lifeline: int) -> None:
    parent, closed = os.getppid(), select.poll()
    closed.register(lifeline, select.POLLIN)
    # A fork of the parent may hold the lifeline open after the parent has died.
    while not closed.poll(1000) and os.getppid() == parent:
        pass
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGKILL)


def _children() -> list[int]:
    try:
        return list(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
    except OSError:
        return []


def _end_as(status: int) -> NoReturn:
    """The parent reads the worker's fate from ours."""
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
