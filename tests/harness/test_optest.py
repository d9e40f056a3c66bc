import unittest

import numpy as np
import pytest
import torch

from opproof import impl, reference
from opproof.harness import (
    ConformanceError,
    CPUPlace,
    CUDAPlace,
    InconclusiveError,
    OpTest,
    convert_float_to_uint16,
    convert_uint16_to_float,
    skip_check_grad_ci,
)

rng = np.random.default_rng(0)
x = rng.normal(size=(4, 6))


def op_test(op_type, inputs, **fields):
    test = type("Example", (OpTest,), {})()
    vars(test).update(op_type=op_type, inputs=inputs, **fields)
    return test


def softmax_with(backward, forward=lambda x: torch.softmax(x, -1)):
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(torch.softmax(x, -1))
            return forward(x)

        @staticmethod
        def backward(ctx, cotangent):
            (y,) = ctx.saved_tensors
            return backward(y * (cotangent - (cotangent * y).sum(-1, keepdim=True)))

    return lambda x, axis: Softmax.apply(x)


class TestOutputs:
    @pytest.mark.parametrize(
        ("op_type", "inputs", "attrs", "outputs"),
        [
            ("softmax", {"X": x}, {}, {"Out": reference.softmax(x)}),
            ("softmax", {"x": x}, {"axis": 0}, {"y": reference.softmax(x, axis=0)}),
            ("relu", {"X": [("x0", x)]}, {}, {"Out": [("out0", x.clip(0))]}),
            ("mean", {"X": x}, {}, {"Out": x.mean(keepdims=True).ravel()}),
            ("reduce_sum", {"X": x}, {"dim": [1], "keep_dim": True}, {"Out": x.sum(1, keepdims=True)}),
            ("reduce_mean", {"X": x}, {"reduce_all": True}, {"Out": x.mean()}),
            ("matmul_v2", {"X": x, "Y": x.T}, {"trans_x": False}, {"Out": x @ x.T}),
            ("layer_norm", {"X": x.reshape(2, 2, 6)}, {"begin_norm_axis": 2}, {"Mean": x.mean(1)}),
        ],
    )
    def test_paddle_names_and_reference_names_both_work(self, op_type, inputs, attrs, outputs):
        assert op_test(op_type, inputs, attrs=attrs, outputs=outputs).check_output().passed

    @pytest.mark.parametrize("store", [np.float16, convert_float_to_uint16])
    def test_a_wrong_half_precision_expectation_fails(self, store):
        inputs, right = {"X": store(x)}, store(x.clip(0))
        assert op_test("relu", inputs, outputs={"Out": right}).check_output().passed
        with pytest.raises(ConformanceError, match="the kernel does agree with the reference"):
            op_test("relu", inputs, outputs={"Out": store(1.05 * x.clip(0))}).check_output()

    def test_a_given_tolerance_is_honoured_in_both_directions(self):
        off = op_test("softmax", {"X": x}, outputs={"Out": reference.softmax(x) + 1e-3})
        assert off.check_output(atol=2e-3).passed
        with pytest.raises(ConformanceError):
            off.check_output(atol=5e-4)
        narrow = op_test("softmax", {"X": x.astype(np.float32)})
        assert narrow.check_output().passed
        with pytest.raises(ConformanceError):
            narrow.check_output(atol=0, rtol=1e-12)

    @pytest.mark.parametrize("tolerance", [{"atol": 0}, {"rtol": 0}, {"rtol": 1e-12}], ids=str)
    @pytest.mark.parametrize(
        ("dtype", "error"), [("float64", 1e-9), ("float32", 8e-6), ("float16", 5e-3), ("bfloat16", 4e-2)]
    )
    def test_a_tolerance_that_is_left_out_passes_a_right_kernel_and_no_wrong_one(
        self, tolerance, dtype, error
    ):
        points = np.arange(-20, 20) / 8
        for op_type, outputs in (
            ("exp", {"Out": np.exp(points)}),
            ("exp", {}),
            ("own", {"Out": np.exp(points)}),
        ):
            test = op_test(op_type, {"X": points}, outputs=outputs, dtype=dtype, python_api=torch.exp)
            assert test.check_output(**tolerance).passed
            test.python_api = lambda x: (torch.exp(x.double()) * (1 + error)).to(x.dtype)
            with pytest.raises(ConformanceError, match="is wrong"):
                test.check_output(**tolerance)

    def test_a_ported_tests_own_values_may_be_as_rough_as_paddle_allows(self):
        test = op_test("exp", {"X": x}, outputs={"Out": np.exp(x) * (1 + 5e-6)})
        assert test.check_output(atol=0).passed
        test.outputs = {"Out": np.exp(x) * (1 + 2e-5)}
        with pytest.raises(ConformanceError, match="the kernel does agree with the reference"):
            test.check_output(atol=0)

    def test_an_output_in_no_check_set_is_left_out(self):
        test = op_test("layer_norm", {"X": x}, outputs={"Variance": np.zeros(4)})
        assert list(test.check_output(no_check_set=["Variance"]).results[0].evidence) == ["y", "mean"]
        with pytest.raises(ConformanceError, match="output variance is wrong"):
            test.check_output()

    def test_dtype_rounds_the_inputs(self):
        assert op_test("softmax", {"X": x}, dtype=np.uint16).check_output().results[0].dtype == "bfloat16"

    def test_a_given_variance_is_restated_in_the_places_convention(self):
        test = op_test("layer_norm", {"X": x}, outputs={"Variance": x.var(1)})
        assert "rstd" in test.check_output_with_place("torch:cpu").results[0].evidence

    def test_the_in_place_form_is_checked_and_takes_inplace_atol(self, monkeypatch):
        monkeypatch.setattr(impl.ops, "relu_", lambda x: impl.ops.relu(x) + 1e-6)
        test = op_test("relu", {"X": x})
        with pytest.raises(ConformanceError, match="in place, output y is wrong"):
            test.check_output()
        assert test.check_output(inplace_atol=1e-5).passed
        with pytest.raises(ConformanceError, match="in place, output y is wrong"):
            test.check_output(inplace_atol=0)
        monkeypatch.setattr(impl.ops, "relu_", lambda x: impl.ops.relu(x) * (1 + 2**-52))
        assert test.check_output(inplace_atol=0).passed

    def test_a_given_output_that_the_kernel_omits_fails(self):
        only_y = lambda *tensors, **attrs: impl.ops.layer_norm(*tensors, **attrs)[0]  # noqa: E731
        with pytest.raises(ConformanceError, match="output mean is missing"):
            op_test("layer_norm", {"X": x}, outputs={"Mean": x.mean(1)}, python_api=only_y).check_output()

    def test_a_place_that_is_absent_or_lacks_the_op_is_a_skip(self):
        test = op_test("relu", {"X": x})
        assert test.check_output_with_place(CPUPlace()).results[0].place == "impl:cpu"
        with pytest.raises(unittest.SkipTest, match="impl:cuda"):
            test.check_output_with_place(CUDAPlace(0))


class TestGradients:
    @pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
    def test_tape_and_differences_both_judge_every_element(self, dtype):
        evidence = op_test("softmax", {"X": x}, dtype=dtype).check_grad(["X"], "Out").results[0].evidence
        assert evidence["dx by differences"].elements == x.size
        assert evidence["dx by differences"].unjudged == evidence["dx"].unjudged == 0

    def test_an_all_zero_softmax_backward_fails(self):
        assert (
            op_test("softmax", {"X": x}, python_api=softmax_with(torch.clone)).check_grad(["X"], "Out").passed
        )
        with pytest.raises(ConformanceError, match="gradient of x is wrong"):
            op_test("softmax", {"X": x}, python_api=softmax_with(torch.zeros_like)).check_grad(["X"], "Out")

    def test_differences_catch_a_forward_that_disagrees_with_its_backward(self):
        api = softmax_with(torch.clone, forward=lambda x: torch.softmax(1.0001 * x, -1))
        with pytest.raises(ConformanceError, match="central differences of the forward"):
            op_test("softmax", {"X": x}, python_api=api).check_grad(["X"], "Out")

    def test_differences_step_around_kinks(self):
        near_kinks = np.array([0, 1e-7, -1e-7, 5e-6, -8e-6, 1, -1, 2, -2, 3, -3])
        assert op_test("relu", {"X": near_kinks}).check_grad(["X"], "Out").passed
        assert op_test("own", {"X": near_kinks}, python_api=impl.ops.relu).check_grad(["X"], "Out").passed

    def test_numeric_grad_delta_sets_the_step(self):
        seen = set()

        def double(x):
            seen.add(float(x.numpy()[0]))
            return x * 2

        op_test("double", {"X": np.ones(1)}, python_api=double).check_grad(
            ["X"], "Out", numeric_grad_delta=0.25
        )
        assert seen == {0.5, 0.75, 1, 1.25, 1.5}

    def test_max_relative_error_is_honoured_in_both_directions(self):
        test = op_test("softmax", {"X": x}, python_api=softmax_with(lambda gradient: 1.003 * gradient))
        assert test.check_grad(["X"], "Out", max_relative_error=0.005).passed
        with pytest.raises(ConformanceError):
            test.check_grad(["X"], "Out", max_relative_error=0.002)

    def test_user_defined_grads_are_for_the_mean_or_for_the_given_cotangent(self):
        test = op_test("relu", {"X": x})
        assert test.check_grad(["X"], "Out", user_defined_grads=[(x > 0) / x.size]).passed
        assert test.check_grad(
            ["X"], "Out", user_defined_grads=[x.clip(0)], user_defined_grad_outputs=[x]
        ).passed
        with pytest.raises(ConformanceError, match="judged against user_defined_grads"):
            test.check_grad(["X"], "Out", user_defined_grads=[x.clip(0)])

    def test_no_grad_set_keeps_an_input_constant(self):
        needs_gradient = set()

        def matmul(a, b):
            needs_gradient.add(not b.stop_gradient)
            return a @ b

        op_test("matmul", {"X": x, "Y": x.T}, python_api=matmul).check_grad(["X"], "Out", no_grad_set={"Y"})
        assert needs_gradient == {False}

    def test_without_a_float64_kernel_the_reference_is_differenced_and_it_says_so(self):
        for api in (
            lambda x, axis: torch.softmax(x.float(), axis),
            lambda x, axis: torch.softmax(x.float(), axis).to(x.dtype),
        ):
            with pytest.warns(UserWarning, match="no float64 kernel"):
                report = op_test("softmax", {"X": x.astype(np.float32)}, python_api=api).check_grad(
                    ["X"], "Out"
                )
            assert "no float64 kernel" in str(report)


class TestOutsideTheCatalogue:
    def test_outputs_are_held_to_the_given_ones(self):
        inputs = {"X": [("a", x), ("b", 2 * x)]}
        add_all = lambda tensors: tensors[0] + tensors[1]  # noqa: E731
        assert op_test("sum", inputs, outputs={"Out": 3 * x}, python_api=add_all).check_output().passed
        assert op_test("sum", inputs, python_api=add_all).check_grad(["b"], "Out").passed
        with pytest.raises(ConformanceError):
            op_test("sum", inputs, outputs={"Out": 3.000001 * x}, python_api=add_all).check_output()

    def test_differences_stand_against_user_defined_grads(self):
        test = op_test("sine", {"X": x}, python_api=np.sin)
        assert test.check_grad(["X"], "Out", user_defined_grads=[np.cos(x) / x.size]).passed
        with pytest.raises(ConformanceError, match="central differences"):
            test.check_grad(["X"], "Out", user_defined_grads=[np.sin(x) / x.size])
        with pytest.raises(ValueError, match="differentiable or user_defined_grads"):
            test.check_grad(["X"], "Out")

    def test_random_directions_find_one_wrong_element_outside_the_sample(self):
        large = rng.normal(size=5000)
        gradient = np.cos(large)
        options = {"user_defined_grads": [gradient], "user_defined_grad_outputs": [np.ones(5000)]}
        test = op_test("sine", {"X": large}, python_api=np.sin)
        assert (
            test.check_grad(["X"], "Out", **options).results[0].evidence["dX by differences"].elements < 200
        )
        gradient[1234] += 1e-3
        with pytest.raises(ConformanceError, match="random direction"):
            test.check_grad(["X"], "Out", **options)


@pytest.mark.parametrize(
    ("test", "check", "said"),
    [
        (op_test("sofmax", {"X": x}), lambda t: t.check_output(), "did you mean softmax"),
        (
            op_test("layer_norm", {"X": x, "Scales": x[0]}),
            lambda t: t.check_output(),
            "did you mean [Ss]cale",
        ),
        (op_test("relu", {"X": x, "x": x}), lambda t: t.check_output(), "given twice"),
        (op_test("relu", {"X": x}, outputs={"Output": x}), lambda t: t.check_output(), "unknown output"),
        (op_test("softmax", {"X": x}, attrs={"axes": 0}), lambda t: t.check_output(), "did you mean axis"),
        (op_test("relu", {"X": x}), lambda t: t.check_output(no_check_set=["Out"]), "nothing was judged"),
        (op_test("relu", {"X": x}), lambda t: t.check_output(atol=-1), "must not be negative"),
        (op_test("relu", {"X": x}), lambda t: t.check_output_with_place("impl:cp"), "did you mean impl:cpu"),
        (op_test("own", {"X": x}, python_api=np.sin), lambda t: t.check_output(), "needs self.outputs"),
        (op_test("relu", {"X": x}), lambda t: t.check_grad([], "Out"), "nothing to check"),
        (op_test("layer_norm", {"X": x}), lambda t: t.check_grad(["Scale"], "Y"), "input scale is absent"),
        (op_test("layer_norm", {"X": x}), lambda t: t.check_grad(["X"], "Mean"), "mean carries no gradient"),
        (
            op_test("relu", {"X": x}),
            lambda t: t.check_grad(["X"], "Out", user_defined_grads=[x.T]),
            "has shape",
        ),
    ],
)
def test_a_bad_request_is_an_error_that_names_the_cause(test, check, said):
    with pytest.raises(ValueError, match=said):
        check(test)


def test_a_class_that_never_checks_its_gradient_is_warned_unless_it_gives_a_reason(recwarn):
    def make():
        class OnlyOutput(OpTest):
            def test_output(self):
                self.op_type, self.inputs = "relu", {"X": x}
                self.check_output()

        return OnlyOutput

    assert skip_check_grad_ci(reason="checked elsewhere")(make())("test_output").run().wasSuccessful()
    assert not recwarn.list
    assert make()("test_output").run().wasSuccessful()
    assert "never checks a gradient" in str(recwarn.pop().message)


def test_bfloat16_bits_round_to_nearest_even():
    bits = convert_float_to_uint16([1.0, 1 + 2**-8, 1 + 3 * 2**-8, -2.0])
    assert bits.tolist() == [0x3F80, 0x3F80, 0x3F82, 0xC000]
    assert convert_uint16_to_float(bits).tolist() == [1.0, 1.0, 1 + 2**-6, -2.0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_small_wrong_elements_fail_beside_large_ones_with_no_reference(dtype):
    points = np.arange(-40, 40) / 8
    right = op_test("own", {"X": points}, outputs={"Out": np.exp(points)}, python_api=torch.exp, dtype=dtype)
    assert right.check_output().passed
    right.outputs = {"Out": np.where(points < -3, 0, np.exp(points))}
    with pytest.raises(ConformanceError, match=r"inputs rounded to .* by self.dtype"):
        right.check_output()


@pytest.mark.parametrize(
    ("api", "points"),
    [
        (torch.tanh, np.linspace(4, 6, 9)),
        (torch.sigmoid, np.linspace(5, 9, 9)),
        (lambda x: torch.layer_norm(x, x.shape[-1:]), x[:, :2]),
        (lambda x: torch.layer_norm(x, x.shape[-1:]), x + 100),
    ],
)
def test_a_backward_that_cancels_passes_with_no_reference(api, points):
    assert op_test("own", {"X": points}, python_api=api, dtype="float32").check_grad(["X"], "Out").passed


def test_a_gradient_a_percent_off_fails_with_no_reference():
    api = softmax_with(lambda gradient: 1.01 * gradient)
    with pytest.raises(ConformanceError, match="declare an Op"):
        op_test("own", {"X": x}, attrs={"axis": -1}, python_api=api, dtype="float32").check_grad(["X"], "Out")


def test_user_defined_grads_that_cannot_tell_zeros_apart_are_inconclusive():
    test = op_test("own", {"X": x}, python_api=lambda x: reference.softmax(x))
    with pytest.raises(InconclusiveError, match="would pass in most of dX"):
        test.check_grad(["X"], "Out", user_defined_grads=[np.zeros_like(x)])


def test_a_python_api_that_runs_on_nothing_shows_each_error():
    with pytest.raises(ValueError, match=r"on torch arrays: AttributeError: .*contigous"):
        op_test("relu", {"X": x}, python_api=lambda x: torch.relu(x).contigous()).check_output()


def test_a_plain_function_in_the_class_body_is_not_bound():
    class Example(OpTest):
        op_type, python_api = "relu", lambda x: np.maximum(x, 0)

    test = Example()
    test.inputs, test.attrs = {"X": x}, None
    assert test.check_output(1e-12).passed


def test_the_gradient_of_a_cast_takes_a_cotangent_of_the_new_dtype():
    test = op_test("cast", {"x": x}, attrs={"dtype": "float64"}, dtype="float32")
    assert test.check_grad(["x"], "y").passed


def test_paddle_names_reach_a_catalogue_op():
    test = op_test("elementwise_mul", {"X": x, "Y": x[0]}, attrs={"axis": -1}, outputs={"Out": x * x[0]})
    assert test.check_output().passed
    assert test.check_grad(["X", "Y"], "Out").passed
    leaky = op_test("leaky_relu", {"X": x}, outputs={"Out": np.where(x > 0, x, 0.02 * x)})
    assert leaky.check_output().passed
