from dataclasses import replace

import numpy as np
import pytest

from opproof.harness import ConformanceError, InconclusiveError, check_op, check_optimizer
from opproof.harness.api.places import search_on
from opproof.harness.backends.jax import JaxBackend
from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.checks.call.scope import scope_of
from opproof.harness.checks.call.subject import kernel_subject
from opproof.harness.checks.call.thinning import thinned
from opproof.harness.core.catalogue import find_op
from opproof.harness.engine.evidence import Progress
from opproof.harness.inputs.plan import planned

pytestmark = pytest.mark.full

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")

QUICK = {"arrays": "jax", "dtypes": ["float32"], "effort": "quick"}


@pytest.fixture(autouse=True)
def few_compilations(monkeypatch):
    monkeypatch.setattr(JaxBackend, "signatures", {"": {"quick": 2}, "jit": {"quick": 2}})


def has_one_shape(case):
    return case.shapes["param"] == (37,)


def test_an_honest_kernel_passes_in_real_float64_and_the_users_settings_stay():
    seen = set()

    def kernel(x):
        seen.add((str(x.dtype), jax.enable_x64.value))
        return jax.numpy.exp(x)

    report = check_op("exp", kernel, **QUICK | {"dtypes": ["float64", "float32"]})
    assert [result.gradients_checked for result in report.results] == [("x",), ("x",)]
    assert seen == {("float64", True), ("float32", False)}
    assert jax.numpy.asarray(np.ones(1)).dtype == np.float32


def test_a_wrong_custom_vjp_is_caught():
    kernel = jax.custom_vjp(jax.numpy.exp)
    kernel.defvjp(lambda x: (jax.numpy.exp(x), x), lambda x, cotangent: (cotangent * x,))
    with pytest.raises(ConformanceError, match="gradient of x is wrong"):
        check_op("exp", kernel, **QUICK)


def test_a_kernel_that_leaves_jax_passes_only_if_declared_forward_only():
    def exp(x):
        return jax.device_put(np.exp(np.asarray(x)))

    with pytest.raises(InconclusiveError, match="pass gradients=False"):
        check_op("exp", exp, **QUICK)
    (result,) = check_op("exp", exp, gradients=False, **QUICK).results
    assert result.status == "passed"
    assert result.gradients_checked == ()


def test_the_jit_place_gives_gradients_beside_indices():
    result = search_on("jax:cpu:jit", "embedding", "float64", effort="quick", seed=0)
    assert (result.status, result.gradients_checked) == ("passed", ("weight",))


def test_optax_adam_passes_with_its_moments_and_count_judged():
    (result,) = check_optimizer("adam", optax.adam, where=has_one_shape, **QUICK).results
    assert {"param", "moment1", "moment2", "the step count"} <= set(result.evidence)


def test_an_adam_with_epsilon_under_the_root_is_caught():
    def make(learning_rate, b1, b2, eps):
        return optax.adam(learning_rate, b1, b2, eps=0.0, eps_root=eps)

    with pytest.raises(ConformanceError, match="a parameter is wrong"):
        check_optimizer("adam", make, where=has_one_shape, **QUICK)


def test_compiled_programs_are_forgotten_before_they_fill_the_memory(monkeypatch):
    monkeypatch.setattr("opproof.harness.backends.jax._MOST_PROGRAMS", 1)
    traced = []
    function = jax.jit(lambda x: traced.append(x.shape) or x + 1)
    for size in (1, 2, 1):
        with JaxBackend().settings(x64=False):
            function(np.ones(size, np.float32))
    assert traced == [(1,), (2,), (1,)]


class TestThinning:
    """NumPy stands in for a backend that compiles."""

    @pytest.fixture(autouse=True)
    def budget(self, monkeypatch):
        monkeypatch.setattr(NumpyBackend, "signatures", {"": {"quick": 6, "deep": 2}})
        monkeypatch.setattr(NumpyBackend, "has_strides", False)

    @staticmethod
    def signatures_of_sum(seed=0, refuses=lambda axis: False, **options):
        seen = set()

        def kernel(x, *, axis, keepdims):
            if refuses(axis):
                raise NotImplementedError
            assert x.flags.c_contiguous
            seen.add((x.shape, axis, keepdims))
            return np.sum(x, axis, keepdims=keepdims)

        op = replace(find_op("sum"), invalid={}, models={})
        options = {"dtypes": ["float64"], "effort": "quick", "seed": seed, **options}
        return seen, check_op(op, kernel, **options).results[0]

    def test_the_budget_is_kept_and_the_result_says_so(self):
        seen, result = self.signatures_of_sum()
        assert len(seen) == 6
        assert result.left_out > 0
        assert any("6 of" in note for note in result.notes)

    def test_the_seed_fixes_the_choice_and_another_changes_it(self):
        first, again, other = (self.signatures_of_sum(seed)[0] for seed in (0, 0, 1))
        assert first == again != other

    def test_the_choice_is_spread_over_options_and_sizes(self):
        seen, _ = self.signatures_of_sum()
        assert {keepdims for _, _, keepdims in seen} == {False, True}
        assert len({axis for _, axis, _ in seen}) >= 3
        assert any(max(shape, default=0) > 256 for shape, _, _ in seen)

    def test_a_declined_signature_costs_nothing(self):
        seen, _ = self.signatures_of_sum(refuses=lambda axis: axis != -1)
        assert len(seen) == 6

    def test_deep_effort_is_never_thinned(self):
        scope = scope_of(kernel_subject(find_op("sum"), "float64", np.sum, arrays="numpy"), None, None, None)
        cases = [case for case in planned(scope.space, "quick") if case.layouts == {"x": "contiguous"}]
        assert list(thinned([scope], cases, Progress([]), "deep", 0)) == cases

    def test_a_nan_that_only_a_large_call_loses_is_found_on_few_signatures(self, monkeypatch):
        seen = set()

        def kernel(x, *, axis, keepdims):
            seen.add((x.shape, axis, keepdims))
            return (np.nansum if x.size > 1000 else np.sum)(x, axis, keepdims=keepdims)

        with pytest.raises(ConformanceError, match="expected nan"):
            check_op("sum", kernel, dtypes=["float64"], effort="quick")
        few = len(seen)
        monkeypatch.setattr(NumpyBackend, "signatures", {})
        assert few < len(self.signatures_of_sum()[0]) / 2
