"""The error for a check that cannot run, as opposed to a kernel that is wrong."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UsageError(ValueError):
    """The request is at fault. The command line prints the message alone and exits with status 2."""


class OutOfMemoryError(MemoryError):
    """The harness's own."""


@contextmanager
def own_memory(doing: str) -> Iterator[None]:
    """A kernel's MemoryError comes back as data, so one that is raised in here is opproof's."""
    try:
        yield
    except MemoryError as error:
        if isinstance(error, OutOfMemoryError):
            raise
        raise OutOfMemoryError(
            f"opproof itself ran out of memory while {doing}, which says nothing of the kernel; "
            "check a smaller call, or free some memory"
        ) from error


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `known`, with the nearest matches."""
    names = sorted(known)
    by_lower_case = {known_name.lower(): known_name for known_name in names}
    near = [
        by_lower_case[match] for match in difflib.get_close_matches(str(name).lower(), by_lower_case, n=4)
    ]
    hint = f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(names) or 'none'}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def require_one_of(kind: str, name: str, known: Iterable[str]) -> str:
    __tracebackhide__ = True
    names = list(known)
    if name not in names:
        raise unknown(kind, name, names)
    return name
