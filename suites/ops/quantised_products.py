from functools import partial
from typing import Any

from opproof import reference
from opproof.harness import Op, Picker
from opproof.reference.quantisation import MX_BLOCK

from .quantisation import FP8, MX, SCALES


def _sizes(pick: Picker, depth: int = 6) -> tuple[int, int, int]:
    return pick.size("M", 3), pick.size("N", 6, least=1), pick.size("K", depth, least=1)


def _scaled(pick: Picker) -> dict[str, Any]:
    (m, n, k), block = _sizes(pick), None
    left, right = pick.one_of(
        "formats", (FP8[0],) * 2, (FP8[1], FP8[0]), (FP8[2],) * 2, (FP8[3], FP8[2]), ("int8",) * 2
    )
    scaling = pick.one_of("scaling", "by row", "by tensor", "by block of 4", "by block of 128")
    scales: Any = ((m, 1), (1, n)) if scaling == "by row" else ((), ())
    if scaling.startswith("by block"):
        block = int(scaling.split()[-1])
        scales = (m, -(-k // block)), (-(-k // block), -(-n // block))
    operands = {"a": pick.quantised((m, k), left), "b": pick.quantised((k, n), right), "bias": (n,)}
    return operands | {"scale_a": scales[0], "scale_b": scales[1], "dtype": pick.dtype, "block_size": block}


def _mx(pick: Picker) -> dict[str, Any]:
    (m, n, k), dtype = _sizes(pick, 2 * MX_BLOCK), pick.one_of("format", *MX)
    blocks = -(-k // MX_BLOCK)
    operands = {
        "a": pick.quantised((m, blocks * MX_BLOCK), dtype),
        "b": pick.quantised((blocks * MX_BLOCK, n), dtype),
    }
    return operands | {"scale_a": (m, blocks), "scale_b": (blocks, n), "dtype": pick.dtype}


def _int8(pick: Picker) -> dict[str, Any]:
    m, n, k = _sizes(pick)
    return {"a": (m, k), "b": (k, n)}


def _int4(pick: Picker) -> dict[str, Any]:
    (m, n, k), size = _sizes(pick, 12), pick.one_of("group_size", 4, 32, 128)
    groups = -(-k // size)
    return {
        "x": (m, groups * size),
        "weight": (n, groups * size // 2),
        **dict.fromkeys(("scale", "zero_point"), (n, groups)),
        "group_size": size,
    }


_product = partial(Op, differentiable=(), models={"Llama, projection": {"M": 16, "K": 4096, "N": 1024}})
_OPERANDS, _BOTH_SCALES = dict.fromkeys("ab", "quantised"), ("scale_a", "scale_b")

OPS = (
    _product(
        reference.scaled_matmul,
        _scaled,
        roles=_OPERANDS | dict.fromkeys(_BOTH_SCALES, "accumulator"),
        domains=dict.fromkeys(_BOTH_SCALES, SCALES),
    ),
    _product(
        reference.mx_matmul,
        _mx,
        roles=_OPERANDS | dict.fromkeys(_BOTH_SCALES, "float8_e8m0fnu"),
        domains=dict.fromkeys(_BOTH_SCALES, (2.0**-40, 2.0**40)),
    ),
    _product(
        reference.int8_matmul,
        _int8,
        roles={"a": "int8", "b": "int8", "y": "int32"},
        invalid={"inner sizes that differ": {"a": (3, 4)}},
    ),
    _product(
        reference.int4_matmul,
        _int4,
        roles={"weight": "uint8"},
        domains={"scale": SCALES, "zero_point": (0, 15)},
    ),
)
