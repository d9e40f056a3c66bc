"""The product's two promises: no planted bug is missed, and no honest kernel is rejected."""

import pytest
from kernels import HONEST, PLANTED
from sweep import first_failures

from opproof.harness.dtypes import FORMATS
from opproof.harness.registry import catalogue

PLANTED_SEEDS, HONEST_SEEDS = 5, 20


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seeds = range(HONEST_SEEDS if metafunc.config.getoption("deep") else 1)
        runs = [(seed, op, dtype) for seed in seeds for op in catalogue() for dtype in FORMATS]
        metafunc.parametrize(("seed", "op", "dtype"), runs)


def test_planted_bugs_are_caught_and_honest_kernels_pass(seed, op, dtype):
    honest = [variant for variant in HONEST if variant.op == op and dtype in variant.dtypes]
    planted = [variant for variant in PLANTED if variant.op == op and dtype in variant.dtypes]
    assert honest and planted
    if seed >= PLANTED_SEEDS:
        planted = []

    failures = first_failures(honest + planted, op, dtype, seed)

    problems = []
    for variant in honest:
        if variant.name in failures:
            case, (finding, *_) = failures[variant.name]
            problems.append(f"false alarm on {variant.name}: {case.describe()}: {finding.detail}")
    for variant in planted:
        if variant.name not in failures:
            problems.append(f"missed {variant.name}")
        elif not (checks := {finding.check for finding in failures[variant.name][1]}) & set(variant.checks):
            problems.append(f"{variant.name} is reported as {checks}, not as one of {variant.checks}")
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def test_variant_names_are_unique():
    names = [variant.name for variant in HONEST + PLANTED]
    assert len(set(names)) == len(names)
