"""What a search records for its reports: pictures, coverage, versions and the rerun command."""

import os
import platform
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from sample_reports import HOSTILE, HOSTILE_SHOWN, searched

from opproof.harness import ConformanceError, check_op, check_result
from opproof.harness.api.places import search_on
from opproof.harness.api.replay import replay_file
from opproof.harness.backends.impl import ImplBackend
from opproof.harness.backends.impl.training import ImplTraining
from opproof.harness.checks.compare import picture_of
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.text import command_line
from opproof.harness.engine.subject import on_place
from opproof.harness.places import hardware, lookup

QUICK = {"effort": "quick", "seed": 0}


def mask(shape, *indices):
    wrong = np.zeros(shape, bool)
    for index in indices:
        wrong[index] = True
    return wrong


@pytest.mark.parametrize(
    ("wrong", "cells"),
    [
        (np.array(True), ("#",)),
        (mask(4, 3), ("...#",)),
        (mask((2, 3), (1, 0)), ("...", "#..")),
        (mask((2, 3, 1), (0, 2, 0)), ("..#", "...")),
        (mask(96 * 4, 0, slice(4, 6), slice(8, 12)), (":+#" + "." * 93,)),
    ],
)
def test_a_picture_shows_where_the_wrong_elements_lie(wrong, cells):
    picture = picture_of("y", wrong)
    assert (picture.cells, picture.shape, picture.wrong) == (cells, wrong.shape, wrong.sum())


def test_a_large_picture_is_bounded_and_loses_no_element():
    picture = picture_of("y", mask((7, 143, 1001), (-1, -1, -1)))
    assert picture.cells == ("." * 96,) * 31 + ("." * 95 + ":",)


def test_a_failure_has_its_smallest_case_and_the_picture_of_a_larger_one():
    (failure,) = searched().failures
    picture = failure.picture
    assert failure.case.startswith("x (9)")
    assert failure.message.endswith(f"\n  rerun: {failure.rerun}")
    assert picture.case.startswith(f"x ({','.join(map(str, picture.shape))})")
    assert picture.wrong == np.prod(picture.shape[:-1]) > 1
    assert all(row[-1] != "." and set(row[:-1]) == {"."} for row in picture.cells)


def test_coverage_is_what_the_kernel_was_given_and_leaves_out_what_it_refused():
    given = []

    def leaky_relu(x, *, negative_slope):
        if x.ndim == 1:
            raise NotImplementedError
        given.append((x.shape, negative_slope))
        return np.where(x > 0, x, x * negative_slope)

    def dense(case):
        return case.layouts["x"] == "contiguous"

    (result,) = check_op("leaky_relu", leaky_relu, dtypes=["float64"], where=dense, **QUICK).results
    covered, shapes = result.coverage, [shape for shape, _ in given]
    assert covered.ranks == tuple(sorted(set(map(len, shapes))))
    assert 1 not in covered.ranks
    sizes = [np.prod(shape) for shape in shapes]
    assert (covered.fewest_elements, covered.most_elements) == (min(sizes), max(sizes))
    assert covered.longest_axis == max(length for shape in shapes for length in shape)
    assert set(covered.attributes["negative_slope"]) == {repr(slope) for _, slope in given}
    assert covered.layouts == ("contiguous",)
    assert "values near 1000" in covered.values
    assert any("NaN" in special for special in covered.specials)
    assert sum(covered.calls.values()) == result.cases


def test_a_sequence_records_its_calls_its_picture_and_its_versions(monkeypatch):
    monkeypatch.setattr(ImplTraining, "set_rates", lambda *arguments: None)
    result = search_on("impl:cpu", "optimizer.sgd", "float32", huge=False, **QUICK)
    assert sum(result.coverage.calls.values()) == result.calls
    assert {"step", "set rate", "resume"} <= set(result.coverage.calls)
    assert len(result.coverage.attributes["lr"]) > 1
    (replayed,) = replay_file(Path(result.failures[0].saved)).results
    for each in (result, replayed):
        assert each.failures[0].picture.wrong
        assert "set the learning rate" in each.failures[0].case
        assert (each.versions["numpy"], each.device) == (np.__version__, hardware.cpu_model())


def test_a_result_records_versions_and_the_device_that_ran_it():
    result = searched().results[0]
    python = platform.python_version()
    assert result.versions == {"opproof": version("opproof"), "python": python, "numpy": np.__version__}
    assert result.device == hardware.cpu_model() != ""
    x = np.arange(4.0)
    assert check_result("relu", x, x).results[0].device is None


def test_a_gpu_is_named_by_its_driver_and_an_emulated_one_never_is(monkeypatch):
    source = """
    #include <string.h>
    int cuInit(unsigned flags) { return 0; }
    int cuDeviceGet(int *device, int ordinal) { *device = 40 + ordinal; return 0; }
    int cuDeviceGetName(char *name, int n, int device) { strncpy(name, "Mock GPU", n); return device != 40; }
    """
    Path("driver.c").write_text(source)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "driver.so", "driver.c"], check=True)
    monkeypatch.setattr(hardware, "CUDA_DRIVER", os.path.abspath("driver.so"))
    assert ImplBackend.device_model("cuda") == "Mock GPU"
    assert ImplBackend.device_model("cuda-emulated") == hardware.cpu_model()
    monkeypatch.setattr(hardware, "CUDA_DRIVER", os.path.abspath("absent.so"))
    assert ImplBackend.device_model("cuda") is None


def test_a_hostile_name_and_exception_stay_text_and_make_a_plain_file_name():
    def raises(x):
        raise ValueError(HOSTILE)

    op = replace(find_op("relu"), name=f"../$(x) {HOSTILE}")
    with pytest.raises(ConformanceError) as caught:
        check_op(op, raises, dtypes=["float32"], where=lambda case: case.shapes["x"] == (3, 5), **QUICK)
    assert str(caught.value).replace("\n", "").isprintable()
    assert f"../$(x) {HOSTILE_SHOWN} float32 on" in str(caught.value)
    saved = Path(caught.value.report.failures[0].saved)
    assert saved.is_file() and saved.parent == Path(".opproof")
    assert saved.stem.replace("-", "").isidentifier()


def words_in_a_shell(line):
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"])
    return [os.fsdecode(word) for word in printed.split(b"\0")[:-1]]


def test_a_command_is_one_printable_line_that_a_shell_splits_into_its_words():
    words = ["plain", "", "two words", "$(echo x) `echo y`; *", "é'\\n\n\t1", HOSTILE.replace("\0", "")]
    assert command_line(words).isprintable()
    assert words_in_a_shell(command_line(words)) == words


def test_the_rerun_command_quotes_the_name_of_a_kernels_file(monkeypatch):
    folder = Path("it's $(echo x)\n\x1b[2J")
    folder.mkdir()
    (folder / "oddly_kept.py").write_text("def relu(x): return x * 0 - 1")
    monkeypatch.syspath_prepend(folder.resolve())
    from oddly_kept import relu

    with pytest.raises(ConformanceError) as caught:
        check_op("relu", relu, dtypes=["float32"], where=lambda case: case.shapes["x"] == (3, 5), **QUICK)
    failure = caught.value.report.failures[0]
    assert failure.rerun.isprintable()
    kernel = f"{folder}/oddly_kept.py:relu"
    assert words_in_a_shell(failure.rerun) == ["opproof", "replay", failure.saved, "--kernel", kernel]


def test_another_interpreters_versions_come_first_and_the_harnesss_are_added_where_they_differ(monkeypatch):
    theirs = {"python": platform.python_version(), "numpy": "1.26.4"}
    monkeypatch.setattr(lookup, "_inquire", lambda installation, device: lookup.Inquiry(None, None, theirs))
    monkeypatch.setattr(
        "opproof.harness.engine.subject.installation_of",
        lambda place: lookup.Installation(ImplBackend, "elsewhere"),
    )
    result = on_place("impl:cpu", "relu", "float32").stamped(searched().results[0])
    assert result.versions == {
        "opproof": version("opproof"),
        **theirs,
        "numpy of the harness": np.__version__,
    }


@pytest.mark.full
def test_a_replayed_failure_has_its_case_and_its_picture():
    pytest.importorskip("jax")  # which must not claim a NumPy array
    x = np.arange(1.0, 4.0)
    with pytest.raises(ConformanceError) as caught:
        check_result("relu", -x, x)
    saved = caught.value.report.failures[0]
    (failure,) = replay_file(Path(saved.saved), kernel=lambda x: x * [1, 1, 0]).failures
    assert (saved.picture.cells, failure.picture.cells, failure.case) == (("###",), ("..#",), saved.case)
