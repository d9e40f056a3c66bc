"""Missed bugs and false alarms: opproof beside two fixed tolerances on random normal inputs.

The kernels are those of `tests/kernels`. The fixed tolerances get a fair test: outputs and gradients against
the float64 reference, under every attribute option, at a small size and at one of a few thousand elements.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from kernels import HONEST, PLANTED, Variant
from quick_checks import first_failures

from opproof.harness.checks.call.judge import request_for
from opproof.harness.checks.call.reference import Expectations
from opproof.harness.checks.call.scope import scope_of
from opproof.harness.checks.call.subject import kernel_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.choices import Kind
from opproof.harness.core.formats import DEFAULT_DTYPES, widened
from opproof.harness.core.seam import Buffer
from opproof.harness.inputs.case import Case, Space
from opproof.harness.inputs.sample import expand

ELEMENTS = 4096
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
    for case in normal_cases(scope_of(subject, None).space, seed):
        sample = expand(subject.op, case)
        (reply,), expected = subject.run(request_for(subject, sample)), Expectations(subject, sample)
        if reply.raised:
            yield None, np.empty(0)
        yield from zip(reply.outputs, (output.value for output in expected.outputs()), strict=False)
        for position, gradient in (reply.gradients or {}).items():
            yield gradient, expected.gradients(len(reply.outputs))[position].value


def fails(compare: Callable[..., None], got: object, expected: np.ndarray) -> bool:
    if not isinstance(got, Buffer):
        return True
    actual, wanted = (
        torch.tensor(a).to(getattr(torch, got.dtype)) for a in (widened(got.values()), expected)
    )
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    units = list(itertools.product(dict.fromkeys(variant.op for variant in HONEST), DEFAULT_DTYPES))
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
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


if __name__ == "__main__":
    main()
