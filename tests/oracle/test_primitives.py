"""The table and the tape, used as a second front end would: with no NumPy function and no Tracked."""

import pickle

import numpy as np
import pytest
from formulas import FORMULAS, operands

from opproof.harness import Op
from opproof.harness.core.formats import FORMATS, cast
from opproof.harness.oracle import tape
from opproof.harness.oracle.arithmetic import PRECISIONS
from opproof.harness.oracle.graph import Node, replayed
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.numpy import Tracked
from opproof.harness.oracle.trace import Trace, expected


def in_numpy(x, weight, bias):
    hidden = x @ weight.T + bias
    return np.tanh(np.where(hidden > 0, hidden, 0).mean(axis=0))


def in_primitives(x, weight, bias):
    hidden = x.apply("matmul", weight.apply("transpose", axes=(1, 0))).apply("add", bias)
    active = hidden.lift(0).apply("less", hidden).apply("where", hidden, 0)
    return active.as_rows([0]).apply("mean").apply("tanh")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_graph_built_from_the_table_gets_the_expectations_of_its_numpy_formula(dtype, precision):
    rng, model = np.random.default_rng(0), ErrorModel(FORMATS[dtype], precision)
    *inputs, cotangent = (cast(rng.normal(size=shape), dtype) for shape in [(6, 4), (5, 4), 5, 5])
    trace = Trace(Op(in_numpy, dict), ErrorModel(FORMATS[dtype], precision), inputs, {}, wanted=[0, 1, 2])

    leaves = [Node.leaf(model, model.tensor(array, stored=True)) for array in inputs]
    with np.errstate(all="ignore"):
        y = in_primitives(*leaves)
        seeds = [(y, model.tensor(cotangent, stored=True))]
        gradients = tape.gradients(model, seeds, [leaf.step for leaf in leaves])

    assert not isinstance(y, Tracked)
    from_numpy = [*trace.outputs(), *trace.gradients([cotangent]).values()]
    for estimate, wanted in zip([y.as_result(), *gradients], from_numpy, strict=True):
        got = expected(model, estimate)
        assert got.value.any() and np.isfinite(got.slack).all()
        np.testing.assert_array_equal(got.value, wanted.value)
        np.testing.assert_array_equal(got.slack, wanted.slack)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_graph_is_plain_data_that_can_be_evaluated_again(name):
    model = ErrorModel(FORMATS["float32"])
    with np.errstate(all="ignore"):
        y = FORMULAS[name](*(Tracked.leaf(model, model.tensor(x, stored=True)) for x in operands(seed=0)))
        step = pickle.loads(pickle.dumps(y.step))
        (again,) = replayed(ErrorModel(FORMATS["float32"]), [step], Node)
    assert step.primitive
    np.testing.assert_allclose(again.estimate.value, y.estimate.value, rtol=1e-14)
    np.testing.assert_allclose(again.estimate.error, y.estimate.error, rtol=1e-14)
