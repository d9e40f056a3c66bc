"""Where the size of a call was our choice, a lack of memory is no fault of the kernel."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_MEMORY = re.compile("out ?of ?memory|alloc(ate)? memory|bad_alloc|RESOURCE_?EXHAUSTED", re.IGNORECASE)


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(f"{type(error).__name__}: {error}"))


@contextmanager
def growing_by_at_most(size: int) -> Iterator[None]:
    """On Linux a larger allocation then fails at once, and does not fill the machine first."""
    status = Path("/proc/self/status")
    held = sys.platform == "linux" and status.exists() and re.search(rb"VmData:\s*(\d+)", status.read_bytes())
    if not held:
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = 1024 * int(held[1]) + size
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(soft, limit), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
