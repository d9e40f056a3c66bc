"""A place or a user's code in a process of its own, so that a crash costs one case and not the run."""

import atexit
import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import UsageError
from ..core.seam import Raised, Reply, Request
from . import isolation
from .binding import Binding
from .calls import Call, Observation, Start
from .lookup import Installation, arrays_installation, installation_of, is_place, parsed
from .modules import Holdings
from .process import SECONDS_TO_START, Died, Hung, Process, Swelled, default_limit, machine_memory, size_text
from .user_code import Address
from .wire import ListTensors, Load, Open, OwnError, Run, TakeLaunches, encode

_SECONDS_TO_IMPORT = 10  # on top of the timeout, which may be far shorter than any import
_SECONDS_BETWEEN_WEIGHINGS = 0.05
# As they are received, laid out between guard bands and compared, and as the results are sent back.
_COPIES_OF_OPERANDS = 16


@dataclass(frozen=True)
class Job:
    name: str  # the place, or the user's function
    installation: Installation
    device: str
    mode: str = ""
    user_code: Mapping[str, Address] = field(default_factory=dict)  # as in `Load`


class CannotImport(UsageError):
    """A user's file raised, hung or ended its worker."""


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
        """Raises Died. That loses any live objects, so a sequence of calls must begin again.

        Any other exception is no fault of the kernel's.
        """
        if isinstance(message, Run | Start):
            self._shed_what_has_piled_up(memory)
        process, self._process = self._running(), None
        began = time.monotonic()
        try:
            answer = process.ask(message, seconds, memory)
        except Swelled:
            if (needed := self._first_size + _COPIES_OF_OPERANDS * len(encode(message))) > memory:
                raise MemoryError(
                    f"The worker for {self.job.name} may hold {size_text(memory)}, and needs about "
                    f"{size_text(needed)} for itself and the operands of one call; raise --memory."
                ) from None
            raise
        self._process, self.slowest_answer = process, max(self.slowest_answer, time.monotonic() - began)
        if isinstance(answer, Raised):
            self.stop()
            raise Died(answer.message)
        if isinstance(answer, OwnError):
            self.stop()
            raise self._exception_for(answer)
        return answer

    def _exception_for(self, error: OwnError) -> Exception:
        if error.is_memory:
            return MemoryError(f"In the worker for {self.job.name}: {error.message}")
        if error.is_adapters:
            return UsageError(f"cannot start {self.job.name}: {error.message}")
        if error.is_refusal:
            return UsageError(error.message)
        return RuntimeError(f"in the worker for {self.job.name}, outside the kernel:\n{error.trace.rstrip()}")

    def holdings(self, kernel: str) -> Holdings:
        try:
            tensors: Holdings = self.ask(ListTensors(kernel), isolation.timeout(), memory_limit())
        except (Died, RuntimeError) as error:
            raise CannotImport(f"cannot read the tensors of {self.job.name}: {error}") from None
        return tensors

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
        failure, refusal = f"cannot start {job.name}", UsageError
        try:
            process = job.installation.start()
            for message, seconds in steps:
                if job.user_code and isinstance(message, Load):
                    failure, refusal = f"cannot import {job.name}", CannotImport
                if isinstance(answer := process.ask(message, seconds, memory), Raised | OwnError):
                    process.stop()
                    raise Died(answer.message)
        except Died as death:
            where = f" in {job.installation.python}" if job.installation.python else ""
            raise refusal(f"{failure}{where}: {death}") from None
        self._kernel_names, self._first_size = answer, process.gauge.resident()
        return process


def memory_limit() -> int:
    return isolation.memory_limit() or default_limit()


_workers: dict[str, Worker] = {}


def running_worker(place: str) -> Worker | None:
    return _workers[place] if place in _workers and _workers[place].is_running else None


def places_with_workers() -> list[str]:
    return list(filter(is_place, _workers))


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


GAVE_UP = "gave up"
_SEARCH, _NEAR_CRASHES, _NEAR_FAILURES = "on the remaining cases", "shrinking crashes", "shrinking failures"
# In crashes. A hang or a blow-up takes time besides a new process, and counts as several.
_ALLOWANCES = {_SEARCH: 120, _NEAR_CRASHES: 60, _NEAR_FAILURES: 60}
_ALLOWANCE_WITHOUT_AN_ANSWER, _COST_OF_A_STALL = 12, 3
_HUGE_TIMEOUTS, _HUGE_SHARE_OF_MEMORY = 10, 0.9
_LEAST_PATIENCE = 1.0


class Caller:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._timeout, self._memory = isolation.timeout(), memory_limit()
        self._has_answered = self._has_hung = False
        self._purpose = _SEARCH
        self._deaths: Counter[str] = Counter()
        self._spent: Counter[str] = Counter()
        self._abandoned: dict[str, str] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        """On what was left undone."""
        return tuple(self._abandoned.values())

    @contextmanager
    def exploring(self, *, a_crash: bool) -> Iterator[None]:
        """Calls near a failure have their own allowance, so that shrinking cannot starve the search."""
        earlier, self._purpose = self._purpose, _NEAR_CRASHES if a_crash else _NEAR_FAILURES
        try:
            yield
        finally:
            self._purpose = earlier

    def refusal(self) -> Raised | None:
        """What the next call gets in place of an answer, once too many have died."""
        return self._refusal(
            _ALLOWANCES[self._purpose] if self._has_answered else _ALLOWANCE_WITHOUT_AN_ANSWER
        )

    def run(self, kernel: str, request: Request, binding: Binding | None = None) -> tuple[Reply, ...]:
        ask = self._ask_huge if request.tiling else self._ask
        if refusal := self.refusal():
            return (Reply(raised=refusal),)
        answer = ask(Run(kernel, request, binding))
        replies: tuple[Reply, ...] = (Reply(raised=answer),) if isinstance(answer, Raised) else answer
        self._count(replies[-1].raised)
        return replies

    def drive(self, call: Start | Call) -> Observation:
        """A crash loses the live objects, so the next call must be a `Start`."""
        # The probes that come before any sequence is judged would use up the smaller allowance.
        if isinstance(call, Start) and (refusal := self._refusal(_ALLOWANCES[self._purpose])):
            return Observation(raised=refusal)
        answer = self._ask(call)
        seen: Observation = Observation(raised=answer) if isinstance(answer, Raised) else answer
        self._count(seen.raised)
        return seen

    def _refusal(self, allowance: int) -> Raised | None:
        if self._spent[self._purpose] < allowance:
            return None
        deaths = self._deaths[self._purpose]
        note = f"{GAVE_UP} {self._purpose} after {deaths} calls had crashed, hung or taken too much memory"
        self._abandoned[self._purpose] = note
        return Raised(note, unsupported=True)

    def _ask(self, message: object) -> Any:
        seconds = self._patience()
        try:
            return self.worker.ask(message, seconds, self._memory)
        except Died as death:
            if isinstance(death, Swelled) and isinstance(message, Run) and message.request.scattered:
                return Raised(str(death).partition("\n")[0], unsupported=True)  # the span was our choice
            if isinstance(death, Hung | Swelled):
                self._spent[self._purpose] += _COST_OF_A_STALL - 1
            self._has_hung |= isinstance(death, Hung)
            cause, newline, last_words = str(death).partition("\n")
            if isinstance(death, Hung) and seconds < self._timeout:
                cause += f" (an earlier call was given the whole {self._timeout:g} s, and gave none)"
            return Raised(cause + newline + last_words, crashed=True, cause=death.cause)

    def _ask_huge(self, message: object) -> Any:
        """Such a call needs most of a machine, and wanting more is no fault."""
        memory = int(_HUGE_SHARE_OF_MEMORY * machine_memory())
        try:
            return self.worker.ask(message, _HUGE_TIMEOUTS * self._timeout, memory)
        except (Swelled, MemoryError) as death:
            return Raised(str(death).partition("\n")[0], unsupported=True)
        except Died as death:
            return Raised(str(death), crashed=True, cause=death.cause)

    def _patience(self) -> float:
        """One hang settles the verdict. The later ones only describe it, and need not be sat out."""
        if not self._has_hung:
            return self._timeout
        return min(self._timeout, max(self._timeout / 30, 4 * self.worker.slowest_answer, _LEAST_PATIENCE))

    def _count(self, raised: Raised | None) -> None:
        if raised and raised.crashed:
            self.worker.stop()
            self._deaths[self._purpose] += 1
            self._spent[self._purpose] += 1
        else:
            self._has_answered = True
