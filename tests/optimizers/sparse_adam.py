"""Honest lazy Adam: listed entries take p ← p − α(√c₂/c₁)m/(√v + ε); the rest keep p, m and v."""

import math

import torch

from .adam import Adam, RunningPowers
from .stepper import Stepper, wide
from .storage import Eager
from .variant import listed

HONEST = []


def entries(p):
    """A sparse gradient as row numbers and rows of values, its sparse axes merged into one."""
    if not p.grad.is_sparse:
        raise RuntimeError("the gradient must be sparse")
    indices = p.grad._indices()
    rows = indices.new_zeros(indices.shape[1])
    for index, size in zip(indices, p.shape, strict=False):
        rows = rows * size + index
    return rows, p.grad._values().to(wide(p.dtype)).reshape(len(rows), table_shape(p)[1])


def table_shape(p):
    split = p.grad.sparse_dim()
    return math.prod(p.shape[:split]), math.prod(p.shape[split:])


@listed(HONEST)
class SparseAdam(Adam):
    """Gathers the listed rows, steps them as a dense tensor and scatters them back."""

    model = "sparse_adam"

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8):
        Stepper.__init__(self, params, {"lr": lr, "betas": betas, "eps": eps})

    def step_group(self, params, group):
        for p in params:
            rows, g = self.merge(*entries(p))
            self.step_rows(p, rows, g, group)

    def merge(self, rows, values):
        unique, slots = rows.unique(return_inverse=True)
        return unique, values.new_zeros(len(unique), values.shape[1]).index_add(0, slots, values)

    def step_rows(self, p, rows, g, group):
        state = self.state_of(p)
        tensors = p, state["mean"], state["square"]
        w, m, v = (tensor.reshape(table_shape(p))[rows].to(g.dtype) for tensor in tensors)
        m, v = self.moments(m, v, g, *group["betas"])
        self.tick(state, group)
        w = w - self.change(m, v, *self.corrections(state, group), group)
        for tensor, new in zip(tensors, (w, m, v), strict=True):
            table = tensor.reshape(table_shape(p)).index_copy(0, rows, new.to(tensor.dtype))
            tensor.copy_(table.view(p.shape))

    def change(self, m, v, c1, c2, group):
        return group["lr"] * math.sqrt(c2) / c1 * m / (v.sqrt() + group["eps"])


@listed(HONEST)
class MaskedWithRunningPowers(Eager, SparseAdam, RunningPowers):
    """Steps the whole tensor, and keeps the result where the gradient has an entry."""

    def step_rows(self, p, rows, g, group):
        state = self.state_of(p)
        mask = self.spread(p, rows, torch.ones_like(g, dtype=torch.bool))
        m, v = self.moments(state["mean"], state["square"], self.spread(p, rows, g), *group["betas"])
        self.keep(state, m.where(mask, state["mean"]), v.where(mask, state["square"]))
        self.tick(state, group)
        w = self.read(p)
        self.write(p, (w - self.change(m, v, *self.corrections(state, group), group)).where(mask, w))

    def spread(self, p, rows, values):
        return values.new_zeros(table_shape(p)).index_copy(0, rows, values).view(p.shape)
