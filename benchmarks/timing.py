"""How every benchmark measures: the contestants take turns, and each reports its fastest repeat."""

import math
import os
import time
import timeit
from collections.abc import Callable, Sequence

Call = Callable[[], object]
clock = time.perf_counter


def use_cores(count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def use_threads(count: int) -> None:
    """Before any library is imported. XLA has no setting but the cores that it finds."""
    use_cores(count)
    for variable in ("OPPROOF_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(count)


def fastest(calls: Sequence[Call], turns: int = 4, repeats: int = 8) -> list[float]:
    """In seconds. A turn has several repeats, because a library's idle threads spin after its turn ends."""
    best = [math.inf] * len(calls)
    for _ in range(turns):
        for position, call in enumerate(calls):
            best[position] = min(best[position], *timeit.repeat(call, timer=clock, number=1, repeat=repeats))
    return best


def show(what: str, ours: float, peer: str, theirs: float, unit: str = "ms") -> None:
    """A ratio below 1 means that ours takes less."""
    scale = {"s": 1, "ms": 1e3, "MB": 1e-6}[unit]
    amounts = f"{ours * scale:9.2f} {unit:2}  beside {theirs * scale:9.2f} {unit:2}"
    print(f"{what:52}{amounts}  ratio {ours / theirs:6.3g}  {peer}", flush=True)
