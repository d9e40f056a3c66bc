"""`check_grad`: against the test's own gradients, or central differences of the op on the CPU."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from ...checks.compare import findings_in
from ...core.finding import Comparison, Outcome
from ...core.formats import Array, cast, name_of
from ...core.seam import GRADIENT, Buffer
from ...oracle.verdict import Expected
from ...places.backend import as_tuple
from ..optest import tolerances
from ..optest.differences import Slopes, against_slopes, measure
from . import reference
from .call import Arrays, OpCall, Refused, is_float, real
from .outputs import far_off, held_to
from .results import CHECKS_NOTHING

# By dtype, Paddle's least relative error, and the size below which it takes that error as absolute.
_LEAST, _SMALL, _SMALL_IN_OTHERS = {"float16": 1e-3, "bfloat16": 1e-2}, {"bfloat16": 1e-2}, 1e-3


@dataclass(frozen=True)
class Request:
    checked: Sequence[str]
    outputs: Sequence[str]
    frozen: Collection[str]
    step: float = 0.0
    limit: float = 0.0
    stated: Sequence[Any] | None = None
    cotangents: Any = None


def check(call: OpCall, request: Request) -> Outcome:
    forward = call.outputs()
    for names, known in ((request.checked, call.inputs), (request.outputs, forward)):
        if absent := [name for name in names if name not in known]:
            raise Refused(KeyError(f"check_grad names {absent[0]}, which this call of {call.op_type} lacks"))
    forward = {name: forward[name] for name in request.outputs if is_float(forward[name])}
    checked = [name for name in request.checked if is_float(call.inputs[name])]
    if not (checked and forward):
        return Outcome(lacking=(f"{CHECKS_NOTHING}: integers have no gradient",))
    limit = max(request.limit, _LEAST.get(call.dtype, 0))
    found, doubted = dict[str, Comparison](), set(checked)
    usual = as_in_paddle(call, request) if request.stated else {}
    for name, given in zip(request.checked, request.stated or (), strict=False):
        found[name], says_little = against_stated(name, usual[name], given, limit)
        # Paddle's limit is absolute for small gradients, and those of a mean are small.
        doubted -= set() if says_little else {name}

    random = np.random.default_rng(0)
    cotangents = {k: cast(random.uniform(0.5, 1.5, y.shape), name_of(y.dtype)) for k, y in forward.items()}
    gradients, lacking = _gradients(call, request, cotangents), []
    for name in () if findings_in(found.values()) else sorted(doubted):
        if not (slopes := _slopes(call, name, cotangents, request.step)):
            lacking.append(
                "no differences were taken, as the CPU has no such kernel; give user_defined_grads"
            )
            continue
        got = gradients[name]
        own = tolerances.relative_slack(got, limit).ravel()
        found[name] = against_slopes(
            name, Buffer.of(got), slopes, own, 1.0, "the forward on the CPU", rounded=True
        )
        if found[name].finding:
            break
        count = len(slopes.elements)
        is_sure = slopes.uncertainty[:count] <= np.abs(slopes.values[:count]) / 100
        lacking += [far_off(f"d{name}")] * tolerances.is_far(
            got.ravel()[slopes.elements][is_sure], slopes.values[:count][is_sure]
        )
    if findings := findings_in(found.values()):
        return Outcome(tuple(found.values()), findings)
    notes = reference.on_gradients(call, cotangents, {name: gradients[name] for name in checked})
    return Outcome(tuple(found.values()), notes=tuple(notes), lacking=tuple(lacking))


def _gradients(call: OpCall, request: Request, cotangents: Arrays, place: Any = None) -> Arrays:
    """Autograd gives none where it is zero."""
    frozen = set(call.named(request.frozen, call.inputs)).difference(request.checked)
    return {name: np.zeros_like(x) for name, x in call.inputs.items()} | call.gradients(
        cotangents, frozen, place
    )


def as_in_paddle(call: OpCall, request: Request, place: Any = None) -> Arrays:
    """Those of the outputs' mean, unless the test gives cotangents."""
    forward = {name: y for name, y in call.outputs().items() if name in request.outputs and is_float(y)}
    seeds = (
        [np.full(y.shape, 1 / (len(forward) * max(y.size, 1))) for y in forward.values()]
        if request.cotangents is None
        else list(map(real, as_tuple(request.cotangents)))
    )
    pairs = zip(filter(forward.__contains__, request.outputs), seeds, strict=False)
    return _gradients(call, request, {k: cast(seed, name_of(forward[k].dtype)) for k, seed in pairs}, place)


def against_stated(name: str, got: Array, given: Any, limit: float) -> tuple[Comparison, bool]:
    """With whether that pass says little."""
    stated, small = real(given).astype(np.float64), _SMALL.get(name_of(got.dtype), _SMALL_IN_OTHERS)
    allowed = Expected(stated, limit * np.where(np.abs(stated) < small, 1, np.abs(stated)))
    comparison, is_far = held_to(GRADIENT, name, got, allowed)
    is_weak = not (comparison.finding or tolerances.has_evidence(comparison))
    return comparison.against("the test's own gradients"), is_far or is_weak


def _slopes(call: OpCall, name: str, cotangents: Arrays, step: float) -> Slopes | None:
    """The test's own step is for float32, which serves where there is no float64 kernel."""
    for dtype in ("float64", "float32"):
        wide, cpu = {k: cast(x, dtype) for k, x in call.inputs.items() if is_float(x)}, paddle.CPUPlace()

        def outputs_at(x: Array, wide: Arrays = wide, dtype: str = dtype, cpu: Any = cpu) -> list[Array]:
            outputs = call.outputs(wide | {name: cast(x, dtype)}, cpu)
            return [outputs[k] for k in cotangents]

        with suppress(Refused):
            centre = outputs_at(wide[name])
            is_wide = all(y.dtype == np.float64 for y in centre)
            slack = [tolerances.output_slack(y, name_of(y.dtype)) for y in centre]
            return measure(
                lambda x: [y.astype(np.float64) for y in outputs_at(x)],
                wide[name].astype(np.float64),
                [each.astype(np.float64) for each in cotangents.values()],
                slack,
                None if is_wide else step,
            )
    return None
