"""The instructions that kernels need and Numba lacks.

Numba has no half types, so float16 arrives as uint16 and bfloat16 as int16. `widen` and `narrow` choose a
conversion by that type, which lets one kernel body serve every dtype.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_F32, _I32, _I16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_INFINITY = 0x7F800000
_EXPONENT_GAP = (127 - 15) << 23  # between the biases of float32 and float16


def _intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    function: Callable[..., Any] = intrinsic(typer)
    return function


@_intrinsic
def widen(typing_context: Any, stored: Any) -> Any:
    """`widen(array[i])` is that element in the accumulator type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        if stored == types.int16:
            return builder.bitcast(builder.shl(builder.zext(value, _I32), _I32(16)), _F32)
        if stored == types.uint16 and _converts_float16(context):
            return builder.fpext(builder.bitcast(value, ir.HalfType()), _F32)
        return _from_float16(builder, value) if stored == types.uint16 else value

    return _accumulator(stored)(stored), generate


@_intrinsic
def narrow(typing_context: Any, wide: Any, array: Any) -> Any:
    """`narrow(value, array)` is the nearest value that the array can store, ties to even."""
    stored = array.dtype
    if wide != _accumulator(stored):
        return None  # a float64 that strayed into a float32 kernel fails to compile, instead of slowing it

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        if stored == types.int16:
            return _to_bfloat16(builder, value)
        if stored == types.uint16 and _converts_float16(context):
            return builder.bitcast(builder.fptrunc(value, ir.HalfType()), _I16)
        return _to_float16(builder, value) if stored == types.uint16 else value

    return stored(wide, array), generate


@_intrinsic
def accumulator(typing_context: Any, number: Any, array: Any) -> Any:
    """`accumulator(number, array)` is the number in the array's accumulator type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], number, signature.return_type)

    return _accumulator(array.dtype)(number, array), generate


@_intrinsic
def pointer(typing_context: Any, address: Any, first: Any, array: Any) -> Any:
    """`pointer(address, first, array)[i]` is element first + i at the address, in the type of the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))
        return builder.gep(start, [arguments[1]])

    return types.CPointer(array.dtype)(types.int64, types.int64, array), generate


@_intrinsic
def differ_in_type(typing_context: Any, first: Any, second: Any) -> Any:
    """Whether two arrays have different dtypes. It is a constant, so a branch on it costs nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, first.dtype != second.dtype)

    return types.boolean(first, second), generate


@_intrinsic
def is_double(typing_context: Any, wide: Any) -> Any:
    """Likewise a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, wide == types.float64)

    return types.boolean(wide), generate


@_intrinsic
def add_in_any_order(typing_context: Any, total: Any, term: Any) -> Any:
    """A reduction's add, which may be vectorised. Unlike `fastmath`, it still honours NaN and infinity."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=("reassoc",))

    return total(total, total), generate


@_intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, as one instruction where the CPU has it."""
    if not a == b == c:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        function = builder.module.declare_intrinsic("llvm.fmuladd", [kind], ir.FunctionType(kind, [kind] * 3))
        return builder.call(function, arguments)

    return a(a, b, c), generate


@_intrinsic
def ordered(typing_context: Any, wide: Any) -> Any:
    """A float as an integer of the same order, or back. Only a maximum of integers vectorises."""
    bits = wide.bitwidth
    is_float = isinstance(wide, types.Float)
    result = getattr(types, f"{'int' if is_float else 'float'}{bits}")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = ir.IntType(bits)
        value = builder.bitcast(arguments[0], integer)
        below_sign = builder.lshr(builder.ashr(value, integer(bits - 1)), integer(1))
        return builder.bitcast(builder.xor(value, below_sign), context.get_value_type(result))

    return result(wide), generate


def _accumulator(stored: Any) -> Any:
    return types.float64 if stored == types.float64 else types.float32


def _converts_float16(context: Any) -> bool:
    # Without the instruction LLVM calls a runtime function that Numba does not link, and the process dies.
    triple, _cpu, features = context.codegen().magic_tuple()
    return bool(triple.startswith(("aarch64", "arm64"))) or {"+avx", "+f16c"} <= set(features.split(","))


def _to_bfloat16(builder: Any, value: Any) -> Any:
    rounded = _shift_to_nearest_even(builder, builder.bitcast(value, _I32), 16)
    # Rounding would carry some NaNs over into infinity or zero.
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, _I32(0x7FC0), rounded), _I16)


def _from_float16(builder: Any, value: Any) -> Any:
    bits = builder.zext(value, _I32)
    magnitude = builder.and_(bits, _I32(0x7FFF))
    aligned = builder.shl(magnitude, _I32(13))
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(magnitude, _F32), _F32(2.0**-24)), _I32)
    result = builder.or_(aligned, _I32(_INFINITY))
    result = _below(builder, magnitude, 0x7C00, builder.add(aligned, _I32(_EXPONENT_GAP)), result)
    result = _below(builder, magnitude, 0x0400, subnormal, result)
    sign = builder.shl(builder.xor(bits, magnitude), _I32(16))
    return builder.bitcast(builder.or_(result, sign), _F32)


def _to_float16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _I32)
    magnitude = builder.and_(bits, _I32(0x7FFFFFFF))
    normal = _shift_to_nearest_even(builder, builder.sub(magnitude, _I32(_EXPONENT_GAP)), 13)
    # An ulp of 0.5 is float16's smallest subnormal, so this add does the rounding.
    beside_half = builder.bitcast(builder.fadd(builder.bitcast(magnitude, _F32), _F32(0.5)), _I32)
    subnormal = builder.sub(beside_half, _I32(126 << 23))
    result = _below(builder, magnitude, _INFINITY + 1, _I32(0x7C00), _I32(0x7E00))
    result = _below(builder, magnitude, (127 + 16) << 23, normal, result)
    result = _below(builder, magnitude, (127 - 14) << 23, subnormal, result)
    sign = builder.lshr(builder.xor(bits, magnitude), _I32(16))
    return builder.trunc(builder.or_(result, sign), _I16)


def _shift_to_nearest_even(builder: Any, bits: Any, count: int) -> Any:
    odd = builder.and_(builder.lshr(bits, _I32(count)), _I32(1))
    return builder.lshr(builder.add(builder.add(bits, _I32((1 << count - 1) - 1)), odd), _I32(count))


def _below(builder: Any, magnitude: Any, limit: int, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.icmp_signed("<", magnitude, _I32(limit)), then, otherwise)
