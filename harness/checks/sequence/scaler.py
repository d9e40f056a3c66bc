"""What a loss scaler should hold, and which calls it should accept."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.catalogue import scaler_model
from ...core.finding import Comparison, Finding, Wrong
from ...core.formats import FORMATS, Array
from ...core.seam import GRADIENT, OUTPUT, STATE, Buffer
from ...known.facts import GRAD, LOSS, SCALE
from ...oracle.model import ErrorModel
from ...oracle.verdict import Expected
from ...places import calls
from ...places.calls import Call, Gradient, Held, Observation
from ..compare import compare

# Whatever the parameters' dtype, a scale may be held in float32.
_MODEL = ErrorModel(FORMATS["float32"])


class ScalerState:
    def __init__(self, settings: Mapping[str, Any], *, has_floor: bool) -> None:
        self._settings, self._has_floor = settings, has_floor
        self.scale = float(settings["init_loss_scaling"])
        self._counts = (np.zeros(1, int), np.zeros(1, int))
        # For each optimizer that has been unscaled or stepped since the last update: which, and any overflow.
        self._last: dict[int, str] = {}
        self._overflowed: dict[int, bool] = {}

    @property
    def is_between_iterations(self) -> bool:
        return not self._last

    def has_unscaled(self, optimizer: int) -> bool:
        """And not stepped yet."""
        return self._last.get(optimizer) == calls.UNSCALE

    def overflowed(self, optimizer: int) -> bool:
        return self._overflowed[optimizer]

    def out_of_order(self, call: Call) -> str | None:
        last = self._last.get(call.optimizer)
        if call.verb == calls.UNSCALE and last:
            return "unscale_ after step" if last == calls.STEP else "a second unscale_"
        return "a second step" if call.verb == last == calls.STEP else None

    def scaled(self, gradient: Gradient | None) -> Gradient | None:
        """As backward from the scaled loss would leave it. In float16 that alone may overflow."""
        return gradient and gradient.changed(lambda values: values * self.scale)

    def unscaled(self, gradient: Gradient) -> Gradient:
        """Outside float32 the scale is a power of two, so this is exact."""
        return gradient.changed(lambda values: values / self.scale)

    def record(self, call: Call, gradients: Iterable[Gradient]) -> None:
        """Only the first look at an optimizer's gradients decides whether they overflowed."""
        self._last[call.optimizer] = call.verb
        is_finite = all(np.isfinite(gradient.values.values()).all() for gradient in gradients)
        self._overflowed.setdefault(call.optimizer, not is_finite)

    def judge_scale(self, verb: str, seen: Observation) -> Comparison:
        """It moves only in an update that follows a look at some gradients."""
        expected, moves = self.scale, verb == calls.UPDATE and bool(self._last)
        if moves:
            found_inf, scale = np.array([any(self._overflowed.values())]), np.array([self.scale], np.float32)
            with np.errstate(over="ignore"):
                new, good, bad = scaler_model().update(
                    found_inf, scale, *self._counts, has_floor=self._has_floor, **self._settings
                )
            expected, self._counts, self._last, self._overflowed = float(new[0]), (good, bad), {}, {}
        like = Finding(Wrong.VALUE if moves else Wrong.CHANGED, STATE, SCALE, title="the loss scale")
        like = replace(like, when="after update" if moves else "outside an update")
        compared = _compared(like, SCALE, Buffer.of(np.array(seen.scale, np.float64)), expected)
        formulas = ("a scale that stops at 1, as with floor=True",) * (seen.scale == 1 and expected < 1)
        verdict = compared.verdict and replace(compared.verdict, blind=expected == self.scale)
        self.scale = seen.scale or self.scale
        return Comparison(SCALE, verdict, compared.finding and replace(compared.finding, formulas=formulas))

    def judge_scaled_loss(self, seen: Observation) -> Iterator[Finding]:
        (loss, *derivative), like = (
            seen.scaled_loss,
            Finding(Wrong.VALUE, OUTPUT, LOSS, title="the scaled loss"),
        )
        yield from _near(like, "loss", loss, calls.LOSS * self.scale)
        if not derivative:
            yield replace(like, kind=Wrong.DETACHED, role=GRADIENT)
        for held in derivative:
            like = replace(like, role=GRADIENT, title="the gradient of the scaled loss")
            yield from _near(like, "gradient", held, self.scale)

    def judge_unscaled(self, name: str, position: int, held: Held, unscaled: Gradient) -> Iterator[Finding]:
        like = Finding(Wrong.VALUE, GRADIENT, GRAD, title="an unscaled gradient", parameter=position)
        yield from _near(like, f"{name}.grad", held, unscaled.values.values())


def _near(like: Finding, name: str, held: Held, value: Array | float) -> Iterator[Finding]:
    """`like`, with its numbers, if `held` is not that value."""
    return filter(None, [_compared(like, name, held, value).finding])


def _compared(like: Finding, name: str, held: Held, value: Array | float) -> Comparison:
    if isinstance(held, Buffer) and held.values().size == 1 == np.size(value):
        held = Buffer.of(held.values().reshape(np.shape(value)))
    estimate = _MODEL.tensor(value, stored=False)
    expected = Expected(estimate.value, _MODEL.k * estimate.error)
    comparison = compare(like.role, like.about, held, expected, (), "dense", name)
    finding = comparison.finding and replace(
        comparison.finding,
        kind=like.kind,
        title=like.title,
        when=like.when,
        parameter=like.parameter,
        footprint="",
    )
    return replace(comparison, finding=finding)
