"""The norms and softmax of `impl`, forward plus backward, beside the faster of PyTorch and `jax.jit`.

Usage: kernels.py THREADS [OP...]. Each library goes through its public API, on the same values.
JAX arrays have no strides, so JAX gets the axes in the order in which they lie in memory.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from timing import Call, fastest, show, use_threads

use_threads(int(sys.argv[1]))

import jax
import numpy as np
import torch
from jax import numpy as jnp
from torch.nn import functional

from opproof.impl import Tensor, grad, ops

IMAGES, GROUPS, ROWS = (8, 64, 64, 64), 32, (2048, 1024)


def _jax_norm(x: Any, axes: tuple[int, ...], *, centred: bool = True) -> Any:
    """In float32, with the one-pass variance that JAX uses by default."""
    wide = x.astype("float32")
    if centred:
        return jax.nn.standardize(wide, axes).astype(x.dtype)
    return (wide * jax.lax.rsqrt(jnp.square(wide).mean(axes, keepdims=True) + 1e-6)).astype(x.dtype)


def _along(weight: Any, axis: int, rank: int) -> Any:
    return weight.reshape([-1 if each == axis else 1 for each in range(rank)])


def _jax_group_norm(x: Any, scale: Any, bias: Any, axis: int) -> Any:
    grouped = x.reshape(*x.shape[:axis], GROUPS, -1, *x.shape[axis + 1 :])
    y = _jax_norm(grouped, tuple(each for each in range(1, grouped.ndim) if each != axis)).reshape(x.shape)
    return y * _along(scale, axis, x.ndim) + _along(bias, axis, x.ndim)


@dataclass(frozen=True)
class Contest:
    """Axis 1 has the channels or features. JAX's function is told where that axis lies."""

    shape: tuple[int, ...]
    weights: int
    ours: Callable[..., Tensor]
    torch: Callable[..., torch.Tensor]
    jax: Callable[..., Any]


CONTESTS = {
    "group_norm": Contest(
        IMAGES,
        2,
        lambda *operands: ops.group_norm(*operands, groups=GROUPS)[0],
        lambda x, *weights: functional.group_norm(x, GROUPS, *weights),
        _jax_group_norm,
    ),
    "layer_norm": Contest(
        ROWS,
        2,
        lambda *operands: ops.layer_norm(*operands)[0],
        lambda x, *weights: functional.layer_norm(x, ROWS[1:], *weights),
        lambda x, scale, bias, axis: _jax_norm(x, (axis,)) * _along(scale, axis, 2) + _along(bias, axis, 2),
    ),
    "rms_norm": Contest(
        ROWS,
        1,
        ops.rms_norm,
        lambda x, scale: functional.rms_norm(x, ROWS[1:], scale, 1e-6),
        lambda x, scale, axis: _jax_norm(x, (axis,), centred=False) * _along(scale, axis, 2),
    ),
    "softmax": Contest(ROWS, 0, ops.softmax, lambda x: x.softmax(1), jax.nn.softmax),
}


def calls(contest: Contest, dtype: str, order: tuple[int, ...]) -> list[Call]:
    """`order` lists the axes from the outermost in memory."""
    rng, back = np.random.default_rng(0), np.argsort(order)
    stored = [rng.standard_normal([contest.shape[axis] for axis in order]) for _ in range(2)]
    weights = [rng.standard_normal(contest.shape[1]) for _ in range(contest.weights)]
    arrays = [*(values.transpose(back) for values in stored), *weights]

    our_dy, *ours = (Tensor(values.astype(dtype), stop_gradient=False) for values in arrays)
    torch_dy, *torchs = (torch.tensor(values).to(getattr(torch, dtype)).requires_grad_() for values in arrays)
    jax_dy, *jaxs = (jnp.asarray(values, dtype) for values in (*stored, *weights))

    @jax.jit
    def jitted(dy: Any, *operands: Any) -> Any:
        y, pullback = jax.vjp(lambda *leaves: contest.jax(*leaves, order.index(1)), *operands)
        return y, pullback(dy)

    return [
        lambda: grad([contest.ours(*ours)], ours, [our_dy]),
        lambda: torch.autograd.grad(contest.torch(*torchs), torchs, torch_dy),
        lambda: jax.block_until_ready(jitted(jax_dy, *jaxs)),
    ]


def main() -> None:
    print(f"threads: {sys.argv[1]}; images {IMAGES} in {GROUPS} groups; rows {ROWS}")
    for name in sys.argv[2:] or CONTESTS:
        contest = CONTESTS[name]
        other = {"channels-last": (0, 2, 3, 1)} if contest.shape == IMAGES else {"transposed": (1, 0)}
        for layout, order in {"contiguous": tuple(range(len(contest.shape))), **other}.items():
            for dtype in ("float32", "bfloat16"):
                ours, *peers = fastest(calls(contest, dtype, order))
                best, peer = min(zip(peers, ("torch", "jax.jit"), strict=True))
                show(f"{name} {layout} {dtype}", ours, peer, best)


if __name__ == "__main__":
    main()
