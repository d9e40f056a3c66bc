"""`opproof optest`: files written for Paddle's own `op_test`. They run in workers, a test at a time."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from ...core.errors import UsageError
from ...core.finding import Finding, Outcome
from ...core.result import Report, Result
from ...core.seam import Raised
from ...engine.search import unsupported
from ...places.isolation import timeout
from ...places.lookup import backend_classes
from ...places.process import SECONDS_TO_START, Died, Process
from ...places.wire import Invoke, OwnError
from ...places.worker import memory_limit
from .results import NO_DTYPE, Test, result_of

Done = Callable[[str, int], None]  # hears the name of each file as it ends, and how many there are


def run_files(paths: Sequence[Path], place: str, workers: int, done: Done) -> tuple[Report, list[str]]:
    """With why some files or tests could not run. Those have rows too. An interruption keeps what is done."""
    if not (place.startswith("paddle:") and place.removeprefix("paddle:")):
        raise UsageError(
            f"these tests run on one of Paddle's devices, as in paddle:cpu, and not on {place!r}"
        )
    if why := backend_classes()["paddle"].why_unavailable("cpu"):
        raise UsageError(f"optest needs Paddle: {why}")
    if workers > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // workers, 1)))
    run = _Run(_files(paths), place, memory_limit() // workers, done)
    with ThreadPoolExecutor(workers) as pool:
        try:
            with suppress(KeyboardInterrupt):
                for lane in [pool.submit(run.work) for _ in range(min(workers, len(run.files)))]:
                    lane.result()
        finally:
            run.is_over.set()
    results = [result for name in run.files for result in run.results.get(name, ())]
    if not (results or run.pending):
        raise UsageError("nothing to check: these files hold no unittest tests")
    missing = tuple((place, name, NO_DTYPE) for name in sorted(run.pending))
    return Report(tuple(results), missing=missing), sorted(run.problems)


def _files(paths: Sequence[Path]) -> dict[str, Path]:
    """By names that tell them apart."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not (path.is_dir() or (path.is_file() and path.suffix == ".py")):
            raise UsageError(f"cannot read {path}: it is neither a .py file nor a folder")
        if not (inside := sorted(path.rglob("test*.py")) if path.is_dir() else [path]):
            raise UsageError(f"{path} holds no file whose name is like test*.py")
        found |= {file.resolve(): file for file in inside}
    root = os.path.commonpath([file.parent for file in found])
    return {file.relative_to(root).as_posix(): given for file, given in found.items()}


class _Run:
    def __init__(self, files: dict[str, Path], place: str, memory: int, done: Done) -> None:
        self.files, self._place, self._memory, self._done = files, place, memory, done
        self.results: dict[str, list[Result]] = {}
        self.pending, self.problems, self.is_over = set(files), list[str](), threading.Event()
        self._waiting = SimpleQueue[str]()
        for name in files:
            self._waiting.put(name)
        done("starting", len(files))

    def work(self) -> None:
        worker = _Worker(self._place, self._memory)
        try:
            with suppress(Empty):
                while not self.is_over.is_set():
                    results = self.results[name := self._waiting.get_nowait()] = []
                    results.extend(self._file(worker, name))
                    self._done(name, len(self.files))
        finally:
            worker.stop()

    def _file(self, worker: "_Worker", name: str) -> Iterator[Result]:
        whole = Test(self._place, str(self.files[name]), name)
        worker.start()
        try:
            tests = [whole._replace(name=f"{name}::{each}") for each in worker.load(whole.path)]
        except (Died, UsageError) as error:
            tests = []
            yield self._not_run(whole, f"it cannot be imported: {error}")
        self.pending |= {test.name for test in tests}
        self.pending.remove(name)
        for index, test in enumerate(tests):
            if self.is_over.is_set():
                return
            try:
                yield worker.run(test, index)
            except Died as death:
                crash = Finding.of_raised(Raised(str(death), crashed=True, cause=death.cause), "")
                yield result_of(test, NO_DTYPE, [Outcome(findings=(crash,))])
            except UsageError as error:
                yield self._not_run(test, str(error))
            self.pending.discard(test.name)

    def _not_run(self, test: Test, why: str) -> Result:
        self.problems.append(f"{test.name}: {why}")
        return unsupported(test.subject(NO_DTYPE), why)


class _Worker:
    """After a crash it starts again, and imports the file anew."""

    def __init__(self, place: str, memory: int) -> None:
        self._place, self._memory = place, memory
        self._process: Process | None = None

    def start(self) -> None:
        if not self._process:
            self._process = Process(None, ())
            try:
                self._ask("start", self._place, seconds=SECONDS_TO_START)
            except (Died, UsageError) as error:
                self.stop()
                raise UsageError(f"cannot run on {self._place}: {error}") from error

    def load(self, path: str) -> list[str]:
        self.start()
        return list(self._ask("load", path, seconds=timeout()))

    def run(self, test: Test, index: int) -> Result:
        if not self._process:
            self.load(test.path)
        result: Result = self._ask("run", test, index, seconds=timeout())
        return result

    def stop(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None

    def _ask(self, function: str, *arguments: Any, seconds: float) -> Any:
        assert self._process
        try:
            answer = self._process.ask(
                Invoke(f"{__name__}.session:{function}", arguments), seconds, self._memory
            )
        except Died:
            self._process = None
            raise
        if isinstance(answer, OwnError):
            blame = "" if answer.is_refusal else "opproof itself failed, which says nothing of the kernel: "
            raise UsageError(f"{blame}{answer.message}")
        return answer
