"""Many kernels of one op against the same cases, without shrinking.

The cases and the verdicts are those of `check_op`. The reference runs once for each case instead of once for
each kernel, and a kernel is dropped at its first failure.
"""

import itertools
from collections import defaultdict

from opproof.harness.checks.bench import set_up
from opproof.harness.checks.examiner import Examiner
from opproof.harness.checks.search import all_cases
from opproof.harness.checks.subject import kernel_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.inputs.sample import expand


def first_failures(variants, op_name, dtype, seed, effort="standard"):
    """For each variant rejected: the first failing case, and what is wrong in it."""
    op = find_op(op_name)
    by_gradients = defaultdict(dict)
    for variant in variants:
        kernel, vjp = variant.make()
        options = {"vjp": vjp, "out": variant.out, "precision": variant.precision}
        bench = set_up(kernel_subject(op, dtype, kernel, arrays="numpy", **options), where=None)
        by_gradients[bench.space.gradients][variant.name] = bench
    failures, examiner = {}, Examiner()
    for benches in by_gradients.values():
        subjects = {name: bench.subject for name, bench in benches.items()}
        space = next(iter(benches.values())).space
        for case in itertools.chain(all_cases(space, effort, seed), space.invalid_cases()):
            sample = expand(op, case)
            for name, subject in subjects.items():
                trial = examiner.attempt(subject, sample)
                assert not trial.unsupported
                if trial.findings:
                    failures[name] = (case, trial.causes)
            subjects = {name: subject for name, subject in subjects.items() if name not in failures}
            if not subjects:
                break
    return failures
