"""What a framework returned or raised, as plain data."""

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
    return Raised(f"{type(error).__name__}: {error}", in_backward, backend.declines(error))
