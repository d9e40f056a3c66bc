"""Writing a file so that a crash leaves the old one whole."""

import os
import tempfile
import uuid
from pathlib import Path

from .errors import UsageError


def write_atomically(path: Path, content: bytes) -> None:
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
    """A pipe or a device is written to, never replaced."""
    return path.exists() and not path.is_file()
