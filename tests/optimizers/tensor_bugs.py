"""Bugs in reading and writing tensors: strides, dtypes, tails, aliases and master copies."""

import torch

from . import adam, sgd
from .stepper import parameters
from .variant import HALF, WIDE, listed

PLANTED = []


def memory_order(tensor):
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


@listed(PLANTED)
class UpdateLostIfNotContiguous(adam.Adam):
    def write(self, p, w):
        p.contiguous().copy_(w)


@listed(PLANTED)
class GradientReadInMemoryOrder(adam.Adamw):
    """Right whenever the gradient is laid out as its parameter is."""

    def gradient(self, p):
        g = torch.empty_like(self.read(p))
        memory_order(g).copy_(memory_order(p.grad).reshape(memory_order(g).shape))
        return g


@listed(PLANTED)
class ScatteredInMemoryOrder(sgd.Flattened):
    def scatter(self, flat, tensors):
        super().scatter(flat, [memory_order(tensor) for tensor in tensors])


@listed(PLANTED, ("float64",))
class FirstTensorsDtypeAssumed(sgd.Sgd):
    """Shows when an f64 tensor follows a narrower one."""

    def write(self, p, w):
        p.copy_(w.to(parameters(self)[0].dtype))


@listed(PLANTED, ("float64",))
class OneBucketForAllDtypes(sgd.Flattened):
    """Shows when an f64 tensor follows a narrower one in its group."""

    def buckets(self, params):
        return [params] if params else []


@listed(PLANTED, ("float64",))
class DoublesComputedInFloat32(sgd.Sgd):
    def update(self, w, g, state, group):
        return super().update(w.float(), g.float(), state, group)


@listed(PLANTED)
class TailAfterLastChunkLost(adam.Adamw):
    """Tensors of less than one chunk take another path, and are right."""

    def write(self, p, w):
        done = p.numel() // 1024 * 1024 or p.numel()
        p.copy_(w.where(torch.arange(p.numel()).view(p.shape) < done, self.read(p)))


@listed(PLANTED, HALF)
class OnlyTheScalarTailIsWritten(sgd.Sgd):
    """The vector path for half precision never stores its result."""

    def write(self, p, w):
        lost = p.numel() // 16 * 16 if p.element_size() == 2 else 0
        p.copy_(w.where(torch.arange(p.numel()).view(p.shape) >= lost, self.read(p)))


@listed(PLANTED, WIDE)
class BufferAliasesTheGradient(sgd.SeededByFirstGradient):
    """Shows when the caller reuses the gradient's memory. Widening a half gradient copies it."""

    def seed(self, g):
        return g


@listed(PLANTED, WIDE)
class DecayAddedIntoTheGradient(sgd.Momentum):
    """Shows when the caller keeps the gradient for another step."""

    def decayed(self, w, g, group):
        # A broadcast gradient cannot be written in place.
        return super().decayed(w, g, group) if 0 in g.stride() else g.add_(w, alpha=group["weight_decay"])


@listed(PLANTED, WIDE)
class MomentsStoredInBfloat16(adam.Adam):
    def zeros(self, p):
        return torch.zeros_like(p, dtype=torch.bfloat16)


@listed(PLANTED, ("float16",))
class GradientSquaredBeforeWidening(adam.Adam):
    """g² overflows f16 from 256 up, and vanishes below 2e-4."""

    def gradient(self, p):
        self.dtype = p.dtype
        return super().gradient(p)

    def moments(self, m, v, g, beta1, beta2):
        square = g.to(self.dtype).square().to(g.dtype)
        return beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * square


@listed(PLANTED)
class MasterNeverAdvances(sgd.MasterWeights):
    """Every step starts again from the first weights."""

    def read(self, p):
        return self.state[p].setdefault("start", super().read(p))


@listed(PLANTED, HALF, precision="loose")
class MasterCopiedFromTheParameter(adam.MasterWeights):
    def read(self, p):
        return p.detach().float()


@listed(PLANTED, WIDE)
class EpsilonAtLeast1e7(adam.Adamw):
    def update(self, w, g, state, group):
        return super().update(w, g, state, group | {"eps": max(group["eps"], 1e-7)})


@listed(PLANTED)
class NanGradientsHidden(sgd.Sgd):
    def gradient(self, p):
        return super().gradient(p).to_dense().nan_to_num()
