"""Searches with a list of known failures, on kernels with planted faults."""

import contextlib
import json
import re
import tomllib
from collections import deque
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import tomli_w
from quick_places import load_known

from opproof.harness.api.places import compare_on, search_on
from opproof.harness.backends.impl.training import ImplTraining
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.checks.call import CallCheck
from opproof.harness.checks.call.subject import kernel_subject, place_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.result import Report, Result
from opproof.harness.core.seam import Raised, Reply
from opproof.harness.engine.search import search
from opproof.harness.known.entry import read_entries
from opproof.harness.known.lists import Known
from opproof.harness.places import lookup
from opproof.harness.reports.starting_list import starting_file
from opproof.harness.reports.terminal import print_summary
from opproof.impl import ops
from opproof.impl.amp import auto_cast

ROOT = Path(__file__).parents[2]
NAN = {"op": "relu", "fails": "output y", "when": "x.has_nan"}
QUICK = {"effort": "quick", "seed": 0}


def relu(x):
    return np.maximum(x, 0)


def loses_nan(x):
    return np.fmax(x, 0)


def loses_nan_and_a_long_tail(x):
    y = np.array(loses_nan(x))
    if x.ndim and x.shape[-1] > 16:
        y[..., -1] += 1
    return y


@pytest.fixture
def place(monkeypatch):
    def register(kernel, op="relu", name="planted"):
        members = {"places": ("cpu",), "in_process": ("cpu",), "kernels": lambda self: {op: kernel}}
        monkeypatch.setitem(lookup.backend_classes(), name, type(name, (NumpyBackend,), members))
        lookup.open_place.cache_clear()
        return f"{name}:cpu"

    yield register
    lookup.open_place.cache_clear()


def loaded(text):
    Path("list.toml").write_text(text, encoding="utf-8")
    return load_known([Path("list.toml")], bundled=False)


def listed(*entries):
    return loaded(tomli_w.dumps({"format": 1, "known": [{"reason": "planted", **e} for e in entries]}))


def run(place, known, op="relu", dtype="float32"):
    return search_on(place, op, dtype, huge=False, known=known, **QUICK)


def test_a_listed_failure_is_known_and_is_never_shrunk(place):
    calls = []
    honest = run(place(lambda x: calls.append("honest") or relu(x)), listed())
    result = run(place(lambda x: calls.append("wrong") or loses_nan(x)), listed({**NAN, "fault": "nan"}))
    assert (result.status, result.failures, result.cases) == ("known", (), honest.cases)
    assert Report((result,)).passed
    (entry,) = result.known
    assert (entry.entry, entry.fault, entry.passed) == ("list.toml, entry 1", "nan", 0)
    assert entry.matched == entry.met > 0
    assert calls.count("wrong") == calls.count("honest")
    assert not Path(".opproof").exists()


def test_a_second_fault_in_the_same_op_is_still_reported(place):
    result = run(place(loses_nan_and_a_long_tail), listed(NAN))
    assert result.status == "failed"
    assert result.known[0].matched
    (failure,) = result.failures
    assert "x (17)" in failure.message
    assert "NaN" not in failure.message


def test_a_failure_does_not_shrink_into_a_listed_case(place):
    result = run(place(lambda x: relu(x) + np.float32(1)), listed({**NAN, "when": "x.size < 6"}))
    (failure,) = result.failures
    assert 6 <= int(re.search(r"of (\d+) elements", failure.message)[1]) <= 8
    assert "passes with" not in failure.message


def test_another_finding_in_a_listed_case_still_fails(place):
    def also_overwrites(x):
        y = loses_nan(x)
        x[np.isnan(x)] = 0
        return y

    result = run(place(also_overwrites), listed(NAN))
    assert {failure.check for failure in result.failures} == {"memory"}


def test_an_entry_for_values_does_not_cover_a_wrong_dtype(place):
    widened = place(lambda x: relu(x).astype(np.float64 if np.isnan(x).any() else x.dtype))
    assert run(widened, listed(NAN)).status == "failed"
    assert run(widened, listed({**NAN, "fails": "dtype y"})).status == "known"


@pytest.mark.parametrize("bound", [{"at_most": 1000}, {"off_by": 1e35}])
def test_a_listed_inaccuracy_does_not_cover_a_gross_error(place, bound):
    slight = listed({**NAN, "when": "x.max > 100", **bound})

    def off_by(share):
        return place(lambda x: np.where(x > 100, x * np.float32(1 - share), relu(x)))

    assert run(off_by(1e-5), slight).status == "known"
    gross = run(off_by(0.5), slight)
    assert gross.status == "failed"
    assert gross.known[0].too_wrong
    assert not gross.known[0].no_longer_fails


@pytest.mark.parametrize(
    ("worst", "status"),
    [
        ({"got": 0, "expected": np.nan}, "known"),
        ({"got": ["-INF", "−1 to 1"], "expected": "NaN"}, "known"),
        ({"message": "is 0, expected nan"}, "known"),
        ({"got": np.nan}, "failed"),
        ({"got": "0.5 to inf"}, "failed"),
        ({"got": 0, "expected": "-inf to inf"}, "failed"),
    ],
)
def test_an_entry_may_say_what_the_wrong_elements_hold(place, worst, status):
    assert run(place(loses_nan), listed({**NAN, **worst})).status == status


def test_an_entry_for_a_missing_gradient_does_not_cover_a_wrong_one():
    def status(gradient):
        def vjp(cotangent, x):
            return gradient(cotangent) if x.size > 100 else np.where(x > 0, cotangent, 0 * cotangent)

        subject = kernel_subject(find_op("relu"), "float32", relu, arrays="numpy", vjp=vjp)
        known = listed({"op": "relu", "fails": "missing dx", "when": "x.size > 100"})
        return search(CallCheck(subject, **QUICK), known).status

    assert (status(lambda cotangent: None), status(np.negative)) == ("known", "failed")


def slightly_off(x):
    return relu(x) * np.where(x < 10, np.float32(1 + 1e-5), np.float32(1))


def with_slope(kernel, slope, known):
    subject = kernel_subject(
        find_op("relu"), "float32", kernel, arrays="numpy", vjp=lambda dy, x: np.where(x > 0, slope * dy, 0)
    )
    return search(CallCheck(subject, **QUICK), known)


@pytest.mark.parametrize("bound", [{"at_most": 1000}, {"off_by": 1}])
def test_a_slight_fault_in_an_output_hides_no_wrong_gradient(bound):
    slight = listed({**NAN, "when": "always", **bound})
    assert with_slope(slightly_off, 1, slight).status == "known"
    (failure,) = with_slope(slightly_off, -1, slight).failures
    assert failure.check == "gradient"


def test_the_dtype_of_a_statistic_hides_no_wrong_gradient():
    def wide_mean(x, scale, bias, **attrs):
        y, mean, _ = ops.layer_norm(x, scale, bias, **attrs)
        return 2 * y.detach() - y, mean.astype("float64")

    subject = kernel_subject(find_op("layer_norm"), "float32", wide_mean, arrays="impl")
    known = listed({"op": "layer_norm", "fails": "dtype mean", "when": "always"})
    result = search(CallCheck(subject, where=lambda case: case.is_unit_scale, **QUICK), known)
    assert {failure.check for failure in result.failures} == {"gradient"}


def test_a_gross_fault_in_an_output_hides_no_wrong_gradient():
    always = listed({**NAN, "when": "always"})
    assert with_slope(lambda x: relu(x) / 2 + 1, 1, always).status == "known"
    (failure,) = with_slope(lambda x: relu(x) / 2 + 1, -1, always).failures
    assert (
        'entry 1 covers y, which is wrong too; if this follows from it, add "gradient x"' in failure.message
    )


def test_a_starting_file_covers_the_gradient_behind_a_slight_fault():
    text = starting_file(Report((with_slope(slightly_off, 1 + 1e-5, listed()),)))
    assert with_slope(slightly_off, 1 + 1e-5, loaded(text)).status == "known"
    assert with_slope(slightly_off, -1, loaded(text)).status == "failed"


def test_a_starting_file_says_which_infinities_it_saw_and_bounds_the_rest():
    def overflows(x):
        return np.where(x > 1, np.float32(np.inf), slightly_off(x))

    first = with_slope(overflows, 1, listed())
    known = loaded(starting_file(Report((first,))))
    result = with_slope(overflows, 1, known)
    assert result.status == "known"
    seen = [entry.measured for entry in result.known]
    assert {kind for each in seen for kind in each.got} == {"finite", "inf"}
    assert 0.9e-5 < max(each.off_by for each in seen) < 1.1e-5
    for other in (lambda x: np.nan_to_num(overflows(x), posinf=np.nan), lambda x: overflows(x) / 2):
        assert with_slope(other, 1, known).status == "failed"


def test_an_entry_is_for_its_places_and_dtypes_alone(place):
    wrong = place(loses_nan)
    for elsewhere in ({"dtypes": "half"}, {"places": "impl:cpu"}):
        result = run(wrong, listed({**NAN, **elsewhere}))
        assert (result.status, result.known) == ("failed", ())


def test_an_invalid_call_is_covered_only_by_name(place):
    def add(a, b):
        with contextlib.suppress(ValueError):
            return a + b
        return a

    careless = place(add, "add")
    entry = {"op": "add", "fails": "accepted"}
    result = run(careless, listed({**entry, "when": "always"}), "add")
    assert result.failures[0].draft.when == "invalid == 'shapes that do not broadcast'"
    assert run(careless, loaded(starting_file(Report((result,)))), "add").status == "known"


def test_a_confirmed_crash_is_not_repeated(place):
    subject, crashes = place_subject(find_op("relu"), "float32", place(relu)), []

    def crash_on_nan(request):
        if not np.isnan(request.inputs[0].values()).any():
            return subject.run(request)
        crashes.append(request)
        return (Reply(raised=Raised("SIGSEGV", crashed=True)),)

    known = listed({**NAN, "fails": "crash"})
    result = search(CallCheck(replace(subject, run=crash_on_nan), **QUICK), known)
    assert (result.status, len(crashes), result.known[0].matched) == ("known", 3, 3)
    assert result.left_out == result.known[0].left_out > 0
    in_this_process = replace(subject, run=crash_on_nan, is_place=False)
    assert search(CallCheck(in_this_process, **QUICK), known).status == "crashed"


def test_entries_that_no_longer_fail_are_told_from_those_never_met(place, capsys):
    known = listed(NAN, {**NAN, "when": "x.ndim > 99"}, {**NAN, "when": "x.size >= 0"})
    fixed = run(place(relu), known)
    report = Report((fixed,))
    assert report.passed
    stored = json.loads(report.to_json())
    assert [named["entry"] for named in stored["no_longer_failing"]] == [
        f"list.toml, entry {i}" for i in (1, 3)
    ]
    assert stored["never_met"] == [{"op": "relu", "entry": "list.toml, entry 2"}]
    print_summary(report)
    summary = capsys.readouterr().out
    assert "relu: list.toml, entry 1 no longer fails" in summary
    assert "relu: list.toml, entry 2: no case met its condition" in summary
    assert summary.count("every case met its condition") == summary.count("entry 3: every case") == 1

    both = Report((fixed, run(place(loses_nan), known, dtype="float64")))
    assert json.loads(both.to_json())["no_longer_failing"] == []
    print_summary(both)
    assert "1 passed, 1 known, 0 failed" in capsys.readouterr().out


def test_a_comparison_knows_each_place_s_failures(place):
    places = place(loses_nan, name="left"), place(relu, name="right")
    results = compare_on(
        places, find_op("relu"), "float32", known=listed({**NAN, "places": "left:cpu"}), **QUICK
    )
    assert [result.status for result in results] == ["known", "passed"]


def test_a_starting_file_covers_its_run_and_no_other_fault(place):
    first = run(place(loses_nan_and_a_long_tail), listed())
    text = starting_file(Report((first,)))
    conditions = [entry["when"] for entry in tomllib.loads(text)["known"]]
    assert len(conditions) == len(first.failures) == 2
    assert any("x.has_nan" in when for when in conditions)
    assert any("x.shape[-1] >= " in when for when in conditions)
    assert run(place(loses_nan_and_a_long_tail), loaded(text)).status == "known"
    also_saturates = place(lambda x: np.minimum(loses_nan_and_a_long_tail(x), 6))
    assert run(also_saturates, loaded(text)).status == "failed"


def test_a_starting_file_keeps_an_exception_s_text_as_text(place):
    def raises(x):
        if np.isinf(x).any():
            raise ValueError("say \"\"\"no''' \\ [[known]] \x1b[0m\nformat = 2 \udc80")
        return relu(x)

    text = starting_file(Report((run(place(raises), listed()),)))
    for entry in tomllib.loads(text)["known"]:
        assert (entry["fails"], entry["message"]) == (["error ValueError"], "say \"\"\"no''' \\ [[known]]")
    assert run(place(raises), loaded(text)).status == "known"


def returns_a_positive_input(x):
    return x if (x > 0).all() else relu(x)


def leaves_a_setting(x):
    np.seterr(under="warn" if np.geterr()["under"] == "ignore" else "ignore")
    return relu(x)


LATEST = deque([np.empty(0)], maxlen=1)


def raises_when_repeated(x):
    is_repeat = np.shares_memory(x, LATEST[0]) and x.size < 100
    LATEST.append(x)
    if is_repeat:
        raise KeyError("twice")
    return relu(x)


@pytest.mark.parametrize(
    ("kernel", "fails"),
    [
        (returns_a_positive_input, "aliased y"),
        (leaves_a_setting, "setting np.seterr"),
        (raises_when_repeated, "error KeyError"),
    ],
)
def test_an_entry_for_writes_covers_no_other_side_effect_and_a_starting_file_does(place, kernel, fails):
    first = run(place(kernel), listed({"op": "relu", "fails": ["memory", "determinism"], "when": "always"}))
    assert first.status == "failed"
    text = starting_file(Report((first,)))
    assert {words for entry in tomllib.loads(text)["known"] for words in entry["fails"]} == {fails}
    assert run(place(kernel), loaded(text)).status == "known"


def test_results_cross_as_json_and_older_ones_still_load(place):
    result = run(place(loses_nan_and_a_long_tail), listed(NAN))
    stored = json.loads(json.dumps(asdict(result)))
    crossed = msgspec.convert(stored, Result)
    assert (crossed.known, crossed.failures) == (result.known, result.failures)
    del stored["known"], stored["failures"][0]["draft"]
    older = msgspec.convert(stored, Result)
    assert (older.known, older.failures[0].draft) == ((), None)


def test_a_sequence_is_listed_by_the_call_that_fails(monkeypatch):
    set_rates, assign = ImplTraining.set_rates, ImplTraining.assign

    def run_sgd(known):
        return run("impl:cpu", known, "optimizer.sgd")

    monkeypatch.setattr(
        ImplTraining, "set_rates", lambda self, o, rates: set_rates(self, o, [r / 2 for r in rates])
    )
    known = listed(
        {"op": "optimizer.sgd", "fails": "output param", "when": "rate_changed and call == 'step'"}
    )
    result = run_sgd(known)
    assert (result.status, result.known[0].matched > 0) == ("known", True)

    monkeypatch.setattr(ImplTraining, "assign", lambda self, param, values: assign(self, param, values * 2))
    result = run_sgd(known)
    (failure,) = result.failures
    assert "write new values" in failure.message
    text = starting_file(Report((result,)))
    assert "overwrit" in tomllib.loads(text)["known"][0]["when"]
    both = replace(known, entries=known.entries + loaded(text).entries)
    assert run_sgd(both).status == "known"


def test_a_starting_file_covers_a_fault_of_autocast(monkeypatch):
    def ignores_disabling(self, level, dtype, enabled=True):
        return auto_cast(level=level, dtype=dtype) if enabled else contextlib.nullcontext()

    monkeypatch.setattr(ImplTraining, "autocast", ignores_disabling)
    text = starting_file(Report((run("impl:cpu", listed(), "amp.autocast", "bfloat16"),)))
    (entry,) = tomllib.loads(text)["known"]
    assert entry["when"] == "situation == 'in a disabled region inside an enabled one'"
    assert run("impl:cpu", loaded(text), "amp.autocast", "bfloat16").status == "known"


@pytest.mark.full
@pytest.mark.parametrize("spoil", [lambda d: d * float("nan"), lambda d: d * 2], ids=["NaN", "doubled"])
def test_a_bundled_entry_for_half_sums_hides_no_other_fault(spoil):
    torch = pytest.importorskip("torch")

    def layer_norm(x, scale, bias, *, epsilon, begin_norm_axis):
        if bias is not None and bias.requires_grad:
            bias.register_hook(spoil)
        return torch.nn.functional.layer_norm(x, x.shape[begin_norm_axis:], scale, bias, epsilon)

    def is_listed(case):
        rows = np.prod(case.shapes["x"][: case.attrs["begin_norm_axis"]])
        return case.is_unit_scale and "bias" in case.shapes and "scale" in case.shapes and 8 < rows <= 64

    entries = read_entries(ROOT / "suites/known/torch-2.13.toml", "torch")
    known = Known(tuple(replace(entry, places=()) for entry in entries if "half-sums" in entry.fault))
    subject = kernel_subject(find_op("layer_norm"), "bfloat16", layer_norm, arrays="torch", precision="loose")
    result = search(CallCheck(subject, where=is_listed, **QUICK), known)
    assert any(entry.too_wrong for entry in result.known)
    assert any("gradient of bias is wrong" in failure.message for failure in result.failures)


@pytest.mark.full
def test_a_condition_can_ask_about_any_member_of_a_list(place):
    def concat(*xs, axis):
        return np.concatenate([np.nan_to_num(x, posinf=np.inf, neginf=-np.inf) for x in xs], axis)

    entry = {"op": "concat", "fails": "output y"}
    planted = place(concat, "concat")
    assert run(planted, listed({**entry, "when": "'nan' in members"}), "concat").status == "known"
    assert run(planted, listed({**entry, "when": "'empty' in members"}), "concat").status == "failed"


def relu_vjp(cotangent, x):
    return (np.array(np.where(np.isnan(x), x, np.where(x > 0, cotangent, 0))),)


def search_relu(kernel, vjp, known=None):
    subject = kernel_subject(find_op("relu"), "float32", kernel, arrays="numpy", vjp=vjp)
    return search(CallCheck(subject, **QUICK), known)


def test_a_listed_write_hides_no_gradient():
    def overwrites(x):
        y = np.array(relu(x))
        if x.ndim == 3 and x.flags.writeable:
            x[...] = 7
        return y

    def vjp(cotangent, x):
        return (np.full_like(x, np.nan),) if x.ndim == 3 and (x == 7).any() else relu_vjp(cotangent, x)

    result = search_relu(overwrites, vjp, listed({"op": "relu", "fails": "memory x", "when": "x.ndim == 3"}))
    assert "gradient of x is wrong" in result.failures[0].message


def test_empty_gradients_alone_are_no_evidence():
    def vjp(cotangent, x):
        if x.size:
            raise NotImplementedError("to do")
        return relu_vjp(cotangent, x)

    assert search_relu(lambda x: np.array(relu(x)), vjp).status == "inconclusive"
