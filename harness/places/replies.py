"""What a framework returned or raised, as plain data."""

import traceback
from pathlib import Path
from typing import Any

import numpy as np

from ..dtypes import DTYPES, name_of
from .backend import Backend
from .seam import Buffer, Foreign, Raised


def fetch(backend: Backend, array: Any) -> Buffer | Foreign:
    values = backend.download(array)
    if values is None:
        return foreign(array)
    if name_of(values.dtype) not in DTYPES and values.dtype.kind not in "iufc":
        return Foreign(f"an array of {values.dtype}")
    return Buffer.of(np.asarray(values, order="C"))


def foreign(value: Any) -> Foreign:
    return Foreign(f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins."))


def raised_by(backend: Backend, error: BaseException, *, in_backward: bool = False) -> Raised:
    message = f"{type(error).__name__}: {error}"
    try:
        backend.synchronize()
    except Exception:
        # After an illegal access, a GPU serves only a new process.
        return Raised(message, in_backward, crashed=True)
    return Raised(message, in_backward, backend.declines(error), origin=_origin(error))


def _origin(error: BaseException) -> str:
    ours, origin = str(Path(__file__).parents[1]), ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if not (file.startswith((ours, "<")) or "/lib/python" in file):
            origin = f"{Path(file).name}:{line}, in {frame.f_code.co_name}"
    return origin
