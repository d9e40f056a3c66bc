"""Users' files: writing one so that a crash leaves the old one whole, and reading TOML as people type it."""

import os
import re
import tempfile
import tomllib
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from .errors import UsageError


def write_atomically(path: Path, content: bytes) -> None:
    if (descriptor := _descriptor_of(path)) is not None:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(content)
        return
    if is_stream(path):
        path.write_bytes(content)
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """To refuse a report's path before the run, not after it."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if is_stream(path):
        return
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor is written to, never replaced."""
    return path.exists() and (not path.is_file() or _descriptor_of(path) is not None)


def _descriptor_of(path: Path) -> int | None:
    """/dev/stdout may lead to a log, which has more in it than what we write."""
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", name)
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


MOST_BYTES = 4 * 2**20


@contextmanager
def blaming(source: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from error


def content_of(file: Traversable) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from error
    if len(content) > MOST_BYTES:
        raise UsageError(f"such a file may take {MOST_BYTES // 2**20} MiB")
    return content


def parsed(content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"it is not UTF-8, as TOML must be: {error}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {error}") from error


def with_plain_keys(table: Mapping[str, Any], aliases: Mapping[str, str] | None = None) -> dict[str, Any]:
    """In lower case, with underscores for dashes, and by their usual names."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        name = (aliases or {}).get(name, name)
        if name in plain:
            raise UsageError(f"{name} is given twice, in different letter case or spelling")
        plain[name] = value
    return plain


def text_at(table: Mapping[str, Any], key: str) -> str:
    """Empty if it is not given."""
    text = table.get(key, "")
    if not isinstance(text, str) or (key in table and not text.strip()):
        raise UsageError(f"{key} must be a string that is not empty, not {text!r}")
    return text.strip()


def texts_at(table: Mapping[str, Any], key: str) -> list[str]:
    """One string stands for a list of one."""
    given = table.get(key, [])
    texts = given if isinstance(given, list) else [given]
    if (key in table and not texts) or not all(isinstance(text, str) and text.strip() for text in texts):
        raise UsageError(f"{key} must be a name or a list of names, not {given!r}")
    return [text.strip() for text in texts]


def words_at(table: Mapping[str, Any], key: str) -> list[str]:
    return [" ".join(text.lower().split()) for text in texts_at(table, key)]
