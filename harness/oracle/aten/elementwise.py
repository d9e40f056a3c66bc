"""ATen's elementwise ops and factories, in NumPy. Each takes its op's arguments, with tracked arrays."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import special

Rules: TypeAlias = dict[str, Callable[..., Any]]


def scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


def added(a: Any, b: Any) -> Any:
    """A kernel may start a product's accumulator from the bias or the residual."""
    a, b = sorted((a, b), key=lambda x: -x.step.terms if hasattr(x, "step") else 1)
    return a + (b.apply("start", terms=a.step.terms) if hasattr(b, "step") and a.step.terms else b)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return (a / b).apply("step", to=rounding_mode) if rounding_mode else a / b


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    return np.clip(x, min, max)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "none":
        return 0.5 * x * (1 + special.erf(x / math.sqrt(2)))
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def _softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    z = scaled(x, beta)
    return np.where(z > threshold, x, scaled(np.logaddexp(z, 0), 1 / beta))


def _elu(x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    return np.where(x > 0, scaled(x, scale), scaled(np.expm1(scaled(x, input_scale)), alpha * scale))


def _progression(lift: Callable[[Any], Any], count: int, start: Any, step: Any) -> Any:
    if all(float(number).is_integer() for number in (start, step)):
        return start + step * np.arange(count)
    return start + step * lift(np.arange(count))


def _arange(lift: Callable[[Any], Any], count: int, *bounds: Any) -> Any:
    return _progression(lift, count, bounds[0] if bounds[1:] else 0, bounds[2] if bounds[2:] else 1)


def _linspace(lift: Callable[[Any], Any], count: int, start: Any, end: Any, steps: int) -> Any:
    """Its second half is counted back from the end."""
    step = (end - start) / max(count - 1, 1)
    halves = _progression(lift, count, start, step), _progression(lift, count, end, -step)[::-1]
    return np.where(np.arange(count) < max(count // 2, 1), *halves)


# Each step of these may round to a half type.
ARITHMETIC: Rules = {
    "add": lambda a, b, alpha=1: added(a, scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: a - scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - scaled(a, alpha),
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": lambda a, b: _divide(a, b, "floor"),
    "remainder": lambda a, b: a - b * _divide(a, b, "floor"),
    "fmod": lambda a, b: a - b * _divide(a, b, "trunc"),
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": np.round,
    "logaddexp": np.logaddexp,
    "tan": np.tan,
    "atan2": np.arctan2,
    "asin": lambda x: 2 * np.arctan(x / (1 + np.sqrt((1 - x) * (1 + x)))),
    "acos": lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "asinh": lambda x: np.where(x < 0, -np.log(np.sqrt(x * x + 1) - x), np.log(np.sqrt(x * x + 1) + x)),
    "acosh": lambda x: np.log(x + np.sqrt((x - 1) * (x + 1))),
    "atanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
}
# These compute in the accumulator, and round once.
FUSED: Rules = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "reciprocal", "sin", "cos", "tanh")},
    "atan": np.arctan,
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "gelu": _gelu,
    "softplus": _softplus,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "log_sigmoid_forward": lambda x: -np.logaddexp(-x, 0),
}
# These round nothing.
EXACT: Rules = {
    "neg": np.negative,
    "abs": np.absolute,
    **dict.fromkeys(("sign", "sgn"), np.sign),
    **{
        name: getattr(np, name) for name in ("maximum", "minimum", "floor", "ceil", "trunc", "isnan", "isinf")
    },
    "relu": lambda x: _clamp(x, 0),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    "threshold": lambda x, threshold, value: np.where(x <= threshold, value, x),
    "where": np.where,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}
# Of masks. On integers, the bitwise ones are left to PyTorch.
LOGIC: Rules = {
    f"{kind}_{name}": getattr(np, f"logical_{name}")
    for kind in ("logical", "bitwise")
    for name in ("not", "and", "or", "xor")
}
# f(lift, the number of elements, *arguments). An operand gives only its shape.
FACTORIES: Rules = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), lambda *_, **__: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_, **__: 1),
    **dict.fromkeys(("full", "full_like", "new_full", "scalar_tensor"), lambda *arguments: arguments[-1]),
    **dict.fromkeys(
        ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
        lambda *_, **__: 0,
    ),
}
FACTORIES |= {"arange": _arange, "linspace": _linspace}
