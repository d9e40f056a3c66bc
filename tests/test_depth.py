"""The tolerance stays tight through a model's depth. `benchmarks/verdicts.py` prints these sweeps too."""

import itertools
import math
from functools import partial

import chains
import numpy as np
import pytest
import torch
from chains import Arithmetic, Eager, Fused, GeluMlp, ReluMlp, Sequential, Transformer, faulty
from kernels.trials import ACCEPTED, CAUGHT, OUT_OF_REACH, Trial, check_gradients, parametrize, tier
from kernels.variant import HALF

from opproof.harness import check_op, check_result

MOST_ALLOWED = 1e-4  # of the result's rms, in float32

CHAINS = [*(mlp(layers) for mlp in (ReluMlp, GeluMlp) for layers in range(1, 13)), Transformer()]
SOME_CHAINS = [ReluMlp(1), GeluMlp(4), ReluMlp(12), Transformer()]
SMALL_MLP, SMALL_TRANSFORMER = GeluMlp(6, width=128), Transformer(width=64, rows=32)
# Each kernel in a half type, and the precision under which it is honest.
HALF_KERNELS = {"fused": (Fused, "strict"), "eager": (Eager, "loose"), "pytorch": (Arithmetic, "loose")}


def label(chain, *parts):
    return "-".join([chain.name, f"{chain.layers}x{chain.width}", *parts])


def check(chain, dtype, arithmetic, precision="strict"):
    inputs = chain.inputs(dtype)
    return check_result(chain.reference, chain.result(arithmetic, inputs), *inputs, precision=precision)


def check_moved(chain, distance):
    """The exact float32 result, but for its largest element, which is off by `distance` times the rms."""
    inputs = chain.inputs("float32")
    result = chain.reference(*(array.astype(np.float64) for array in inputs))
    result.flat[np.abs(result).argmax()] += distance * np.sqrt(np.mean(result**2))
    return check_result(chain.reference, result.astype(np.float32), *inputs)


def allowed_over_rms(chain, steps=6):
    """How far that element may be moved, to within 8% and rounded up. Infinite past 3e-4."""
    low, high = 2e-6, 3e-4
    for _ in range(steps):
        distance = math.sqrt(low * high)
        verdict, _ = Trial("", CAUGHT, partial(check_moved, chain, distance)).run()
        low, high = (low, distance) if verdict == CAUGHT else (distance, high)
    return high if high < 3e-4 else math.inf


def float32_chains():
    for chain in (SMALL_MLP, *CHAINS):
        when = tier(quick=chain is SMALL_MLP, full=chain in (ReluMlp(1), ReluMlp(12), Transformer()))
        yield Trial(label(chain, "blas"), ACCEPTED, partial(check, chain, "float32", Arithmetic), when)
        # The rows of a deep GELU chain drift apart, until its largest element is 8 times the rms.
        distance = MOST_ALLOWED * (1.5 if isinstance(chain, GeluMlp) and chain.layers > 8 else 1)
        yield Trial(label(chain, "one-element-off"), CAUGHT, partial(check_moved, chain, distance), when)
    for chain in (ReluMlp(12, width=256), SMALL_MLP, SMALL_TRANSFORMER):
        yield Trial(label(chain, "sequential"), ACCEPTED, partial(check, chain, "float32", Sequential))


def honest_half_chains():
    for chain, dtype, name in itertools.product((SMALL_MLP, *CHAINS), HALF, HALF_KERNELS):
        is_usual = dtype == "bfloat16" and name != "eager"
        when = tier(
            quick=chain is SMALL_MLP and is_usual,
            full=chain is SMALL_MLP or (chain in SOME_CHAINS and is_usual),
        )
        yield Trial(
            label(chain, dtype, name), ACCEPTED, partial(check, chain, dtype, *HALF_KERNELS[name]), when
        )


def faulty_half_chains():
    for chain, (name, fault) in itertools.product((SMALL_MLP, *CHAINS), chains.FAULTS.items()):
        is_gross = fault in (chains.OnePercentLarge, chains.OneLayerLarge)
        when = tier(
            quick=chain is SMALL_MLP and is_gross,
            full=chain is SMALL_MLP or (chain == ReluMlp(1) and is_gross),
        )
        gelus = chain.layers * isinstance(chain, GeluMlp)
        when = OUT_OF_REACH if fault is chains.Truncates and gelus >= 10 else when
        call = partial(check, chain, "bfloat16", faulty(fault, Fused))
        yield Trial(label(chain, "bfloat16", "fused", name), CAUGHT, call, when)
        if is_gross:
            call = partial(check, chain, "bfloat16", faulty(fault, Eager), "loose")
            when = tier(full=chain is SMALL_MLP)
            when = OUT_OF_REACH if fault is chains.OnePercentLarge and gelus >= 8 else when
            yield Trial(label(chain, "bfloat16", "eager", name), CAUGHT, call, when)


def check_given_gradients(chain, dtype, arithmetic):
    op = chain.op(dtype)
    inputs = dict(zip(op.inputs, chain.inputs(dtype), strict=True))
    # Each input that is checked costs hundreds of runs of the reference, for its differences.
    return check_gradients(op, chain.kernel(arithmetic), inputs, checked=["x", op.inputs[2]])


def search(chain, dtype, arithmetic, precision):
    return check_op(
        chain.op(dtype),
        chain.kernel(arithmetic),
        arrays="torch",
        dtypes=[dtype],
        precision=precision,
        where=lambda case: set(case.layouts.values()) == {"contiguous"},
        effort="quick",
    )


def gradients_of_chains():
    small = (SMALL_MLP, Transformer(width=64, rows=16))
    for chain, (dtype, honest) in itertools.product(
        (*small, ReluMlp(12, width=256), Transformer()), {"float32": Arithmetic, "bfloat16": Fused}.items()
    ):
        when = tier(full=chain is SMALL_MLP)
        when = OUT_OF_REACH if (chain, dtype) == (ReluMlp(12, width=256), "bfloat16") else when
        call = partial(check_given_gradients, chain, dtype)
        yield Trial(label(chain, dtype, "gradients"), ACCEPTED, partial(call, honest), when)
        wrong = faulty(chains.GradientsOnePercentLarge, honest)
        yield Trial(label(chain, dtype, "gradients-1%-large"), CAUGHT, partial(call, wrong), when)
    chain = GeluMlp(4, width=64, rows=16)
    for name, (honest, precision) in HALF_KERNELS.items():
        call = partial(search, chain, "bfloat16", precision=precision)
        when = tier(full=name == "pytorch")
        yield Trial(label(chain, "bfloat16", name, "search"), ACCEPTED, partial(call, honest), when)
        wrong = faulty(chains.GradientsOnePercentLarge, honest)
        yield Trial(label(chain, "bfloat16", name, "search-1%-large"), CAUGHT, partial(call, wrong), tier())


SWEEPS = (float32_chains, honest_half_chains, faulty_half_chains, gradients_of_chains)


def pytest_generate_tests(metafunc):
    parametrize(metafunc, SWEEPS)


def test_verdict(trial):
    verdict, report = trial.run()
    assert verdict == trial.expected, report


@pytest.mark.parametrize("chain", [ReluMlp(3, width=64), SMALL_MLP, SMALL_TRANSFORMER], ids=label)
def test_a_kernel_in_float64_is_its_reference(chain):
    inputs = chain.inputs("float64")
    result = chain.kernel(Arithmetic)(*map(torch.from_numpy, inputs))
    np.testing.assert_allclose(result, chain.reference(*inputs), atol=1e-12)


def test_bisection_finds_an_allowed_error_above_the_honest_one():
    chain = GeluMlp(1, width=64, rows=4)
    inputs = chain.inputs("float32")
    exact = chain.reference(*(array.astype(np.float64) for array in inputs))
    honest = np.abs(chain.result(Arithmetic, inputs) - exact).max() / np.sqrt(np.mean(exact**2))
    assert honest < allowed_over_rms(chain) < MOST_ALLOWED
