"""Missed bugs and false alarms: opproof beside two fixed tolerances on random normal inputs.

The kernels are those of `tests/kernels`. The fixed tolerances get a fair test: outputs and gradients against
the float64 reference, under every attribute option, at a small size and at one of a few thousand elements.
Further tables count false alarms over several seeds, and give the verdicts on accelerators and deep chains.
"""

import argparse
import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import test_accelerators
import test_depth
from kernels import HONEST, PLANTED, Variant
from kernels.trials import DEEP, FULL, OUT_OF_REACH, QUICK
from quick_checks import first_failures, results_of

from opproof.harness.checks.call.judge import request_for
from opproof.harness.checks.call.reference import Expectations
from opproof.harness.checks.call.scope import scope_of
from opproof.harness.checks.call.subject import kernel_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.choices import Kind
from opproof.harness.core.formats import DEFAULT_DTYPES, QUANTISED, widened
from opproof.harness.core.seam import Buffer
from opproof.harness.inputs.case import Case, Space
from opproof.harness.inputs.sample import expand
from opproof.harness.oracle.trace import in_full

ELEMENTS, SEEDS = 4096, 5
SWEEPS = {sweep.__name__: sweep for sweep in (*test_accelerators.SWEEPS, *test_depth.SWEEPS)}
OPS = list(dict.fromkeys(variant.op for variant in HONEST))
OURS = "opproof, standard effort"
FIXED: dict[str, Callable[..., None]] = {
    "torch.testing.assert_close": partial(torch.testing.assert_close, equal_nan=True),
    "rtol = atol = 1e-2": partial(torch.testing.assert_close, rtol=1e-2, atol=1e-2, equal_nan=True),
}


def normal_cases(space: Space, seed: int) -> Iterator[Case]:
    dimensions = space.case({}).dimensions.values()
    sizes = [dimension.name for dimension in dimensions if dimension.kind is Kind.SIZE]
    larger = dict.fromkeys(sizes, max(round(ELEMENTS ** (1 / max(len(sizes), 1))), 4))
    options = [{d.name: option} for d in dimensions if d.kind is Kind.ATTRIBUTE for option in d.options[1:]]
    for i, (size, option) in enumerate(itertools.product(({}, larger), [{}, *options])):
        yield space.case(size | option, seed=1000 * seed + i)


def results_beside_reference(variant: Variant, dtype: str, seed: int) -> Iterator[tuple[object, np.ndarray]]:
    kernel, vjp = variant.make()
    subject = kernel_subject(find_op(variant.op), dtype, kernel, arrays="numpy", vjp=vjp, out=variant.out)
    for case in normal_cases(scope_of(subject, None, None, None).space, seed):
        sample = expand(subject.op, case)
        (reply,), expected = subject.run(request_for(subject, sample)), Expectations(subject, sample)
        expected = expected.following(reply)
        if reply.raised:
            yield None, np.empty(0)
        yield from zip(reply.outputs, (in_full(output).value for output in expected.outputs()), strict=False)
        for position, gradient in (reply.gradients or {}).items():
            yield gradient, expected.gradients(len(reply.outputs))[position].value


def fails(compare: Callable[..., None], got: object, expected: np.ndarray) -> bool:
    if not isinstance(got, Buffer):
        return True
    dtype = torch.float32 if got.dtype in QUANTISED else getattr(torch, got.dtype)
    actual, wanted = (torch.tensor(a).to(dtype) for a in (widened(got.values()), expected))
    try:
        compare(actual, wanted)
    except AssertionError:
        return True
    return False


def rejections(op: str, dtype: str, seed: int) -> dict[str, set[tuple[str, str]]]:
    """For each method, the kernels that it rejects, each with the dtype."""
    variants = [variant for variant in HONEST + PLANTED if variant.op == op and dtype in variant.dtypes]
    rejected = {OURS: {(name, dtype) for name in first_failures(variants, op, dtype, seed)}}
    for variant in variants:
        if ((variant.name, dtype) in rejected[OURS]) != (variant in PLANTED):
            print(f"opproof is wrong about {variant.name} in {dtype}", flush=True)
        pairs = list(results_beside_reference(variant, dtype, seed))
        for method, compare in FIXED.items():
            if any(fails(compare, *pair) for pair in pairs):
                rejected.setdefault(method, set()).add((variant.name, dtype))
    return rejected


def kernels(pool: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    units = list(itertools.product(OPS, DEFAULT_DTYPES))
    found = list(pool.map(partial(rejections, seed=options.seed), *zip(*units, strict=True)))
    planted, honest = (
        [{(v.name, dtype) for dtype in v.dtypes} for v in group] for group in (PLANTED, HONEST)
    )
    print(f"| | planted bugs caught in every dtype, of {len(planted)} | in some dtype ", end="")
    print(f"| honest kernels rejected in some dtype, of {len(honest)} |\n|---|---|---|---|")
    for method in (OURS, *FIXED):
        rejected = set().union(*(unit.get(method, ()) for unit in found))
        always = sum(pairs <= rejected for pairs in planted)
        sometimes, alarms = (sum(bool(pairs & rejected) for pairs in group) for group in (planted, honest))
        print(f"| {method} | {always} | {sometimes} | {alarms} |")


def honest_cases(op: str, dtype: str, seed: int) -> Counter[str]:
    counts = Counter[str]()
    variants = [variant for variant in HONEST if variant.op == op and dtype in variant.dtypes]
    for name, result in results_of(variants, op, dtype, seed, "quick").items():
        counts.update(cases=result.cases, blind=result.blind, alarms=result.status != "passed")
        if result.status != "passed":
            print(f"opproof is wrong about {name} in {dtype} on seed {seed}: {result}", flush=True)
    return counts


def seeds(pool: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    """Each honest kernel on each seed, with the dtypes in turn."""
    units = [
        (op, DEFAULT_DTYPES[(i + seed) % len(DEFAULT_DTYPES)], options.seed + 1 + seed)
        for (i, op), seed in itertools.product(enumerate(OPS), range(SEEDS))
    ]
    counts = sum(pool.map(honest_cases, *zip(*units, strict=True)), Counter[str]())
    print(f"{counts['alarms']} false alarms in {counts['cases']:,} honest cases on {SEEDS} seeds; ", end="")
    print(f"{counts['blind'] / counts['cases']:.1%} are blind")


def swept(name: str, tiers: list[str]) -> str:
    asked, right = Counter[str](), Counter[str]()
    for trial in (trial for trial in SWEEPS[name]() if trial.tier in tiers):
        with warnings.catch_warnings(action="ignore"):
            verdict, _ = trial.run()
        asked[trial.expected] += 1
        right[trial.expected] += verdict == trial.expected
        if verdict != trial.expected:
            print(f"opproof is wrong about {trial.name}: {verdict}", flush=True)
    cells = (f"{right[kind]} of {asked[kind]}" if asked[kind] else "" for kind in ("accepted", "caught"))
    return f"| {name.replace('_', ' ')} | {' | '.join(cells)} |"


def sweeps(pool: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    tiers = [QUICK, FULL, *[DEEP, OUT_OF_REACH] * options.deep]
    rows = list(pool.map(partial(swept, tiers=tiers), SWEEPS))
    print("| | honest calls accepted | faulty calls caught |\n|---|---|---|", *rows, sep="\n")


TABLES = {table.__name__: table for table in (kernels, seeds, sweeps)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"by default all of {', '.join(TABLES)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--deep", action="store_true", help="every depth, length and dtype of the sweeps")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for name in options.tables or TABLES:
            TABLES[name](pool, options)


if __name__ == "__main__":
    main()
