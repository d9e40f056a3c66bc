"""What an exported program is stored as. docs/formats.md describes it."""

from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from .. import tensor_files
from ..definition import Op
from ..tensor_files import CheckpointError, checksum
from ..tracing.values import ARITHMETIC, Formula, Length
from ..tracing.variable import Variable

_FORMAT = 1
_HEADER = "opproof.program"


def write(content: Mapping[str, Any], path: Path) -> None:
    """A program's checksum is a field of its content, and no file may lack it."""
    tensor_files.write({**content, "checksum": checksum(content)}, path, _HEADER, _FORMAT, summed=False)


def read(path: Path) -> dict[str, Any]:
    content, has_header = tensor_files.read(path, _HEADER, _FORMAT)
    if not has_header:
        raise CheckpointError(f"{path} holds tensors but no program; impl.load reads checkpoints")
    if content.pop("checksum", None) != checksum(content):
        raise CheckpointError(f"{path} is damaged: its content does not match its checksum")
    return content


def is_for_inference(op: Op) -> bool:
    """A kernel trusts its operands, so only an op that checks them may come from a file."""
    updates_state = op.writes or op.name in ("check_finite_and_unscale", "clip_by_global_norm")
    return op.check is not None and not updates_state and not op.name.endswith("_backward")


def stored_attribute(attribute: Any) -> Any:
    match attribute.item() if isinstance(attribute, np.generic) else attribute:
        case Length(value, axis):
            return {"size of": value.name, "axis": axis}
        case Formula(symbol, left, right):
            return {"formula": stored_attribute((symbol, left, right))}
        case tuple() | list() as members:
            return [stored_attribute(member) for member in members]
        case None | bool() | int() | float() | str() as scalar:
            return scalar
    raise TypeError(f"an attribute of type {type(attribute).__name__} cannot be exported")


def restored_attribute(stored: Any, variables: Mapping[str, Variable]) -> Any:
    match stored:
        case {"size of": str(name), "axis": int(axis)} if axis in range(variables[name].ndim):
            return Length(variables[name]._value, axis)
        case {"formula": [str(symbol), *terms]} if symbol in ARITHMETIC:
            left, right = restored_attribute(terms, variables)
            if all(isinstance(term, Real | Length | Formula) for term in (left, right)):
                return Formula(symbol, left, right)
        case list():
            return tuple(restored_attribute(member, variables) for member in stored)
        case None | bool() | int() | float() | str():
            return stored
    raise ValueError(f"{stored!r} is no attribute")
