import itertools
import math
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import ANY_RANK, AXIS_OUT_OF_RANGE, LONG_LISTS, along_an_axis, ending_in, shaped

_LIST = tuple(f"x{i}" for i in range(max(LONG_LISTS)))
_HEADS = {"GPT-2, heads": shaped("x", 1, 1024, 12, 64), "Llama, heads": shaped("x", 1, 256, 32, 128)}


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return tuple(length if i == axis % len(shape) else size for i, size in enumerate(shape))


def _reshape(pick: Picker) -> dict[str, Any]:
    x = pick.shape("x", ranks=ANY_RANK)
    targets = {
        "reversed": x[::-1],
        "flat": (math.prod(x),),
        "leading axes merged": (math.prod(x[:-1]), *x[-1:]),
        "with ones": (1, *x, 1),
        "one size inferred": (*x[-1:], -1) if math.prod(x) else x,
    }
    return {"x": x, "shape": targets[pick.one_of("target", *targets)]}


def _transpose(pick: Picker) -> dict[str, Any]:
    x = pick.shape("x", ranks=(*ANY_RANK, 5))
    own = tuple(range(len(x)))
    swaps = [own[:i] + own[i : i + 2][::-1] + own[i + 2 :] for i in range(len(x) - 1)]
    from_the_end = tuple(axis - len(x) for axis in own[-1:] + own[:-1])
    return {"x": x, "axes": pick.one_of("axes", own[1:] + own[:1], own, own[::-1], from_the_end, *swaps)}


def _concat(pick: Picker) -> dict[str, Any]:
    others = [
        pick.size(f"length of {name}", 2 + i % 7)
        for i, name in enumerate(_LIST[1 : pick.one_of("count", 3, 1, 2, 4)])
    ]
    first, axis = along_an_axis(pick).values()
    shapes = [first, *(_with_length(first, axis, length) for length in others)]
    return dict(zip(_LIST, shapes, strict=False)) | {"axis": axis}


def _expand(pick: Picker) -> dict[str, Any]:
    shape = pick.shape("x", ranks=(3, 1, 2, 4))
    sources = {
        "every other axis": tuple(size if (len(shape) - i) % 2 else 1 for i, size in enumerate(shape)),
        "the last axis": (*shape[:-1], 1),
        "new axes": shape[-1:],
        "every axis": (),
        "no axis": shape,
    }
    x = sources[pick.one_of("repeated along", *sources)]
    if pick.one_of("kept axes as -1", False, True):
        pairs = itertools.zip_longest(shape[::-1], x[::-1])
        shape = tuple(-1 if size == own else size for size, own in pairs)[::-1]
    return {"x": x, "shape": shape}


def _slice(pick: Picker) -> dict[str, Any]:
    start, stop = pick.one_of("start", 1, None, -2, -(10**6)), pick.one_of("stop", None, -1, 2, 10**6, 0)
    (x, axis), step = along_an_axis(pick).values(), pick.one_of("step", 2, 1, 3)
    # The axis grows with a large start, stop or step, which would otherwise leave one element or all.
    ends = [abs(end) for end in (start, stop) if end and 2 < abs(end) < 10**6]
    x = _with_length(x, axis, x[axis] * (step if step > 3 else 1) + sum(ends))
    return {"x": x, "axis": axis, "start": start, "stop": stop, "step": step}


def _gather(pick: Picker) -> dict[str, Any]:
    count = pick.size("indices along the axis", 7)
    x, axis = along_an_axis(pick).values()
    x = _with_length(x, axis, max(x[axis], 1))
    others = tuple(size - (size > 1) for size in x) if pick.one_of("index is smaller", False, True) else x
    return {"x": x, "index": pick.indices(_with_length(others, axis, count), x[axis]), "axis": axis}


def _scatter_add(pick: Picker) -> dict[str, Any]:
    call = _gather(pick)
    return call | {"source": call["index"].shape}


def _embedding(pick: Picker) -> dict[str, Any]:
    indices, rows = pick.shape("indices", ranks=(2, 0, 1, 3)), pick.size("rows", 7, least=1)
    return {"weight": (rows, pick.size("features", 4)), "indices": pick.indices(indices, rows)}


_BAD_INDEX: dict[str, Any] = {
    **AXIS_OUT_OF_RANGE,
    "an index equal to the size": {"index": ending_in(5, 2, 3, 7)},
}
_LABELS = {"GPT-2, labels": {**shaped("x", 64, 50257), "indices along the axis": 1}}

OPS = (
    Op(reference.reshape, _reshape, invalid={"another number of elements": {"shape": (4, 8)}}, models=_HEADS),
    Op(reference.transpose, _transpose, invalid={"an axis named twice": {"axes": (0, 1, 1)}}, models=_HEADS),
    Op(
        reference.concat,
        _concat,
        inputs=_LIST,
        large={"count": LONG_LISTS},
        invalid={**AXIS_OUT_OF_RANGE, "sizes that differ off the axis": {"x1": (2, 2, 2)}},
        models={
            "Llama, cached keys": {**shaped("x", 1, 32, 256, 128), "axis": 2, "count": 2, "length of x1": 1}
        },
    ),
    Op(reference.expand, _expand, invalid={"an axis that is not 1": {"x": (2, 2, 5)}}, models=_HEADS),
    Op(
        reference.slice,
        _slice,
        invalid={**AXIS_OUT_OF_RANGE, "a step of 0": {"step": 0}},
        models=_HEADS,
        large={"start": (259, -300, 16), "stop": (1031, -33, 64), "step": (257, 17, 8)},
    ),
    Op(reference.gather, _gather, roles={"index": "index"}, invalid=_BAD_INDEX, models=_LABELS),
    Op(reference.scatter_add, _scatter_add, roles={"index": "index"}, invalid=_BAD_INDEX, models=_LABELS),
    Op(
        reference.embedding,
        _embedding,
        roles={"indices": "index"},
        invalid={"an index equal to the number of rows": {"indices": ending_in(7, 3, 5)}},
        models={"GPT-2, positions": {**shaped("indices", 4, 1024), "rows": 1024, "features": 768}},
    ),
)
