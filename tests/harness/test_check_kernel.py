"""`check_kernel` and `accuracy_check`, as users call them."""

import copy
import itertools
import math
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from opproof.harness import ConformanceError, InconclusiveError, accuracy_check, check_kernel
from opproof.harness.checks import kernel as kernel_check


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setitem(kernel_check._SECONDS, "standard", 0.1)
    torch.manual_seed(0)


def outcome(*args, **options):
    try:
        report = check_kernel(*args, **options)
    except ConformanceError as error:
        report = error.report
    return report.results[-1].status, str(report)


def failure(*args, **options):
    status, text = outcome(*args, **options)
    assert status == "failed", text
    return text


def doubt(*args, **options):
    with pytest.raises(InconclusiveError) as raised:
        check_kernel(*args, **options)
    return str(raised.value)


def scaled_tanh(x, gain):
    return torch.tanh(x) * gain


def matrix(*shape):
    return torch.randn(shape or (6, 8))


class TestValues:
    def test_the_identity_is_no_relu_though_the_example_is_positive(self):
        assert "new values of both signs" in failure(torch.relu, torch.clone, (torch.rand(6, 8),))

    def test_zeros_are_no_softmax_however_long_the_rows(self):
        failure(lambda x: x.softmax(-1), torch.zeros_like, (torch.rand(2, 20_000).bfloat16(),))

    def test_the_example_is_not_changed(self):
        x = matrix().requires_grad_()
        before = x.detach().clone()
        failure(lambda x: x * 2, lambda x: x.data.mul_(2) + (x - x.detach()) * 2, (x,))
        assert torch.equal(x, before) and x.grad is None

    def test_inputs_outside_the_references_domain_are_not_held_against_a_kernel(self):
        check_kernel(torch.log, lambda x: torch.log(x.abs()), (torch.rand(6, 8) + 0.1,))

    def test_a_reference_that_raises_outside_its_domain_is_kept_inside(self):
        reference = partial(F.binary_cross_entropy, reduction="none")
        check_kernel(reference, reference, (torch.rand(6, 8), torch.rand(6, 8)))

    def test_a_stated_range_and_a_fixed_input_are_kept_to(self):
        gain = matrix(8)
        example = (torch.rand(6, 8), gain)
        failure(scaled_tanh, lambda x, _: torch.tanh(x.abs()) * gain, example)
        check_kernel(
            scaled_tanh,
            lambda x, _: torch.tanh(x.abs()) * gain,
            example,
            values={"x": (0, None), "gain": "fixed"},
        )

    def test_a_difference_at_nan_alone_is_a_note(self):
        report = check_kernel(torch.relu, lambda x: torch.where(x > 0, x, 0), (matrix(),))
        assert "with a NaN or an infinity among its inputs, output y differs" in str(report)

    @pytest.mark.parametrize("penalty", [-math.inf, torch.finfo(torch.float32).min])
    def test_a_mask_in_the_example_must_work(self, penalty):
        def reference(x, mask):
            return (x + mask).softmax(-1)

        example = (matrix(), torch.full((6, 8), penalty).triu(1))
        check_kernel(reference, lambda x, mask: x.masked_fill(mask < 0, -math.inf).softmax(-1), example)
        failure(reference, lambda x, mask: (x + mask.clamp_min(-30)).softmax(-1), example)

    def test_offsets_stay_sorted_and_a_permutation_stays_one(self):
        seen = []

        def reference(x, offsets, order):
            return torch.stack([x[order][a:b].sum(0) for a, b in itertools.pairwise(offsets)])

        def kernel(x, offsets, order):
            seen.append((offsets.tolist(), order.tolist()))
            return reference(x, offsets, order)

        check_kernel(reference, kernel, (matrix(), torch.tensor([0, 2, 2, 5, 6]), torch.randperm(6)))
        assert all(x == sorted(x) and (x[0], x[-1]) == (0, 6) and sorted(y) == [*range(6)] for x, y in seen)
        assert min(len({str(each[i]) for each in seen}) for i in range(2)) > 2

    def test_a_mask_that_hides_nothing_in_the_example_is_still_varied(self):
        example = (matrix(), torch.ones(6, 8, dtype=torch.bool))
        failure(lambda x, keep: x * keep, lambda x, keep: x * 1, example)

    def test_a_row_that_is_masked_whole_is_no_false_alarm(self):
        keep = torch.ones(6, 6, dtype=torch.bool).tril(-1)
        attention = F.scaled_dot_product_attention
        check_kernel(attention, attention, (*(matrix(1, 2, 6, 8) for _ in range(3)), keep))
        check_kernel(
            *[lambda x, keep: x.masked_fill(~keep, -math.inf).logsumexp(-1)] * 2, (matrix(6, 6), keep)
        )

    def test_padding_in_a_table_of_indices_stays_padding(self):
        def reference(table, ids):
            return (table[ids.clamp_min(0)] * (ids >= 0)[..., None]).sum(1)

        example = (matrix(), torch.tensor([[4, 2, -1], [5, -1, -1], [0, 1, 3]]))
        check_kernel(reference, lambda table, ids: F.pad(table, (0, 0, 0, 1))[ids].sum(1), example)
        failure(reference, lambda table, ids: table[ids].sum(1), example)

    def test_a_constant_result_cannot_be_judged(self):
        assert "the same for every input" in doubt(*[lambda x: x.amax(1) - x.amax(1)] * 2, (matrix(),))

    def test_a_seed_gives_one_report(self):
        report = check_kernel(scaled_tanh, scaled_tanh, (matrix(), matrix(8)), seed=3)
        torch.manual_seed(0)
        assert check_kernel(scaled_tanh, scaled_tanh, (matrix(), matrix(8)), seed=3) == report


class TestTheContract:
    @staticmethod
    def eager(x):
        return (x - x.mean(-1, keepdim=True)) * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)

    def widened(self, x):
        return self.eager(x.float()).to(x.dtype)

    def test_a_kernel_may_round_as_often_as_its_reference(self):
        check_kernel(self.eager, self.eager, (matrix(16, 32).bfloat16(),))
        check_kernel(self.eager, self.widened, (matrix(16, 32).bfloat16(),))

    def test_a_cast_to_float_tightens_the_verdict(self):
        example = (matrix(16, 32).bfloat16(),)
        assert 'passes with precision="loose"' in failure(self.widened, self.eager, example)
        check_kernel(self.widened, self.eager, example, precision="loose")

    def test_a_product_that_the_reference_narrows_may_be_narrow(self):
        def autocast(x, w):
            with torch.autocast("cpu", torch.bfloat16):
                return (x @ w).float()

        def narrowed(x, w):
            return (x.bfloat16() @ w.bfloat16()).float()

        example = (matrix(16, 32), matrix(32, 16))
        for reference, kernel in itertools.permutations((autocast, narrowed)):
            check_kernel(reference, kernel, example)
            failure(reference, lambda x, w: narrowed(x, w) * 1.03, example)
        failure(torch.matmul, autocast, example)

    def test_a_rotation_may_be_written_in_complex_numbers(self):
        def reference(x, angles):
            turns = torch.polar(torch.ones_like(angles), angles)
            return torch.view_as_real(torch.view_as_complex(x.reshape(6, 4, 2).clone()) * turns).flatten(1)

        def kernel(x, angles, sign=1):
            a, b, cos, sin = x[:, ::2], x[:, 1::2], angles.cos(), sign * angles.sin()
            return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(1)

        check_kernel(reference, kernel, (matrix(), matrix(6, 4)))
        failure(reference, partial(kernel, sign=-1), (matrix(), matrix(6, 4)))

    def test_each_dtype_that_is_named_gets_a_result(self):
        layer = nn.Linear(8, 4)
        report = check_kernel(layer, copy.deepcopy(layer), (matrix(),), dtypes=["float64", torch.float16])
        assert [result.dtype for result in report.results] == ["float64", "float16"]
        assert layer.weight.dtype == torch.float32

    def test_the_float64_run_is_the_truth_and_not_pytorchs(self):
        def reference(x):
            return (x + 1e4) - 1e4

        check_kernel(reference, torch.clone, (matrix(),))

    def test_an_op_with_no_rule_is_refused_by_name(self):
        with pytest.raises(ValueError, match=r"aten\.lgamma"):
            check_kernel(torch.lgamma, torch.lgamma, (torch.rand(6, 8),))

    def test_values_that_leave_pytorch_are_refused(self):
        with pytest.raises(ValueError, match="tolist"):
            check_kernel(*[lambda x: torch.tensor((x * 2).tolist())] * 2, (matrix(),))

    def test_live_dropout_is_inconclusive_and_named(self):
        layer = nn.Dropout(0.5)
        assert "bernoulli" in doubt(layer, layer, (matrix(),))
        check_kernel(layer.eval(), torch.clone, (matrix(),))

    def test_a_reference_in_numpy_judges_both_kinds_of_kernel(self):
        def reference(x):
            return np.exp(x) / np.sum(np.exp(x), axis=-1, keepdims=True)

        check_kernel(reference, lambda x: x.softmax(-1), (matrix().requires_grad_(),))
        check_kernel(reference, reference, (matrix().numpy(),))
        failure(reference, lambda x: reference(x) * np.float32(1.001), (matrix().numpy(),))

    def test_eight_bit_floats_are_inputs_and_results(self):
        def reference(x, scale):
            return (x.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)

        example = (matrix().to(torch.float8_e4m3fn), matrix(8))
        check_kernel(reference, lambda x, scale: reference(x.double(), scale.double()), example)
        failure(reference, lambda x, scale: reference(x, scale * 1.05), example)


class TestCalls:
    def test_arguments_and_results_may_be_nested(self):
        def reference(parts, *, settings):
            return {
                "sum": parts[0] + settings["factor"] * parts[1],
                "rest": (None, [parts[0] * settings["gain"]]),
            }

        def kernel(parts, *, settings):
            return dict(reversed(reference(parts, settings=settings).items()))

        example = (([matrix(), matrix()],), {"settings": {"factor": 3, "gain": matrix(8)}})
        assert {*check_kernel(reference, kernel, *example).results[0].evidence} == {"sum", "rest.1.0"}
        text = failure(reference, lambda *a, **k: {"sum": reference(*a, **k)["sum"]}, *example)
        assert "the reference returns sum, rest.1.0" in text

    def test_only_the_inputs_that_the_reference_changes_may_change(self):
        def reference(x, total):
            total.add_(x)

        example = (matrix(), matrix())
        check_kernel(reference, lambda x, total: total.copy_(x + total) is None or None, example)
        assert "total" in failure(reference, lambda x, total: None, example)
        assert "input x was modified" in failure(
            reference, lambda x, total: reference(x, total) or x.zero_() is None or None, example
        )

    def test_a_write_past_an_input_is_seen(self):
        def kernel(x):
            x.as_strided((1,), (1,), x.untyped_storage().nbytes() // 4 - 1).zero_()
            return x * 2

        assert "memory outside" in failure(lambda x: x * 2, kernel, (matrix(),))

    def test_an_answer_that_is_cached_by_address_is_wrong(self):
        answers = {}

        def kernel(x):
            answers.setdefault(x.data_ptr(), (x, x * 2))
            return answers[x.data_ptr()][1].clone()

        assert "new values in the same buffers" in failure(lambda x: x * 2, kernel, (matrix(),))

    def test_a_fault_of_other_layouts_alone_says_so_first(self):
        def kernel(x):
            return x.as_strided(x.shape, (8, 1)) * 2

        headline = failure(lambda x: x * 2, kernel, (matrix(),)).splitlines()[0]
        assert "only in another layout" in headline and "layouts=False" in headline
        check_kernel(lambda x: x * 2, kernel, (matrix(),), layouts=False)

    def test_a_kernel_that_raises_on_a_layout_has_declined_it(self):
        def kernel(x):
            assert x.is_contiguous()
            return x * 2

        assert check_kernel(lambda x: x * 2, kernel, (matrix(),)).results[0].left_out

    def test_the_examples_own_layout_is_the_plain_one(self):
        def kernel(x):
            assert x.stride() == (1, 6)
            return x.T.view(-1) * 2

        check_kernel(lambda x: x.T.view(-1) * 2, kernel, (matrix(8, 6).T,), layouts=False)

    def test_a_custom_op_is_a_kernel(self):
        @torch.library.custom_op("opproof_tests::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return x + x

        for kernel in (double, torch.ops.opproof_tests.double):
            assert (
                "opproof_tests::double" in check_kernel(lambda x: x * 2, kernel, (matrix(),)).results[0].place
            )
        assert "gradients=False" in outcome(lambda x: x * 2, double, (matrix().requires_grad_(),))[1]

    @pytest.mark.parametrize(
        ("options", "words"),
        [
            ({"args": torch.ones(3)}, "args must be a tuple"),
            ({"args": (1.0,)}, "no array"),
            ({"args": (torch.ones(3), torch.ones(3))}, "the reference raised TypeError"),
            ({"kernel": nn.Tanh}, "pass an instance"),
            ({"values": {"y": "fixed"}}, "unknown input in values 'y'"),
            ({"values": {"x": (1, 0)}}, "lowest, highest"),
            ({"shapes": "varied"}, "vary"),
            ({"shapes": {"x": ("a", "b")}}, "2 axes"),
            ({"gradients": ["w"]}, "unknown input in gradients"),
            ({"precision": "lose"}, "did you mean loose"),
        ],
    )
    def test_a_bad_request_is_named(self, options, words):
        with pytest.raises(ValueError, match=words):
            check_kernel(
                **{"reference": lambda x: x * 2, "kernel": torch.tanh, "args": (torch.ones(3),), **options}
            )


class TestShapes:
    @staticmethod
    def in_whole_blocks(x, gain):
        y, width = torch.zeros_like(x), x.shape[1] // 4 * 4
        y[:, :width] = scaled_tanh(x, gain)[:, :width]
        return y

    def test_they_are_the_examples_unless_they_vary(self):
        example = (matrix(), matrix(8))
        check_kernel(scaled_tanh, self.in_whole_blocks, example)
        assert "x (1,1)" in failure(scaled_tanh, self.in_whole_blocks, example, shapes="vary")

    def test_each_listed_size_runs_and_no_other(self):
        seen = set()

        def kernel(x, gain):
            seen.add(tuple(x.shape))
            return self.in_whole_blocks(x, gain)

        shapes = {"x": ("rows", "width"), "gain": ("width",), "width": [8, 64, 128]}
        check_kernel(scaled_tanh, kernel, (matrix(), matrix(8)), shapes=shapes)
        assert {width for _, width in seen} == {8, 64, 128} and len({rows for rows, _ in seen}) > 2

    def test_a_listed_size_that_the_reference_never_takes_is_no_pass(self):
        shapes = {"x": ("rows", "width"), "width": [8, 64]}
        assert "width never ran" in doubt(scaled_tanh, scaled_tanh, (matrix(), matrix(8)), shapes=shapes)

    def test_labels_follow_the_axis_that_they_index(self):
        example = (matrix(), torch.tensor([7, 0, 3, 3, 1, 6]))
        failure(F.cross_entropy, lambda x, labels: F.cross_entropy(x, labels % 16), example, shapes="vary")

    def test_where_leaves_cases_out(self):
        def is_whole(case):
            return case.shapes["x"][1] % 4 == 0

        check_kernel(
            scaled_tanh,
            self.in_whole_blocks,
            (matrix(), matrix(8)),
            shapes="vary",
            where=is_whole,
            effort="quick",
        )


class TestGradients:
    def test_they_are_those_that_the_example_requires(self):
        def checked(x, gain, **options):
            return check_kernel(scaled_tanh, scaled_tanh, (x, gain), **options).results[0].gradients_checked

        assert checked(matrix(), matrix(8)) == ()
        assert checked(matrix(), matrix(8).requires_grad_()) == ("gain",)
        assert checked(matrix(), matrix(8), gradients=True) == ("x", "gain")
        assert checked(matrix().requires_grad_(), matrix(8), gradients=["gain"]) == ("gain",)

    def test_an_output_with_no_gradient_is_inconclusive(self):
        assert "gradients=False" in doubt(
            torch.tanh, lambda x: x.tanh().detach(), (matrix().requires_grad_(),)
        )

    def test_they_are_checked_in_inference_mode_too(self):
        x = matrix().requires_grad_()
        with torch.inference_mode():
            assert "gradient of" in failure(torch.tanh, lambda x: x + (x.tanh() - x).detach(), (x,))

    def test_a_bias_before_a_norm_has_a_gradient_of_zero(self):
        block = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4))
        assert (
            "0.bias"
            in check_kernel(block, copy.deepcopy(block), (matrix(),), gradients=True)
            .results[0]
            .gradients_checked
        )

    def test_a_custom_function_in_the_reference_is_refused(self):
        class Reverse(torch.autograd.Function):
            forward, backward = staticmethod(lambda ctx, x: x * 1), staticmethod(lambda ctx, g: -g)

        with pytest.raises(ValueError, match="Reverse"):
            check_kernel(Reverse.apply, Reverse.apply, (matrix().requires_grad_(),))

    def test_the_references_own_nan_is_not_held_against_a_kernel(self):
        def root(x):
            return torch.where(x > 0, x.sqrt(), 0)

        check_kernel(root, root, (matrix().requires_grad_(),))


class TenPercentSteeper(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, cotangent: cotangent * 1.1)


def loss_over_labels(logits):
    return F.cross_entropy(logits, torch.arange(len(logits)) % logits.shape[1])


class TestHalfPrecisionBackward:
    @pytest.mark.parametrize(
        ("reference", "shape", "dtype"),
        [
            (loss_over_labels, (2, 2051), torch.bfloat16),
            (loss_over_labels, (512, 5), torch.float16),
            (lambda x: x.softmax(-1), (2, 8000), torch.float16),
        ],
        ids=["many classes", "a mean over many", "a large total"],
    )
    def test_it_is_judged_by_the_formula_that_kernels_use(self, reference, shape, dtype):
        example = (matrix(*shape).to(dtype).requires_grad_(),)
        status, text = outcome(reference, reference, example)
        assert status == "passed", text
        assert "the reference's own" not in text
        failure(reference, lambda x: reference(TenPercentSteeper.apply(x)), example)

    def test_it_may_be_as_inexact_as_the_references_own_and_no_more(self):
        def reference(x):
            return x.logcumsumexp(-1)

        example = (matrix(4, 1000).half().requires_grad_(),)
        status, text = outcome(reference, reference, example)
        assert status == "passed", text
        assert "in the same way as the reference's own" in text
        failure(reference, lambda x: reference(TenPercentSteeper.apply(x)), example)

    @pytest.mark.parametrize("fault", ["none", "steeper", "last row dropped"])
    def test_the_references_half_sums_excuse_no_other_fault(self, fault):
        def reference(x, gain, bias):
            return F.layer_norm(x, gain.shape, gain, bias)

        def kernel(x, gain, bias):
            x, gain, bias = x.float(), gain.float(), bias.float()
            gain = TenPercentSteeper.apply(gain) if fault == "steeper" else gain
            last = gain.detach() if fault == "last row dropped" else gain
            return torch.cat([reference(x[:-1], gain, bias), reference(x[-1:], last, bias)]).bfloat16()

        example = tuple(matrix(*shape).bfloat16().requires_grad_() for shape in [(4096, 32), (32,), (32,)])
        status, text = outcome(reference, kernel, example)
        assert status == ("passed" if fault == "none" else "failed"), text

    def test_a_loss_may_not_let_its_gradient_underflow_before_the_loss_scale(self):
        class StoredGradient(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.gradient = (2 * x.float() / x.numel()).half()
                return reference(x)

            backward = staticmethod(lambda context, cotangent: (context.gradient.float() * cotangent).half())

        def reference(x):
            return x.float().square().mean()

        example = (matrix(256, 512).half().requires_grad_(),)
        assert "gradient of x is wrong" in failure(reference, StoredGradient.apply, example)

    @pytest.mark.filterwarnings("error")
    def test_a_reference_may_warn(self):
        def reference(x):
            warnings.warn("this is deprecated", stacklevel=1)
            return x.tanh()

        def kernel(x):
            return TenPercentSteeper.apply(x).tanh()

        assert "gradient of x is wrong" in failure(reference, kernel, (matrix().requires_grad_(),))

    def test_it_may_overflow_where_the_references_own_does(self):
        def scaled_loss(x, target):
            return F.binary_cross_entropy_with_logits(x, target) * 100 * 100

        x, target = matrix(16, 200).half(), torch.rand(16, 200).half().requires_grad_()
        x[0, :4] = 250  # autograd multiplies by the cotangent before it divides by the count
        assert check_kernel(
            scaled_loss, scaled_loss, (x, target), values={"x": "fixed", "target": (0, 1)}
        ).passed

    def test_a_reference_that_autograd_refuses_excuses_nothing(self):
        def reference(x):
            return x.exp().mul_(2)

        def kernel(x):
            return TenPercentSteeper.apply(x).exp() * 2

        assert "gradient of x is wrong" in failure(reference, kernel, (matrix().requires_grad_(),))


class TestTotalsPastFloat16:
    @pytest.mark.parametrize(
        "reference",
        [
            F.mse_loss,
            lambda x, y: (x - y).square().mean(),
            lambda x, y: (x - y).float().square().sum() / x.numel(),
        ],
        ids=["decomposed", "a mean", "widened"],
    )
    def test_they_are_judged_where_the_reference_holds_them_in_float32(self, reference):
        example = (matrix(256, 512).half(), matrix(256, 512).half())
        dtype = reference(*example).dtype

        def squares(x, y):
            return (x.float() - y.float()).square()

        status, text = outcome(reference, lambda x, y: squares(x, y).mean().to(dtype), example)
        assert status == "passed", text
        text = failure(reference, lambda x, y: (squares(x, y).sum().half() / x.numel()).to(dtype), example)
        assert "the example" in text
        assert "is inf" in text

    def test_a_norm_may_not_overflow_before_its_root(self):
        example = (matrix(256, 512).half(),)
        assert check_kernel(torch.norm, lambda x: x.float().norm().half(), example).passed
        assert "is inf" in failure(torch.norm, lambda x: x.square().sum().sqrt(), example)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.norm = nn.Linear(8, 4), nn.Linear(8, 4), nn.LayerNorm(4)

    def forward(self, x):
        return self.norm(torch.relu(self.gate(x)) + self.up(x))


class Packed(nn.Module):
    """With other names, and its two projections as one transposed matrix."""

    def __init__(self, block, *, has_shift=True, uses_gain=True):
        super().__init__()
        self.w = nn.Parameter(torch.cat([block.gate.weight, block.up.weight]).T.contiguous())
        self.b = nn.Parameter(torch.cat([block.gate.bias, block.up.bias]))
        self.gain, self.uses_gain = nn.Parameter(torch.ones(4)), uses_gain
        self.shift = nn.Parameter(torch.zeros(4)) if has_shift else None

    def forward(self, x):
        gate, up = (x @ self.w + self.b).chunk(2, -1)
        return F.layer_norm(gate.relu() + up, (4,), self.gain if self.uses_gain else None, self.shift)


class TestModules:
    def test_tensors_are_paired_by_name_whatever_their_values(self):
        check_kernel(Block(), Block(), (matrix().requires_grad_(),))

    def test_or_else_by_value(self):
        block = Block()
        assert (
            len(check_kernel(block, Packed(block), (matrix().requires_grad_(),)).results[0].gradients_checked)
            == 7
        )

    def test_a_gain_of_one_hides_nothing(self):
        block = Block()
        assert "norm.weight ignored" in failure(block, Packed(block, uses_gain=False), (matrix(),))

    def test_nor_does_a_bias_of_zero_that_the_kernel_lacks(self):
        block = Block()
        assert "norm.bias ignored" in failure(block, Packed(block, has_shift=False), (matrix(),))

    def test_a_step_that_is_left_out_is_named_with_its_line(self):
        block = Block()
        text = failure(block, lambda x: block.norm(block.gate(x) + block.up(x)), (matrix(),))
        assert "the reference without the relu at test_check_kernel.py:" in text

    def test_a_module_behind_a_function_is_found(self):
        block = Block()
        right, wrong = Packed(block), Packed(block, uses_gain=False)
        check_kernel(block, lambda x: right(x), (matrix(),))
        failure(block, lambda x: wrong(x), (matrix(),))
        failure(lambda x: block(x), partial(Packed.forward, wrong), (matrix(),))

    def test_a_function_may_read_the_references_tensors_and_must_read_them_all(self):
        norm = nn.LayerNorm(8)
        check_kernel(norm, lambda x: F.layer_norm(x, (8,), norm.weight, norm.bias), (matrix(),))
        failure(norm, lambda x: F.layer_norm(x, (8,), None, norm.bias), (matrix(),))
        failure(norm, lambda x: F.layer_norm(x, (8,)), (matrix(),))

    def test_a_kernel_that_keeps_its_own_copy_is_no_pass_where_that_hides_a_fault(self):
        gain, shift = torch.ones(8), torch.zeros(8)
        text = doubt(nn.LayerNorm(8), lambda x: F.layer_norm(x, (8,), gain, shift), (matrix(),))
        assert "could ignore weight, bias unseen" in text

    def test_a_spare_tensor_does_not_make_an_ignored_gain_a_pass(self):
        block = Block()
        kernel = Packed(block, uses_gain=False)
        kernel.scratch = torch.randn(64)
        assert outcome(block, kernel, (matrix(),))[0] != "passed"

    def test_weights_that_are_packed_at_the_first_call_are_no_fault(self):
        class Cached(nn.Linear):
            packed = None

            def forward(self, x):
                self.packed = self.weight.detach().T.contiguous() if self.packed is None else self.packed
                return x @ self.packed + self.bias

        kernel = Cached(8, 4)
        kernel.load_state_dict((layer := nn.Linear(8, 4)).state_dict())
        check_kernel(layer, kernel, (matrix(),))

    def test_equal_gains_of_other_names_are_told_apart(self):
        class Reordered(nn.Module):
            def __init__(self):
                super().__init__()
                self.last, self.first = nn.LayerNorm(8), nn.LayerNorm(8)

            def forward(self, x):
                return self.last(self.first(x).tanh())

        check_kernel(nn.Sequential(nn.LayerNorm(8), nn.Tanh(), nn.LayerNorm(8)), Reordered(), (matrix(),))

    def test_a_mask_is_the_kernels_own_affair(self):
        class Masked(nn.Module):
            def __init__(self, diagonal):
                super().__init__()
                self.register_buffer("mask", torch.ones(6, 8).tril(diagonal))

            def forward(self, x):
                return x.masked_fill(self.mask == 0, -math.inf).softmax(-1)

        check_kernel(Masked(0), Masked(0), (matrix(),))
        failure(Masked(0), Masked(1), (matrix(),))

    def test_a_buffer_that_is_bound_anew_is_an_update(self):
        class Average(nn.Module):
            def __init__(self, rate):
                super().__init__()
                self.register_buffer("mean", torch.zeros(8))
                self.rate = rate

            def forward(self, x):
                self.mean = self.mean.lerp(x.mean(0), self.rate)
                return x * 2

        check_kernel(Average(0.1), Average(0.1), (matrix(),))
        assert "mean" in failure(Average(0.1), Average(0.2), (matrix(),))

    def test_buffer_updates_are_judged_and_the_modules_keep_theirs(self):
        norm = nn.BatchNorm1d(8)
        check_kernel(norm, nn.BatchNorm1d(8), (matrix(),))
        assert "running_mean" in failure(norm, nn.BatchNorm1d(8, momentum=0.2), (matrix(),))
        assert "running_mean" in failure(norm, nn.BatchNorm1d(8, track_running_stats=False), (matrix(),))
        assert not norm.running_mean.any() and not norm.num_batches_tracked

    def test_the_mode_is_the_modules_own(self):
        failure(nn.BatchNorm1d(8).eval(), nn.BatchNorm1d(8), (matrix(),))

    def test_a_kernel_may_compute_forward_again_in_backward(self):
        class Checkpointed(Block):
            def forward(self, x):
                return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

        check_kernel(Block(), Checkpointed(), (matrix().requires_grad_(),))

    @pytest.mark.parametrize(
        "make", [partial(nn.LSTM, 8, 4), partial(nn.TransformerEncoderLayer, 8, 2, 8, 0.0)]
    )
    def test_pytorchs_own_layers_are_followed(self, make):
        check_kernel(make().eval(), make().eval(), (matrix(3, 2, 8),))


class TestTies:
    @staticmethod
    def last_first(x):
        indices = 7 - x.flip(-1).sort(stable=True, descending=True).indices[:, :3]
        return x.gather(-1, indices), indices

    def test_any_valid_choice_passes(self):
        check_kernel(lambda x: x.topk(3), self.last_first, (matrix().requires_grad_(),))
        check_kernel(lambda x: x.argmax(-1), lambda x: self.last_first(x)[1][:, 0], (matrix(),))

    def test_an_index_that_is_given_twice_fails(self):
        def kernel(x):
            values = x.topk(3).values
            return values, (x[:, None] == values[..., None]).int().argmax(-1)

        failure(lambda x: x.topk(3), kernel, (matrix(),))

    def test_a_stable_sort_has_one_answer(self):
        failure(
            lambda x: x.sort(stable=True, descending=True).indices[:, :3],
            lambda x: self.last_first(x)[1],
            (matrix(),),
        )

    def test_an_unsorted_top_k_may_come_in_any_order(self):
        check_kernel(
            lambda x: x.topk(3, sorted=False), lambda x: [y.flip(-1) for y in x.topk(3)], (matrix(),)
        )

    def test_a_choice_that_is_not_returned_is_found(self):
        def reference(scores, table):
            return table[scores.argmax(-1)]

        def averages(scores, table):
            best = (scores == scores.amax(-1, True)).float()
            return best @ table / best.sum(-1, True)

        example = (matrix(), matrix(8, 5))
        check_kernel(reference, lambda scores, table: table[self.last_first(scores)[1][:, 0]], example)
        failure(reference, averages, example)


def times(x, factor):
    return x * factor


class TestNames:
    def test_partials_lambdas_and_modules_are_told_apart(self, caplog):
        kernels = [partial(times, factor=3), partial(times, factor=4), lambda x: x * 3, lambda x: x * 4]
        kernels += [nn.LeakyReLU(0.1), nn.LeakyReLU(0.2), *((lambda x, n=n: x * n) for n in (3, 4))]
        headlines = {failure(torch.relu, kernel, (matrix(),)).partition(":")[0] for kernel in kernels}
        assert len(headlines) == len(kernels)
        assert "saved failure" not in caplog.text

    def test_a_saved_failure_is_tried_first_by_the_same_kernel(self, caplog):
        for _ in range(2):
            failure(torch.relu, partial(times, factor=3), (matrix(),))
        assert "still fails" in caplog.text


class TestForAutotuners:
    def test_it_takes_a_right_result_and_rejects_a_wrong_one(self):
        x, w, calls = matrix(32, 64).bfloat16(), matrix(64, 16).bfloat16(), []

        def reference(x, w):
            calls.append(1)
            return x @ w

        check = accuracy_check(reference, (x, w))
        right, before = (x.float() @ w.float()).bfloat16(), len(calls)
        check(right, torch.zeros(1))
        with pytest.raises(AssertionError, match="output y is wrong"):
            check(right * 1.02, right * 1.02)
        with pytest.raises(AssertionError, match="wrong shape"):
            check(right[1:], right)
        check(right, right)
        assert len(calls) == before

    def test_it_judges_the_arguments_of_a_call_that_writes_in_place(self):
        x, total = matrix(), matrix()
        check = accuracy_check(lambda x, total: total.add_(x) is None or None, (x, total))
        check(None, None)
        check([x, total + x], [x, total])
        with pytest.raises(AssertionError, match="total"):
            check([x, total], [x, total])


def test_a_gradient_through_a_last_max_pool_stays_sharp_beside_a_near_tie():
    def pooled(x, w):
        return F.max_pool2d(F.relu(F.conv2d(x, w, padding=1)), 2)

    def steeper(x, w):
        return pooled(x + 1e-3 * (x - x.detach()), w)

    args = torch.randn(2, 32, 32, 32, requires_grad=True), torch.randn(64, 32, 3, 3)
    assert outcome(pooled, pooled, args)[0] == "passed"
    assert "gradient of x is wrong" in failure(pooled, steeper, args)


def test_scores_in_half_fail_for_a_head_of_256():
    def kernel(q, k, v):
        return ((q @ k.mT).float() / 16).softmax(-1).matmul(v.float()).to(q.dtype)

    q, k, v = torch.randn(3, 1, 1, 64, 256).bfloat16()
    assert "output y is wrong" in failure(F.scaled_dot_product_attention, kernel, (4 * q, k, v))


def test_a_long_product_with_a_float32_result_may_not_pass_through_a_half_type():
    def reference(x, w):
        return x.float() @ w.float()

    args = torch.randn(8, 1024).bfloat16(), torch.randn(1024, 8).bfloat16()
    assert outcome(reference, reference, args)[0] == "passed"
    assert "output y is wrong" in failure(reference, lambda x, w: (x @ w).float(), args)


def test_a_batched_product_of_a_computed_operand_may_be_split():
    def kernel(x, w):
        pairs = zip(torch.tanh(x).chunk(8, -1), w.chunk(8, -2), strict=True)
        return sum(a @ b for a, b in pairs)

    args = torch.randn(2, 16, 2048).bfloat16(), (torch.randn(2, 2048, 32) / 45).bfloat16()
    assert outcome(lambda x, w: (torch.tanh(x.float()) @ w.float()).to(x.dtype), kernel, args)[0] == "passed"
