"""NumPy formulas of two (3,4) operands that between them use every rule of the oracle."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special


def operands(seed):
    """Away from 0 and from each other, so that no formula has a kink or a pole nearby."""
    rng = np.random.default_rng(seed)
    values = rng.permutation(np.linspace(0.3, 2.5, 24)) * rng.choice([-1, 1], 24)
    return values[:12].reshape(3, 4), values[12:].reshape(3, 4)


@np.errstate(invalid="ignore")
def quiet_log(a):
    return np.log(a)


def in_place(a, b):
    y = np.exp(a)
    y += b * b
    y /= y.sum(axis=0, keepdims=True)
    return y


def assigned(a, b):
    y = np.zeros_like(a)
    y[1:] = a[:2] * b[0]
    return y


FORMULAS = {
    "arithmetic": lambda a, b: (a + b) * a / b - np.reciprocal(+a),
    "powers": lambda a, b: a**2 + b**3 + abs(a) ** 0.5 + np.fabs(b) ** a + np.sqrt(np.square(a) + 1),
    "exponentials": lambda a, b: np.exp(a) + np.expm1(b) + np.exp2(a),
    "logarithms": lambda a, b: np.log(a * a) + np.log1p(b * b) + np.log2(abs(a)) * np.log10(abs(b)),
    "sigmoids": lambda a, b: np.tanh(a) + special.erf(b) + special.erfc(a) + special.expit(b),
    "waves": lambda a, b: np.sin(a) * np.cos(b),
    "sign": lambda a, b: np.sign(a) * b,
    "extremes": lambda a, b: np.maximum(a, b) - 2 * np.minimum(a, 0) + b.clip(-0.2, 2.6),
    "masks": lambda a, b: np.where((a > 0) & ~(b <= 0) | np.isnan(a), a * b, -b) + a * (b < 0),
    "a sum of masks": lambda a, b: a * ((a > 0) + (b > 0)),
    "branch past a NaN": lambda a, b: np.where(a > 0, quiet_log(a), b),
    "sums": lambda a, b: a.sum(axis=0) * b.mean(axis=1, keepdims=True) + np.sum(a * a),
    "spreads": lambda a, b: a.var(axis=1, ddof=1) + np.std(b, axis=-1),
    "peaks": lambda a, b: a.max(axis=0) - np.min(b, axis=0, initial=0.0) + np.amax(b) * np.amin(a),
    "products": lambda a, b: a @ b.T + np.dot(a[0], b[1]) + a.dot(b[0]),
    "batched products": lambda a, b: np.dot(a, np.stack([b.T, a.T])).sum(axis=1) + (a[:, None] @ b.T)[:, 0],
    "reshapes": lambda a, b: a.reshape(2, 6).T.flatten() * np.flip(np.roll(b.ravel(), 2)),
    "gathers": lambda a, b: a[[0, 0, 2, 0], [1, 1, 3, 1]] * np.take(b, [5, 5, 7, 0]),
    "joins": lambda a, b: np.concatenate([a, np.ones((1, 4), a.dtype), b]) * np.tile(a[:1], (7, 1)),
    "axes": lambda a, b: np.moveaxis(np.expand_dims(a, 0), 0, 2).squeeze() * np.swapaxes(b.T, 0, 1).copy(),
    "orders": lambda a, b: np.reshape(a * b, (4, 3), order="F") * np.ravel(a.T).reshape(4, 3),
    "stacks": lambda a, b: np.vstack([a[0], b[1:]]) * np.hstack([a[:, :1], b[:, 1:]]),
    "chains": lambda a, b: np.hstack([a[0, 0], b[0, 1:]]) * a,
    "at the peaks": lambda a, b: np.take_along_axis(a, b.argmax(1, keepdims=True), 1).repeat(2, axis=0),
    "inequalities": lambda a, b: np.where((a >= b) ^ (np.sign(a) != np.sign(b)), a, b),
    "fan-in": lambda a, b: a * b + a / b + np.exp(a) + a * a,
    "einsum": lambda a, b: np.einsum("ij,kj->ik", a, b) + np.einsum("ij,ij", a, b) + np.einsum("ij->i", b),
    "einsum, batched": lambda a, b: np.einsum("...i, ...ij -> j...", a, np.stack([b, a], axis=-1)[:1]),
    "einsum, three": lambda a, b: np.einsum("ii,ij,kl->jk", a[:, :3], b, a, optimize=True),
    "einsum, implicit": lambda a, b: np.einsum("ji,...j", a, b.T),
    "tensordot": lambda a, b: np.tensordot(a, b, (0, 0)) + np.tensordot(a, b) + np.outer(a[0], b[1]),
    "norms": lambda a, b: np.linalg.norm(a, axis=1) + np.linalg.norm(b, 1, 1) * np.linalg.norm(a[0], np.inf),
    "logaddexp": lambda a, b: np.logaddexp(a, b) + np.logaddexp(0, 20 * a),
    "pads": lambda a, b: np.pad(a, 1, constant_values=2) * np.pad(b, ((2, 0), (1, 1)), mode="reflect"),
    "splits": lambda a, b: np.split(a, 2, axis=1)[1] * np.array_split(b, [1, 3], 1)[1],
    "windows": lambda a, b: sliding_window_view(a * b, (2, 2)).mean(axis=(-2, -1)),
    "triangles": lambda a, b: np.tril(a) + np.triu(b, 1) * np.diagonal(a)[:, None],
    "sorts": lambda a, b: np.sort(a) * np.sort(b, axis=0) + np.sort(b, axis=None)[:4],
    "running sums": lambda a, b: np.cumsum(a, axis=0) * b.cumsum().reshape(3, 4),
    "casts": lambda a, b: (a.astype(np.float64) * (b > 0).astype(np.float32)).astype(a.dtype),
    "in place": in_place,
    "assigned": assigned,
}
