import math
from functools import partial
from typing import Any

import numpy as np

from opproof import reference
from opproof.harness import Op, Picker
from opproof.reference.quantisation import MX_BLOCK, NVFP4_BLOCK, limits, peaks, spread

from ._calls import activations_of_models, along_an_axis, elementwise, shaped

FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
MX = (*FP8[:2], "float4_e2m1fn")
SCALES = (2.0**-14, 2.0**14)  # that every storage type holds, and their reciprocals too
_FORMATS = ("int8", "uint8", *FP8, "int4", "uint4", "float4_e2m1fn")


def _linear(pick: Picker) -> tuple[dict[str, Any], str]:
    """Under a scale that is a power of two, a tie is certain."""
    x, axis = along_an_axis(pick).values()
    dtype, along = (
        pick.one_of("dtype", *_FORMATS),
        (x[axis],) if pick.one_of("by channel", True, False) else (),
    )
    scale: Any = along
    if pick.one_of("scale", "powers of two", "any") != "any" and math.prod(along) < 100:
        scale = np.resize([0.5, 1, 0.25], along)
    zero_point = pick.quantised(along if "int" in dtype else np.zeros(along), dtype)
    return {"x": x, "scale": scale, "zero_point": zero_point, "axis": axis}, dtype


def _quantize(pick: Picker) -> dict[str, Any]:
    call, dtype = _linear(pick)
    return call | {"dtype": dtype}


def _dequantize(pick: Picker) -> dict[str, Any]:
    call, dtype = _linear(pick)
    return call | {"x": pick.quantised(call["x"], dtype)}


def _rows(pick: Picker, block: int = 1) -> tuple[int, ...]:
    """Of whole blocks."""
    rows, length = pick.shape("rows", ranks=(1, 2, 0)), pick.size("length", max(3 * block, 10), least=1)
    return *rows, -(-length // block) * block


def _one_for_each(x: tuple[int, ...], block: int) -> tuple[int, ...]:
    return *x[:-1], -(-x[-1] // block)


def _dynamic(pick: Picker) -> dict[str, Any]:
    return {
        "x": _rows(pick),
        "dtype": pick.one_of("dtype", FP8[0], "int8", *FP8[1:]),
        "epsilon": pick.one_of("epsilon", 1e-10, 1e-4),
    }


def _block_size(pick: Picker) -> int:
    return pick.one_of("block_size", 4, 128, 32)


def _from_blocks(pick: Picker) -> dict[str, Any]:
    x, size = _rows(pick), _block_size(pick)
    return {
        "x": pick.quantised(x, pick.one_of("format", FP8[0], "int8", *FP8[1:])),
        "scale": _one_for_each(x, size),
        "block_size": size,
    }


def _to_mx(pick: Picker) -> dict[str, Any]:
    return {
        "x": _rows(pick, MX_BLOCK),
        "dtype": pick.one_of("dtype", *MX),
        "scale_rounding": pick.one_of("scale_rounding", "floor", "ceil"),
    }


def _from_mx(pick: Picker) -> dict[str, Any]:
    x = _rows(pick, MX_BLOCK)
    return {
        "x": pick.quantised(x, pick.one_of("format", *MX)),
        "scale": _one_for_each(x, MX_BLOCK),
        "dtype": pick.dtype,
    }


def _from_nvfp4(pick: Picker) -> dict[str, Any]:
    x = _rows(pick, NVFP4_BLOCK)
    return {"x": x, "scale": _one_for_each(x, NVFP4_BLOCK), "global_scale": (), "dtype": pick.dtype}


def _without_a_peak(x: Any, size: int, least: float = 0.0, others: Any = False) -> dict[str, Any]:
    """A block that is not finite has no scale that kernels agree on, and nor has one below `least`."""
    peak = peaks(x.astype(np.float64), size)
    is_open = ~np.isfinite(peak) | (peak < least) | others
    return {"scale": is_open, "y": spread(is_open & (peak != 0), x, size)}


def _where_mx_differs(x: Any, *, dtype: str, scale_rounding: str) -> dict[str, Any]:
    """Kernels take ⌈log₂⌉ in float32, and that of a scale just above a power of two may round down to it."""
    above = 2 * np.frexp(peaks(x.astype(np.float64), MX_BLOCK) / limits(dtype)[1])[0] - 1
    is_near = (scale_rounding == "ceil") & (above > 0) & (above < 2.0**-16)
    return _without_a_peak(x, MX_BLOCK, 2.0**-110, is_near)


_ROWS = {"Llama, hidden state": {**shaped("rows", 256), "length": 4096}}
_to = partial(Op, differentiable=(), rounds=True, roles={"y": "dtype"}, models=activations_of_models())
_to_blocks = partial(_to, outputs=("y", "scale"), roles={"y": "dtype", "scale": "accumulator"}, models=_ROWS)
_from = partial(Op, differentiable=(), roles={"x": "quantised"}, domains={"scale": SCALES}, models=_ROWS)

OPS = (
    _to(
        reference.saturating_cast,
        lambda pick: elementwise(pick) | {"dtype": pick.one_of("dtype", *FP8, MX[-1], "int8", "uint8")},
    ),
    _to(
        reference.quantize,
        _quantize,
        roles={"y": "dtype", "zero_point": "quantised"},
        mixed=("scale",),
        domains={"scale": SCALES},
    ),
    _from(
        reference.dequantize,
        _dequantize,
        roles={"x": "quantised", "zero_point": "quantised"},
        models=activations_of_models(),
    ),
    _to_blocks(
        reference.quantize_per_token,
        _dynamic,
        unspecified_results=lambda x, **attrs: _without_a_peak(x, x.shape[-1]),
    ),
    _to_blocks(
        reference.quantize_per_block,
        lambda pick: _dynamic(pick) | {"block_size": _block_size(pick)},
        unspecified_results=lambda x, block_size, **attrs: _without_a_peak(x, block_size),
    ),
    _from(reference.dequantize_per_block, _from_blocks),
    _to_blocks(
        reference.mx_quantize,
        _to_mx,
        roles={"y": "dtype", "scale": "float8_e8m0fnu"},
        unspecified_results=_where_mx_differs,
    ),
    _from(reference.mx_dequantize, _from_mx, roles={"x": "quantised", "scale": "float8_e8m0fnu"}, domains={}),
    _to_blocks(
        reference.nvfp4_quantize,
        lambda pick: {"x": _rows(pick, NVFP4_BLOCK), "global_scale": ()},
        roles={"y": "float4_e2m1fn", "scale": FP8[0], "global_scale": "accumulator"},
        domains={"global_scale": SCALES},
        unspecified_results=lambda x, global_scale: _without_a_peak(
            x, NVFP4_BLOCK, 6 * global_scale * 2.0**-6
        ),
    ),
    _from(
        reference.nvfp4_dequantize,
        _from_nvfp4,
        roles={"x": "float4_e2m1fn", "scale": FP8[0], "global_scale": "accumulator"},
        domains={"scale": (0, 448), "global_scale": SCALES},
    ),
    _from(
        reference.pack_int4, lambda pick: {"x": _rows(pick, 2)}, roles={"x": "int8", "y": "uint8"}, domains={}
    ),
    _from(
        reference.unpack_int4,
        lambda pick: {"x": _rows(pick), "signed": pick.one_of("signed", True, False)},
        roles={"x": "uint8", "y": "int8"},
        domains={},
    ),
)
