"""Arithmetic and dtypes that a vendor declares."""

import numpy as np
import pytest
from command import exit_status_of
from kernels.matrix_units import Unit

from opproof.harness import ConformanceError, check_op, check_result
from opproof.harness.core.errors import UsageError
from opproof.harness.engine.declared import read_declared

ULP = 2.0**-23


def passes(check, *arguments, **options):
    try:
        check(*arguments, **options)
    except ConformanceError as error:
        assert error.report.results[0].status == "failed"
        return False
    return True


@pytest.mark.parametrize(
    ("ulps", "precision", "is_right"),
    [(300, "strict", False), (300, "exp=300", True), (300, "log=300", False), (2000, "exp=300", False)],
)
def test_the_declared_error_of_a_function_passes_and_no_more(ulps, precision, is_right):
    def sigmoid(x):
        x = x.astype(np.float64)
        return (1 / (1 + np.exp(-x) * (1 + ulps * ULP))).astype(np.float32)

    options = {"dtypes": ["float32"], "effort": "quick", "precision": precision}
    assert passes(check_op, "sigmoid", sigmoid, **options) == is_right


@pytest.mark.parametrize("one_sign", [False, True])
@pytest.mark.parametrize(
    ("bits", "precision", "is_right"),
    [(17, "strict", False), (17, "sum_bits=17+sum_terms=4", True), (10, "sum_bits=17+sum_terms=4", False)],
)
def test_a_declared_matrix_unit_passes_and_a_narrower_one_does_not(bits, precision, is_right, one_sign):
    rng = np.random.default_rng(0)
    a, b = (
        rng.uniform(one_sign - 1, 1, shape).astype(np.float16).astype(np.float32)
        for shape in [(16, 1024), (1024, 16)]
    )
    y = Unit(4, bits, bits).product(a, b, np.float16)
    assert passes(check_result, "matmul", y, a, b, precision=precision) == is_right


@pytest.mark.parametrize(("precision", "is_right"), [("tf32", False), ("operand_bits=7", True)])
def test_operands_cut_to_bfloat16_need_that_declared(precision, is_right):
    a, b = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    left, right = ((x.view(np.uint32) & 0xFFFF0000).view(np.float32) for x in (a, b))
    assert passes(check_result, "matmul", left @ right, a, b, precision=precision) == is_right


def test_a_file_reads_the_same_however_it_is_typed(tmp_path):
    (clean := tmp_path / "a.toml").write_text(
        'places = ["torch:npu"]\nmatrix_unit.sum_bits = 20\nulps.exp = 64\nprecisions.softmax = "loose"'
    )
    (typed := tmp_path / "b.toml").write_bytes(
        '\ufeffPlace = " Torch:NPU"\r\n[Matrix-Unit]\r\nsum-bits = "20"\r\n[ULPs]\r\nExp = 64\r\n'
        '[precisions]\r\nSoftmax = "Loose "\r\n'.encode()
    )
    for declared in map(read_declared, map(str, (clean, typed))):
        assert declared.covers("torch:npu:1:fused") and not declared.covers("torch:npu2")
        assert declared.precision_of("softmax") == "sum_bits=20+exp=64+loose"
        assert declared.precision_of("relu") == "sum_bits=20+exp=64"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ulps.exp = 4", "must say what it is about"),
        ("places = 'torch:npu'\nulps.epx = 4", "epx"),
        ("places = 'torch:npu'\nulps.exp = -1", "exp must be a number from 0"),
        ("places = 'torch:npu'\nulps.exp = nan", "exp must be a number from 0"),
        ("places = 'torch:npu'\nmatrix_unit.sum_bits = 2.5", "sum_bits must be a whole number from 7 to 23"),
        ("places = 'torch:npu'\nmatrix_unit = 3", "must be a table"),
        ("places = 'torch:npu'\npromotion.sum = 'int8'", "promotion of sum"),
        ("places = 'torch:npu'\nautocast.matmul = 'high'", "autocast rule of matmul"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, cause, tmp_path):
    (file := tmp_path / "npu.toml").write_text(text)
    with pytest.raises(UsageError, match=f"npu.toml: .*{cause}"):
        read_declared(str(file))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPPROOF_DECLARED", "")

    def run(text, *options):
        (tmp_path / "own.toml").write_text(text)
        return exit_status_of("run", "--declared", "own.toml", "--effort", "quick", *options)

    return run


def test_a_file_about_another_place_is_refused(run, capsys):
    assert run("places = 'torch:npu'", "--op", "relu") == 2
    assert "is about torch:npu" in capsys.readouterr().err


def test_a_place_is_held_to_the_autocast_policy_that_is_declared(run, capsys):
    text = "places = 'impl:cpu'\n[autocast]\n'*' = 'chain'\nmatmul = 'low'\nlinear = 'float32'"
    assert run(text, "--op", "amp.autocast", "--dtype", "bfloat16") == 1
    printed = capsys.readouterr().out
    assert "y is bfloat16, expected float32" in printed and "--declared own.toml" in printed
