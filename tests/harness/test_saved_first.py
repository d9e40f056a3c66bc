"""Saved failures are tried before the search."""

import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from command import exit_status_of
from plain_kernels import relu, relu_vjp
from quick_checks import failures, quick
from quick_places import load_known

from opproof.harness import ConformanceError, check_optimizer
from opproof.harness.api.places import check_on, search_on
from opproof.harness.checks.call import saved
from opproof.harness.checks.sequence import SequenceCheck
from opproof.harness.core.result import Report
from opproof.harness.core.seam import Buffer
from opproof.harness.engine.naming import owner_name
from opproof.harness.engine.saved import saved_for, saving_for
from opproof.harness.engine.search import retry
from opproof.harness.inputs.sample import Sample
from opproof.harness.reports.starting_list import starting_file
from opproof.harness.running.searcher import saved_first

FOLDER, RARE = Path(".opproof"), (1, 7, 13)
SEQUENCE = Path(__file__).parents[1] / "formats" / "sequence-1.npz"


class Kernel:
    def __init__(self, is_wrong):
        self.is_wrong, self.shapes = is_wrong, []

    def __call__(self, x):
        self.shapes.append(x.shape)
        return x.copy() if self.is_wrong(x) else relu(x)


def rare(x):
    return x.shape == RARE


def plant(owner=None, *, place=None, value=-1.0, dtype="float32", **fields):
    """A case that no quick search makes."""
    x = Buffer.of(np.full(RARE, value, dtype))
    sample = Sample(dtype, (x,), {}, (RARE,), **fields)
    with saving_for(owner or owner_name(Kernel(rare), "cpu")):
        return saved.save(
            saved.SavedCase("relu", sample, "x (1,7,13)", place, "numpy", "strict", False), FOLDER
        )


def told(caplog):
    notices, _ = caplog.messages, caplog.clear()
    return [notice for notice in notices if "saved failure" in notice]


def test_a_rerun_says_so_and_reports_the_same_and_a_fix_is_confirmed_by_the_first_call(caplog):
    def report_of(kernel):
        with pytest.raises(ConformanceError) as caught:
            quick("relu", kernel)
        return caught.value.report

    first = report_of(Kernel(lambda x: x.ndim == 1))
    path, title = first.failures[0].saved, "(relu float32 on numpy kernel Kernel)"
    assert told(caplog) == []
    assert report_of(Kernel(lambda x: x.ndim == 1)) == first
    assert told(caplog) == [f"saved failure {path} still fails {title}"]

    fixed = Kernel(lambda x: False)
    assert quick("relu", fixed).passed
    assert told(caplog) == [f"saved failure {path} now passes {title}"]
    assert fixed.shapes[0] == saved.load(Path(path)).sample.inputs[0].shape != fixed.shapes[1]
    assert Path(path).exists()


def test_saved_cases_that_the_search_misses_fail_the_check_once():
    assert quick("relu", Kernel(rare)).passed
    paths = {str(plant(value=value)) for value in (-1.0, -2.0)}
    (failure,) = failures("relu", Kernel(rare))
    assert failure.saved in paths
    assert "output y is wrong\n  x (1,7,13)" in failure.message
    assert failure.message.endswith(f"until you remove {failure.saved}\n  rerun: {failure.rerun}")


def test_a_failure_that_only_a_saved_case_shows_names_every_file_to_remove():
    renamed = plant().rename(FOLDER / "mine.npz")
    (failure,) = failures("relu", Kernel(rare))
    named = failure.message.partition("until you remove ")[2].partition("\n")[0].split(" and ")
    assert str(renamed) in named
    for name in named:
        os.remove(name)
    assert quick("relu", Kernel(rare)).passed


def test_only_the_cases_of_this_kernel_test_and_dtype_are_tried(caplog):
    ours = owner_name(Kernel(rare), "cpu")
    assert "test_only_the_cases_of_this_kernel" in ours
    plant(ours.replace("test_only", "test_another"))
    plant(ours.replace("Kernel", "Other"))
    plant(place="impl:cpu")
    plant(dtype="float64")
    assert quick("relu", Kernel(rare)).passed
    assert told(caplog) == []


@pytest.mark.parametrize(
    ("where", "said"),
    [
        (lambda case: case.shapes["x"] != RARE, "is left out by `where`"),
        (lambda case: case.layouts["x"] == "contiguous" and case.arrays()[0].size, "still fails"),
    ],
)
def test_where_applies_to_a_saved_case(where, said, caplog):
    path = plant()
    try:
        passed = quick("relu", Kernel(rare), where=where).passed
    except ConformanceError:
        passed = False
    assert passed == (said != "still fails")
    assert told(caplog)[0].startswith(f"saved failure {path} {said}")


def test_a_saved_gradient_is_not_demanded_of_a_kernel_that_offers_none(caplog):
    plant(wanted=(0,), cotangents=(Buffer.of(np.ones(RARE, np.float32)),))
    assert quick("relu", Kernel(lambda x: False)).passed
    assert "is left out, as its gradient is not checked" in told(caplog)[0]
    assert quick("relu", Kernel(lambda x: False), vjp=relu_vjp).passed
    assert "now passes" in told(caplog)[0]


def test_check_holds_a_saved_case_to_the_list_that_it_wrote(caplog):
    Path("k.py").write_text(f"def f(x): return x if x.shape == {RARE} else x.clip(0)")
    plant("k.py:f on cpu")
    check = ("check", "relu", "./k.py:f", "--dtype", "float32", "--effort", "quick")
    assert exit_status_of(*check, "--write-known", "list.toml") == 1
    assert "still fails" in told(caplog)[0]
    assert exit_status_of(*check, "--known", "list.toml") == 0
    assert "is listed as a known failure" in told(caplog)[0]


def test_a_damaged_file_is_named_and_the_others_are_still_tried(caplog):
    path = plant()
    (FOLDER / "relu-0123abcd.npz").write_bytes(path.read_bytes()[:-40])
    (FOLDER / "mine.npz").write_text("not an archive")
    (FOLDER / "relu-0123abcd-arrays.npz").write_text("a script's")
    assert quick("relu", Kernel(lambda x: False)).passed
    first, second, third = told(caplog)
    assert "mine.npz is damaged" in first
    assert "relu-0123abcd.npz is damaged" in second
    assert f"{path} now passes" in third
    assert len(list(FOLDER.iterdir())) == 4


def test_a_crowded_folder_costs_few_reads_and_few_replays(monkeypatch, caplog):
    paths = [plant(place="impl:cpu", value=-float(number)) for number in range(40)]
    for age, path in enumerate(paths):
        os.utime(path, (10_000 - age, 10_000 - age))
    for number in range(2000):
        (FOLDER / f"sum-{number:08x}.npz").touch()
    opened, open_archive = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or open_archive(path))
    target = ("impl:cpu", "relu", "float32")
    assert saved_for([target]) == saved_for([target]) == {target: sorted(paths[:32])}
    assert sorted(opened) == sorted(paths)
    assert told(caplog)[0] == "relu float32 has 40 saved failures; the newest 32 are tried"


@pytest.mark.parametrize(("lanes", "order"), [(1, "ABCdefghi"), (2, "AdefBCghi"), (3, "AdeBfgChi")])
def test_saved_targets_lead_each_workers_stretch(lanes, order):
    assert "".join(saved_first(list("defAgBhiC"), str.isupper, lanes)) == order


def test_a_saved_sequence_is_tried_first_under_where_and_with_the_fixs_own_state(caplog):
    torch = pytest.importorskip("torch")
    faults = []

    def make(params, **hyper):
        return torch.optim.SGD(params, **{**hyper, "lr": hyper["lr"] * (1 + len(faults))})

    def check(where=lambda case: case.shapes["param"] == (37,)):
        return check_optimizer("sgd", make, dtypes=["float32"], effort="quick", where=where)

    faults.append("twice the rate")
    with pytest.raises(ConformanceError) as first:
        check()
    with pytest.raises(ConformanceError) as second:
        check()
    assert second.value.report == first.value.report
    assert "still fails" in told(caplog)[0]
    faults.clear()
    assert check().passed
    assert all("now passes" in notice for notice in caplog.messages) and told(caplog)
    assert check(lambda case: case.shapes["param"] == (64,)).passed
    assert "is left out by `where`" in told(caplog)[0]


def test_a_places_saved_sequence_fails_its_result_until_it_is_listed(monkeypatch, caplog):
    from opproof.harness.backends.impl import training as impl_training
    from opproof.harness.checks.sequence import saved as sequences

    sequence = replace(sequences.load(SEQUENCE), label="impl:cpu", is_place=True)
    path = shutil.copy(sequences.save(sequence, FOLDER), FOLDER / "renamed.npz")
    target = ("impl:cpu", sequence.suite, sequence.dtype)
    assert path in saved_for([target])[target]
    monkeypatch.setattr(impl_training.ImplTraining, "loss_scale", lambda *arguments: 1 / 0)

    known, options = load_known([], bundled=False), {"effort": "quick", "seed": 0}
    retried = retry(check_on(*target, **options), [path], known)
    with monkeypatch.context() as patch:
        patch.setattr(SequenceCheck, "plan", lambda self, progress: iter(()))
        result = search_on(*target, known=known, retried=retried, **options)
    assert result.status == "failed"
    assert "ZeroDivisionError" in result.failures[0].message
    Path("list.toml").write_text(starting_file(Report((result,))))
    assert retry(check_on(*target, **options), [path], load_known([Path("list.toml")], bundled=False)) == []
    assert "is listed as a known failure" in told(caplog)[-1]


def test_a_starting_list_covers_the_shrunk_case_that_its_run_saved(caplog):
    Path("k.py").write_text("def f(x): return x.clip(0) + (x.ndim == 2 and x.size > 3)")
    check = ("check", "relu", "k.py:f", "--dtype", "float32", "--effort", "quick")
    assert exit_status_of(*check, "--write-known", "list.toml") == 1
    assert exit_status_of(*check, "--known", "list.toml") == 0, Path("list.toml").read_text()
    assert "is listed as a known failure" in told(caplog)[0]
