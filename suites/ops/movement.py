import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import (
    ANY_RANK,
    AXIS_OUT_OF_RANGE,
    EXACT,
    INTEGERS,
    LONG_LISTS,
    activations_of_models,
    along_an_axis,
    ending_in,
    shaped,
    with_length,
)

_LIST = tuple(f"x{i}" for i in range(max(LONG_LISTS)))
_HEADS = {"GPT-2, heads": shaped("x", 1, 1024, 12, 64), "Llama, heads": shaped("x", 1, 256, 32, 128)}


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
    shapes = [first, *(with_length(first, axis, length) for length in others)]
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
    x = with_length(x, axis, x[axis] * (step if step > 3 else 1) + sum(ends))
    return {"x": x, "axis": axis, "start": start, "stop": stop, "step": step}


def _gather(pick: Picker) -> dict[str, Any]:
    count = pick.size("indices along the axis", 7)
    x, axis = along_an_axis(pick).values()
    x = with_length(x, axis, max(x[axis], 1))
    others = tuple(size - (size > 1) for size in x) if pick.one_of("index is smaller", False, True) else x
    return {"x": x, "index": pick.indices(with_length(others, axis, count), x[axis]), "axis": axis}


def _scatter_add(pick: Picker) -> dict[str, Any]:
    call = _gather(pick)
    return call | {"source": call["index"].shape}


def _embedding(pick: Picker) -> dict[str, Any]:
    indices, rows = pick.shape("indices", ranks=(2, 0, 1, 3)), pick.size("rows", 7, least=1)
    return {"weight": (rows, pick.size("features", 4)), "indices": pick.indices(indices, rows)}


def _scatter(pick: Picker) -> dict[str, Any]:
    count = pick.size("indices along the axis", 3)
    x, axis = along_an_axis(pick).values()
    x, written = with_length(x, axis, x[axis] + count), with_length(x, axis, count)
    return {
        "x": x,
        "index": pick.indices(written, x[axis], distinct_along=axis),
        "source": written,
        "axis": axis,
    }


def _index_add(pick: Picker) -> dict[str, Any]:
    count = pick.size("indices", 7)
    x, axis = along_an_axis(pick).values()
    x = with_length(x, axis, max(x[axis], 1))
    tensors = {"x": x, "index": pick.indices((count,), x[axis]), "source": with_length(x, axis, count)}
    return tensors | {"axis": axis, "alpha": pick.one_of("alpha", 1.0, -0.3)}


def _masked_fill(pick: Picker) -> dict[str, Any]:
    x = pick.shape("x", ranks=ANY_RANK)
    masks = {"full": x, "row": x[-1:], "column": (*x[:-1], 1)[: len(x)]}
    mask = pick.booleans(masks[pick.one_of("mask", *masks)])
    return {"x": x, "mask": mask, "value": pick.one_of("value", -1.5, 0.0, -math.inf, 0.1)}


def _triangle(pick: Picker) -> dict[str, Any]:
    return {"x": pick.shape("x", ranks=(3, 2, 4)), "diagonal": pick.one_of("diagonal", 0, 1, -1, 3, -70)}


def _pad(pick: Picker) -> dict[str, Any]:
    planes = pick.size("samples", 2), pick.size("channels", 3, least=1)
    padding = pick.one_of("padding", (1, 2, 3, 0), (2, 1), (0, 0, 0, 0), (1, 0, 0, 2, 1, 1), (-1, 2, 1, -1))
    ends = list(zip(padding[::2], padding[1::2], strict=True))[::-1]
    sizes = [pick.size(f"x[{axis - len(ends)}]", 4 + axis, least=1) for axis in range(len(ends))]
    space = [max(size, 1 + max(map(abs, pair))) for size, pair in zip(sizes, ends, strict=True)]
    mode = pick.one_of("mode", "reflect", "constant", "replicate", "circular")
    value = pick.one_of("value", 0.0, -1.5) if mode == "constant" else 0.0
    return {"x": (*planes, *space), "padding": padding, "mode": mode, "value": value}


def _embedding_bag(pick: Picker) -> dict[str, Any]:
    lengths = [pick.size("first bag", 3), 0, 1, pick.size("last bag", 4)]
    rows, mode = pick.size("rows", 7, least=1), pick.one_of("mode", "sum", "mean", "max")
    return {
        "weight": (rows, pick.size("features", 4, least=1)),
        "indices": pick.indices((sum(lengths),), rows),
        "offsets": np.cumsum([0, *lengths[:-1]]),
        "sample_weights": (sum(lengths),) if mode == "sum" else None,
        "mode": mode,
    }


_BAD_INDEX: dict[str, Any] = {
    **AXIS_OUT_OF_RANGE,
    "an index equal to the size": {"index": ending_in(5, 2, 3, 7)},
}
_LABELS = {"GPT-2, labels": {**shaped("x", 64, 50257), "indices along the axis": 1}}

_move = partial(Op, exact_dtypes=EXACT)

OPS = (
    _move(
        reference.reshape, _reshape, invalid={"another number of elements": {"shape": (4, 8)}}, models=_HEADS
    ),
    _move(
        reference.transpose, _transpose, invalid={"an axis named twice": {"axes": (0, 1, 1)}}, models=_HEADS
    ),
    _move(
        reference.concat,
        _concat,
        inputs=_LIST,
        large={"count": LONG_LISTS},
        invalid={**AXIS_OUT_OF_RANGE, "sizes that differ off the axis": {"x1": (2, 2, 2)}},
        models={
            "Llama, cached keys": {**shaped("x", 1, 32, 256, 128), "axis": 2, "count": 2, "length of x1": 1}
        },
    ),
    _move(reference.expand, _expand, invalid={"an axis that is not 1": {"x": (2, 2, 5)}}, models=_HEADS),
    _move(
        reference.slice,
        _slice,
        invalid={**AXIS_OUT_OF_RANGE, "a step of 0": {"step": 0}},
        models=_HEADS,
        large={"start": (259, -300, 16), "stop": (1031, -33, 64), "step": (257, 17, 8)},
    ),
    _move(reference.gather, _gather, roles={"index": "index"}, invalid=_BAD_INDEX, models=_LABELS),
    Op(
        reference.scatter_add,
        _scatter_add,
        exact_dtypes=INTEGERS,
        roles={"index": "index"},
        invalid=_BAD_INDEX,
        models=_LABELS,
    ),
    _move(
        reference.embedding,
        _embedding,
        roles={"indices": "index"},
        invalid={"an index equal to the number of rows": {"indices": ending_in(7, 3, 5)}},
        models={"GPT-2, positions": {**shaped("indices", 4, 1024), "rows": 1024, "features": 768}},
    ),
    _move(reference.scatter, _scatter, roles={"index": "index"}, invalid=AXIS_OUT_OF_RANGE, models=_LABELS),
    Op(
        reference.index_add,
        _index_add,
        roles={"index": "index"},
        invalid={**AXIS_OUT_OF_RANGE, "an index equal to the size": {"index": ending_in(5, 7)}},
        models={"experts' outputs": {**shaped("x", 256, 1024), "axis": 0, "indices": 512}},
    ),
    Op(reference.masked_fill, _masked_fill, roles={"mask": "bool"}, models=activations_of_models()),
    *(
        _move(f, _triangle, models={"GPT-2, mask": shaped("x", 1024, 1024)})
        for f in (reference.tril, reference.triu)
    ),
    Op(
        reference.pad,
        _pad,
        invalid={"a reflection as long as the axis": {"padding": (5, 0, 0, 0)}},
        models={"a style network": {"channels": 64, "x[-2]": 64, "x[-1]": 64}},
    ),
    Op(
        reference.embedding_bag,
        _embedding_bag,
        roles={"indices": "index", "offsets": "index"},
        invalid={"an index equal to the number of rows": {"indices": ending_in(7, 8)}},
        models={"DLRM": {"rows": 10_000, "features": 128, "last bag": 100}},
    ),
)
