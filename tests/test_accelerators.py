"""A careful GPU kernel passes, and a careless one fails. `benchmarks/verdicts.py` prints these sweeps too."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch.nn.functional as F
from kernels import HONEST, PLANTED, intrinsics, matmul, norms, reductions, rounding, summation
from kernels.fast_convolution import Winograd4x4
from kernels.flash_attention import FlashAttention2
from kernels.matrix_units import FP8_UNITS, HALF_UNITS, TF32_UNITS, on_unit
from kernels.trials import (
    ACCEPTED,
    CAUGHT,
    INCONCLUSIVE,
    Trial,
    as_tensor,
    check_gradients,
    parametrize,
    tier,
    with_autograd,
)
from kernels.variant import HALF, honest

from opproof.harness import ConformanceError, check_kernel, check_result

VARIANTS = {variant.name: variant for variant in HONEST + PLANTED}
FP8 = ("float8_e4m3fn", "float8_e5m2")
VALUES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "same-sign": lambda rng, shape: rng.random(shape),
    "negative": lambda rng, shape: -rng.random(shape),
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 1e-6,
    "wide": lambda rng, shape: rng.uniform(-80, 80, shape),
    "positive": lambda rng, shape: np.exp2(rng.uniform(-12, 12, shape)),
    "near-one": lambda rng, shape: 1 + rng.standard_normal(shape) / 100,
    "offset": lambda rng, shape: 1000 + rng.standard_normal(shape),
}


def drawn(dtype, values, *shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [VALUES[values](rng, shape).astype(dtype) for shape in shapes]


def trial(variant, expected, case, inputs, when, precision="strict", **attrs):
    """One call of a variant, or of the one with that name. `inputs()` makes its operands."""
    variant = VARIANTS.get(variant, variant)

    def call():
        operands = inputs()
        result = variant.make()[0](*operands, **attrs)
        return check_result(variant.op, result, *operands, precision=precision, **attrs)

    return Trial(f"{variant.name}-{case}-{precision}", expected, call, when)


def searched(variant, expected, case, inputs, when):
    """Hard values at the shapes of one product."""

    def call():
        return check_kernel(lambda a, b: (a @ b).astype(a.dtype), variant.make()[0], inputs(), layouts=False)

    return Trial(f"{variant.name}-{case}-searched", expected, call, when)


def factors(dtype, values, inner, side=6):
    a, b = drawn(dtype, values, (side, inner), (inner, side))
    return a, np.abs(b) if values == "negative" else b


def matrix_units():
    lengths, patterns = (16, 256, 4096, 65536), ("normal", "same-sign", "negative")
    for dtype, values, inner in itertools.product(HALF, patterns, lengths):
        case, inputs = f"{dtype}-{values}-{inner}", partial(factors, dtype, values, inner)
        when = tier(quick=(dtype, values, inner) == ("float16", "same-sign", 4096), full=inner != 256)
        for name in HALF_UNITS:
            yield trial(honest(name, on_unit(name), matmul.Matmul), ACCEPTED, case, inputs, when)
        if inner > 256:
            yield trial("matmul-storage-accumulator", CAUGHT, case, inputs, when)
        elif inner > 16:
            # In one call, its 16 roundings can pass for a split product's. A search tells them apart.
            inputs = partial(inputs, side=32)
            yield searched(VARIANTS["matmul-storage-accumulator"], CAUGHT, case, inputs, when)


def split_products():
    merges = {"in-float32": matmul.HalfPartials, "in-turn": matmul.HalfPartialsMergedInTurn}
    for dtype, values, slices, inner, merge in itertools.product(
        HALF, ("normal", "same-sign"), range(2, 9), (2048, 16384), merges
    ):
        split = type("Split", (merges[merge],), {"most_slices": slices})
        variant = honest(f"{slices}-half-partials-merged-{merge}", split, on_unit("h100"), matmul.Matmul)
        is_usual = slices in (2, 8) and inner == 2048
        when = tier(quick=is_usual and (dtype, values) == ("bfloat16", "normal"), full=is_usual)
        inputs = partial(factors, dtype, values, inner, side=16)
        yield trial(variant, ACCEPTED, f"{dtype}-{values}-{inner}", inputs, when)
    # Nearly equal rows share their errors, tiny slices are subnormal, and large ones overflow.
    for dtype, inner in itertools.product(HALF, (256, 2048)):
        split = type("Split", (matmul.HalfPartialsMergedInTurn,), {"shortest_slice": 64})
        variant, inputs = (
            honest("half-partials", split, matmul.Matmul),
            partial(factors, dtype, "normal", inner, 32),
        )
        yield searched(
            variant,
            ACCEPTED,
            f"{dtype}-{inner}",
            inputs,
            tier(full=(dtype, inner) in (("float16", 256), ("bfloat16", 2048))),
        )


def tf32_units():
    for name, values, inner in itertools.product(TF32_UNITS, ("normal", "same-sign"), (64, 4096, 65536)):
        variant = honest(f"{name}-tf32", on_unit(name), matmul.Matmul)
        arguments = f"{values}-{inner}", partial(factors, "float32", values, inner), tier(full=inner < 65536)
        yield trial(variant, ACCEPTED, *arguments, "tf32")
        if inner < 65536:  # by then a float32 sum may have lost as much
            yield trial(variant, CAUGHT, *arguments)


def check_fp8(unit, dtype, result_dtype, values, inner, precision, factor=1):
    a, b = factors(dtype, values, inner)
    result = (FP8_UNITS[unit].product(a, b, dtype) * factor).astype(result_dtype)
    return check_result(lambda a, b: a @ b, result, a, b, precision=precision)


def fp8_units():
    for unit, dtype, result, values, inner in itertools.product(
        FP8_UNITS, FP8, ("float32", "bfloat16"), ("normal", "same-sign"), (128, 4096)
    ):
        name = f"{unit}-{dtype}-to-{result}-{values}-{inner}"
        call = partial(check_fp8, unit, dtype, result, values, inner)
        when = tier(full=dtype == FP8[0])
        yield Trial(f"{name}-fp8", ACCEPTED, partial(call, "fp8"), when)
        if FP8_UNITS[unit].kept_bits > 13:
            yield Trial(f"{name}-strict", ACCEPTED, partial(call, "strict"), when)
        elif (values, inner) == ("same-sign", 4096):
            yield Trial(f"{name}-strict", CAUGHT, partial(call, "strict"), when)
        elif inner == 128:
            yield Trial(f"{name}-3%-large-fp8", CAUGHT, partial(call, "fp8", 1.03), when)


def attention_operands(dtype, queries, keys, features=64, heads=1, seed=0, spread=1):
    """`spread` is the scores' standard deviation."""
    shapes = [(1, heads, length, features) for length in (queries, keys, keys)]
    query, key, value = drawn("float32", "normal", *shapes, seed=seed)
    return [operand.astype(dtype) for operand in (query * spread, key, value)]


def flash_attention():
    sizes = ((16, 16), (128, 128), (1024, 1024), (32, 4096), (4096, 4096))
    for dtype, (queries, keys), causal in itertools.product(HALF, sizes, (False, True)):
        if causal and queries != keys:
            continue
        case = f"{dtype}-{queries}x{keys}{'-causal' * causal}"
        inputs = partial(attention_operands, dtype, queries, keys)
        is_usual = dtype == "bfloat16" and causal
        when = tier(quick=is_usual and keys == 128, full=queries <= 128 or (is_usual and keys == 1024))
        run = partial(trial, case=case, inputs=inputs, when=when, causal=causal)
        yield run("attention-flash-2", ACCEPTED)
        yield run("attention-flash-2-one-percent-large", CAUGHT)
        if keys == 128:
            for name in ("h100", "mi300"):
                yield run(honest(f"flash-2-{name}", on_unit(name), FlashAttention2), ACCEPTED)
            yield run("attention-flash-2-one-percent-large", CAUGHT, precision="loose")
            peaked = partial(run, case=f"{case}-peaked", inputs=partial(inputs, spread=4))
            yield peaked("attention-flash-2", ACCEPTED)
            yield peaked("attention-flash-2-scores-in-storage", CAUGHT)
        if keys >= 1024:  # with fewer, these err little more than the honest kernel
            yield run("attention-flash-2-scores-in-storage", CAUGHT)
            yield run("attention-flash-2-accumulator-in-storage", CAUGHT)


def check_attention_gradients(name, dtype, queries, keys, features, causal):
    query, key, value = attention_operands(dtype, queries, keys, features, spread=4)
    inputs = {"query": query, "key": key, "value": value}
    return check_gradients("attention", with_autograd(VARIANTS[name]), inputs, causal=causal)


def flash_attention_gradients():
    sizes = ((128, 128, 32), (16, 4096, 32), (4096, 16, 32), (1024, 1024, 64))
    verdicts = {"": ACCEPTED, "-backward-scores-in-storage": CAUGHT, "-backward-one-percent-large": CAUGHT}
    for dtype, (queries, keys, features), fault in itertools.product(HALF, sizes, verdicts):
        name = f"attention-flash-2{fault}"
        call = partial(check_attention_gradients, name, dtype, queries, keys, features, queries == keys)
        when = tier(full=keys == 128 or (keys == 4096 and dtype == "bfloat16" and not fault))
        yield Trial(f"{name}-gradients-{dtype}-{queries}x{keys}", verdicts[fault], call, when)


def approximate_functions():
    patterns = {
        "exp-approximate": ("normal", "tiny", "wide"),
        "log-approximate": ("positive", "near-one"),
        "sqrt-approximate": ("positive",),
        "rsqrt-approximate": ("positive", "near-one"),
        "sigmoid-approximate": ("normal", "wide"),
        "softmax-approximate-exp-and-division": ("normal", "wide", "constant"),
        "softmax-shift-inside-fma": ("normal", "wide", "offset"),
        "log_softmax-approximate-exp-and-log": ("normal", "wide"),
        "rms_norm-approximate-rsqrt": ("normal", "constant"),
        "layer_norm-approximate-division-and-root": ("normal", "same-sign"),
        "gelu-erf-by-polynomial": ("normal", "tiny"),
    }

    def sample(values, dtype="float32"):
        return (
            f"{dtype}-{values}",
            partial(drawn, dtype, values, (32, 256)),
            tier(quick=dtype == "float32", full=True),
        )

    for name, dtype in itertools.product(patterns, ("float32", "bfloat16")):
        for values in patterns[name]:
            yield trial(name, ACCEPTED, *sample(values, dtype))
    yield trial("gelu-tanh-through-exp", ACCEPTED, *sample("tiny"), approximate=True)
    for name in ("tanh-through-exp", "erf-one-minus-erfc"):
        yield trial(name, CAUGHT, *sample("tiny"))
    for name, attrs in {"tanh-approximate": {}, "gelu-approximate-tanh": {"approximate": True}}.items():
        yield trial(name, ACCEPTED, *sample("normal"), "fast-tanh", **attrs)
        yield trial(name, CAUGHT, *sample("normal"), **attrs)


def long_sums():
    """Serial within runs of 2¹⁸ terms, and serial throughout."""
    calls = (
        (reductions.Sum, "constant", (2**22,), {}),
        (reductions.Mean, "constant", (2**22,), {}),
        (norms.GroupNorm, "constant", (1, 1, 2**22), {"groups": 1}),
        (reductions.Sum, "same-sign", (38_000_000,), {}),
        (norms.GroupNorm, "same-sign", (1, 1, 38_000_000), {"groups": 1}),
    )
    for skeleton, values, shape, attrs in calls:
        when = tier(full=skeleton is not norms.GroupNorm and values == "constant")
        arguments = f"{values}-{shape[-1]}", partial(drawn, "float32", values, shape), when
        # The norm of a constant is 0, and only rounding is left to see.
        verdict = INCONCLUSIVE if skeleton is norms.GroupNorm and values == "constant" else ACCEPTED
        yield trial(honest("serial-in-runs", summation.Sequential, skeleton), verdict, *arguments, **attrs)
        yield trial(honest("serial", summation.SerialThroughout, skeleton), CAUGHT, *arguments, **attrs)


def equal_logits(value):
    return [np.full(2, value, np.float32)]


def very_low_scores(dtype):
    """Every score is about −65,536, and they differ by a few units. The values are far from 0."""
    query, key, value = attention_operands(dtype, 32, 32, features=16)
    query[..., 0], key[..., 0] = 512, -512
    return query, key, (value + 4).astype(dtype)


def check_pytorch_attention(seed):
    inputs = [as_tensor(operand) for operand in attention_operands("bfloat16", 2, 2, 2, heads=2, seed=seed)]
    return check_result("attention", F.scaled_dot_product_attention(*inputs), *inputs)


def reported_faults():
    """From public bug reports: faults that a tolerance may hide, and right kernels that it may reject."""
    quick = tier(quick=True)
    for value in (-1e7, 1e4):
        arguments = f"{value:g}", partial(equal_logits, value), quick
        yield trial("log_softmax-two-pass", ACCEPTED, *arguments)
        yield trial("log_softmax-loses-its-shift", CAUGHT, *arguments)
    for dtype, precision in itertools.product(HALF, ("strict", "loose")):
        arguments = f"{dtype}-very-low-scores", partial(very_low_scores, dtype), quick, precision
        # Stored in float16, such scores overflow in an honest kernel too.
        verdict = INCONCLUSIVE if (dtype, precision) == ("float16", "loose") else CAUGHT
        yield trial("attention-flash-2-very-low-scores-give-zero", verdict, *arguments)
        if precision == "strict":
            yield trial("attention-flash-2", ACCEPTED, *arguments)
    for seed in range(20):
        when = tier(quick=seed < 2, full=True)
        inputs = partial(attention_operands, "bfloat16", 2, 2, 2, heads=2, seed=seed)
        yield trial("attention-flash-2", ACCEPTED, f"bfloat16-2x2-seed-{seed}", inputs, when)
        yield Trial(
            f"attention-pytorch-2x2-seed-{seed}", ACCEPTED, partial(check_pytorch_attention, seed), when
        )


def convolution_operands(channels, outlier):
    x, weight = drawn("float32", "normal", (1, channels, 14, 14), (4, channels, 3, 3))
    weight[0, 0, 0, 0] *= outlier
    return x, weight


def fast_convolutions():
    too_large = honest("winograd-4x4-one-percent-large", rounding.OnePercentLarge, Winograd4x4)
    for channels, outlier in ((64, 1), (1, 1), (1, 1e4)):
        inputs = partial(convolution_operands, channels, outlier)
        arguments = f"{channels}-channels-outlier-{outlier:g}", inputs, tier(quick=channels == 1, full=True)
        for name in ("conv2d-winograd-2x2", "conv2d-winograd-4x4", "conv2d-fft"):
            yield trial(name, ACCEPTED, *arguments, "winograd", padding=1)
            if outlier > 1:
                yield trial(name, CAUGHT, *arguments, padding=1)
        yield trial(too_large, CAUGHT, *arguments, "winograd", padding=1)


SWEEPS = (
    matrix_units,
    split_products,
    tf32_units,
    fp8_units,
    flash_attention,
    flash_attention_gradients,
    approximate_functions,
    long_sums,
    reported_faults,
    fast_convolutions,
)


def pytest_generate_tests(metafunc):
    parametrize(metafunc, SWEEPS)


def test_verdict(trial):
    verdict, report = trial.run()
    assert verdict == trial.expected, report


@pytest.mark.parametrize(
    ("name", "inputs", "attrs"),
    [
        ("matmul-a100-tf32", partial(factors, "float32", "normal", 64), {}),
        ("tanh-approximate", partial(drawn, "float32", "normal", 256), {}),
        ("conv2d-winograd-4x4", partial(convolution_operands, 1, 1e4), {"padding": 1}),
    ],
)
def test_a_failure_names_the_precision_that_would_pass(name, inputs, attrs):
    with pytest.raises(ConformanceError, match=f"precision=.{VARIANTS[name].precision}"):
        trial(name, CAUGHT, "", inputs, tier(), **attrs).call()


# Computed with mmasim 2.1.1.
@pytest.mark.parametrize(
    ("unit", "dtype", "answer"),
    [
        (HALF_UNITS["a100"], "float16", "0x1.20422ep+5"),
        (HALF_UNITS["h100"], "float16", "0x1.204240p+5"),
        (HALF_UNITS["mi300"], "float16", "0x1.20424ep+5"),
        (HALF_UNITS["h100"], "bfloat16", "0x1.206462p+5"),
        (HALF_UNITS["mi300"], "bfloat16", "0x1.206468p+5"),
        (TF32_UNITS["a100"], "float32", "0x1.2015a8p+5"),
        (TF32_UNITS["h100"], "float32", "0x1.2015b6p+5"),
        (TF32_UNITS["mi300"], "float32", "0x1.2015cep+5"),
        (FP8_UNITS["ada"], "float8_e5m2", "0x1.1ec8p+5"),
        (FP8_UNITS["h100"], "float8_e4m3fn", "0x1.2058p+5"),
        (FP8_UNITS["b200"], "float8_e4m3fn", "0x1.20901p+5"),
    ],
)
def test_a_matrix_unit_gives_the_published_models_bits(unit, dtype, answer):
    k = np.arange(256)
    a, b = ((k * step % 251 + 1) / 251 * np.where(k % period, 1, -1) for step, period in ((37, 7), (101, 5)))
    assert unit.product(a[None], b[:, None], dtype).item() == float.fromhex(answer)


def ulps(count):
    return lambda x, exact: count * np.spacing(np.abs(exact).astype(np.float32))


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "limit"),
    [
        (intrinsics.ex2, np.exp2, -100, 100, ulps(2)),
        (intrinsics.exp, np.exp, -80, 80, lambda x, exact: ulps(2 + 1.173 * np.abs(x))(x, exact)),
        (partial(intrinsics.divide, 3), partial(np.divide, 3), 0.1, 100, ulps(2)),
        (intrinsics.rsqrt, lambda x: x**-0.5, 0.1, 100, lambda x, exact: 2**-22.9 * exact),
        (intrinsics.sqrt, np.sqrt, 0.1, 100, lambda x, exact: 2**-23 * exact),
        (intrinsics.log, np.log, 0.5, 2, lambda x, exact: 2**-21.41),
        (intrinsics.log, np.log, 2.1, 100, ulps(3)),
        (intrinsics.tanh, np.tanh, -4, 4, lambda x, exact: 2**-11 * np.abs(exact)),
    ],
)
def test_an_approximate_function_nears_its_documented_limit(function, exact, low, high, limit):
    x = np.random.default_rng(0).uniform(low, high, 20_000).astype(np.float32)
    expected = exact(x.astype(np.float64))
    assert 0.8 < np.max(np.abs(function(x) - expected) / limit(x, expected)) <= 1
