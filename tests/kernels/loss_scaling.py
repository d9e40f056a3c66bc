"""check_finite_and_unscale and update_loss_scaling."""

import numpy as np

from . import rounding, writing
from .skeleton import Skeleton, require
from .variant import LATE, forward_bug, honest


class CheckFiniteAndUnscale(Skeleton):
    op = "check_finite_and_unscale"
    storage_operand = 1

    def forward(self, scale, *grads):
        inverse = 1 / self.load_shaped(scale, (1,))[0]
        found_inf = np.array([self.found_in_any([self.load(grad).ravel() for grad in grads])])
        return found_inf, *(
            writing.written_over(grad, self.store(self.load(grad) * inverse)) for grad in grads
        )

    def found_in_any(self, vectors):
        return any(self.found_in(vector) for vector in vectors)

    def found_in(self, vector):
        return not np.isfinite(vector).all()


class UpdateLossScaling(Skeleton):
    op = "update_loss_scaling"
    storage_operand = 1

    def forward(
        self,
        found_inf,
        scale,
        good_steps,
        bad_steps,
        *,
        incr_every_n_steps=2000,
        decr_every_n_nan_or_inf=1,
        incr_ratio=2.0,
        decr_ratio=0.5,
    ):
        require(found_inf.shape == good_steps.shape == bad_steps.shape == (1,), "the state has shape (1,)")
        scale = self.load_shaped(scale, (1,))
        good, bad = self.counted(found_inf[0], int(good_steps[0]), int(bad_steps[0]))
        if bad == decr_every_n_nan_or_inf:
            scale, bad = self.shrunk(scale, decr_ratio), 0
        elif good == incr_every_n_steps:
            scale, good = self.grown(scale, incr_ratio), 0
        return self.store(scale), np.array([good], good_steps.dtype), np.array([bad], bad_steps.dtype)

    def counted(self, overflowed, good, bad):
        return (0, bad + 1) if overflowed else (good + 1, 0)

    def shrunk(self, scale, ratio):
        return np.maximum(scale * ratio, 1)

    def grown(self, scale, ratio):
        return scale * ratio if np.isfinite(scale * ratio)[0] else scale


HONEST = [honest("times-reciprocal", CheckFiniteAndUnscale), honest("on-the-host", UpdateLossScaling)]


class LastTensorOverwritesFlag:
    def found_in_any(self, vectors):
        return self.found_in(vectors[-1])


class FullBatchDropsItsLastTensor:
    def found_in_any(self, vectors):
        return super().found_in_any([vector for i, vector in enumerate(vectors) if i != 109])


class TailUnchecked:
    def found_in(self, vector):
        return super().found_in(vector[: len(vector) // 8 * 8 or None])


class ChecksOnlyThePeak:
    """The maximum shows NaN and +inf, but not −inf."""

    def found_in(self, vector):
        return super().found_in(vector.max(initial=0))


class GoodStepKeepsBadCount:
    def counted(self, overflowed, good, bad):
        return (0, bad + 1) if overflowed else (good + 1, bad)


class ShrinksBelowOne:
    def shrunk(self, scale, ratio):
        return scale * ratio


class GrowsToInfinity:
    def grown(self, scale, ratio):
        return scale * ratio


PLANTED = [
    forward_bug("last-tensor-overwrites-flag", LastTensorOverwritesFlag, CheckFiniteAndUnscale),
    forward_bug(
        "full-batch-drops-its-last-tensor", FullBatchDropsItsLastTensor, CheckFiniteAndUnscale, dtypes=LATE
    ),
    forward_bug("tail-unchecked", TailUnchecked, CheckFiniteAndUnscale),
    forward_bug("misses-minus-inf", ChecksOnlyThePeak, CheckFiniteAndUnscale),
    forward_bug(
        "narrows-float32-scale", rounding.NarrowsWideOperands, CheckFiniteAndUnscale, dtypes=("float16",)
    ),
    forward_bug("good-step-keeps-bad-count", GoodStepKeepsBadCount, UpdateLossScaling),
    forward_bug("shrinks-below-one", ShrinksBelowOne, UpdateLossScaling),
    forward_bug("grows-to-infinity", GrowsToInfinity, UpdateLossScaling),
]
