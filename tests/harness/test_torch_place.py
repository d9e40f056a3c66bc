"""PyTorch as a second opinion: with no list, what it does wrong must be named, and the rest must pass."""

import re
from functools import reduce

import pytest
import torch
from quick_places import load_known

from opproof.harness import check_op
from opproof.harness.api.places import search_on
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import DEFAULT_DTYPES
from opproof.harness.core.result import Listed

COMPILED = "torch:cpu:compile"


def unaided(op, dtype, place="torch:cpu", effort="quick"):
    return search_on(place, op, dtype, effort=effort, seed=0)


def test_a_bias_gradient_summed_in_half_precision_fails_though_declared_loose():
    result = unaided("layer_norm", "bfloat16")
    assert "backward is declared loose" in result.notes
    assert "gradient of bias is wrong" in result.failures[0].message


def test_a_nan_query_that_gives_zero_is_found():
    failure = unaided("attention", "float32").failures[0]
    assert re.search(r"query .*NaN.*\n.*is 0, expected nan", failure.message)


def test_the_divisor_of_a_compiled_poolings_gradient_is_found(request):
    if not request.config.getoption("deep"):
        pytest.skip("needs --deep, and minutes of compiling")
    # Each dtype compiles its own sample of the signatures, and not every sample shows the fault.
    results = (unaided("avg_pool2d", dtype, COMPILED, "standard") for dtype in DEFAULT_DTYPES)
    (failure,) = next(result.failures for result in results if result.failures)
    assert re.search(r"gradient of x is wrong\n.*ceil_mode=True, count_include_pad=True", failure.message)


def test_the_bundled_list_covers_a_fault_and_leaves_the_other_cases_judged():
    known = load_known([], bundled=True)
    result = search_on("torch:cpu", "embedding", "bfloat16", effort="quick", seed=0, known=known)
    listed = reduce(Listed.merged, result.known)
    assert (result.status, listed.fault) == ("known", "embedding-backward-half-sums")
    assert 0 < listed.matched <= listed.met < result.cases / 2


@pytest.mark.parametrize("op", ["sum", "cumsum", "matmul"])
def test_half_precision_sums_pass(op):
    result = unaided(op, "bfloat16")
    assert (result.status, result.gradients_checked) == ("passed", find_op(op).gradient_inputs)


@pytest.mark.parametrize("op", ["adam_raw", "swiglu"])
def test_an_op_that_pytorch_lacks_is_unsupported(op):
    assert unaided(op, "float32").status == "unsupported"


def test_contiguous_group_norm_passes_at_any_mean():
    def group_norm(x, scale, bias, *, epsilon, groups, data_layout):
        return torch.nn.functional.group_norm(x, groups, scale, bias, epsilon)

    def contiguous_with_a_scale(case):
        return (
            case.layouts["x"] == "contiguous"
            and case.attrs["data_layout"] == "NCHW"
            and "scale" in case.shapes
        )

    assert check_op(
        "group_norm", group_norm, arrays="torch", dtypes=["float32"], where=contiguous_with_a_scale
    ).passed


class TestCompiled:
    """Dynamo is real here, and a recorder stands in for Inductor, which takes seconds for each program."""

    @pytest.fixture
    def graphs(self, monkeypatch):
        recorded, compile_ = [], torch.compile

        def record(graph, examples):
            recorded.append([example.shape for example in examples])
            return graph

        monkeypatch.setattr(torch, "compile", lambda f, **options: compile_(f, backend=record, **options))
        return recorded

    @staticmethod
    def compiled(kernel):
        from opproof.harness.backends.torch.compiled import compiled

        return compiled({"op": kernel})["op"]

    def test_each_signature_gets_one_static_program_however_many_there_are(self, graphs):
        kernel, sizes = self.compiled(torch.exp), range(2, 14)
        for size in sizes:
            for value in (0.0, 1.0):
                assert kernel(torch.full((size,), value)).equal(torch.full((size,), value).exp())
        assert graphs == [[(size,)] for size in sizes]

    def test_a_kernel_that_would_run_partly_eagerly_is_declined(self, graphs):
        with pytest.raises(NotImplementedError, match="cannot be compiled whole"):
            self.compiled(lambda x: x + 1 if x.sum() > 0 else x)(torch.ones(2))
        assert not graphs
