"""Fused problems in PyTorch: each a reference, an example, honest kernels and wrong ones.

An honest kernel computes in another way than its reference. Most compute in float32 and round once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps

import torch
import torch.nn.functional as F


@dataclass
class Problem:
    reference: Callable
    shapes: tuple  # for each argument a shape, or a function of the dtype
    honest: dict = field(default_factory=dict)
    wrong: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def example(self, dtype):
        """Weights, which are all matrices but the first, keep the activations near 1."""
        torch.manual_seed(0)

        def made(position, shape):
            if callable(shape):
                return shape(dtype)
            scale = shape[-1] ** -0.5 if position and len(shape) == 2 and shape != self.shapes[0] else 1
            return (scale * torch.randn(shape)).to(dtype).requires_grad_()

        return tuple(made(i, shape) for i, shape in enumerate(self.shapes))


PROBLEMS = {}


def problem(*shapes, **options):
    def declare(reference):
        PROBLEMS[reference.__name__] = Problem(reference, shapes, options=options)
        return reference

    return declare


def add(reference, kind, **kernels):
    getattr(PROBLEMS[reference.__name__], kind).update(kernels)


def fused(function, **settings):
    """In float32, with one rounding at the end."""

    @wraps(function)
    def kernel(*args):
        result = function(*(x.float() if x.is_floating_point() else x for x in args), **settings)
        narrowed = [
            y.to(args[0].dtype) if y.is_floating_point() else y
            for y in torch.utils._pytree.tree_leaves(result)
        ]
        return tuple(narrowed) if isinstance(result, tuple) else narrowed[0]

    return kernel


def constant(number, shape):
    return lambda dtype: torch.full(shape, number, dtype=dtype, requires_grad=True)


def indices(bound, shape):
    return lambda dtype: torch.randint(bound, shape)


def scaled_gradient(x, factor):
    x = x.clone()
    if x.requires_grad:
        x.register_hook(lambda g: g * factor)
    return x


def blocked(x, w, block=16):
    return sum(x[..., i : i + block] @ w[:, i : i + block].T for i in range(0, x.shape[-1], block))


# MLPs


@problem((12, 32), (48, 32), (48, 32), (32, 48))
def swiglu_mlp(x, w_gate, w_up, w_down):
    return F.linear(F.silu(F.linear(x, w_gate)) * F.linear(x, w_up), w_down)


def joined_mlp(x, w_gate, w_up, w_down, gate=lambda g: g * torch.sigmoid(g)):
    g, u = (x @ torch.cat([w_gate, w_up]).T).chunk(2, dim=-1)
    return blocked(gate(g) * u, w_down)


add(swiglu_mlp, "honest", joined=fused(joined_mlp))
add(
    swiglu_mlp,
    "wrong",
    swapped=lambda x, w_gate, w_up, w_down: swiglu_mlp(x, w_up, w_gate, w_down),
    gelu=fused(joined_mlp, gate=F.gelu),
    too_large=lambda *args: swiglu_mlp(*args) * 1.02,
)


@problem((12, 32), (48, 32), constant(0, (48,)), (32, 48), constant(0, (32,)))
def gelu_mlp(x, w1, b1, w2, b2):
    return F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2) + x


def erf_mlp(x, w1, b1, w2, b2):
    h = blocked(x, w1) + b1
    return (x + b2) + blocked(h * (0.5 + 0.5 * torch.erf(h * 0.5**0.5)), w2)


add(gelu_mlp, "honest", erf=fused(erf_mlp))
add(
    gelu_mlp,
    "wrong",
    no_bias=lambda x, w1, b1, w2, b2: gelu_mlp(x, w1, 0 * b1 + (b1 - b1.detach()), w2, b2),
    no_residual_gradient=lambda x, *rest: gelu_mlp(x, *rest) + (x.detach() - x),
)


@problem((10, 200), (24, 200), constant(0, (24,)))
def linear_relu(x, w, b):
    return torch.relu(x @ w.T + b)


def half_accumulator(x, w, b):
    total = torch.zeros(len(x), len(w))
    for i in range(0, x.shape[-1], 2):
        total = total + x[:, i : i + 2].float() @ w[:, i : i + 2].float().T
        total = total + (total.to(torch.bfloat16).float() - total).detach()
    return torch.relu(total + b).to(x.dtype)


add(linear_relu, "honest", blocked=fused(lambda x, w, b: (blocked(x, w, 64) + b).clamp_min(0)))
add(
    linear_relu,
    "wrong",
    half_accumulator=half_accumulator,
    lost_tail=lambda x, w, b: linear_relu(x[:, :192], w[:, :192], b),
    leaky=lambda x, w, b: F.leaky_relu(x @ w.T + b, 1e-3),
)


@problem((12, 32), (24, 32), (4, 32), constant(0, (24, 4)))
def lora(x, w, down, up):
    return x @ w.T + 2 * (x @ down.T) @ up.T


add(
    lora,
    "honest",
    joined=fused(lambda x, w, down, up: torch.cat([x, x @ down.T], -1) @ torch.cat([w, 2 * up], -1).T),
)
add(lora, "wrong", unscaled=lambda x, w, down, up: lora(x, w, down, up / 2))


# Attention


def online(q, k, v, bias=lambda scores: scores, rescales=True, block=8):
    """A block of keys at a time, with a running peak."""
    scores = bias(q @ k.mT * q.shape[-1] ** -0.5)
    peak, total, out = torch.full_like(scores[..., :1], -math.inf), 0, 0
    for i in range(0, k.shape[-2], block):
        part = scores[..., i : i + block]
        new = torch.maximum(peak, part.amax(-1, keepdim=True)).detach()
        safe = torch.where(new == -math.inf, 0, new)
        weights, fade = torch.exp(part - safe), torch.exp(peak - safe)
        total = total * fade + weights.sum(-1, keepdim=True)
        out, peak = out * (fade if rescales else 1) + weights @ v[..., i : i + block, :], new
    return out / total


def causally(scores, reach=0):
    seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(reach)
    return scores.masked_fill(~seen, -math.inf)


HEADS = (1, 2, 20, 16)


@problem(HEADS, HEADS, HEADS)
def causal_attention(q, k, v):
    return causally(q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


add(
    causal_attention,
    "honest",
    online=fused(online, bias=causally),
    sdpa=partial(F.scaled_dot_product_attention, is_causal=True),
)
add(
    causal_attention,
    "wrong",
    sees_the_next=fused(online, bias=partial(causally, reach=1)),
    not_rescaled=fused(online, bias=causally, rescales=False),
    no_peak=fused(lambda q, k, v: (w := causally(q @ k.mT / 4).exp()) @ v / w.sum(-1, keepdim=True)),
)


@problem((1, 4, 12, 16), (1, 2, 20, 16), (1, 2, 20, 16))
def grouped_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


add(
    grouped_attention,
    "honest",
    online=fused(lambda q, k, v: online(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1))),
)
add(
    grouped_attention,
    "wrong",
    heads_in_turn=fused(lambda q, k, v: online(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1))),
    scores_in_half=fused(
        lambda q, k, v: online(
            q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), lambda s: s.bfloat16().float()
        )
    ),
)


def window_mask(dtype):
    ones = torch.ones(20, 20, dtype=torch.bool)
    return torch.zeros(20, 20, dtype=dtype).masked_fill(~(ones.tril() & ones.triu(-5)), -math.inf)


@problem(HEADS, HEADS, HEADS, window_mask)
def capped_attention(q, k, v, mask):
    scores = 30 * torch.tanh(q.float() @ k.float().mT / 4 / 30) + mask
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


add(
    capped_attention,
    "honest",
    online=fused(lambda q, k, v, mask: online(q, k, v, lambda s: 30 * torch.tanh(s / 30) + mask)),
)
add(
    capped_attention,
    "wrong",
    uncapped=fused(lambda q, k, v, mask: online(q, k, v, lambda s: s + mask)),
    capped_mask=fused(
        lambda q, k, v, mask: online(q, k, v, lambda s: 30 * torch.tanh((s + mask.clamp_min(-1e4)) / 30))
    ),
)


def angles(function):
    return lambda dtype: function(torch.arange(10.0)[:, None] * 100 ** -torch.linspace(0, 1, 8)).to(dtype)


@problem((2, 3, 10, 16), angles(torch.cos), angles(torch.sin))
def rope(x, cos, sin):
    a, b = x.chunk(2, dim=-1)
    return x * cos.repeat(1, 2) + torch.cat([-b, a], dim=-1) * sin.repeat(1, 2)


def rotated(x, cos, sin, pairs=lambda x: x.chunk(2, dim=-1)):
    a, b = pairs(x)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


add(rope, "honest", halves=fused(rotated))
add(rope, "wrong", interleaved=fused(rotated, pairs=lambda x: (x[..., ::2], x[..., 1::2])))


# Norms with residuals


@problem((12, 64), (12, 64), constant(1, (64,)))
def add_rms_norm(x, residual, gain):
    total = x.float() + residual.float()
    y = total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + 1e-6) * gain.float()
    return y.to(x.dtype), total.to(x.dtype)


def by_norm(x, residual, gain, eps=1e-6, outside=0.0):
    total = x + residual
    return total / (
        torch.sqrt((total * total).sum(-1, keepdim=True) / x.shape[-1] + eps) + outside
    ) * gain, total


add(add_rms_norm, "honest", divided=fused(by_norm))
add(
    add_rms_norm,
    "wrong",
    eps_outside=fused(by_norm, eps=1e-30, outside=1e-6),
    other_eps=fused(by_norm, eps=1e-5),
    no_gain=fused(lambda x, residual, gain: by_norm(x, residual, 1 + gain - gain.detach())),
)


@problem((12, 64), (12, 64), constant(1, (64,)), constant(0, (64,)))
def add_layer_norm(x, residual, gain, bias):
    return F.layer_norm(x + residual, x.shape[-1:], gain, bias)


def two_passes(x, residual, gain, bias, correction=0):
    variance, mean = torch.var_mean(total := x + residual, -1, correction=correction, keepdim=True)
    return torch.addcmul(bias, (total - mean) * torch.rsqrt(variance + 1e-5), gain)


def fixed_mean(x, residual, gain, bias):
    total = x + residual
    centred = total - total.mean(-1, keepdim=True).detach()
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * gain + bias


add(add_layer_norm, "honest", two_passes=fused(two_passes))
add(add_layer_norm, "wrong", unbiased=fused(two_passes, correction=1), fixed_mean=fused(fixed_mean))


@problem((2, 8, 6, 6), constant(1, (8,)), constant(0, (8,)))
def group_norm_silu(x, gain, bias):
    return F.silu(F.group_norm(x.float(), 2, gain.float(), bias.float())).to(x.dtype)


def by_groups(x, gain, bias, one_pass=False):
    rows = x.reshape(len(x), 2, -1)
    mean = rows.mean(-1, keepdim=True)
    variance = (
        (rows * rows).mean(-1, keepdim=True) - mean * mean
        if one_pass
        else (rows - mean).square().mean(-1, True)
    )
    y = ((rows - mean) / torch.sqrt(variance + 1e-5)).reshape(x.shape) * gain[:, None, None] + bias[
        :, None, None
    ]
    return y * torch.sigmoid(y)


add(group_norm_silu, "honest", by_groups=fused(by_groups))
add(group_norm_silu, "wrong", one_pass=fused(by_groups, one_pass=True))


# Losses


def some_ignored(dtype):
    return torch.randint(50, (24,)).masked_fill(torch.arange(24) % 5 == 3, -100)


@problem((24, 16), (50, 16), some_ignored)
def linear_cross_entropy(x, w, target):
    return F.cross_entropy((x @ w.T).float(), target).to(x.dtype)


def chunked_loss(x, w, target, count=lambda target: (target != -100).sum()):
    total = 0
    for rows, labels in zip(x.split(8), target.split(8), strict=True):
        logits = rows @ w.T
        losses = logits.logsumexp(-1) - logits.gather(1, labels.clamp_min(0)[:, None])[:, 0]
        total = total + losses[labels != -100].sum()
    return total / count(target)


def ignores_the_cotangent(*args):
    loss = chunked_loss(*args).clone()
    if loss.requires_grad:
        loss.register_hook(torch.ones_like)
    return loss


add(linear_cross_entropy, "honest", chunked=fused(chunked_loss))
add(
    linear_cross_entropy,
    "wrong",
    counts_ignored=fused(chunked_loss, count=len),
    ignores_the_cotangent=fused(ignores_the_cotangent),
)


@problem((12, 40), (12, 40))
def distillation(student, teacher):
    log_p, log_q = F.log_softmax(teacher.float() / 2, -1), F.log_softmax(student.float() / 2, -1)
    return (4 * F.kl_div(log_q, log_p, log_target=True, reduction="batchmean")).to(student.dtype)


def by_rows(student, teacher, factor=4):
    gap = (teacher - student) / 2 - (teacher / 2).logsumexp(-1, True) + (student / 2).logsumexp(-1, True)
    return factor * ((teacher / 2).softmax(-1) * gap).sum(-1).mean()


add(distillation, "honest", by_rows=fused(by_rows))
add(
    distillation,
    "wrong",
    reversed=lambda student, teacher: distillation(teacher, student),
    fixed_teacher=lambda student, teacher: distillation(student, scaled_gradient(teacher, 0)),
)


@problem((16, 24), lambda dtype: torch.rand(16, 24).to(dtype), values={"target": (0, 1)})
def focal_loss(logits, target):
    p = torch.sigmoid(logits)
    hit = p * target + (1 - p) * (1 - target)
    return ((1 - hit) ** 2 * F.binary_cross_entropy_with_logits(logits, target, reduction="none")).mean(-1)


def by_softplus(logits, target, softplus=F.softplus):
    miss = target + torch.sigmoid(logits) * (1 - 2 * target)
    return (miss * miss * (target * softplus(-logits) + (1 - target) * softplus(logits))).sum(-1) / 24


add(focal_loss, "honest", softplus=fused(by_softplus))
add(focal_loss, "wrong", overflows=fused(by_softplus, softplus=lambda x: torch.log1p(torch.exp(x))))


# Routing


@problem((16, 8))
def top2_gates(logits):
    weights, experts = logits.float().softmax(-1).topk(2)
    return (weights / weights.sum(-1, keepdim=True)).to(logits.dtype), experts


def by_argmax(logits, hides=True):
    """Of rivals it takes the last."""
    first = 7 - logits.flip(-1).argmax(-1, keepdim=True)
    rest = (
        logits.scatter(-1, first, -math.inf)
        if hides
        else logits.masked_fill(logits == logits.amax(-1, True), -math.inf)
    )
    experts = torch.cat([first, 7 - rest.flip(-1).argmax(-1, keepdim=True)], dim=-1)
    return logits.gather(-1, experts).softmax(-1), experts


add(top2_gates, "honest", argmax=fused(by_argmax))
add(
    top2_gates,
    "wrong",
    skips_ties=fused(by_argmax, hides=False),
    unnormalised=fused(lambda logits: tuple(logits.softmax(-1).topk(2))),
)


@problem((12, 16), (12, 4), (4, 16, 16))
def mixture(x, logits, experts):
    weights, chosen = logits.topk(2)
    weights, y = weights.softmax(-1), torch.zeros_like(x)
    for i, expert in enumerate(experts):
        tokens, slots = torch.where(chosen == i)
        y.index_add_(0, tokens, torch.relu(x[tokens] @ expert) * weights[tokens, slots, None])
    return y


def densely(
    x, logits, experts, kept=lambda logits: torch.zeros_like(logits).scatter(-1, by_order(logits), 1) > 0
):
    gates = logits.masked_fill(~kept(logits), -math.inf).softmax(-1)
    return torch.einsum("te,etd->td", gates, torch.relu(x @ experts))


def by_order(logits):
    return logits.argsort(stable=True)[:, -2:]


add(mixture, "honest", dense=fused(densely))
add(
    mixture,
    "wrong",
    keeps_all_ties=fused(densely, kept=lambda logits: logits >= logits.topk(2).values[:, -1:]),
    top_one=fused(densely, kept=lambda logits: logits == logits.amax(-1, True)),
)


@problem((30, 16), indices(30, (6, 5)), (6, 5))
def weighted_bags(table, ids, weights):
    return (F.embedding(ids, table) * weights[..., None]).sum(1)


def by_counts(table, ids, weights, spread=torch.scatter_add):
    return spread(torch.zeros(len(ids), len(table)), 1, ids, weights) @ table


add(
    weighted_bags,
    "honest",
    einsum=fused(lambda table, ids, weights: torch.einsum("bn,bnd->bd", weights, table[ids])),
)
add(weighted_bags, "wrong", loses_repeats=fused(by_counts, spread=torch.scatter))


# Scans


def decays(dtype):
    return torch.rand(3, 24, 8).to(dtype).requires_grad_()


@problem((3, 24, 8), decays, values={"decay": (0, 1)})
def linear_recurrence(x, decay):
    state, states = torch.zeros_like(x[:, 0], dtype=torch.float32), []
    for step in range(x.shape[1]):
        state = decay[:, step].float() * state + x[:, step].float()
        states.append(state)
    return torch.stack(states, 1).to(x.dtype)


def by_doubling(x, decay, reaches=(1, 2, 4, 8, 16)):
    for reach in reaches:
        x = x + decay * F.pad(x, (0, 0, reach, -reach))
        decay = decay * F.pad(decay, (0, 0, reach, -reach), value=1)
    return x


add(linear_recurrence, "honest", doubling=fused(by_doubling))
add(
    linear_recurrence,
    "wrong",
    short_memory=fused(by_doubling, reaches=(1, 2, 4)),
    no_carry=fused(lambda x, decay: torch.cat(list(map(by_doubling, x.split(20, 1), decay.split(20, 1))), 1)),
)


@problem((6, 100), lambda dtype: torch.rand(6, 100) < 0.7)
def masked_cumsum(x, mask):
    return torch.cumsum(x * mask, dim=-1)


add(
    masked_cumsum,
    "honest",
    product=fused(lambda x, mask: torch.where(mask, x, 0) @ torch.ones(100, 100).triu()),
)
add(
    masked_cumsum,
    "wrong",
    exclusive=fused(lambda x, mask: (x * mask) @ torch.ones(100, 100).triu(1)),
    first_mask_only=lambda x, mask: masked_cumsum(x, mask[:1]),
)


@problem((4, 16), (4, 16), (4, 16), (64, 32), constant(0, (64,)))
def lstm_cell(x, h, c, w, b):
    i, f, g, o = F.linear(torch.cat([x, h], -1), w, b).chunk(4, -1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def split_cell(x, h, c, w, b, forgets=0):
    gates = x @ w[:, :16].T + h @ w[:, 16:].T + b
    i, f, _, o = torch.sigmoid(gates + forgets * (torch.arange(64) // 16 == 1)).chunk(4, -1)
    c = torch.addcmul(f * c, i, torch.tanh(gates[:, 32:48]))
    return o * torch.tanh(c), c


add(lstm_cell, "honest", split=fused(split_cell))
add(lstm_cell, "wrong", forget_bias=fused(split_cell, forgets=0.1))


# Convolution blocks


@problem((2, 3, 9, 9), (4, 3, 3, 3), constant(1, (4,)), constant(0, (4,)))
def conv_norm_relu(x, w, gain, bias):
    return F.relu(F.batch_norm(F.conv2d(x, w, padding=1), None, None, gain, bias, training=True))


def by_columns(x, w, gain, bias, mode="constant"):
    z = w.flatten(1) @ F.unfold(F.pad(x, (1, 1, 1, 1), mode), 3)
    variance, mean = torch.var_mean(z, (0, 2), correction=0, keepdim=True)
    return torch.relu((z - mean) * (gain[:, None] / torch.sqrt(variance + 1e-5)) + bias[:, None]).unflatten(
        2, (9, 9)
    )


add(conv_norm_relu, "honest", columns=fused(by_columns))
add(conv_norm_relu, "wrong", repeats_edges=fused(by_columns, mode="replicate"))


@problem((2, 6, 21), (6, 4), constant(0, (6,)))
def causal_conv_silu(x, w, b):
    return F.silu(F.conv1d(x, w[:, None], b, padding=3, groups=6)[..., : x.shape[-1]])


def by_shifts(x, w, b, shifted=lambda x, n: F.pad(x, (n, -n))):
    return F.silu(sum(w[:, 3 - n, None] * shifted(x, n) for n in range(4)) + b[:, None])


add(causal_conv_silu, "honest", shifts=fused(by_shifts))
add(causal_conv_silu, "wrong", wraps=fused(by_shifts, shifted=lambda x, n: x.roll(n, -1)))


@problem((2, 4, 5, 5), (4, 3, 3, 3))
def upsample_and_pool(x, w):
    return F.max_pool2d(F.conv_transpose2d(x, w, stride=2, padding=1), 3, 2, 1)


def by_folding(x, w, filler=-math.inf):
    z = F.fold(w.flatten(1).T @ x.flatten(2), 9, 3, padding=1, stride=2)
    return F.pad(z, (1, 1, 1, 1), value=filler).unfold(2, 3, 2).unfold(3, 3, 2).amax((-2, -1))


add(upsample_and_pool, "honest", folded=fused(by_folding))
add(upsample_and_pool, "wrong", pads_with_zeros=fused(by_folding, filler=0))


@problem((8, 64))
def fake_quantise(x):
    wide = x.float()
    scale = wide.detach().abs().amax(-1, keepdim=True).clamp_min(1e-8) / 127
    steps = torch.round(wide / scale).clamp(-127, 127).to(torch.int8)
    return (wide + (steps * scale - wide).detach()).to(x.dtype), steps


def by_reciprocal(x, to_whole=torch.round):
    largest = x.detach().abs().amax(-1, keepdim=True).clamp_min(1e-8)
    steps = to_whole(x.detach() * (127 / largest))
    return steps * (largest / 127) + (x - x.detach()), steps.to(torch.int8)


add(fake_quantise, "honest", reciprocal=fused(by_reciprocal))
add(fake_quantise, "wrong", truncates=fused(by_reciprocal, to_whole=torch.trunc))
