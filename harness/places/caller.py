"""One search's calls to a worker. A death becomes a reply, and the deaths are rationed so that it ends."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import isolation
from .calls import Call, Observation, Start
from .hardware import machine_memory
from .process import Died, Hung, Swelled
from .seam import Raised, Reply, Request
from .wire import Run
from .worker import Worker, memory_limit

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

    def run(self, kernel: str, request: Request) -> tuple[Reply, ...]:
        ask = self._ask_huge if request.tiling else self._ask
        if refusal := self.refusal():
            return (Reply(raised=refusal),)
        answer = ask(Run(kernel, request))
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
            if isinstance(death, Hung | Swelled):
                self._spent[self._purpose] += _COST_OF_A_STALL - 1
            self._has_hung |= isinstance(death, Hung)
            cause, newline, last_words = str(death).partition("\n")
            if isinstance(death, Hung) and seconds < self._timeout:
                cause += f" (an earlier call was given the whole {self._timeout:g} s, and gave none)"
            return Raised(cause + newline + last_words, crashed=True)

    def _ask_huge(self, message: object) -> Any:
        """Such a call needs most of a machine, and wanting more is no fault."""
        memory = int(_HUGE_SHARE_OF_MEMORY * machine_memory())
        try:
            return self.worker.ask(message, _HUGE_TIMEOUTS * self._timeout, memory)
        except Swelled as death:
            return Raised(str(death).partition("\n")[0], unsupported=True)
        except Died as death:
            return Raised(str(death), crashed=True)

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
