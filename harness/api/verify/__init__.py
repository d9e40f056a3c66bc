"""`opproof verify`: problems and solutions of KernelBench, FlashInfer-Bench and SOL-ExecBench."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing import active_children, get_context
from pathlib import Path

from ...core.errors import UsageError
from ...core.result import Report, Result
from ...engine.search import unsupported
from ...engine.subject import Subject
from ...places.lookup import backend_classes
from .folders import pairs_in
from .problem import LABEL, Pair, Request

Done = Callable[[str, int], None]  # hears the name of each pair as it ends, and how many there are


def verify_pair(problem: Path, solution: Path, request: Request) -> Report:
    name = problem.absolute().parent.name if problem.stem == "definition" else problem.stem
    return Report(tuple(_verified(Pair(name, problem, solution), request)), request.seed, request.effort)


def verify_folders(
    problems: Path, solutions: Path, request: Request, workers: int, done: Done
) -> tuple[Report, list[str]]:
    """With why some pairs could not be checked. Those have rows too. An interruption keeps what is done."""
    _require_pytorch()
    pairs, alone = pairs_in(problems, solutions)
    found: dict[Pair, list[Result] | str] = {}
    with suppress(KeyboardInterrupt):
        _in_processes(pairs, request, workers, found, done)
    refused = [*((pair.name, why) for pair, why in found.items() if isinstance(why, str)), *alone]
    dtype = next(iter(request.dtypes), "float32")
    results = [
        result for pair in pairs if not isinstance(each := found.get(pair, ""), str) for result in each
    ]
    results += [
        unsupported(Subject(name=name, dtype=dtype, label=LABEL, arrays="torch"), why)
        for name, why in refused
    ]
    missing = tuple((LABEL, pair.name, dtype) for pair in pairs if pair not in found)
    report = Report(tuple(results), request.seed, request.effort, missing)
    return report, [why if why.startswith(str(problems)) else f"{name}: {why}" for name, why in refused]


def _in_processes(
    pairs: Sequence[Pair], request: Request, workers: int, found: dict[Pair, list[Result] | str], done: Done
) -> None:
    """A pool of one for each worker, so that a problem which ends its process takes no other with it."""
    if workers > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // workers, 1)))
    waiting, running = list(pairs)[::-1], dict[Future[list[Result]], tuple[Pair, ProcessPoolExecutor]]()
    idle = [ProcessPoolExecutor(1, get_context("spawn")) for _ in range(min(workers, len(pairs)))]
    done("starting", len(pairs))
    try:
        while waiting or running:
            while waiting and idle:
                pair, pool = waiting.pop(), idle.pop()
                running[pool.submit(_verified, pair, request)] = pair, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pair, pool = running.pop(future)
                try:
                    found[pair] = future.result()
                except BrokenProcessPool:
                    found[pair], pool = (
                        "its reference ended the process",
                        ProcessPoolExecutor(1, get_context("spawn")),
                    )
                except (UsageError, MemoryError) as error:
                    found[pair] = str(error)
                except Exception as error:
                    found[pair] = f"opproof itself failed, which says nothing of the solution: {error!r}"
                idle.append(pool)
                done(pair.name, len(pairs))
    finally:
        for process in active_children() if running else ():
            process.terminate()
        for pool in (*idle, *(pool for _, pool in running.values())):
            pool.shutdown(cancel_futures=True)


def _verified(pair: Pair, request: Request) -> list[Result]:
    _require_pytorch()
    from .pair import verified

    return verified(pair, request)


def _require_pytorch() -> None:
    if why := backend_classes()["torch"].why_unavailable("cpu"):
        raise UsageError(f"verify needs PyTorch: {why}")
