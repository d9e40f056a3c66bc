import contextlib
import copy
import json
import math

import pytest
import torch
import torch.nn.functional as F
from command import exit_status_of
from kernels.model_faults import Planted, one_row, scaled
from torch import nn
from torch.utils.checkpoint import checkpoint

from opproof.harness import ConformanceError, InconclusiveError, check_model
from opproof.harness.api.replay import replay_file
from opproof.harness.checks.model.formulas import OpFunction
from opproof.harness.inputs.model_calls import read_calls
from opproof.harness.reports.files import parse_report
from opproof.harness.reports.page import html_page

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(32) + 0.5)

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * self.gain


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.after = Norm(), nn.Linear(32, 96), nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.mlp(self.after(x))


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.blocks = nn.Embedding(50, 32), nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(32, 50)

    def forward(self, ids):
        x = self.words(ids) + torch.arange(ids.shape[1])[:, None].sin().to(self.head.weight.dtype)
        for block in self.blocks:
            x = block(x)
        return F.cross_entropy(self.head(x).flatten(0, 1).float(), ids.flatten())


def convolutional():
    first = [nn.Conv2d(4, 8, 3, 2, 1, groups=2), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*first, nn.ConvTranspose2d(8, 4, 3, 2), nn.Dropout(0.1), nn.Flatten())


def ids(rows=2):
    return (torch.randint(50, (rows, 16)),)


def failed(model, args, **options):
    with pytest.raises(ConformanceError) as caught:
        check_model(model, args, **options)
    return caught.value.report


def wrong_modules(report):
    return [module.path for module in report.results[0].modules if module.failed]


@pytest.mark.parametrize("how", ["float32", "bfloat16", "autocast"])
def test_a_right_model_passes_with_every_call_judged(how):
    model = Tiny().to(torch.bfloat16 if how == "bfloat16" else torch.float32)
    with torch.autocast("cpu", enabled=how == "autocast"):
        (result,) = check_model(model, ids(), gradients=True).results
    assert result.dtype == ("float32" if how == "float32" else "bfloat16")
    assert not any(module.unjudged for module in result.modules)
    assert "aten._scaled_dot_product_flash_attention_for_cpu_backward" in result.evidence


def test_weights_buffers_and_gradients_stay_and_random_ops_are_named():
    model = convolutional()
    model[0].register_forward_pre_hook(lambda layer, args: layer.weight.data.mul_(2) is None or None)
    model[0].bias.grad = torch.ones(8)
    before = copy.deepcopy(model.state_dict())
    report = check_model(model, (x := torch.randn(2, 4, 16, 16, requires_grad=True),))
    assert {"aten.convolution_backward", "aten.relu_"} <= report.results[0].evidence.keys()
    assert "not judged (random): aten.bernoulli_ × 1" in report.results[0].notes
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert x.grad is None and model[0].weight.grad is None and model[0].bias.grad.eq(1).all()
    assert not model[1]._forward_hooks


@pytest.mark.parametrize(
    ("dtype", "op", "path", "direction", "change"),
    [
        (torch.float32, "aten.addmm", "blocks.1.mlp.0", "forward", scaled(1.001)),
        (torch.float32, "aten.rsqrt", "blocks.0.norm", "forward", one_row(1.001)),
        (torch.float32, "aten.gelu_backward", "blocks.0.mlp.1", "backward", scaled(1.001)),
        (torch.float32, "aten.native_layer_norm_backward", "blocks.1.after", "backward", one_row(0.0)),
        (torch.bfloat16, "aten.addmm", "blocks.0.qkv", "forward", scaled(1.02)),
        (torch.bfloat16, "aten.native_layer_norm", "blocks.0.after", "forward", scaled(1.02)),
        (torch.bfloat16, "aten.mm", "head", "backward", scaled(1.02)),
    ],
)
def test_a_fault_is_blamed_on_its_op_and_module_alone(dtype, op, path, direction, change):
    with Planted(model := Tiny().to(dtype), (op, path, direction, change)):
        report = failed(model, ids(), gradients=True)
    (failure,) = report.failures
    assert f"in {op}, {direction}, of module {path}, at test_models.py:" in failure.message
    assert failure.check == ("output" if direction == "forward" else "gradient")
    assert wrong_modules(report) == [path]


def test_calls_with_one_cause_are_one_failure_which_is_shrunk_and_replays_without_the_model(tmp_path):
    model = Tiny()
    with torch.library._scoped_library("aten", "IMPL") as library:
        with pytest.warns(UserWarning, match="Overriding"):
            library.impl("gelu", lambda x, approximate="none": x * torch.sigmoid(1.702 * x), "CPU")
        report = failed(model, ids())
        (failure,) = report.failures
        assert replay_file(tmp_path / failure.saved).failures
    assert failure.cases == 2 and "also in module blocks.1.mlp.1" in failure.message
    assert failure.case == "self (1,1,1) float32" and "in the model: self (2,16,64)" in failure.message
    assert replay_file(tmp_path / failure.saved).passed
    assert parse_report(report.to_json().encode()) == report
    page = html_page(report)
    assert page.count('<span class="use failed">wrong</span>') == 9  # the legend, and the two paths down


def test_a_listed_fault_of_pytorchs_is_known():
    model, x = nn.LayerNorm(64).bfloat16(), torch.randn(2048, 64).bfloat16()
    (result,) = check_model(model, (x,), gradients=True).results
    assert result.status == "known" and "the sum can stall" in result.known[0].reason


class Outside(Norm):
    """As a kernel in C or Triton, it fills memory behind the dispatcher's back."""

    factor = 1.0

    def forward(self, x):
        y, rows = torch.empty_like(x), x.detach().numpy()
        y.numpy()[...] = rows / ((rows**2).mean(-1, keepdims=True) + 1e-6) ** 0.5 * self.gain.detach().numpy()
        return y * self.factor


class Detached(Norm):
    def forward(self, x):
        return x * torch.rsqrt(x.detach().square().mean(-1, keepdim=True) + 1e-6) * self.gain


def swapped(plain, kind):
    model = copy.deepcopy(plain)
    for block in model.blocks:
        block.norm.__class__ = kind
    return model


def test_a_kernel_outside_the_dispatcher_needs_a_twin_and_is_held_to_it():
    model = swapped(plain := Tiny(), Outside)
    with pytest.raises(InconclusiveError, match=r"blocks\.0\.norm computes outside PyTorch"):
        check_model(model, ids())
    assert check_model(model, ids(), reference=plain).passed
    model.blocks[1].norm.factor = 1.001
    report = failed(model, ids(), reference=plain)
    assert wrong_modules(report) == ["blocks.1.norm"] and report.failures[0].saved
    assert "in Outside, forward, of module blocks.1.norm" in report.failures[0].message


def test_a_replaced_modules_wrong_gradient_is_one_failure():
    model = swapped(plain := Tiny(), Detached)
    (failure,) = failed(model, ids(), reference=plain, gradients=True).failures
    assert "in Detached, backward, of module blocks.0.norm" in failure.message
    assert "also in module blocks.1.norm" in failure.message


def test_a_twin_is_found_by_a_flag_reached_through_forward_and_put_in_the_models_mode():
    class Switched(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) * (self.factor if self.fused else 1)

    model, plain, x = Of(None), Of(None), torch.randn(8, 4)
    for each in (model, plain):
        each.inner, each.function = Switched(4), lambda x, each=each: each.inner.forward(x)
        each.inner.fused, each.inner.factor = each is model, 1.0
    assert check_model(model.eval(), (x,), reference=plain).passed and plain.inner.training
    model.inner.factor = 1.01
    assert wrong_modules(failed(model, (x,), reference=plain)) == ["inner"]


@pytest.mark.parametrize(
    ("op", "layer", "copies"),
    [
        ("aten.mkldnn_rnn_layer", nn.LSTM(16, 8), 1),
        ("aten._native_multi_head_attention", nn.MultiheadAttention(16, 2, batch_first=True), 3),
    ],
)
def test_a_layer_that_pytorch_would_fuse_is_judged_fused_too(op, layer, copies):
    model, args = nn.Sequential(Of(layer)).eval(), (torch.randn(2, 6, 16),)
    model[0].forward = lambda x: layer(*[x] * copies)
    with torch.no_grad():
        assert check_model(model, args).passed
        with Planted(model, (op, "0", "forward", scaled(1.01))):
            assert wrong_modules(failed(model, args)) == ["0.function"]


@pytest.mark.parametrize("hidden", [-math.inf, torch.finfo().min])
def test_masked_attention_is_judged_with_a_row_that_sees_nothing(hidden):
    mask, x = torch.zeros(1, 1, 8, 8), torch.randn(1, 2, 8, 16, requires_grad=True)
    mask[..., 6:] = mask[..., 0, :] = hidden
    model = nn.Sequential(Of(lambda x: F.scaled_dot_product_attention(x, x, x, mask)))
    with contextlib.suppress(InconclusiveError):  # an eighth of the rows is open
        check_model(model, (x,))
    with Planted(model, ("aten._scaled_dot_product_flash_attention_for_cpu", "0", "forward", scaled(1.001))):
        assert wrong_modules(failed(model, (x,))) == ["0"]


def test_backward_starts_from_every_output_and_passes_a_reentrant_checkpoint():
    inner, x = nn.Sequential(nn.Linear(8, 8), nn.SiLU()), torch.randn(1, 2, 8, 8, requires_grad=True)
    model = Of(lambda x: (F.avg_pool2d(checkpoint(inner, x, use_reentrant=True), 3, 2, 1), x.mean()))
    model.inner, model.unused = inner, nn.Linear(2, 2)
    (result,) = check_model(model, (x,)).results
    assert {"aten.silu_backward", "aten.avg_pool2d_backward"} <= result.evidence.keys()
    assert result.gradients_checked == ("inner.0.weight", "inner.0.bias")
    assert x.grad is None and inner[0].weight.grad is None


@torch.library.custom_op("tiny::product", mutates_args=())
def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def test_too_little_judged_is_inconclusive_and_names_the_op():
    with pytest.raises(InconclusiveError, match=r"(?s)of the arithmetic was judged.*tiny\.product × 1"):
        check_model(Of(lambda a, b: product(a, b).relu()), (torch.randn(8, 64), torch.randn(64, 32)))


def test_the_first_overflow_and_nan_are_traced_to_right_calls():
    masking = Of(lambda x: x.masked_fill(x < 0, -math.inf).clamp(min=0))
    model = nn.Sequential(masking, Of(lambda x: (x * 30).exp()), Of(lambda x: x - x), Of(torch.tanh))
    with pytest.raises(InconclusiveError) as caught:
        check_model(model, (torch.randn(64).half(),))
    assert "first infinity was made from finite inputs by aten.exp, forward, of module 1" in str(caught.value)
    assert "first NaN was made from inputs with an infinity by aten.sub, forward, of module 2" in str(
        caught.value
    )


@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_formula_of_a_convolutions_gradients_is_pytorchs(is_transposed):
    x, weight = torch.randn(2, 4, 9, 8).double(), torch.randn(4, 2, 3, 2).double()
    settings = [2, 3], [1, 2], [2, 1], is_transposed, [int(is_transposed)] * 2, 2
    given = torch.randn_like(torch.convolution(x, weight, None, *settings)), x, weight, [4], *settings
    ours, theirs = (OpFunction(aten.convolution_backward.default, way) for way in (True, False))
    torch.testing.assert_close(ours(*given, [True] * 3), theirs(*given, [True] * 3))


@pytest.mark.parametrize(
    ("model", "args", "words"),
    [
        (len, (), "must be a torch.nn.Module"),
        (nn.ReLU(), torch.ones(2), "args must be a tuple"),
        (nn.Linear(3, 3), (torch.ones(2),), "the model raised RuntimeError"),
        (nn.LazyLinear(3), (torch.ones(2),), "no values yet"),
    ],
)
def test_a_bad_request_is_refused_by_its_cause(model, args, words):
    with pytest.raises(ValueError, match=words):
        check_model(model, args)


_FILE = """
import torch
from torch import nn

def small():
    layers = nn.Embedding(9, 6), nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1), nn.Hardtanh()
    return nn.Sequential(*layers), (torch.arange(5),)
"""


def test_the_command_saves_shapes_which_another_place_runs(tmp_path):
    (tmp_path / "net.py").write_text(_FILE)
    assert exit_status_of("model", "net.py:small", "--gradients", "--save-shapes", "s.json") == 0
    calls = read_calls(tmp_path / "s.json")
    assert [call.op for call in calls] == ["embedding", "addmm", "layer_norm", "gelu", "softmax"]
    assert json.loads((tmp_path / "s.json").read_text())["left_out"] == ["aten.hardtanh"]
    assert exit_status_of("run", "--shapes", "s.json", "--json", "r.json") == 0
    results = {result.op: result for result in parse_report((tmp_path / "r.json").read_bytes()).results}
    covered = results["softmax"].coverage
    assert (covered.fewest_elements, covered.most_elements) == (40, 40) and len(covered.values) > 10
    assert results["layer_norm"].status == results["embedding"].status == "passed"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('"op": "sofmax", "shapes": {}', "softmax"),
        ('"op": "matmul", "shapes": {"a": [2, 3], "b": [4, 5]}', "does not take these shapes"),
        ('"op": "tanh", "shapes": {"x": [100000, 100000]}', "limit"),
        ('"op": "tanh", "shapes": {"x": [-1]}', "no list of calls"),
    ],
)
def test_a_bad_file_of_shapes_is_refused(tmp_path, call, words):
    (tmp_path / "s.json").write_text(f'{{"format": 1, "calls": [{{"dtype": "float32", {call}}}]}}')
    with pytest.raises(ValueError, match=words):
        read_calls(tmp_path / "s.json")
