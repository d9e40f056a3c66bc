"""What a test needs to know about a kernel, and how one is assembled from mixins and a skeleton."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

WIDE = ("float64", "float32")
HALF = ("float16", "bfloat16")
ALL = WIDE + HALF
IN_FLOAT32 = ("float32", *HALF)  # those whose arithmetic is float32
LATE = ("bfloat16",)  # for a bug that takes most of a search to reach, and depends on no dtype
EIGHT_BIT_EXPONENT = ("float32", "bfloat16")


@dataclass(frozen=True)
class Variant:
    """`make()` gives a fresh (kernel, vjp or None). The verdict holds in each of `dtypes`.

    `checks` lists the kinds of failure that are a correct report of a planted bug.
    """

    name: str
    op: str
    make: Callable[[], tuple[Callable, Callable | None]]
    dtypes: tuple[str, ...]
    precision: str = "strict"
    out: bool = False
    checks: tuple[str, ...] = ()


def honest(name, *parts, dtypes=ALL, precision="strict"):
    """`parts` are any mixins, then the skeleton."""
    return _assemble(name, parts, parts, dtypes=dtypes, precision=precision)


def forward_bug(name, fault, *parts, dtypes=ALL, checks=("output",)):
    """The honest `parts`, with `fault` in the kernel alone."""
    return _assemble(name, (fault, *parts), parts, dtypes=dtypes, checks=checks)


def backward_bug(name, fault, *parts, dtypes=ALL, checks=("gradient",)):
    """The honest `parts`, with `fault` in the vjp alone."""
    return _assemble(name, parts, (fault, *parts), dtypes=dtypes, checks=checks)


def with_faults(op, kernel, *, ways=(), faults=(), dtypes=ALL, fault_dtypes=("float32", "bfloat16")):
    """The honest and the planted variants of `kernel(how, *inputs, **attrs)`, where `how` names one."""

    def variant(how, **fields):
        return Variant(f"{op}-{how}", op, lambda: (partial(kernel, how), None), **fields)

    planted = [variant(how, dtypes=fault_dtypes, checks=("output", "state")) for how in faults]
    return [variant(how, dtypes=dtypes) for how in ("plain", *ways)], planted


def joined(*pairs):
    return [[variant for pair in pairs for variant in pair[side]] for side in range(2)]


def computed(x):
    """In the type that a kernel computes in."""
    return x.astype(np.float64 if x.dtype == np.float64 else np.float32)


def _assemble(name, forward_parts, backward_parts, **fields):
    forward, backward = type(name, forward_parts, {}), type(name, backward_parts, {})

    def make():
        return forward().kernel, backward().vjp if hasattr(backward, "backward") else None

    return Variant(f"{forward.op}-{name}", forward.op, make, out=forward.takes_out, **fields)
