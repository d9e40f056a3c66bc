"""The engine, on a kind of check that it has never met: each case is a list of digits."""

import ast
from pathlib import Path

import pytest

from opproof.harness.core.finding import Comparison, Finding, Outcome, Verdict, Wrong
from opproof.harness.core.result import STATUSES
from opproof.harness.core.seam import OUTPUT
from opproof.harness.engine.check import Check, Record
from opproof.harness.engine.search import compare, search
from opproof.harness.engine.subject import Subject

CASES = [(1, 2), (3, 7, 4, 7), (5,), (9, 7), (0, 6, 2), (8,)]


class Digits(Check):
    def __init__(self, judge, label="toy"):
        self.subject = Subject(name="digits", dtype="float32", label=label, arrays="numpy")
        self.judge, self.tried = judge, []

    def plan(self, progress):
        return iter(CASES)

    def attempt(self, case, gate):
        self.tried.append(case)
        return self.judge(case)

    def simpler(self, smallest):
        for position in reversed(range(len(smallest().case))):
            case = smallest().case[:position] + smallest().case[position + 1 :]
            yield case, case

    def describe(self, failing):
        return str(failing.case)

    def record(self, fault, *, may_run):
        return Record()


def right(case, blind=False):
    return Outcome((Comparison("y", Verdict(len(case), 0, 0, 0.0, 0.0, 1e-7, blind, None), None),))


def wrong_at(**kinds):
    """By the name of a kind of finding, the digit that sets it off."""

    def judge(case):
        findings = tuple(Finding(Wrong[kind], OUTPUT, "y") for kind, digit in kinds.items() if digit in case)
        return Outcome(findings=findings) if findings else right(case)

    return judge


def test_a_pass_counts_what_it_rests_on():
    result = search(Digits(lambda case: Outcome(declined="too long") if len(case) > 2 else right(case)))
    assert (result.status, result.cases, result.left_out, result.evidence["y"].elements) == (
        "passed",
        4,
        2,
        6,
    )


@pytest.mark.parametrize(
    ("judge", "status"),
    [
        (lambda case: right(case, blind=True), "inconclusive"),
        (lambda case: Outcome(declined="no"), "unsupported"),
    ],
)
def test_cases_that_no_kernel_could_fail_are_no_pass(judge, status):
    assert search(Digits(judge)).status == status
    assert search(Digits(judge), must_run=True).status == "inconclusive"


def test_each_array_needs_evidence_of_its_own():
    def judge(case):
        (blind,) = right(case, blind=True).comparisons
        return Outcome((*right(case).comparisons, Comparison("state", blind.verdict, None)))

    (why,) = search(Digits(judge)).lacking
    assert "only 0 of 6 cases could have shown a fault in state" in why


def test_each_value_of_an_attribute_needs_evidence():
    class ByLength(Digits):
        def varied(self, case):
            return {"length": len(case)}

    assert search(ByLength(lambda case: right(case, blind=case == (5,)))).status == "passed"
    (why,) = search(ByLength(lambda case: right(case, blind=len(case) == 1))).lacking
    assert "no case could have shown a fault with length = 1" in why


def test_failing_cases_are_sorted_into_faults_and_each_is_shrunk():
    result = search(Digits(wrong_at(SHAPE=6, VALUE=7)))
    assert (result.status, result.cases) == ("failed", 6)
    assert [(failure.message, failure.cases) for failure in result.failures] == [
        ("digits float32 on toy: output y is wrong\n  (7,)", 2),
        ("digits float32 on toy: output y has the wrong shape\n  (6,)", 1),
    ]


def test_a_crash_in_this_process_ends_the_search_and_keeps_what_it_had_found():
    check = Digits(wrong_at(VALUE=3, CRASH=9))
    result = search(check)
    assert check.tried[-1] == (9, 7)
    assert (result.status, [failure.case for failure in result.failures]) == ("failed", ["(3,)", "(9, 7)"])
    assert search(Digits(wrong_at(CRASH=9))).status == "crashed"


def test_what_one_subject_declines_is_left_out_for_all():
    picky = Digits(lambda case: Outcome(declined="a seven") if 7 in case else right(case))
    results = compare([Digits(wrong_at(VALUE=7)), picky])
    assert [(result.status, result.cases, result.left_out) for result in results] == [("passed", 4, 2)] * 2


def test_without_shrinking_a_subject_leaves_a_comparison_at_its_first_failure():
    wrong, honest = Digits(wrong_at(VALUE=7)), Digits(right)
    failed, passed = compare([wrong, honest], shrinks=False)
    assert (wrong.tried, honest.tried) == (CASES[:2], CASES)
    assert (failed.failures[0].case, passed.status) == ("(3, 7, 4, 7)", "passed")


def test_only_the_engine_makes_a_result_or_sets_its_status():
    harness = Path(__file__).parents[2] / "harness"

    def sets_one(node):
        if not isinstance(node, ast.Call):
            return False
        words = {getattr(argument, "value", None) for argument in node.args}
        is_made = getattr(node.func, "id", "") == "Result" and words & set(STATUSES)
        return is_made or any(keyword.arg == "status" for keyword in node.keywords)

    setting = [
        path for path in harness.rglob("*.py") if any(map(sets_one, ast.walk(ast.parse(path.read_text()))))
    ]
    assert setting == [harness / "engine/search.py"]
