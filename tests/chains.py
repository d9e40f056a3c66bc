"""Chains of ops at a model's depth: NumPy references, and kernels that are honest or have one fault.

A kernel is a chain's formula in PyTorch, which also differentiates it, under some `Arithmetic`.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from kernels.matmul import SequentialK
from kernels.trials import as_array, as_tensor
from scipy.special import erfc

from opproof.harness import Op

HEAD_WIDTH = 64
EPSILON = 1e-5


@dataclass(frozen=True)
class Chain:
    """A model adds `name`, `layer_weights`, `layer_reference` and `layer`."""

    layers: int
    width: int
    rows: int

    def inputs(self, dtype, seed=0):
        """x, and then each layer's weights."""
        return tuple(array.astype(dtype) for array in _drawn(self, seed))

    def by_layer(self, weights):
        each = len(weights) // self.layers
        return [weights[start : start + each] for start in range(0, len(weights), each)]

    def reference(self, x, *weights):
        for own in self.by_layer(weights):
            x = self.layer_reference(x, *own)
        return x

    def op(self, dtype):
        """Its weights are fixed, since the generated values would not keep a chain's scale."""
        x, *weights = self.inputs(dtype)
        fixed = {f"w{index}": weight for index, weight in enumerate(weights)}
        return Op(self.reference, lambda pick: {"x": x.shape, **fixed}, name="chain", inputs=("x", *fixed))

    def kernel(self, arithmetic):
        def run(x, *weights):
            how = arithmetic(x.dtype)
            x = how.load(x)
            for index, own in enumerate(self.by_layer([how.load(weight) for weight in weights])):
                x = self.layer(how, x, *own)
                x = how.middle(x) if index == self.layers // 2 else x
            return how.store(x)

        return run

    def result(self, arithmetic, inputs):
        return as_array(self.kernel(arithmetic)(*map(as_tensor, inputs)))


@functools.lru_cache(maxsize=1)
def _drawn(chain, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((chain.rows, chain.width), np.float32)
    return x, *itertools.chain(*(chain.layer_weights(rng) for _ in range(chain.layers)))


def _matrix(rng, inputs, outputs, gain=1):
    return rng.standard_normal((inputs, outputs), np.float32) * math.sqrt(gain / inputs)


def _gelu(x):
    return 0.5 * x * erfc(-x / math.sqrt(2))


def _layer_norm(x, scale):
    centred = x - np.mean(x, axis=-1, keepdims=True)
    return centred / np.sqrt(np.mean(np.square(centred), axis=-1, keepdims=True) + EPSILON) * scale


def _heads(x):
    return x.reshape(len(x), -1, HEAD_WIDTH).swapaxes(0, 1)


@dataclass(frozen=True)
class ReluMlp(Chain):
    width: int = 1024
    rows: int = 32
    name = "relu-mlp"

    def layer_weights(self, rng):
        return [_matrix(rng, self.width, self.width, gain=2)]

    def layer_reference(self, x, weight):
        return np.maximum(x @ weight, 0)

    def layer(self, how, x, weight):
        return F.relu(how.product(x, weight))


class GeluMlp(ReluMlp):
    name = "gelu-mlp"

    def layer_reference(self, x, weight):
        return _gelu(x @ weight)

    def layer(self, how, x, weight):
        # PyTorch's gelu overflows past half of the largest float32, so it alone is no honest kernel.
        z = how.product(x, weight)
        is_large = z > 1e4
        return how.step(torch.where(is_large, z, F.gelu(z.masked_fill(is_large, 0))))


@dataclass(frozen=True)
class Transformer(Chain):
    """Pre-norm, with one sequence of `rows` tokens."""

    layers: int = 4
    width: int = 256
    rows: int = 128
    name = "transformer"

    def layer_weights(self, rng):
        n = self.width
        scales = 1 + rng.standard_normal((2, n), np.float32) / 10
        attention = [_matrix(rng, n, n) for _ in range(4)]
        return [scales[0], *attention, scales[1], _matrix(rng, n, 4 * n, gain=2), _matrix(rng, 4 * n, n)]

    def layer_reference(self, x, scale1, query, key, value, out, scale2, up, down):
        normed = _layer_norm(x, scale1)
        q, k, v = (_heads(normed @ weight) for weight in (query, key, value))
        scores = q @ k.swapaxes(1, 2) / math.sqrt(HEAD_WIDTH)
        weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
        mixed = (weights / np.sum(weights, axis=-1, keepdims=True)) @ v
        x = x + mixed.swapaxes(0, 1).reshape(x.shape) @ out
        return x + _gelu(_layer_norm(x, scale2) @ up) @ down

    def layer(self, how, x, scale1, query, key, value, out, scale2, up, down):
        normed = how.step(F.layer_norm(x, scale1.shape, scale1, eps=EPSILON))
        q, k, v = (_heads(how.product(normed, weight)) for weight in (query, key, value))
        scores = how.step(how.product(q, k.mT) / math.sqrt(HEAD_WIDTH))
        mixed = how.product(how.step(scores.softmax(-1)), v)
        x = how.step(x + how.product(mixed.swapaxes(0, 1).reshape(x.shape), out))
        normed = how.step(F.layer_norm(x, scale2.shape, scale2, eps=EPSILON))
        return how.step(x + how.product(how.step(F.gelu(how.product(normed, up))), down))


class Arithmetic:
    """PyTorch's own ops in the storage type: BLAS in float32, and a rounding after each op in a half type."""

    def __init__(self, storage):
        self.storage = storage

    def load(self, operand):
        return operand

    def product(self, left, right):
        return left @ right

    def step(self, value):
        """Marks the result of an op."""
        return value

    def middle(self, value):
        """Marks the result of the middle layer."""
        return value

    def store(self, result):
        return result.to(self.storage)


class Sequential(Arithmetic):
    """Each product is summed term by term. It has no gradient."""

    def product(self, left, right):
        return torch.from_numpy(SequentialK().product(left.numpy(), right.numpy()))


class Fused(Arithmetic):
    """float32 throughout, but a product takes half operands, in the backward pass too."""

    def load(self, operand):
        return operand.float()

    def product(self, left, right):
        return _HalfProduct.apply(left, right, self.storage)


class Eager(Fused):
    """Each op rounds its result, and the gradient that comes back to it."""

    def product(self, left, right):
        return self.step(super().product(left, right))

    def step(self, value):
        return value.to(self.storage).float()


class _HalfProduct(torch.autograd.Function):
    @staticmethod
    def forward(context, left, right, half):
        context.half, context.operands = half, [operand.to(half).float() for operand in (left, right)]
        return torch.matmul(*context.operands)

    @staticmethod
    def backward(context, cotangent):
        (left, right), dy = context.operands, cotangent.to(context.half).float()
        return dy @ right.mT, left.mT @ dy, None


class OnePercentLarge:
    def store(self, result):
        return super().store(result.float() * 1.01)


class OneLayerLarge:
    def middle(self, value):
        return value * 1.03


class OneRowLarge:
    axis = 0

    def store(self, result):
        # The largest, since a deep ReLU chain has columns of zeros.
        result = result.float()
        sizes = result.detach().norm(dim=1 - self.axis, keepdim=True)
        return super().store(result * torch.where(sizes == sizes.max(), 1.03, 1))


class OneColumnLarge(OneRowLarge):
    axis = 1


class Truncates:
    def store(self, result):
        nearest = super().store(result)
        return torch.where(nearest.abs() > result.abs(), nearest.nextafter(0 * nearest), nearest)


class GradientsOnePercentLarge:
    def store(self, result):
        if result.requires_grad:
            result.register_hook(lambda cotangent: cotangent * 1.01)
        return super().store(result)


FAULTS = {
    "1%-large": OnePercentLarge,
    "one-layer-3%-large": OneLayerLarge,
    "one-row-3%-large": OneRowLarge,
    "one-column-3%-large": OneColumnLarge,
    "truncates": Truncates,
}


def faulty(fault, arithmetic):
    return type(fault.__name__, (fault, arithmetic), {})
