import numpy as np
import pytest
import torch
from hypothesis import given
from torch.nn import functional

from opproof import reference

from .exact import assert_accurate, exact, mp, total
from .pytorch import SPECIAL_VALUES, assert_matches, tensors
from .strategies import LOGITS, arrays, briefly_seeded, normal, seeded


def attention_operands(heads=2, key_heads=2, queries=3, keys=4):
    shapes = (2, heads, queries, 5), (2, key_heads, keys, 5), (2, key_heads, keys, 3)
    return [normal(shape, seed) for seed, shape in enumerate(shapes)]


def pytorch_attention(*operands, causal=False, scale=None):
    return functional.scaled_dot_product_attention(
        *tensors(*operands), is_causal=causal, scale=scale, enable_gqa=True
    )


@seeded
@given(
    query=arrays((2, 3), [(0, 1), (0, 30), (0, 1e-6)]),
    key=arrays((4, 3), LOGITS),
    value=arrays((4, 2)),
    mask=arrays((2, 4), [(0, 0), *LOGITS]),
)
def test_attention_agrees_with_mpmath_where_exp_of_a_score_would_overflow(query, key, value, mask):
    expected = {}
    for i, (row, shifts) in enumerate(zip(exact(query), exact(mask), strict=True)):
        scores = [
            total([*(row * other / mp.sqrt(3)), shift])
            for other, shift in zip(exact(key), shifts, strict=True)
        ]
        weights = np.array([mp.exp(score) for score, _ in scores])
        weights /= mp.fsum(weights)
        for feature, column in enumerate(exact(value).T):
            y, magnitude = total(weights * column)
            # ∂y/∂scoreⱼ = weightⱼ·(valueⱼ − y)
            through_scores = mp.fdot(weights * abs(column - y), [condition for _, condition in scores])
            expected[0, 0, i, feature] = y, magnitude + through_scores
    result = reference.attention(query[None, None], key[None, None], value[None, None], mask)

    assert_accurate(result, (1, 1, 2, 2), expected)


@pytest.mark.parametrize(
    "attrs", [{}, {"causal": True}, {"scale": 0.0}, {"causal": True, "scale": 2.0}], ids=str
)
@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (2, 4), (4, 2), (1, 1), (0, 2)])
def test_attention_follows_pytorch_with_unequal_lengths_and_shared_heads(queries, keys, attrs):
    for heads, key_heads in [(2, 2), (6, 2), (3, 1)]:
        operands = attention_operands(heads, key_heads, queries, keys)

        assert_matches(reference.attention(*operands, **attrs), pytorch_attention(*operands, **attrs))


@pytest.mark.parametrize("shape", [(3, 4), (2, 1, 1, 4), (4, 3, 4), (2, 4, 3, 4)], ids=str)
@pytest.mark.parametrize("kind", ["boolean", "additive"])
def test_a_mask_broadcasts_as_in_pytorch(kind, shape):
    seen = normal(shape, seed=4) > 0
    seen[..., 2] = True
    mask = seen if kind == "boolean" else np.where(seen, normal(shape, seed=5), -np.inf)
    operands = *attention_operands(heads=4), mask

    assert_matches(reference.attention(*operands), pytorch_attention(*operands))


def test_a_key_must_pass_both_the_mask_and_causality():
    operands, seen = attention_operands(), np.array([True, False, True, True])
    both = np.array([[1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0]], bool)

    assert_matches(reference.attention(*operands, seen, causal=True), pytorch_attention(*operands, both))


def test_attention_refuses_heads_that_cannot_be_shared():
    with pytest.raises(ValueError, match="3 query heads cannot share 2"):
        reference.attention(*attention_operands(heads=3))


@pytest.mark.parametrize(
    ("attrs", "pairs"), [({}, [(0, 3), (1, 4), (2, 5)]), ({"interleaved": True}, [(0, 1), (2, 3), (4, 5)])]
)
@briefly_seeded
@given(x=arrays((2, 1, 2, 6)), angles=arrays((2, 3)))
def test_rope_multiplies_each_pair_as_a_complex_number(attrs, pairs, x, angles):
    cos, sin, expected = np.cos(angles), np.sin(angles), {}
    for *row, position in np.ndindex(x.shape[:-1]):
        for pair, (first, second) in enumerate(pairs):
            real, imaginary = (*row, position, first), (*row, position, second)
            z, turn = mp.mpc(x[real], x[imaginary]), mp.mpc(cos[position, pair], sin[position, pair])
            expected[real] = (z * turn).real, abs(z.real * turn.real) + abs(z.imag * turn.imag)
            expected[imaginary] = (z * turn).imag, abs(z.real * turn.imag) + abs(z.imag * turn.real)

    assert_accurate(reference.rope(x, cos, sin, **attrs), x.shape, expected)


@pytest.mark.parametrize("features", [2, 5])
def test_rope_refuses_tables_of_another_width(features):
    with pytest.raises(ValueError, match=f"{features} features are not 2 pairs"):
        reference.rope(np.ones((1, 1, 3, features)), np.ones((3, 2)), np.ones((3, 2)))


@seeded
@given(gate=arrays((2, 3), [(0, 1), (0, 30), (0, 1e-30), (-600, 1), (1e4, 1), (-1e4, 1)]), up=arrays((2, 3)))
def test_swiglu_has_a_small_relative_error(gate, up):
    values = {at: x * float(up[at]) / (1 + mp.exp(-x)) for at, x in np.ndenumerate(exact(gate))}

    assert_accurate(reference.swiglu(gate, up), (2, 3), {at: (y, abs(y)) for at, y in values.items()})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_swiglu_follows_pytorch_on_special_values():
    gate, up = np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES)

    assert_matches(reference.swiglu(gate, up), functional.silu(torch.tensor(gate)) * torch.tensor(up))
