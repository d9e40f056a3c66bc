"""One search's calls to a worker. A death becomes a reply, and is counted so that the search can end."""

import time
from typing import Any

from . import isolation
from .calls import Call, Observation, Start
from .memory import machine_memory
from .process import Died, Hung, Swelled
from .seam import Raised, Reply, Request
from .wire import Run
from .worker import Worker, memory_limit

_HUGE_TIMEOUTS, _HUGE_SHARE_OF_MEMORY = 10, 0.9


class Caller:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._timeout, self._memory = isolation.timeout(), memory_limit()
        self._slowest, self._has_hung = 0.0, False
        self.answers = self.crashes = self.stalls = 0  # a stall is a hang or a blow-up, which take time

    def run(self, kernel: str, request: Request) -> tuple[Reply, ...]:
        answer = self._ask_huge(Run(kernel, request)) if request.tiling else self._ask(Run(kernel, request))
        replies: tuple[Reply, ...] = (Reply(raised=answer),) if isinstance(answer, Raised) else answer
        self._stop_after(replies[-1].raised)
        return replies

    def drive(self, call: Start | Call) -> Observation:
        """A crash loses the live objects, so the next call must be a `Start`."""
        answer = self._ask(call)
        seen: Observation = Observation(raised=answer) if isinstance(answer, Raised) else answer
        self._stop_after(seen.raised)
        return seen

    def _ask(self, message: object) -> Any:
        self._worker.kernel_names()  # starting is no part of a call's time
        seconds, began = self._patience(), time.monotonic()
        try:
            answer = self._worker.ask(message, seconds, self._memory)
        except Died as death:
            self.stalls += isinstance(death, Hung | Swelled)
            self._has_hung |= isinstance(death, Hung)
            cause, newline, last_words = str(death).partition("\n")
            if isinstance(death, Hung) and seconds < self._timeout:
                cause += (
                    f", a deadline cut short once a call had outlasted the timeout of {self._timeout:g} s"
                )
            return Raised(cause + newline + last_words, crashed=True)
        self._slowest = max(self._slowest, time.monotonic() - began)
        return answer

    def _ask_huge(self, message: Run) -> Any:
        """Such a call needs most of a machine, and wanting more is no fault."""
        memory = int(_HUGE_SHARE_OF_MEMORY * machine_memory())
        try:
            return self._worker.ask(message, _HUGE_TIMEOUTS * self._timeout, memory)
        except Swelled as death:
            return Raised(str(death).partition("\n")[0], unsupported=True)
        except Died as death:
            return Raised(str(death), crashed=True)

    def _patience(self) -> float:
        """One hang settles the verdict. The later ones only describe it, and need not be sat out."""
        if not self._has_hung:
            return self._timeout
        return min(self._timeout, max(self._timeout / 30, 10 * self._slowest, 1.0))

    def _stop_after(self, raised: Raised | None) -> None:
        if raised and raised.crashed:
            self.crashes += 1
            self._worker.stop()
        else:
            self.answers += 1
