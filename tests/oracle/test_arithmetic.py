"""A new arithmetic or a new number format is a row of data."""

import ml_dtypes
import numpy as np
import pytest
from quick_checks import complaint

from opproof.harness import check_op, check_result
from opproof.harness.core.formats import FORMATS, Format, is_half
from opproof.harness.oracle.arithmetic import PRECISIONS, Arithmetic, arithmetic_of, wider_precisions
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.running.selection import Selection


@pytest.fixture
def add_precision(monkeypatch):
    yield lambda **fields: monkeypatch.setitem(PRECISIONS, "new", Arithmetic(dtypes=("float32",), **fields))
    arithmetic_of.cache_clear()


@pytest.fixture
def fp8(monkeypatch):
    form = Format("float8_e5m2", np.dtype(ml_dtypes.float8_e5m2), 2.0**-17, "float32")
    monkeypatch.setitem(FORMATS, form.name, form)
    return form


def test_a_row_sets_the_operand_format_of_products(add_precision):
    a, b = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    left, right = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b))
    add_precision(product_bits=7)
    assert complaint("matmul", left @ right, a, b, precision="tf32")
    assert check_result("matmul", left @ right, a, b, precision="new").passed


@pytest.mark.parametrize("op", ["exp", "tanh"])
def test_a_row_sets_the_error_of_intrinsics_and_of_nothing_else(add_precision, op):
    x, off = np.linspace(0.5, 1, 8, dtype=np.float32), np.float32(1 + 2.0**-12)
    add_precision(intrinsic_ulps=2.0**11)
    assert complaint(op, getattr(np, op)(x) * off, x)
    assert check_result(op, getattr(np, op)(x) * off, x, precision="new").passed
    assert complaint("multiply", x * x * off, x, x, precision="new")


@pytest.mark.parametrize(
    ("dtype", "precision"), [("float32", "loose"), ("float64", "tf32"), ("float16", "tf32")]
)
def test_a_row_leaves_other_storage_types_strict(dtype, precision):
    assert ErrorModel(FORMATS[dtype], precision).arithmetic is PRECISIONS["strict"]


def test_precisions_join_and_a_failure_names_the_one_to_add():
    a, b = np.random.default_rng(0).uniform(0, 0.25, size=(2, 32, 32)).astype(np.float32)
    y = np.tanh(a.astype(np.float16).astype(np.float32) @ b) * np.float32(1 + 2.0**-11)
    arguments = (lambda a, b: np.tanh(a @ b)), y, a, b
    assert 'passes with precision="tf32+fast-tanh"' in complaint(*arguments, precision="tf32")
    assert check_result(*arguments, precision="fast-tanh+tf32").passed
    with pytest.raises(ValueError, match="unknown precision 'tf23'"):
        check_result(*arguments, precision="loose+tf23")


def test_no_precision_is_suggested_that_has_nothing_to_do_with_the_op():
    a, b = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    b[0] *= 1e-6
    message = complaint("matmul", a[:, :1] @ b[:1] + np.float32(1e-8), a[:, :1], b[:1])
    assert "passes with" not in message


def test_a_new_format_is_not_checked_unless_it_is_named(fp8):
    usual = ("float64", "float32", "float16", "bfloat16")
    report = check_op("relu", lambda x: np.maximum(x, np.zeros_like(x)), effort="quick")
    assert tuple(result.dtype for result in report.results) == usual
    assert Selection.of([], ["relu"], []).dtypes == usual
    assert Selection.of([], ["relu"], [fp8.name]).dtypes == (fp8.name,)


def test_a_new_format_is_not_taken_for_a_half(fp8):
    assert fp8.accumulator is FORMATS["float32"]
    assert [name for name in FORMATS if is_half(name)] == ["float16", "bfloat16"]
    assert not wider_precisions(fp8.name)
    assert not ErrorModel(fp8, "loose").is_loose
