"""References against PyTorch in float64, under every option of every attribute.

Where PyTorch has the op, that is its own function. Otherwise it is the op as models spell it in PyTorch.
"""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from opproof.harness.backends.torch.ops import KERNELS
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.choices import Kind
from opproof.harness.core.formats import widened
from opproof.harness.inputs.case import Space

OWN = """
acos adadelta adagrad adamax addmm argmin argsort asin atan atan2 avg_pool1d avg_pool3d ceil clamp conv1d
conv3d conv_transpose2d cos cumprod embedding_bag equal floor greater greater_equal grid_sample index_add
interpolate kl_div less less_equal logical_and logical_not logical_or lstm_cell masked_fill max_pool1d
max_pool3d muon nadam normalize not_equal pad prod radam reciprocal remainder rmsprop round scatter sign sin
sort tan topk tril triu trunc vector_norm
"""
# PyTorch keeps NAdam's momenta in float32, and runs Muon's iteration in bfloat16.
TOLERANCES = {"nadam": 1e-6, "muon": 0.15}


def add_norm(norm):
    def call(x, residual, *weights, epsilon):
        return norm(x + residual, x.shape[-1:], *weights, eps=epsilon), x + residual

    return call


def causal_conv1d(x, weight, bias, *, activation):
    y = functional.conv1d(x, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight))
    return (functional.silu(y) if activation else y)[..., : x.shape[-1]]


def selective_scan(x, delta, a, b, c, d, *, delta_softplus):
    delta, state, ys = functional.softplus(delta) if delta_softplus else delta, 0, []
    for x_t, delta_t, b_t, c_t in zip(*(each.unbind(-1) for each in (x, delta, b, c)), strict=True):
        state = torch.exp(delta_t[..., None] * a) * state + torch.einsum("nc,ns->ncs", delta_t * x_t, b_t)
        ys.append(torch.einsum("ncs,ns->nc", state, c_t) + d * x_t)
    return torch.stack(ys, -1)


def flash_attention(query, key, value, bias=None, *, causal, scale, sliding_window=None, softcap=None):
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + (0 if bias is None else bias)
    seen, own = torch.ones(scores.shape[-2:], dtype=bool), key.shape[2] - query.shape[2]
    seen = seen.tril(own) if causal else seen
    seen = seen.tril(own + sliding_window - 1).triu(own - sliding_window + 1) if sliding_window else seen
    scores = scores.masked_fill(~seen, -math.inf)
    return scores.softmax(-1) @ value, scores.logsumexp(-1)


def one_sequence(query, key, value, **attrs):
    return flash_attention(*(x.transpose(0, 1)[None] for x in (query, key, value)), **attrs)[0][0].transpose(
        0, 1
    )


def varlen_attention(query, key, value, query_offsets, key_offsets, **attrs):
    parts = (
        query.tensor_split(query_offsets[1:-1]),
        *(x.tensor_split(key_offsets[1:-1]) for x in (key, value)),
    )
    return torch.cat([one_sequence(*each, **attrs) for each in zip(*parts, strict=True)])


def paged_attention(query, key_cache, value_cache, page_table, lengths, *, scale):
    def one(query, pages, length):
        key, value = (cache[pages].flatten(0, 1)[:length] for cache in (key_cache, value_cache))
        return one_sequence(query[None], key, value, causal=False, scale=scale) * (1 if length else math.nan)

    return torch.cat(list(map(one, query, page_table, lengths)))


def merge_attention(a, lse_a, b, lse_b):
    return torch.lerp(b, a, torch.sigmoid(lse_a - lse_b)[..., None]), torch.logaddexp(lse_a, lse_b)


def kv_cache_write(key_cache, value_cache, key, value, slots):
    pairs = (key_cache, key), (value_cache, value)
    return [
        old.flatten(0, 1).index_copy(0, slots[slots >= 0], new[slots >= 0]).view_as(old) for old, new in pairs
    ]


def topk_routing(logits, *, k, renormalize):
    weights, experts = logits.softmax(-1).topk(k)
    return logits.gather(-1, experts).softmax(-1) if renormalize else weights, experts


def top_p_mask(logits, *, p):
    rising, order = logits.sort()
    return logits.masked_fill((rising.softmax(-1).cumsum(-1) <= 1 - p).gather(-1, order.argsort()), -math.inf)


def lion(param, grad, moment1, *, lr, beta1, beta2, weight_decay):
    return param - lr * (grad.lerp(moment1, beta1).sign() + weight_decay * param), grad.lerp(moment1, beta2)


def repeated(scale, size, like, axis=-1):
    return scale.repeat_interleave(size, axis).narrow(axis, 0, like.shape[axis])


def scaled_matmul(a, b, scale_a, scale_b, bias, *, dtype, block_size):
    if block_size:
        scale_a, scale_b = (
            repeated(scale_a, block_size, a),
            repeated(repeated(scale_b, block_size, b), block_size, b, 0),
        )
    return (a * scale_a) @ (b * scale_b) + bias


def int4_matmul(x, weight, scale, zero_point, *, group_size):
    codes = torch.stack([weight % 16, weight // 16], -1).flatten(1)
    return x @ ((codes - repeated(zero_point, group_size, x)) * repeated(scale, group_size, x)).T


def linear_cross_entropy(x, weight, labels, **attrs):
    return functional.cross_entropy(functional.linear(x, weight), labels, **attrs)


FORMULAS = {
    **{name: KERNELS[name] for name in OWN.split()},
    **{
        f.__name__: f
        for f in (
            causal_conv1d,
            selective_scan,
            flash_attention,
            varlen_attention,
            paged_attention,
            merge_attention,
            kv_cache_write,
            topk_routing,
            top_p_mask,
            lion,
            scaled_matmul,
            int4_matmul,
            linear_cross_entropy,
        )
    },
    "add_rms_norm": add_norm(functional.rms_norm),
    "add_layer_norm": add_norm(functional.layer_norm),
    "geglu": lambda gate, up, *, approximate: KERNELS["gelu"](gate, approximate=approximate) * up,
    "grouped_matmul": lambda x, weight, ends: torch.cat(
        list(map(torch.mm, x.tensor_split(ends[:-1]), weight))
    ),
    "int8_matmul": torch.mm,
    "dequantize_per_block": lambda x, scale, *, block_size: x * repeated(scale, block_size, x),
    "mx_dequantize": lambda x, scale, *, dtype: x * repeated(scale, 32, x),
    "nvfp4_dequantize": lambda x, scale, global_scale, *, dtype: x * repeated(scale, 16, x) * global_scale,
    "mx_matmul": lambda a, b, scale_a, scale_b, *, dtype: (
        (a * repeated(scale_a, 32, a)) @ (b * repeated(scale_b, 32, b, 0))
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.filterwarnings("ignore")
def test_the_reference_agrees(name):
    space, compared = Space(op := find_op(name), "float64"), 0
    attributes = [d for d in space.case({}).dimensions.values() if d.kind is Kind.ATTRIBUTE]
    for seed, choices in enumerate([{}, *({d.name: option} for d in attributes for option in d.options[1:])]):
        case = space.case(choices, seed)
        arrays = [x if x is None else widened(x) for x in case.arrays()]
        try:
            theirs = FORMULAS[name](*(x if x is None else torch.tensor(x) for x in arrays), **case.attrs)
        except NotImplementedError:
            continue
        theirs, tolerance = (
            theirs if isinstance(theirs, tuple | list) else [theirs],
            TOLERANCES.get(name, 1e-10),
        )
        for ours, expected in zip(op.evaluate(arrays, case.attrs), theirs, strict=True):
            assert np.shape(ours) == expected.shape
            np.testing.assert_allclose(
                ours,
                expected,
                rtol=tolerance,
                atol=tolerance * case.attrs.get("lr", 1),
                err_msg=case.describe(),
            )
        compared += 1
    assert compared > len(attributes)
