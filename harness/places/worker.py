"""A place in a process of its own, so that a crash in a framework costs one case and not the run."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection
from functools import cache
from typing import IO, Any, TypeVar

from ..errors import UsageError
from .calls import Call, Observation, Start
from .driver import Driver
from .lookup import open_place
from .runner import Runner
from .seam import Raised, Reply, Request

_SECONDS_TO_EXIT = 5
_LAUNCHES = "launches"

Answer = TypeVar("Answer")


class Worker:
    """Starts on first use, and again after a crash. The process ends when its input closes."""

    def __init__(self, place: str) -> None:
        self.place = place
        self._process: subprocess.Popen[bytes] | None = None
        self._kernel_names: list[str] = []

    def kernel_names(self) -> list[str]:
        self._running()
        return self._kernel_names

    def run(self, kernel: str, request: Request) -> tuple[Reply, ...]:
        replies: tuple[Reply, ...] = self._ask((kernel, request), lambda crash: (Reply(raised=crash),))
        self._stop_after(replies[-1].raised)
        return replies

    def drive(self, call: Start | Call) -> Observation:
        """A crash loses the live objects, so the next call must be a `Start`."""
        seen = self._ask(call, lambda crash: Observation(raised=crash))
        self._stop_after(seen.raised)
        return seen

    def take_launches(self) -> tuple[str, ...]:
        return self._ask(_LAUNCHES, lambda crash: ())

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def _ask(self, message: object, crashed: Callable[[Raised], Answer]) -> Answer:
        requests, replies = self._running()
        try:
            _send(message, requests)
            answer: Answer | Raised = pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            return crashed(Raised(_cause_of_death(self.stop()), crashed=True))
        except BaseException:
            # An answer left in the pipe would be taken for that of the next call.
            self.stop()
            raise
        return crashed(answer) if isinstance(answer, Raised) else answer

    def _stop_after(self, raised: Raised | None) -> None:
        if raised and raised.crashed:
            self.stop()

    def stop(self) -> int:
        """Returns the exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        try:
            process.communicate(timeout=_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            process.kill()
        return process.wait()

    def _running(self) -> tuple[IO[bytes], IO[bytes]]:
        starting = self._process is None
        if self._process is None:
            # -P keeps the current folder off the path, where a user's files could shadow a framework's.
            command = [sys.executable, "-P", "-m", __name__, self.place]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        if starting:
            greeting: list[str] | str = "its process ended at once"
            with contextlib.suppress(EOFError):
                greeting = pickle.load(replies)
            if isinstance(greeting, str):
                self.stop()
                raise UsageError(f"cannot start {self.place}: {greeting}")
            self._kernel_names = greeting
        return requests, replies


_workers: dict[str, Worker] = {}


def running_worker(place: str) -> Worker | None:
    return _workers[place] if place in _workers and _workers[place].is_running else None


def worker_for(place: str, beside: Collection[str] = ()) -> Worker:
    """No other process runs but those of `beside`, since a framework may hold a lot of memory."""
    for worker in _workers.values():
        if worker.place not in (place, *beside):
            worker.stop()
    if place not in _workers:
        _workers[place] = Worker(place)
        atexit.register(_workers[place].stop)
    return _workers[place]


def _cause_of_death(status: int) -> str:
    return signal.strsignal(-status) or f"signal {-status}" if status < 0 else f"exit status {status}"


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve(place: str) -> None:
    # Whatever a kernel prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Empty and invalid calls are made on purpose.
    warnings.simplefilter("ignore")
    try:
        backend = open_place(place)
        kernels = backend.kernels()
    except Exception as error:
        _send(f"{type(error).__name__}: {error}", replies)
        return
    _send(list(kernels), replies)
    driver = cache(lambda: Driver(backend.open_training()))

    def answer(message: Any) -> Any:
        if isinstance(message, Start | Call):
            return driver()(message)
        if message == _LAUNCHES:
            return backend.take_launches()
        kernel, request = message
        return Runner(backend, kernels[kernel])(request)

    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            message = pickle.load(sys.stdin.buffer)
            try:
                answered = answer(message)
            except Exception as error:
                # Not even the operands could be moved.
                answered = Raised(f"{type(error).__name__}: {error}", crashed=True)
            _send(answered, replies)


if __name__ == "__main__":
    _serve(sys.argv[1])
