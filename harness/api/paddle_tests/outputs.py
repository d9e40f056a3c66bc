"""`check_output` with Paddle's tolerances."""

from collections.abc import Collection

import numpy as np
import paddle

from ...checks.compare import compare, findings_in
from ...core.finding import Comparison, Outcome
from ...core.formats import Array, is_half, name_of
from ...core.seam import OUTPUT, Buffer
from ...oracle.verdict import Expected
from ..optest import tolerances
from . import reference
from .call import OpCall, Refused, is_float
from .results import CHECKS_NOTHING, LOOSE

# The least that Paddle's check allows, whatever a test states.
_RTOL, _ATOL = {"float16": 1e-3, "bfloat16": 1e-2}, {"float16": 1e-3, "bfloat16": 1e-2}
_RTOL_OF_OTHERS, _ATOL_BETWEEN_BFLOAT16 = 1e-5, 0.03
_ONLY_A_SHAPE = "XShape"  # an output with no elements, which the old backward ops read


def check(call: OpCall, atol: float, rtol: float, skipped: Collection[str]) -> Outcome:
    left_out = {_ONLY_A_SHAPE, *call.named(skipped, call.expected)}
    wanted, got = [name for name in call.expected if name not in left_out], call.outputs()
    if not got.keys() >= set(wanted):
        got = call.intermediates() | got
    absent = [name for name in wanted if name not in got]
    notes = [f"Paddle's op has no output {name}, so that is not checked" for name in absent]
    comparisons, lacking = [], []
    for name in (name for name in wanted if name in got):
        values, least = got[name], max(atol, _ATOL.get(call.dtype, 0))
        comparison, is_far = held_to(OUTPUT, name, values, _allowed(values, call.expected[name], least, rtol))
        if comparison.finding and (wide := _in_float32(call, name, values)) is not None:
            second, is_far = held_to(OUTPUT, name, values, _allowed(values, wide, least, rtol))
            comparison = comparison if second.finding else second
            notes.append(f"{name} differs from the test's values, so it is held to the CPU's in float32")
        comparisons.append(comparison)
        lacking += [far_off(name)] * is_far
    if findings := findings_in(comparisons):
        return Outcome(tuple(comparisons), findings)
    lacking += [f"{CHECKS_NOTHING}: every output is left out"] * (not comparisons)
    notes += reference.on_outputs(call, {name: got[name] for name in wanted if name in got})
    return Outcome(tuple(comparisons), notes=tuple(notes), lacking=tuple(lacking))


def _in_float32(call: OpCall, name: str, got: Array) -> Array | None:
    """Paddle holds a half type to this, and not to the test's values. A CPU cannot vouch for itself."""
    if not is_half(call.dtype) or (is_float(got) and call.target.is_cpu_place()):
        return None
    try:
        wide = {k: x.astype(np.float32) for k, x in call.inputs.items() if is_half(name_of(x.dtype))}
        return call.outputs(wide, paddle.CPUPlace()).get(name) if wide else None
    except Refused:
        return None


def _allowed(got: Array, stated: Array, atol: float, rtol: float) -> Expected:
    # Older tests give a scalar the shape (1,), and an empty result any shape without elements.
    if got.size == stated.size and (not got.size or not got.ndim):
        stated = stated.reshape(got.shape)
    if not is_float(got):
        return tolerances.within(stated, atol, 0)
    dtype = name_of(got.dtype)
    atol = max(atol, _ATOL_BETWEEN_BFLOAT16 * (dtype == name_of(stated.dtype) == "bfloat16"))
    return tolerances.within(stated, atol, max(rtol, _RTOL.get(dtype, _RTOL_OF_OTHERS)))


def held_to(role: str, name: str, got: Array, allowed: Expected) -> tuple[Comparison, bool]:
    """With whether it passes though it is far off. A close one is evidence under any tolerance."""

    def against(expected: Expected) -> Comparison:
        return compare(role, name, Buffer.of(got), expected, (), "paddle")

    comparison = tolerances.sharpest(against, allowed, 0)
    return comparison, not comparison.finding and tolerances.is_far(got, allowed.value)


def far_off(name: str) -> str:
    return f"{LOOSE}: {name} is off by over an eighth on the whole; state a tighter one"
