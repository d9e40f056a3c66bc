"""Many kernels of one op against the same cases, without shrinking.

The cases and the verdicts are those of `check_op`. The reference runs once for each case instead of once for
each kernel, and a kernel is dropped at its first failure.
"""

import itertools
from collections import defaultdict

from opproof.harness.checks.bench import set_up
from opproof.harness.checks.expectations import Expectations
from opproof.harness.checks.search import all_cases
from opproof.harness.checks.subject import kernel_subject
from opproof.harness.checks.trial import judge_replies, request_for
from opproof.harness.inputs.sample import expand
from opproof.harness.registry import find_op


def first_failures(variants, op_name, dtype, seed):
    """For each variant rejected at standard effort: the first failing case, and what is wrong in it."""
    op = find_op(op_name)
    by_gradients = defaultdict(dict)
    for variant in variants:
        kernel, vjp = variant.make()
        options = {"vjp": vjp, "out": variant.out, "precision": variant.precision}
        bench = set_up(kernel_subject(op, dtype, kernel, arrays="numpy", **options), where=None)
        by_gradients[bench.space.gradients][variant.name] = bench
    failures = {}
    for benches in by_gradients.values():
        subjects = {name: bench.subject for name, bench in benches.items()}
        space = next(iter(benches.values())).space
        for case in itertools.chain(all_cases(space, "standard", seed), space.invalid_cases()):
            for name, trial in _trials(subjects, expand(op, case)):
                assert not trial.unsupported
                if trial.findings:
                    failures[name] = (case, trial.causes)
            subjects = {name: subject for name, subject in subjects.items() if name not in failures}
            if not subjects:
                break
    return failures


def _trials(subjects, sample):
    expectations, judged = {}, []
    for name, subject in subjects.items():
        precision = subject.forward_precision
        replies = subject.run(request_for(subject, sample))
        trial = next((trial for key, trial in judged if key == (precision, replies)), None)
        if trial is None:
            shared = expectations.setdefault(precision, Expectations(subject, sample))
            trial = judge_replies(subject, sample, replies, shared)
            judged.append(((precision, replies), trial))
        yield name, trial
