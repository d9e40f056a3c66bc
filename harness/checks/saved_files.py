"""Which of the files in the folder of saved failures belong to a place, or to a user's own code."""

import inspect
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import UsageError
from ..core.text import tell
from ..places.user_code import Address
from .archive import check_format, file_prefix, read_archive
from .failure import FOLDER
from .saved import FORMAT
from .subject import address_of

MOST_RETRIED = 32  # for one place, op and dtype
_GIVEN_NAME = re.compile(r"(?P<op>\w*)-[0-9a-f]{8}(?P<of_a_script>-arrays)?\.npz")


class _Label(NamedTuple):
    owner: str  # a place, or what `owner_name` gave
    op: str
    dtype: str


def owner_name(code: object, device: str) -> str:
    """A test is part of the name, so that no test depends on what another has just saved."""
    if isinstance(code, Address):
        return f"{os.path.relpath(code.file)}:{code.name} on {device}"
    named: Any = getattr(code, "func", code)
    named = named if inspect.isroutine(named) or inspect.isclass(named) else type(named)
    name = address_of(named) or f"{getattr(named, '__module__', '')}.{named.__name__}"
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    return f"{name} on {device}" + f" in {test}" * bool(test)


def saved_by(owner: str, op: str) -> dict[str, list[Path]]:
    """By dtype."""
    return {
        label.dtype: _newest(label, paths)
        for label, paths in _labelled([op]).items()
        if label[:2] == (owner, op)
    }


def saved_for(targets: Collection[tuple[str, str, str]]) -> dict[tuple[str, str, str], list[Path]]:
    """By place, op and dtype, for those that have any."""
    labelled, wanted = _labelled({op for _, op, _ in targets}), set(targets)
    return {label[:]: _newest(label, paths) for label, paths in labelled.items() if label in wanted}


def _labelled(ops: Iterable[str]) -> dict[_Label, list[tuple[int, Path]]]:
    """With the time of each. A file whose name shows that it is about another op is not opened."""
    prefixes, found = set(map(file_prefix, ops)), defaultdict(list)
    try:
        names = sorted(os.listdir(FOLDER))
    except OSError:  # a folder that cannot be used is named when a failure is to be saved in it
        return {}
    for name in names:
        given = _GIVEN_NAME.fullmatch(name)
        if not name.endswith(".npz") or (given and (given["of_a_script"] or given["op"] not in prefixes)):
            continue
        try:
            if (path := FOLDER / name).is_file():
                status = path.stat()
                label = _label_of(path, (os.getcwd(), status.st_ino, status.st_size, status.st_mtime_ns))
                found[label].append((status.st_mtime_ns, path))
        except (OSError, UsageError) as error:
            tell(f"saved failure not tried: {error}")
    return found


@lru_cache(maxsize=2**16)
def _label_of(path: Path, version: object) -> _Label:
    """`version` changes with the file."""
    return read_archive(path, None, lambda header, arrays: _label_in(header))


def _label_in(header: Mapping[str, Any]) -> _Label:
    check_format(header, FORMAT)
    place = header["label"] if header.get("is_place") else header.get("place")
    return _Label(
        str(place or header.get("owner")), str(header.get("suite") or header["op"]), str(header["dtype"])
    )


def _newest(label: _Label, dated: list[tuple[int, Path]]) -> list[Path]:
    if len(dated) > MOST_RETRIED:
        tell(
            f"{label.op} {label.dtype} has {len(dated):,} saved failures; the newest {MOST_RETRIED} are tried"
        )
    return sorted(path for _, path in sorted(dated)[-MOST_RETRIED:])
