"""The parent's end of one worker process: messages, with a deadline and a memory limit that are kept here."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from ..core.seam import HANG, MEMORY
from .hardware import memory_limits
from .isolation import shows_output
from .wire import LENGTH, decode, encode

SECONDS_TO_START = 180.0
_SECONDS_TO_EXIT = 5.0
_TICK = 0.05
_CHUNK = 2**20
_KEPT_BYTES, _SHOWN_LINES, _SHOWN_WIDTH = 2**14, 8, 200
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
# A native stack, as glog, c10 or a sanitizer prints it. A deep one would push its cause out of sight.
_FRAME = r"(?:^ *(?:@ +0x|frame #\d|#\d+ +0x).*\n?)"
_DEEP_STACK = re.compile(f"({_FRAME}{{3}}){_FRAME}+", re.MULTILINE)
_OURS = ("opproof", "opproof.harness", "opproof.impl", "opproof.reference", "opproof.suites")


class Died(Exception):
    """The process is gone. The message says how, and what it last printed."""

    cause = ""


class Hung(Died):
    cause = HANG


class Swelled(Died):
    cause = MEMORY


class Process:
    def __init__(self, python: str | None, lent: Iterable[str]) -> None:
        """Besides opproof, the modules in `lent` are found here if that interpreter lacks them."""
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        hidden = ("PYTHONPATH", "PYTHONHOME") if python else ()
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        arguments = (theirs.fileno(), lifeline, json.dumps([_homes(_OURS), _homes(lent)]))
        try:
            self._popen = subprocess.Popen(
                [python or sys.executable, "-u", Path(__file__).with_name("boot.py"), *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(theirs.fileno(), lifeline),
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            os.close(self._lifeline)
            raise Died(error.strerror) from error
        finally:
            theirs.close()
            os.close(lifeline)
        assert self._popen.stdout
        ours.setblocking(False)
        self._socket, self._output, self._printed = ours, self._popen.stdout, b""
        self._events = select.poll()
        self._events.register(self._output, select.POLLIN)
        self._is_printing = self._is_held = True
        self._shows_output = shows_output()
        self.gauge = Gauge(self._popen.pid)

    def ask(self, message: object, seconds: float, memory: int) -> Any:
        self._printed = b""
        try:
            return self._exchange(memoryview(encode(message)), seconds, memory)
        except (EOFError, ConnectionError):
            raise Died(self._with_last_words(_cause_of_death(self.stop()))) from None
        except Died as death:
            self.kill()
            raise type(death)(self._with_last_words(str(death))) from None
        except BaseException:
            # An answer left in the socket would be taken for that of the next call.
            self.kill()
            raise

    def stop(self) -> int:
        """It may first run its exit handlers. Returns the exit status."""
        self._close_socket()
        self._wait_for_silence()
        return self.kill()

    def kill(self) -> int:
        if self._is_held:
            self._is_held = False
            os.close(self._lifeline)
            self._close_socket()
            self._wait_for_silence()
            self._is_printing = False
            self._output.close()
            try:
                self._popen.wait(_SECONDS_TO_EXIT)
            except subprocess.TimeoutExpired:
                os.killpg(self._popen.pid, signal.SIGKILL)
        return self._popen.wait()

    def _exchange(self, unsent: memoryview, seconds: float, memory: int) -> Any:
        received, waited, last_look = bytearray(), 0.0, time.monotonic()
        while not _is_whole(received):
            self._events.register(self._socket, select.POLLOUT if unsent else select.POLLIN)
            if self._socket.fileno() in self._listen():
                if unsent:
                    unsent = unsent[self._socket.send(unsent) :]
                elif chunk := self._socket.recv(_CHUNK):
                    received += chunk
                else:
                    raise EOFError
            if (passed := time.monotonic() - last_look) >= _TICK and not _is_whole(received):
                # Time for which this process was suspended is not the worker's.
                waited, last_look = waited + min(passed, 1.0), last_look + passed
                if waited >= seconds:
                    raise Hung(f"no answer within {seconds:.3g} s")
                if self.gauge.exceeds(memory):
                    raise Swelled(f"it held more than {size_text(memory)} of memory")
        del received[: LENGTH.size]
        try:
            return decode(received)
        except MemoryError:
            raise
        except Exception as error:
            raise Died(f"its answer was garbled ({type(error).__name__}: {error})") from None

    def _listen(self) -> list[int]:
        """Waits a tick at most, and takes what the process has printed. Returns the ready descriptors."""
        ready = [descriptor for descriptor, _ in self._events.poll(_TICK * 1000)]
        if self._output.fileno() in ready:
            if printed := os.read(self._output.fileno(), _CHUNK):
                self._printed = (self._printed + printed)[-_KEPT_BYTES:]
                if self._shows_output:
                    sys.stderr.write(printed.decode(errors="replace"))
            else:
                self._is_printing = False
                self._events.unregister(self._output)
        return ready

    def _wait_for_silence(self) -> None:
        """The watchdog holds the output open until everything below it has ended."""
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while self._is_printing and time.monotonic() < deadline:
            self._listen()

    def _close_socket(self) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._events.unregister(self._socket)
        self._socket.close()

    def _with_last_words(self, cause: str) -> str:
        text = _DEEP_STACK.sub(r"\1", _UNPRINTABLE.sub("", self._printed.decode(errors="replace")))
        lines = [line.rstrip()[:_SHOWN_WIDTH] for line in text.splitlines() if line.strip()]
        return "\n".join([cause, *(f"| {line}" for line in lines[-_SHOWN_LINES:])])


def _is_whole(received: bytearray) -> bool:
    return len(received) >= LENGTH.size and len(received) - LENGTH.size >= LENGTH.unpack_from(received)[0]


def _homes(modules: Iterable[str]) -> dict[str, tuple[str | None, list[str] | None]]:
    """The file and the folders of each."""
    specs = {name: spec for name in modules if (spec := find_spec(name))}
    return {
        name: (
            spec.origin if spec.has_location else None,
            None if spec.submodule_search_locations is None else list(spec.submodule_search_locations),
        )
        for name, spec in specs.items()
    }


def _cause_of_death(status: int) -> str:
    return signal.strsignal(-status) or f"signal {-status}" if status < 0 else f"exit status {status}"


_MOST_BY_DEFAULT = 16 * 2**30
_SECONDS_BETWEEN_CENSUSES = 1.0


def machine_memory() -> int:
    return min([int(psutil.virtual_memory().total), *memory_limits()])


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
