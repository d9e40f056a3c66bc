import os
import subprocess
import sys

import numpy as np
import pytest

from opproof.harness.core.formats import FORMATS
from opproof.harness.oracle.fusion import CHUNK
from opproof.harness.oracle.model import ErrorModel, Estimate
from opproof.harness.oracle.primitives import Value
from opproof.harness.oracle.summation import order_error
from opproof.harness.oracle.verdict import Expected, excess

PROGRAM = """
import numpy as np
from opproof.harness.core.formats import FORMATS
from opproof.harness.oracle.model import ErrorModel
print(*ErrorModel(FORMATS["float32"]).tensor(np.array([0, 2.0**24]), stored=True).error)
"""


def test_processes_that_compile_a_rule_at_once_leave_a_cache_that_works(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}

    def start(prelude=""):
        command = [sys.executable, "-c", prelude + PROGRAM]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    # A process that has compiled something else gives the rule's machine code another name.
    together = [start(), start("import numba; numba.njit(lambda: 0)()")]
    printed = [process.communicate()[0] for process in together] + [start().communicate()[0]]
    assert printed == ["0.0 1.0\n"] * 3
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_with_no_slack_the_allowed_error_is_the_formats_half_ulp(form):
    values = np.array([0, form.smallest_normal / 2, 0.75, -1, 1.5, 1024, form.largest, np.inf, np.nan])
    _, allowed, _ = excess(values.astype(form.dtype), Expected(values, np.zeros(values.shape)))
    np.testing.assert_array_equal(allowed, form.half_ulp(values))


@pytest.mark.parametrize("spoiled", [7, slice(None)], ids=["one", "many"])
@pytest.mark.parametrize("spoiler", [1.5, 0.0, np.nan, np.inf, 3e38])
@pytest.mark.parametrize(("name", "arity"), [("subtract", 2), ("multiply", 2), ("divide", 2), ("exp", 1)])
def test_a_large_array_gets_the_errors_of_its_rows(name, arity, spoiler, spoiled):
    model, rng = ErrorModel(FORMATS["float32"]), np.random.default_rng(0)
    x, column = rng.normal(size=(CHUNK // 2, 5)).T, rng.normal(size=(5, 1))
    x[3, spoiled] = spoiler

    def errors(*values):
        with np.errstate(all="ignore"):
            first, *others = (Value(model, model.tensor(v, stored=True)) for v in values[:arity])
            return first.apply(name, *others).estimate.error

    np.testing.assert_array_equal(errors(x, column), list(map(errors, x, column)))


@pytest.mark.parametrize("value", [0.1, 0.7, 1000.3])
def test_the_order_error_is_that_of_exact_sines_and_cosines(value):
    model, addends = ErrorModel(FORMATS["float32"]), np.random.default_rng(0).normal(value, 1e-5, 5000)
    peak = abs(addends.cumsum()).max()
    turns = addends / peak / (model.ua * np.array([[2.0], [1.37]]))
    drifts = [2.0, 1.37] * abs((np.minimum(abs(turns), 0.5) * np.exp(2j * np.pi * turns)).sum(axis=-1))
    scatter = len(addends) * (1 / 3 + ((addends / peak) ** 2).sum() / 2)
    drift = min(drifts.max() / 2, len(addends) * abs(addends).sum() / peak / model.k)
    expected = model.ua * peak * np.sqrt(scatter + drift**2)
    assert order_error(model.constants, addends) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("length", [1, 2])
def test_many_short_rows_get_the_order_error_of_a_few(length):
    constants = ErrorModel(FORMATS["float32"]).constants
    addends = np.random.default_rng(0).normal(size=(2, CHUNK // length, length))
    np.testing.assert_allclose(order_error(constants, addends), [order_error(constants, x) for x in addends])


def test_the_shortcut_for_tanh_gives_what_its_slope_does():
    model, x = ErrorModel(FORMATS["float32"]), np.array([-12, -9, -3, -0.5, 0.01, 1, 6, 10.5])
    error = 1e-5 * abs(x)
    found = Value(model, Estimate(x, error)).apply("tanh").estimate.error
    own = Value(model, Estimate(x, 0 * x)).apply("tanh").estimate.error
    np.testing.assert_allclose(
        found, np.hypot(own, error / np.cosh(abs(x) - model.k * error) ** 2), rtol=1e-5
    )
