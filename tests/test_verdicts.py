"""The product's two promises: no planted bug is missed, and no honest kernel is rejected."""

import pytest
from kernels import HONEST, PLANTED
from quick_checks import first_failures

from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import DEFAULT_DTYPES

SEEDS = 5
# The last op of each family of references that has planted bugs.
QUICK_OPS = {find_op(variant.op).reference.__module__: variant.op for variant in PLANTED}.values()


def tier(op, dtype, position):
    return () if op in QUICK_OPS and dtype == DEFAULT_DTYPES[position % 4] else pytest.mark.full


def dtype_of(variant, turn):
    """It differs from op to op and from seed to seed. `benchmarks/verdicts.py` runs them all on one seed."""
    return next((dtype for dtype in (DEFAULT_DTYPES * 2)[turn % 4 :] if dtype in variant.dtypes), None)


def pytest_generate_tests(metafunc):
    for name, variants in (("planted", PLANTED), ("honest", HONEST)):
        if name in metafunc.fixturenames:
            runs = [
                pytest.param(
                    group, op, dtype, seed, id=f"{seed}-{op}-{dtype}", marks=tier(op, dtype, position)
                )
                for seed in range(SEEDS if metafunc.config.getoption("deep") else 1)
                for position, op in enumerate(dict.fromkeys(variant.op for variant in variants))
                for dtype in DEFAULT_DTYPES
                if (group := [v for v in variants if v.op == op and dtype == dtype_of(v, position + seed)])
            ]
            metafunc.parametrize((name, "op", "dtype", "seed"), runs)


def test_planted_bugs_are_caught(planted, op, dtype, seed):
    failures = first_failures(planted, op, dtype, seed)
    assert not [variant.name for variant in planted if variant.name not in failures]
    for variant in planted:
        assert {failure.check for failure in failures[variant.name]} & set(variant.checks), variant.name


def test_honest_kernels_pass(honest, op, dtype, seed, request):
    failures = first_failures(
        honest, op, dtype, seed, "standard" if request.config.getoption("deep") else "quick"
    )
    assert not {name: found[0].message for name, found in failures.items()}


def test_each_planted_bug_has_an_honest_kernel_beside_it():
    """Otherwise a harness that rejects every kernel of an op would catch its bugs."""
    honest = {(variant.op, dtype) for variant in HONEST for dtype in variant.dtypes}
    assert {(variant.op, dtype) for variant in PLANTED for dtype in variant.dtypes} <= honest


def test_variant_names_are_unique():
    names = [variant.name for variant in HONEST + PLANTED]
    assert len(set(names)) == len(names)
