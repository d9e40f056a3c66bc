"""Multi-tensor loops, which take their tensors in batches, and bugs where a batch ends."""

import torch

from .scaler import Divides
from .sgd import Momentum
from .variant import FLOAT32, HALF, listed

HONEST, PLANTED = [], []


@listed(HONEST)
class Batched(Momentum):
    """A batch of like tensors takes a fast path, which assumes the first one's dtype and dense memory."""

    size = 36

    def step_group(self, params, group):
        for batch in self.batches(params):
            self.fast_for = batch[0].dtype if self.are_alike(batch) else None
            super().step_group(batch, group)

    def batches(self, params):
        return [params[start : start + self.size] for start in range(0, len(params), self.size)]

    def are_alike(self, batch):
        return all(p.dtype == batch[0].dtype and p.is_contiguous() for p in batch)

    def write(self, p, w):
        if self.fast_for:
            p.as_strided((p.numel(),), (1,)).copy_(w.reshape(-1).to(self.fast_for))
        else:
            p.copy_(w)


@listed(PLANTED)
class LastOfABatchNotLookedAt(Batched):
    def are_alike(self, batch):
        return super().are_alike(batch[: self.size - 1])


@listed(PLANTED, HALF)
class DtypesCheckedInTheFirstBatchOnly(Batched):
    size = 48

    def step_group(self, params, group):
        self.head = params[: self.size]
        super().step_group(params, group)

    def are_alike(self, batch):
        return all(p.is_contiguous() for p in batch) and all(p.dtype == batch[0].dtype for p in self.head)


@listed(PLANTED)
class EmptyTensorAtTheEndOfABatchDropsIt(Batched):
    size = 30

    def batches(self, params):
        return [batch for batch in super().batches(params) if len(batch) < self.size or batch[-1].numel()]


@listed(PLANTED)
class FullLastBatchLaunchedTwice(Batched):
    size = 110

    def batches(self, params):
        batches = super().batches(params)
        return batches + [batch for batch in batches[-1:] if len(batch) == self.size]


@listed(PLANTED)
class MissingGradientAtTheStartOfABatchSkipsIt(Batched):
    size = 64

    def active(self, group):
        first, *later = self.batches(group["params"])
        kept = [p for batch in (first, *(b for b in later if b[0].grad is not None)) for p in batch]
        return [p for p in kept if p.grad is not None]


@listed(PLANTED)
class BlocksPastALaunchLost(Momentum):
    """A launch has 320 blocks of 2,048 elements, and the rest of a tensor is not carried into the next."""

    def write(self, p, w):
        p.copy_(w.where(torch.arange(p.numel()).view(p.shape) < 320 * 2048, self.read(p)))


@listed(PLANTED, FLOAT32)
class FirstOfALaterBatchNotChecked(Divides):
    def overflowed(self, gradients):
        return super().overflowed([g for i, g in enumerate(gradients) if i != 83])


@listed(PLANTED, FLOAT32)
class LastBatchDecides(Divides):
    def overflowed(self, gradients):
        return super().overflowed(gradients[(len(gradients) - 1) // 48 * 48 :])


@listed(PLANTED, FLOAT32)
class BatchThatEndsEmptyStaysScaled(Divides):
    def shrink_all(self, gradients):
        is_lost = len(gradients) >= 24 and not gradients[23].numel()
        super().shrink_all(gradients[24:] if is_lost else gradients)


@listed(PLANTED, FLOAT32)
class CheckStopsAtAMillionElements(Divides):
    def nonfinite(self, g):
        return super().nonfinite(g.reshape(-1)[: 2**20])
