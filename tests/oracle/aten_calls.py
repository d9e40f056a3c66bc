"""Small PyTorch functions that between them meet each rule of the ATen front end, and many decompositions."""

import math

import torch
import torch.nn.functional as F

M, V, IMAGE, S, C = (6, 8), (8,), (2, 4, 7, 6), (2, 4, 9), (1, 2, 5, 4, 5)
ROWS = torch.tensor([4, 0, 4, 2])
ONCE = torch.tensor([4, 0, 3, 2])
LABELS = torch.tensor([1, 7, -100, 0, 3, 3])
MASK = torch.arange(48).reshape(M) % 3 == 0
CALLS = {}


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def calls(*shapes, **functions):
    CALLS.update({name: (function, shapes) for name, function in functions.items()})


def written_through_views(x, y):
    z = x.t().clone()
    z[1:4, ::2] = y.t()[2:5, 1::2]
    z[0].mul_(2)
    z.t()[-1] += y[0]
    z.diagonal().zero_()
    return z.t()


def built_in_a_loop(x):
    y = torch.empty_like(x)
    for i in range(len(x)):
        y[i] = x[i] if i % 2 else x[i] * x[0]
    return y


def masked_assignment(x):
    y = x * 2
    y[y < 0] = 0.1
    return y


def without_gradient(x):
    with torch.no_grad():
        scale = x.abs().sum() + 1
    return x / scale + x.detach() * x.data


def with_its_own_gradient(x, y):
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(F.silu(leaf).softmax(-1), leaf, y)
    return gradient


calls(M, **named(torch, "exp exp2 expm1 sin cos tan tanh atan sinh cosh asinh erf erfc sigmoid neg abs sign"))
calls(M, **named(torch, "floor ceil round trunc frac relu square reciprocal selu tril triu t flatten"))
calls(M, **named(torch, "sum mean var std amax max min median prod norm"))
calls(M, **named(F, "silu gelu mish elu celu softplus softsign logsigmoid hardsigmoid hardswish hardtanh"))
calls(M, **named(F, "relu6 leaky_relu tanhshrink softshrink hardshrink glu normalize"))
calls(M, M, **named(torch, "add sub mul div maximum minimum logaddexp atan2 hypot fmod remainder"))
calls(M, M, **named(F, "mse_loss l1_loss smooth_l1_loss huber_loss cosine_similarity pairwise_distance"))
calls(
    M,
    logs=lambda x: (
        (p := x * x + 1).log() + p.log2() + p.log10() + p.log1p() + p.sqrt() + p.rsqrt() + p.acosh()
    ),
    arcs=lambda x: (t := 0.9 * x.tanh()).asin() + 2 * t.acos() + t.atanh(),
    powers=lambda x: x**3 + 2**x + (x * x + 1) ** -1.5 + (1 - x),
    gelu_tanh=lambda x: F.gelu(x, approximate="tanh"),
    clamps=lambda x: x.clamp(-0.3, 0.7) + x.clamp_max(0.1) + F.threshold(x, 0.1, 2.0),
    softmaxes=lambda x: (x.softmax(-1), x.softmax(0), x.log_softmax(-1), x.logsumexp(0), F.softmin(x, 1)),
    scans=lambda x: (x.cumsum(0), x.cumprod(1), x.logcumsumexp(1), x.prod(0), x.diff()),
    moments=lambda x: (*torch.var_mean(x, 0, correction=0), *torch.std_mean(x, -1, keepdim=True)),
    norms=lambda x: (x.norm(1, 0), x.norm(math.inf, 1), torch.linalg.vector_norm(x, 3, 1), F.rms_norm(x, V)),
    ranks=lambda x: (
        *x.topk(3),
        *x.sort(0),
        *x.max(1),
        *x.min(0, True),
        x.argmax(),
        x.argmin(1),
        *x.kthvalue(2),
    ),
    unsorted=lambda x: x.topk(3, sorted=False),
    masks=lambda x: (
        x * ((x > 0) & ~(x > 1)),
        (x >= 0).sum(0),
        (x < -1).any(1),
        torch.where(x.isfinite(), x, 0),
    ),
    picks=lambda x: (x[ROWS], x[:, ROWS], x[ROWS, ROWS], x.index_select(1, ROWS), x.take(ROWS), x[MASK]),
    gather=lambda x: x.gather(1, ROWS.reshape(2, 2)),
    embedding=lambda x: F.embedding(ROWS.reshape(2, 2), x, padding_idx=0),
    fills=lambda x: (x.masked_fill(MASK, -3.3), x.index_fill(0, ROWS, 2.0), x.scatter(1, ONCE[None], 0.5)),
    views=lambda x: (
        x[1::2, 1:7:3] * 2,
        x.unfold(1, 3, 2) * 2,
        x[:, None].expand(6, 3, 8) * 2,
        x.diagonal(1) * 2,
    ),
    moves=lambda x: (
        x.flip(0),
        x.roll(3, 1),
        x.repeat(2, 1),
        x.repeat_interleave(2, 1),
        x.rot90(),
        x[0].diag(),
    ),
    joins=lambda x: (
        torch.cat(x.split(3, 1)[::-1], 1),
        torch.stack(x.unbind(), 1),
        F.pad(x, (1, -2, 0, 1), value=0.3),
    ),
    tables=lambda x: (
        x * torch.arange(0.1, 0.85, 0.1).to(x) + torch.linspace(-1, 1, 8).to(x) + torch.eye(6, 8).to(x)
    ),
    one_hot=lambda x: F.one_hot(x.argmax(1), 8) * x,
    cross_entropy=lambda x: (F.cross_entropy(x, LABELS), F.cross_entropy(x, LABELS, label_smoothing=0.1)),
    buckets=lambda x: x * torch.bucketize(x, torch.tensor([-1, 0.25, 1]).to(x)),
    item=lambda x: x / (x.square().mean().item() + 1),
    branch=lambda x: x * 2 if x.sum() > 0 else x * 3,
    positives=lambda x: x[x > 0].sum(0, keepdim=True) + x,
    wider=lambda x: (x.double() * x.double()).to(x.dtype) + x,
    eight_bits=lambda x: (x.detach().clamp(-400, 400) * 0.7).to(torch.float8_e4m3fn).to(x.dtype),
    built_in_a_loop=built_in_a_loop,
    masked_assignment=masked_assignment,
    without_gradient=without_gradient,
)
calls(
    M,
    M,
    products=lambda x, y: (
        x @ y.T,
        x @ y[0],
        x[0] @ y[0],
        torch.outer(x[0], y[1]),
        torch.einsum("ab,cb->ca", x, y),
    ),
    added_products=lambda x, y: (
        torch.addmm(x[:, 0], x, y.T, beta=0.5, alpha=2),
        torch.addmv(x[:, 0], x, y[0]),
    ),
    blends=lambda x, y: (torch.lerp(x, y, 0.3), torch.addcmul(x, x, y, value=2), torch.add(x, y, alpha=0.3)),
    scatters=lambda x, y: (
        x.index_add(0, ROWS, y[:4]),
        x.index_copy(0, ONCE, y[:4]),
        x.index_put((ONCE,), y[:4]),
    ),
    scattered_sums=lambda x, y: (
        x.scatter_add(0, ROWS[:, None], y[:4, :1]),
        x.scatter_reduce(0, ROWS[:, None], y[:4, :1], "mean"),
    ),
    probabilities=lambda x, y: (
        F.kl_div(x.log_softmax(1), y.softmax(1), reduction="sum"),
        F.cross_entropy(x, y.softmax(1)),
    ),
    bce=lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
    extremes=lambda x, y: (
        x.scatter_reduce(0, ROWS[:, None], y[:4, :1], "amax", include_self=False),
        x.cummin(1)[0],
    ),
    distances=lambda x, y: torch.cdist(x, y, 1.0) + torch.cdist(x, y),
    rotation=lambda x, y: torch.view_as_real(
        torch.view_as_complex(x.float().reshape(6, 4, 2))
        * torch.polar(y[:, :4].float().sigmoid(), y[:, 4:].float())
    ).to(x.dtype),
    prelu=lambda x, y: F.prelu(x, y[0]),
    written_through_views=written_through_views,
    with_its_own_gradient=with_its_own_gradient,
)
calls(
    M,
    V,
    V,
    layer_norm=lambda x, w, b: F.layer_norm(x, V, w, b),
    batch_norm=lambda x, w, b: F.batch_norm(x, b.detach(), w.detach() ** 2 + 1, w, b),
)
calls(
    IMAGE,
    instance_norm=F.instance_norm,
    group_norm=lambda x: F.group_norm(x, 2),
    max_pool=lambda x: F.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True, return_indices=True),
    avg_pools=lambda x: (
        F.avg_pool2d(x, 3, 2, 1, True),
        F.avg_pool2d(x, 2, 3, 1, True, False),
        F.avg_pool2d(x, 2),
    ),
    adaptive_pools=lambda x: (
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_avg_pool2d(x, (7, 2)),
        F.adaptive_max_pool2d(x, 2),
    ),
    nearest=lambda x: F.interpolate(x, scale_factor=1.5),
    bilinear=lambda x: (
        F.interpolate(x, (9, 4), mode="bilinear"),
        F.interpolate(x, (5, 11), mode="bilinear", align_corners=True),
    ),
    pads=lambda x: tuple(F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")),
    shuffles=lambda x: (F.pixel_shuffle(x, 2), F.unfold(x, 2, padding=1)),
)
calls(
    IMAGE,
    (2, 3, 5, 2),
    grid_sample=lambda x, grid: tuple(
        F.grid_sample(x, grid, padding_mode=mode, align_corners=is_aligned)
        for mode in ("zeros", "border", "reflection")
        for is_aligned in (False, True)
    ),
)
calls(C, (1, 2, 3, 4, 3), grid_sample_3d=lambda x, grid: F.grid_sample(x, grid, align_corners=False))
calls(S, pools_1d=lambda x: (F.max_pool1d(x, 3, 2), F.avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 4)))
calls(C, pool_3d=lambda x: F.max_pool3d(x, 2, 1))
calls(S, (6, 2, 3), (6,), conv1d=lambda x, w, b: F.conv1d(x, w, b, 2, 2, 2, groups=2))
calls(
    IMAGE,
    (3, 4, 2, 3),
    conv2d=lambda x, w: F.conv2d(x, w, None, (2, 1), (0, 1)),
    same=lambda x, w: F.conv2d(x, w, padding="same"),
)
calls(C, (3, 2, 2, 3, 2), conv3d=F.conv3d)
calls(S, (4, 3, 3), transposed_1d=lambda x, w: F.conv_transpose1d(x, w, None, 4, 1, 3, 1, 3))
calls(
    IMAGE,
    (4, 3, 3, 2),
    (6,),
    transposed_2d=lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2), 2, (2, 1)),
)
calls(
    IMAGE,
    IMAGE,
    IMAGE,
    attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3),
    masked_attention=lambda q, k, v: F.scaled_dot_product_attention(
        q, k, v, torch.arange(49).reshape(7, 7) % 3 > 0
    ),
    attention_without_heads=lambda q, k, v: F.scaled_dot_product_attention(q[0], k[0], v[0]),
)
