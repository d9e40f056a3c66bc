"""`check_across_places`: a test's own inputs on several places, outputs and gradients."""

import unittest
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..checks.failure import clues_in, failure_for
from ..checks.pairing import Pair
from ..checks.subject import Subject
from ..checks.trial import attempt
from ..errors import UsageError
from ..inputs.case import COTANGENT
from ..inputs.operand import Operand
from ..inputs.sample import Sample, cotangents_for, plain_outputs
from ..report import ConformanceError, Failure, Report, Result
from .each_place import Place, own_places, subject_on
from .gradient_check import RANDOM_COTANGENTS
from .slots import Setup


def across(places: Sequence[Place], setup: Setup) -> Report:
    """The first place beside each other one. With fewer than two named, those of `impl` join them."""
    __tracebackhide__ = True
    if not setup.has_reference:
        raise UsageError(
            f"check_across_places needs a reference to say who is wrong; declare {setup.op.name} as an Op"
        )
    names = [str(place) for place in places]
    first, *others = dict.fromkeys(names if len(set(names)) > 1 else [*names, *own_places(with_modes=False)])
    report = Report(tuple(result for other in others for result in _compared(setup, (first, other))))
    if report.failures:
        raise ConformanceError(report)
    if not report.passed:
        raise unittest.SkipTest("; ".join(note for result in report.results for note in result.notes))
    return report


def _compared(setup: Setup, places: tuple[str, str]) -> list[Result]:
    first, second = (subject_on(place, setup, beside=places) for place in places)
    if not (isinstance(first, Subject) and isinstance(second, Subject)):
        return [found for found in (first, second) if isinstance(found, Result)]
    # The subject of a python_api goes by the function's name, which is the same on both.
    pair = Pair(replace(first, label=places[0]), replace(second, label=places[1]))
    failures: list[list[Failure]] = [[], []]
    for sample in _samples(setup):
        trials = attempt(pair.subjects[0], sample), attempt(pair.subjects[1], sample)
        if reason := trials[0].unsupported or trials[1].unsupported:
            for tally in pair.tallies:
                tally.note(reason)
            continue
        pair.add(trials)
        for side, (subject, trial) in enumerate(zip(pair.subjects, trials, strict=True)):
            pair.tallies[side].add(trial)
            if trial.findings:
                clues = replace(
                    clues_in(subject, sample, trial.findings[0]), remark=pair.remark(side, trials)
                )
                failures[side].append(
                    failure_for(subject, sample, sample.describe(setup.op), trial.findings, clues)
                )
        if any(failures):
            break
    if pair.tallies[0].cases and not any(failures):
        pair.tallies[0].require_evidence()
    return pair.results(failures)


def _samples(setup: Setup) -> Iterator[Sample]:
    op, sample = setup.op, setup.sample
    wanted = tuple(
        i for i, operand in enumerate(sample.inputs) if operand and op.inputs[i] in op.gradient_inputs
    )
    if not wanted:
        yield sample
        return
    shapes = [np.shape(output) for output in plain_outputs(op, sample)]
    for pattern in RANDOM_COTANGENTS:
        recipe = Operand(COTANGENT, (), sample.dtype, pattern)
        yield replace(sample, wanted=wanted, cotangents=cotangents_for(op, sample, shapes, recipe, seed=0))
