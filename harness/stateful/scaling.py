"""What a loss scaler should hold, and which calls it should accept."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.comparison import Finding, compare
from ..core.catalogue import scaler_model
from ..core.formats import FORMATS, Array
from ..core.seam import Buffer
from ..oracle.model import ErrorModel
from ..oracle.verdict import Expected
from ..places import calls
from ..places.calls import Call, Gradient, Held, Observation

# Whatever the parameters' dtype, a scale may be held in float32.
_MODEL = ErrorModel(FORMATS["float32"])


class ScalerLedger:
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

    def judge_scale(self, verb: str, seen: Observation) -> Iterator[Finding]:
        """It moves only in an update that follows a look at some gradients."""
        expected, moves = self.scale, verb == calls.UPDATE and bool(self._last)
        if moves:
            found_inf, scale = np.array([any(self._overflowed.values())]), np.array([self.scale], np.float32)
            with np.errstate(over="ignore"):
                new, good, bad = scaler_model().update(
                    found_inf, scale, *self._counts, has_floor=self._has_floor, **self._settings
                )
            expected, self._counts, self._last, self._overflowed = float(new[0]), (good, bad), {}, {}
        headline = (
            "the loss scale is wrong after update" if moves else "the loss scale changed outside an update"
        )
        for finding in _near(
            "state", headline, "scale", Buffer.of(np.array(seen.scale, np.float64)), expected
        ):
            is_floored = seen.scale == 1 and expected < 1
            yield replace(finding, formulas=("a scale that stops at 1, as with floor=True",) * is_floored)
        self.scale = seen.scale or self.scale

    def judge_scaled_loss(self, seen: Observation) -> Iterator[Finding]:
        loss, *derivative = seen.scaled_loss
        yield from _near("output", "the scaled loss is wrong", "loss", loss, calls.LOSS * self.scale)
        if not derivative:
            yield Finding("gradient", "loss", "the scaled loss has no gradient")
        for held in derivative:
            yield from _near(
                "gradient", "the gradient of the scaled loss is wrong", "gradient", held, self.scale
            )

    def judge_unscaled(self, name: str, held: Held, unscaled: Gradient) -> Iterator[Finding]:
        yield from _near(
            "gradient", "an unscaled gradient is wrong", f"{name}.grad", held, unscaled.values.values()
        )


def _near(check: str, headline: str, name: str, held: Held, value: Array | float) -> Iterator[Finding]:
    if isinstance(held, Buffer) and held.values().size == 1 == np.size(value):
        held = Buffer.of(held.values().reshape(np.shape(value)))
    estimate = _MODEL.tensor(value, stored=False)
    expected = Expected(estimate.value, _MODEL.k * estimate.error)
    if finding := compare("output", name, held, expected, (), "dense").finding:
        yield replace(finding, check=check, headline=headline, footprint="")
