"""Ops and their gradients in float64 against PyTorch's, which also fixes the choice at ties and kinks."""

import numpy as np
import pytest

from opproof.impl import Tensor, grad, ops

torch = pytest.importorskip("torch")
F = torch.nn.functional

KINKS = np.array([-40, -3, -0.5, 0, 0.5, 3, 40])
POSITIVE = np.array([1e-3, 0.5, 7])
TIED = np.array([[1.0, 2, 2], [0, 0, -1]])
INDEX = np.array([[2, 0, 2, 2], [1, 1, 0, 2]])
IMAGE = (2, 4, 7, 6)


def rope(x, cos, sin):
    return torch.view_as_real(
        torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.complex(cos, sin)
    ).flatten(-2)


def attention(*operands, causal=False, scale=None):
    return F.scaled_dot_product_attention(*operands, is_causal=causal, scale=scale, enable_gqa=True)


def same(name, *operands, **attrs):
    """A call that PyTorch spells the same way. An operand is an array, or the shape of a random one."""
    return (
        name,
        operands,
        attrs,
        lambda *tensors: (getattr(F, name, None) or getattr(torch, name))(*tensors, **attrs),
    )


CALLS = [
    *(same(name, POSITIVE) for name in ("log", "log1p", "sqrt", "rsqrt")),
    *(
        same(name, KINKS)
        for name in ("exp", "expm1", "erf", "abs", "tanh", "sigmoid", "selu", "silu", "mish")
    ),
    same("softplus", KINKS),
    same("hardswish", KINKS),
    same("leaky_relu", KINKS, negative_slope=0.3),
    same("elu", KINKS, alpha=0.7),
    same("celu", KINKS, alpha=0.5),  # PyTorch's gradient rounds α to float32
    ("log_sigmoid", [KINKS], {}, F.logsigmoid),
    ("swiglu", [KINKS, (7,)], {}, lambda gate, up: F.silu(gate) * up),
    same("pow", np.array([[0], [0.5], [3]]), np.array([0, 1, 2.5])),
    same("maximum", TIED, np.array([0.0, 2, 1])),
    same("minimum", TIED, np.array([0.0, 2, 1])),
    same("where", TIED > 0, (3,), ()),
    ("max", [TIED], {"axis": 1}, lambda x: x.amax(1)),
    ("min", [TIED], {"keepdims": True}, lambda x: x.amin((0, 1), keepdim=True)),
    ("var", [(2, 3, 4)], {"axis": (0, -1)}, lambda x: x.var((0, -1))),
    ("var", [()], {"correction": 0}, lambda x: x.var(correction=0)),
    ("logsumexp", [(2, 3, 4)], {"axis": (0, 2)}, lambda x: x.logsumexp((0, 2))),
    ("logsumexp", [(2, 0)], {"axis": 1}, lambda x: x.logsumexp(1)),
    ("log_softmax", [(3, 4)], {"axis": 0}, lambda x: x.log_softmax(0)),
    ("cumsum", [(3, 4)], {"axis": -2}, lambda x: x.cumsum(-2)),
    ("cumsum", [()], {}, lambda x: x.cumsum(-1)),
    same("reshape", (3, 4), shape=(2, -1)),
    ("transpose", [(2, 3, 4)], {"axes": (-1, 0, 1)}, lambda x: x.permute(-1, 0, 1)),
    ("concat", [(2, 1), (2, 0), (2, 3)], {"axis": -1}, lambda *xs: torch.cat(xs, -1)),
    ("expand", [(3, 1)], {"shape": (2, -1, 4)}, lambda x: x.expand(2, -1, 4)),
    ("slice", [(2, 7)], {"axis": -1, "start": -6, "step": 2}, lambda x: x[:, -6::2]),
    ("gather", [(3, 3), INDEX], {"axis": -1}, lambda x, index: x.gather(-1, index)),
    ("scatter_add", [(3, 5), INDEX, (2, 4)], {"axis": 0}, lambda x, *rest: x.scatter_add(0, *rest)),
    ("embedding", [(4, 2), INDEX], {}, lambda weight, indices: weight[indices]),
    same("cross_entropy", (2, 3, 4), INDEX, ignore_index=1, label_smoothing=0.2),
    same("cross_entropy", (3,), np.array(2), reduction="none"),
    same("mse_loss", (2, 3), (2, 3)),
    ("bce_with_logits", [KINKS, np.linspace(0, 1, 7)], {}, F.binary_cross_entropy_with_logits),
    ("rms_norm", [(2, 3, 4), (3, 4)], {"begin_norm_axis": 1}, lambda x, w: F.rms_norm(x, (3, 4), w, 1e-6)),
    ("instance_norm", [IMAGE, (4,), (4,)], {}, lambda x, w, b: F.instance_norm(x, weight=w, bias=b)),
    same("batch_norm", (5, 3, 2), (3,), POSITIVE, (3,), (3,), training=True),
    same("batch_norm", (5, 3), (3,), POSITIVE, (3,), training=False),
    same("linear", (2, 3, 4), (5, 4), (5,)),
    same("conv2d", IMAGE, (6, 2, 3, 2), (6,), stride=(2, 1), padding=(1, 3), dilation=(1, 2), groups=2),
    same("conv2d", IMAGE, (1, 4, 5, 4), stride=2),
    same("max_pool2d", IMAGE, kernel_size=(2, 3), stride=2, padding=1, dilation=(2, 1), ceil_mode=True),
    same("max_pool2d", TIED[None, None], kernel_size=2, stride=1),
    same("avg_pool2d", IMAGE, kernel_size=(2, 3), stride=2, padding=1, ceil_mode=True),
    same("avg_pool2d", IMAGE, kernel_size=5, padding=(2, 1), count_include_pad=False),
    same("adaptive_avg_pool2d", IMAGE, output_size=(3, 8)),
    ("attention", [(2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 2), (4, 1, 6)], {}, attention),
    ("attention", [(1, 1, 2, 5), (1, 1, 4, 5), (1, 1, 4, 2), INDEX > 0], {}, attention),
    (
        "attention",
        [IMAGE] * 3,
        {"causal": True, "scale": 2},
        lambda *qkv: attention(*qkv, causal=True, scale=2),
    ),
    ("rope", [IMAGE, (7, 3), (7, 3)], {"interleaved": True}, rope),
]
CONSTANT = {"batch_norm": (1, 2), "rope": (1, 2)}


@pytest.mark.parametrize(("name", "operands", "attrs", "theirs"), CALLS, ids=[call[0] for call in CALLS])
def test_values_and_gradients_are_pytorchs(name, operands, attrs, theirs, rng):
    arrays = [rng.standard_normal(each) if isinstance(each, tuple) else each for each in operands]
    varied = [i for i, array in enumerate(arrays) if array.dtype == float and i not in CONSTANT.get(name, ())]
    mine = [Tensor(array.copy(order="F"), stop_gradient=i not in varied) for i, array in enumerate(arrays)]
    torchs = [torch.tensor(array, requires_grad=i in varied) for i, array in enumerate(arrays)]

    result, expected = getattr(ops, name)(*mine, **attrs), theirs(*torchs)
    y = result[0] if isinstance(result, tuple) else result
    cotangent = Tensor(rng.standard_normal(y.shape))
    gradients = grad([y], [mine[i] for i in varied], [cotangent])
    slopes = torch.autograd.grad(expected, [torchs[i] for i in varied], torch.tensor(cotangent.numpy()))

    for actual, value in zip([y, *gradients, *mine], [expected, *slopes, *torchs], strict=True):
        np.testing.assert_allclose(actual.numpy(), value.detach().numpy(), 1e-11, 1e-13, strict=True)
    for new in (y, *gradients):
        assert not any(np.shares_memory(new.numpy(), old.numpy()) for old in (*mine, cotangent))
