"""A model's distinct calls, in the catalogue's terms, and the file that lists them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..core.catalogue import find_op
from ..core.choices import Picker
from ..core.errors import UsageError, require_one_of
from ..core.files import blaming, content_of, write_atomically
from ..core.formats import FORMATS
from ..core.op import Op
from .case import Space
from .sample import is_rejected

FORMAT = 1
CALL = "call"  # the one choice of an op that draws only these
_MOST_ELEMENTS = 2**28  # of one input

Number = bool | int | float | str | None


class ModelCall(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    op: str
    dtype: str
    shapes: dict[str, tuple[Annotated[int, msgspec.Meta(ge=0)], ...]]
    attrs: dict[str, Number | tuple[Number, ...]] = {}
    bounds: dict[str, Annotated[int, msgspec.Meta(gt=0)]] = {}  # of the inputs that are indices


class _File(msgspec.Struct):
    format: int
    calls: list[ModelCall]
    left_out: list[str] = []  # PyTorch's ops that the catalogue lacks


def write_calls(path: Path, calls: Iterable[ModelCall], left_out: Iterable[str]) -> None:
    """A call to a line."""
    lines = b",\n".join(dict.fromkeys(map(msgspec.json.encode, calls)))
    others = msgspec.json.encode(sorted(left_out))
    write_atomically(path, b'{"format": %d, "calls": [\n%b\n], "left_out": %b}\n' % (FORMAT, lines, others))


def read_calls(path: Path) -> list[ModelCall]:
    with blaming(str(path)):
        try:
            file = msgspec.json.decode(content_of(path).decode("utf-8-sig"), type=_File)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise UsageError(f"it is no list of calls: {error}") from error
        if file.format != FORMAT:
            raise UsageError(f"it has format {file.format}, and this release reads format {FORMAT}")
        if not file.calls:
            raise UsageError("it lists no call")
        for number, call in enumerate(file.calls, 1):
            with blaming(f"call {number}"):
                require_valid(call)
    return file.calls


def require_valid(call: ModelCall) -> None:
    op = find_op(call.op)
    require_one_of("dtype", call.dtype, FORMATS)
    for name, shape in call.shapes.items():
        require_one_of(f"input of {op.name}", name, op.inputs)
        if math.prod(shape) > _MOST_ELEMENTS:
            raise UsageError(f"{name} has more elements than the limit of {_MOST_ELEMENTS:,}")
    if is_rejected(op, Space(with_only(op, [call]), call.dtype).case({})):
        raise UsageError(f"{op.name} does not take these shapes and attributes")


def with_only(op: Op, calls: Sequence[ModelCall]) -> Op:
    """The smallest is the plain one."""
    distinct = {repr((call.shapes, call.attrs)): call for call in calls}.values()
    in_order = sorted(distinct, key=lambda call: sum(map(math.prod, call.shapes.values())))

    def draw(pick: Picker) -> dict[str, Any]:
        call = in_order[pick.one_of(CALL, *range(len(in_order)))]
        indices = {
            name: pick.indices(call.shapes.get(name, ()), bound) for name, bound in call.bounds.items()
        }
        return {**call.shapes, **indices, **call.attrs}

    return replace(op, draw=draw, invalid={}, models={}, large={})
