"""The complex arithmetic of rotary embeddings, on the real and imaginary parts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _parts(z: Any) -> tuple[Any, Any]:
    if isinstance(z, Tensor):
        return torch.view_as_real(z).unbind(-1) if z.is_complex() else (z, torch.zeros_like(z))  # type: ignore[return-value]
    return z.real, z.imag


def _multiply(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    (a, b), (c, d) = _parts(x), _parts(y)
    return a * c - b * d, a * d + b * c


# Each gives the two parts of its result.
COMPLEX: dict[str, Callable[..., tuple[Any, Any]]] = {
    "mul": _multiply,
    "complex": lambda real, imaginary: (real, imaginary),
    "polar": lambda size, angle: (size * angle.cos(), size * angle.sin()),
    "clone": _parts,
    "_to_copy": _parts,
    "index": lambda z, indices: tuple(torch.ops.aten.index(part, indices) for part in _parts(z)),
}
