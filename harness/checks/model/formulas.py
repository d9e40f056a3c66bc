"""An ATen op as a reference and as a kernel, and the backward ops that PyTorch does not decompose."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ...oracle.aten.table import Overload, arguments, name_of, tensors_in

Arguments = Mapping[str, Any]


def _convolution_backward(given: Arguments) -> list[Tensor | None]:
    """Each gradient is a convolution itself, so that an element is one accumulation."""
    grad, x, weight, wanted = (given[name] for name in ("grad_output", "input", "weight", "output_mask"))
    rank, groups = x.ndim - 2, given["groups"]
    stride, padding, dilation = (
        (list(given[name]) * rank)[:rank] for name in ("stride", "padding", "dilation")
    )

    def convolved(a: Tensor, b: Tensor, steps: Any, gaps: Any, more: Any, shape: Sequence[int]) -> Tensor:
        y = torch.convolution(a, b, None, steps, padding, gaps, more is not None, more or [0] * rank, groups)
        return y.as_strided([*y.shape[:2], *shape[2:]], y.stride())

    of_x = of_weight = None
    if wanted[0]:
        reached = zip(x.shape[2:], padding, dilation, weight.shape[2:], stride, strict=True)
        more = (
            None if given["transposed"] else [(n + 2 * p - d * (k - 1) - 1) % s for n, p, d, k, s in reached]
        )
        of_x = convolved(grad, weight, stride, dilation, more, x.shape)
    if wanted[1]:
        image, taps = (grad, x) if given["transposed"] else (x, grad)
        image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        of_weight = convolved(image, taps.transpose(0, 1), dilation, stride, None, weight.shape).transpose(
            0, 1
        )
    return [of_x, of_weight, grad.sum([0, *range(2, 2 + rank)]) if wanted[2] else None]


def _attention_backward(given: Arguments) -> list[Tensor]:
    """From the stored result and log-sum-exp, with computed operands rounded before each product."""
    grad, q, k, v = (
        given.get("grad_out", given.get("grad_out_")),
        given["query"],
        given["key"],
        given["value"],
    )
    dtype, wide, sharing = q.dtype, torch.promote_types(q.dtype, torch.float32), q.shape[1] // k.shape[1]
    k, v = (x.repeat_interleave(sharing, 1) if sharing > 1 else x for x in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if given["scale"] is None else given["scale"]
    scores = q.to(wide) @ k.to(wide).mT * scale
    total = given["logsumexp"].flatten(2)[..., : q.shape[2], None]
    if (mask := given.get("attn_mask", given.get("attn_bias"))) is not None:
        # The lowest number hides a key, unless the whole row has it.
        lowest = torch.finfo(mask.dtype).min
        scores = scores + torch.where((mask == lowest) & (total > lowest / 2), -math.inf, mask)
    if given["is_causal"]:
        scores = scores.masked_fill(q.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    weights = (scores - total).exp()
    mean = (grad.to(wide) * given["out"].to(wide)).sum(-1, keepdim=True)
    of_scores = (weights * (grad.to(wide) @ v.to(wide).mT - mean)).to(dtype)
    shared = (of_scores.mT @ q * scale, weights.to(dtype).mT @ grad)
    return [
        of_scores @ k * scale,
        *(x.unflatten(1, (-1, sharing)).sum(2) if sharing > 1 else x for x in shared),
    ]


def _max_pool_backward(rank: int) -> Callable[[Arguments], list[Tensor]]:
    def formula(given: Arguments) -> list[Tensor]:
        x, grad, indices = (given[name].flatten(-rank) for name in ("self", "grad_output", "indices"))
        return [torch.zeros_like(x).scatter_add(-1, indices, grad).view(given["self"].shape)]

    return formula


def _adjoint(forward: Overload) -> Callable[[Arguments], list[Tensor]]:
    """For an op that is linear, and mixes rows and columns apart. Its forward gives both matrices."""

    def formula(given: Arguments) -> list[Tensor]:
        grad, shape = given["grad_output"], given.get("input_size") or given["self"].shape
        settings = {"output_size": grad.shape[-2:], **given}
        named = {each.name: settings[each.name] for each in forward._schema.arguments[1:]}
        wide = torch.promote_types(grad.dtype, torch.float32)
        with _disable_current_modes():
            rows, columns = (torch.eye(n, dtype=wide) for n in shape[-2:])
            down = forward(rows[None, :, :, None].expand(1, -1, *shape[-2:]), **named)[0, :, :, 0]
            across = forward(columns[None, :, None, :].expand(1, -1, *shape[-2:]), **named)[0, :, 0, :]
            corner = float(down[:, 0].sum())  # both have this factor
        return [(down @ grad.to(wide) @ across.T).to(grad.dtype) / corner]

    return formula


_FORMULAS: dict[str, Callable[[Arguments], Sequence[Tensor | None]]] = {
    "convolution_backward": _convolution_backward,
    "adaptive_max_pool2d_backward": _max_pool_backward(2),
    **{
        f"{name}_backward": _adjoint(getattr(torch.ops.aten, name).default)
        for name in ("avg_pool2d", "_adaptive_avg_pool2d", "upsample_nearest2d")
    },
    **{f"max_pool{rank}d_with_indices_backward": _max_pool_backward(rank) for rank in (2, 3)},
    **{
        f"_scaled_dot_product_{kind}_backward": _attention_backward
        for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
    },
}


def has_formula(op: Overload) -> bool:
    return name_of(op) in _FORMULAS


@dataclass(frozen=True)
class OpFunction:
    """A device among the arguments is given as a tensor on it, so that the call moves with its tensors."""

    op: Overload
    is_reference: bool = False
    kept: tuple[int, ...] | None = None  # the results that are judged, if not all

    @property
    def __name__(self) -> str:
        return str(self.op.overloadpacket)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        op = self.op
        if "device" in kwargs:
            kwargs["device"] = kwargs["device"].device
        if self.is_reference and has_formula(op):
            returned = _FORMULAS[name_of(op)](arguments(op, args, kwargs))
        else:
            returned = op(*args, **kwargs)
        results = [y for i, y in enumerate(results_of(returned)) if self.kept is None or i in self.kept]
        return results[0] if len(results) == 1 else results


def results_of(returned: Any) -> list[Tensor | None]:
    parts = returned if isinstance(returned, list | tuple) else [returned]
    return [x for part in parts for x in tensors_in(part) or [None]]  # type: ignore[list-item]
