from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker

from ._calls import AXIS_OUT_OF_RANGE, INTEGERS, along_an_axis, shaped, with_length


def _sort(pick: Picker) -> dict[str, Any]:
    return along_an_axis(pick) | {name: pick.one_of(name, False, True) for name in ("descending", "stable")}


def _count(pick: Picker, most: int) -> int:
    return min(pick.one_of("k", 2, 1, 8, 50), most)


def _topk(pick: Picker) -> dict[str, Any]:
    x, axis = along_an_axis(pick).values()
    x = with_length(x, axis, max(x[axis], 1))
    return {"x": x, "k": _count(pick, x[axis]), "axis": axis, "largest": pick.one_of("largest", True, False)}


def _logits(pick: Picker) -> tuple[int, int]:
    return pick.size("tokens", 3), pick.size("choices", 8, least=1)


def _routing(pick: Picker) -> dict[str, Any]:
    logits = _logits(pick)
    return {
        "logits": logits,
        "k": _count(pick, logits[1]),
        "renormalize": pick.one_of("renormalize", False, True),
    }


def _grouped(pick: Picker) -> dict[str, Any]:
    first, last = pick.size("first rows", 3), pick.size("last rows", 4)
    ends = np.cumsum(
        {"inside": [first, 0, 1, last], "at the ends": [0, first, last, 0]}[
            pick.one_of("empty groups", "inside", "at the ends")
        ]
    )
    outputs, inputs = pick.size("outputs", 4), pick.size("inputs", 5)
    return {"x": (int(ends[-1]), inputs), "weight": (len(ends), inputs, outputs), "ends": ends}


def _indices(outputs: Any, x: Any, *, axis: int = -1, **attrs: Any) -> Any:
    return outputs[-1].swapaxes(axis, -1)


def _no_distribution(logits: Any, **attrs: Any) -> dict[str, Any]:
    """The softmax of such a row is NaN, which kernels rank in their own ways."""
    is_open = ~np.isfinite(logits.max(axis=-1, keepdims=True))
    return dict.fromkeys(("y", "weights", "experts", "dlogits"), is_open)


_VOCABULARY = {"Llama, vocabulary": shaped("x", 4, 32000)}
_ranked = partial(
    Op,
    outputs=("values", "indices"),
    roles={"indices": "index"},
    ranking=_indices,
    exact_dtypes=INTEGERS,
    invalid=AXIS_OUT_OF_RANGE,
    models=_VOCABULARY,
)

OPS = (
    _ranked(reference.topk, _topk, invalid={**AXIS_OUT_OF_RANGE, "k past the size": {"k": 6}}),
    _ranked(reference.sort, _sort),
    _ranked(reference.argsort, _sort, outputs=("indices",), differentiable=()),
    Op(
        reference.topk_routing,
        _routing,
        outputs=("weights", "experts"),
        roles={"weights": "accumulator", "experts": "index"},
        differentiable=(),
        ranking=_indices,
        unspecified_results=_no_distribution,
        models={"DeepSeek": {"tokens": 256, "choices": 256, "k": 8}},
    ),
    Op(
        reference.grouped_matmul,
        _grouped,
        roles={"ends": "index"},
        models={"Mixtral, in part": {"first rows": 40, "last rows": 23, "inputs": 1024, "outputs": 512}},
    ),
    Op(
        reference.top_p_mask,
        lambda pick: {"logits": _logits(pick), "p": pick.one_of("p", 0.7, 0.95, 0.1)},
        differentiable=(),
        ranking=lambda outputs, logits, p: np.lexsort((-logits, outputs[0] == -np.inf)),
        unspecified_results=_no_distribution,
        models={"Llama": {"choices": 32000}},
    ),
)
