"""From the name of an op or a suite, or from a saved file, to the check that runs it."""

from collections.abc import Sequence
from pathlib import Path

from .checks.archive import kind_of
from .checks.autocast import search_autocast
from .checks.places import search_pair
from .checks.provenance import with_provenance
from .checks.replay import replay
from .checks.retried import Retried
from .checks.retrying import retry_cases
from .checks.search import search_place
from .checks.selection import AUTOCAST_SUITE, suite_names
from .checks.subject import place_subject
from .core.catalogue import find_op
from .core.errors import UsageError
from .core.result import Report, Result
from .known.lists import NOTHING_KNOWN, Known
from .places.backend import Kernel
from .places.user_code import Address
from .stateful import saved
from .stateful.doors import retry_suite, search_suite
from .stateful.replay import replay_sequence


def search_target(
    place: str, name: str, dtype: str, *, effort: str, seed: int, huge: bool, known: Known = NOTHING_KNOWN
) -> Result:
    return with_provenance(_search(place, name, dtype, effort, seed, huge, known))


def retry_target(
    place: str, name: str, dtype: str, paths: Sequence[Path], *, huge: bool, known: Known
) -> list[Retried]:
    """Those of its saved failures that still fail."""
    if not paths:
        return []
    if name in suite_names():
        retried = retry_suite(name, dtype, place, paths, known)
    else:
        subject = place_subject(find_op(name), dtype, place)
        retried = retry_cases(subject, paths, huge=huge, known=known) if subject else []
    # Or else the search would report these calls' device kernels as its own.
    with_provenance(Result(place, name, dtype, "unsupported"))
    return retried


def compare_target(
    places: tuple[str, str], name: str, dtype: str, *, effort: str, seed: int, known: Known = NOTHING_KNOWN
) -> list[Result]:
    return search_pair(find_op(name), places, dtype, effort=effort, seed=seed, known=known)


def _search(place: str, name: str, dtype: str, effort: str, seed: int, huge: bool, known: Known) -> Result:
    if name == AUTOCAST_SUITE:
        return search_autocast(place, dtype, seed=seed, known=known)
    if name in suite_names():
        return search_suite(name, dtype, place, effort=effort, seed=seed, known=known)
    return search_place(find_op(name), dtype, place, effort=effort, seed=seed, huge=huge, known=known)


def replay_file(
    path: Path,
    *,
    place: str | None = None,
    kernel: Kernel | Address | None = None,
    vjp: Kernel | Address | None = None,
) -> Report:
    if kind_of(path) != saved.KIND:
        return replay(path, place=place, kernel=kernel, vjp=vjp)
    if vjp:
        raise UsageError(f"{path} holds a sequence of calls, which has no use for --vjp")
    return replay_sequence(path, place=place, make=kernel)
