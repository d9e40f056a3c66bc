"""A place or a user's code in a process of its own, so that a crash costs one case and not the run."""

import atexit
import contextlib
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import UsageError
from . import isolation
from .calls import Start
from .interpreter import Installation
from .lookup import arrays_installation, installation_of, parsed
from .memory import default_limit
from .process import SECONDS_TO_START, Died, Process
from .seam import Raised
from .user_code import Address
from .wire import Load, Open, Run, TakeLaunches

_SECONDS_TO_IMPORT = 10  # on top of the timeout, which may be far shorter than any import
_SECONDS_BETWEEN_WEIGHINGS = 0.05


@dataclass(frozen=True)
class Job:
    name: str  # the place, or the user's function
    installation: Installation
    device: str
    mode: str = ""
    user_code: Mapping[str, Address] = field(default_factory=dict)  # as in `Load`


class Worker:
    """Starts on first use, and again after a crash."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._process: Process | None = None
        self._kernel_names: list[str] = []
        self._first_size, self._weighed = 0, 0.0
        self.slowest_answer = 0.0  # in seconds

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def kernel_names(self) -> list[str]:
        self._running()
        return self._kernel_names

    def ask(self, message: object, seconds: float, memory: int) -> Any:
        """Raises Died. That loses any live objects, so a sequence of calls must begin again."""
        if isinstance(message, Run | Start):
            self._shed_what_has_piled_up(memory)
        process, self._process = self._running(), None
        began = time.monotonic()
        answer = process.ask(message, seconds, memory)
        self._process, self.slowest_answer = process, max(self.slowest_answer, time.monotonic() - began)
        if isinstance(answer, Raised):
            self.stop()
            raise Died(answer.message)
        return answer

    def take_launches(self) -> tuple[str, ...]:
        launches: tuple[str, ...] = ()
        with contextlib.suppress(Died):
            launches = self.ask(TakeLaunches(), isolation.timeout(), memory_limit())
        return launches

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()

    def _shed_what_has_piled_up(self, limit: int) -> None:
        """Caches and leaks grow over many calls, and the one that meets the limit is not to blame."""
        if self._process and time.monotonic() - self._weighed > _SECONDS_BETWEEN_WEIGHINGS:
            if self._process.gauge.exceeds((self._first_size + limit) / 2):
                self.stop()
            self._weighed = time.monotonic()

    def _running(self) -> Process:
        if self._process is None:
            self._process = self._start()
        return self._process

    def _start(self) -> Process:
        job, memory, timeout = self.job, memory_limit(), isolation.timeout()
        to_open = max(timeout, SECONDS_TO_START)
        steps = (
            (Open(job.installation.address, job.device, job.mode), to_open),
            (Load(job.user_code), timeout + _SECONDS_TO_IMPORT if job.user_code else to_open),
        )
        failure = f"cannot start {job.name}"
        try:
            process = job.installation.start()
            for message, seconds in steps:
                if job.user_code and isinstance(message, Load):
                    failure = f"cannot import {job.name}"
                if isinstance(answer := process.ask(message, seconds, memory), Raised):
                    process.stop()
                    raise Died(answer.message)
        except Died as death:
            where = f" in {job.installation.python}" if job.installation.python else ""
            raise UsageError(f"{failure}{where}: {death}") from None
        self._kernel_names, self._first_size = answer, process.gauge.resident()
        return process


def memory_limit() -> int:
    return isolation.memory_limit() or default_limit()


_workers: dict[str, Worker] = {}


def running_worker(place: str) -> Worker | None:
    return _workers[place] if place in _workers and _workers[place].is_running else None


def worker_for(place: str, beside: Collection[str] = ()) -> Worker:
    _, device, mode = parsed(place)
    return _worker_on(Job(place, installation_of(place), device, mode), beside)


def worker_with(user_code: Mapping[str, Address], arrays: str, device: str) -> Worker:
    """Started, so that a file that cannot be imported is refused at once."""
    name = " and ".join(map(str, user_code.values()))
    worker = _worker_on(Job(name, *arrays_installation(arrays, device), user_code=user_code))
    worker.kernel_names()
    return worker


def _worker_on(job: Job, beside: Collection[str] = ()) -> Worker:
    """No other process runs but those of the places in `beside`, since a framework may hold much memory."""
    for name, worker in _workers.items():
        if worker.job != job and (name == job.name or name not in beside):
            worker.stop()
    if job.name not in _workers or _workers[job.name].job != job:
        _workers[job.name] = Worker(job)
    return _workers[job.name]


@atexit.register
def stop_workers() -> None:
    for worker in _workers.values():
        worker.stop()
