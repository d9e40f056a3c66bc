"""Devices that no backend lists, on plug-ins that run on a CPU."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from opproof.harness.places.lookup import is_place, parsed

ROOT = Path(__file__).parents[2]
LAZY = "def load():\n    import torch._lazy.ts_backend\n    torch._lazy.ts_backend.init()\n"
JAX_PLUG_IN = """
def initialize():
    from jax._src import xla_bridge
    xla_bridge.register_backend_factory("toy", xla_bridge.make_cpu_client, priority=-1)
"""
OP_TESTS = """
import unittest, numpy as np, paddle
from tests.op_test import OpTest

def op_test(op_type, formula):
    class Case(OpTest):
        def test_output(self):
            x = np.linspace(-1, 1, 12, dtype="float32")
            self.op_type, self.inputs, self.outputs = op_type, {"X": x}, {"Out": formula(x)}
            self.check_output_with_place(paddle.CustomPlace("npu", 0))
    return Case

TestExp, TestTanh = op_test("exp", np.exp), op_test("tanh", np.tanh)
TestRelu = op_test("relu", lambda x: x.clip(0))

class TestWithNoOpTest(unittest.TestCase):
    def test_a_chooses_the_cpu(self):
        self.assertIsNotNone(paddle.set_device("cpu"))

    def test_b_is_on_the_device_again(self):
        self.assertEqual(float(paddle.exp(paddle.to_tensor(0.0))), 1)

    def test_c_runs_a_program(self):
        paddle.enable_static()
        y = paddle.tanh(paddle.static.data("x", [1], "float32"))
        executor = paddle.static.Executor(paddle.CustomPlace("npu", 0))
        self.assertEqual(executor.run(feed={"x": np.zeros(1, "float32")}, fetch_list=[y])[0], 0)
"""
PADDLE_KERNELS = """
import numpy as np, paddle
from opproof.harness import ConformanceError, check_kernel

x = paddle.to_tensor(np.linspace(-1, 1, 12, dtype="float32"), place=paddle.CustomPlace("toy", 0))
for reference, kernel in ((np.exp, paddle.exp), (np.tanh, paddle.tanh)):
    try:
        check_kernel(lambda x: reference(x), lambda x: kernel(x), (x,), effort="quick")
    except ConformanceError as error:
        print(error.report.results[0].status)
"""
# WebGPU's shaders run on the CPU under the Vulkan driver that comes with Chromium.
SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


class Site:
    """A folder with a plug-in, in which commands run."""

    def __init__(self, folder):
        self.folder, self.variables = folder, {"PYTHONPATH": str(folder)}

    def with_torch_plug_in(self, module, source):
        return self.with_module(module, source, f"[torch.backends]\n{module} = {module}:load\n")

    def with_module(self, module, source, entry_points):
        (self.folder / f"{module}.py").write_text(source)
        (about := self.folder / f"{module}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(entry_points)
        return self

    def python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=os.environ | self.variables, capture_output=True, text=True
        )

    def results(self, *arguments):
        ended = self.python(Path(sys.executable).with_name("opproof"), *arguments, "--json", "r.json")
        assert ended.returncode != 2, ended.stderr
        return json.loads((self.folder / "r.json").read_text())["results"]

    def run(self, place, ops, *options):
        chosen = [f"--op={op}" for op in ops.split()]
        found = self.results("run", "--place", place, "--effort=quick", "--dtype=float32", *chosen, *options)
        return {
            result["op"] + (result["dtype"] != "float32") * f" {result['dtype']}": result for result in found
        }


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def toy(site):
    return site.with_torch_plug_in("toy_device", (ROOT / "examples/torch_device/toy_device.py").read_text())


def notes(result):
    return "\n".join(result["notes"])


@pytest.mark.parametrize(
    ("place", "device", "mode"),
    [
        ("torch:xpu", "xpu", ""),
        ("torch:npu:1:fused", "npu:1", "fused"),
        ("torch:cuda:1", "cuda:1", ""),
        ("torch:cuda:0:tf32", "cuda:0", "tf32"),
        ("jax:tpu:jit", "tpu", "jit"),
        ("paddle:gpu:2", "gpu:2", ""),
        ("onnxruntime:OpenVINOExecutionProvider", "openvino", ""),
        ("onnxruntime:CPUExecutionProvider", "cpu", ""),
    ],
)
def test_a_place_names_any_device(place, device, mode):
    assert parsed(place)[1:] == (device, mode)


@pytest.mark.parametrize(
    "place", ["torch:cpu:1", "torch:npu:tf32", "torch:", "paddle:npu:static", "impl:npu"]
)
def test_a_mode_or_index_that_it_cannot_have_is_no_place(place):
    assert not is_place(place)


@pytest.mark.full
def test_a_device_that_the_framework_lacks_is_refused_by_name(site):
    ended = site.python(Path(sys.executable).with_name("opproof"), "run", "--place", "torch:npu")
    assert ended.returncode == 2 and "has no usable device 'npu'" in ended.stderr


@pytest.mark.full
def test_a_pytorch_plug_in_is_judged_in_what_it_has(toy):
    found = toy.run("torch:toy", "relu softmax exp tanh optimizer.sgd", "--dtype=float64")
    assert (found["relu"]["status"], found["relu"]["gradients_checked"]) == ("passed", ["x"])
    assert found["softmax"]["status"] == "failed"
    script = toy.python(found["softmax"]["failures"][0]["script"])
    assert script.returncode == 1 and "y[" in script.stdout
    for op in ("exp", "optimizer.sgd"):
        assert found[op]["status"] == "unsupported" and "falls back to the CPU" in notes(found[op])
    assert found["tanh"]["status"] == "inconclusive" and "tanh_backward" in found["tanh"]["lacking"][0]
    assert (found["relu float64"]["status"], notes(found["relu float64"])) == (
        "unsupported",
        "toy has no float64",
    )


@pytest.mark.full
def test_atens_own_fallback_is_seen(site):
    found = site.with_torch_plug_in("lazy_device", LAZY).run("torch:lazy", "relu log1p", "--forward-only")
    assert found["relu"]["status"] == "passed"
    assert found["log1p"]["status"] == "unsupported" and "aten::log1p falls back" in notes(found["log1p"])


@pytest.mark.full
def test_a_users_kernel_runs_on_the_device_of_its_example(toy):
    code = """
import contextlib, torch
from opproof.harness import ConformanceError, check_kernel, check_op
from opproof.harness.places.lookup import open_arrays
x = torch.randn(4, 8).to("toy")
print(check_kernel(torch.tanh, torch.tanh, (x,), effort="quick"))
print(check_op("relu", torch.relu, arrays="torch", device="toy", dtypes=["float32"], effort="quick"))
for reference, kernel in ((torch.tanh, lambda x: torch.tanh(x).cpu()), (torch.exp, torch.exp)):
    try:
        check_kernel(reference, kernel, (x,), effort="quick")
    except ConformanceError as error:
        print(error)

def through_a_view(x):
    y = x.clone(memory_format=torch.contiguous_format)
    y.view(-1).copy_(y.view(-1).relu())
    return y

backend = open_arrays("torch", "toy")
y = through_a_view(x.requires_grad_())
with contextlib.suppress(NotImplementedError), backend.without_fallback():
    y.backward(y.detach())
print("nodes of autograd are no ops")
print("float64:", backend.declines(TypeError("toy has no float64")), backend.declines(TypeError("other")))
"""
    ended = toy.python("-c", code)
    assert "on toy:0: passed" in ended.stdout and "on toy: passed" in ended.stdout, ended.stderr
    assert "y is on cpu, not toy:0" in ended.stdout
    assert "exp on toy:0: inconclusive" in ended.stdout and "aten::exp.out falls back" in ended.stdout
    assert "no ops" in ended.stdout and "float64: True False" in ended.stdout, ended.stderr


@pytest.mark.full
def test_a_jax_platform_from_a_plug_in(site):
    (site.folder / "jax_plugins").mkdir()
    (site.folder / "jax_plugins/toy.py").write_text(JAX_PLUG_IN)
    relu = site.run("jax:toy", "relu")["relu"]
    assert relu["status"] == "passed" and "highest" in notes(relu)


@pytest.mark.full
def test_a_paddle_custom_device_runs_the_suite_and_op_tests(site):
    home = Path(find_spec("paddle").origin).parent
    flags = "-std=c++17 -w -shared -fPIC -DPADDLE_WITH_CUSTOM_DEVICE -DPADDLE_WITH_CUSTOM_KERNEL"
    flags += f" -I{home}/include -I{home}/include/third_party"
    flags += f" -L{home}/base -L{home}/libs -Wl,-rpath,{home}/base:{home}/libs"
    libraries = ["-l:libpaddle.so", "-l:libphi_core.so"]
    source, built = ROOT / "tests/devices/paddle_toy.cc", site.folder / "toy.so"
    subprocess.run(["g++", *flags.split(), source, "-o", built, *libraries], check=True)
    site.variables["CUSTOM_DEVICE_ROOT"] = str(site.folder)

    found = site.run("paddle:toy", "relu exp tanh", "--forward-only")
    assert found["relu"]["status"] == "passed" and not found["relu"]["known"]
    assert "all by a factor of 1.001" in found["exp"]["failures"][0]["message"]
    assert (found["tanh"]["status"], notes(found["tanh"])) == ("unsupported", "tanh falls back to the CPU")

    (site.folder / "test_ops.py").write_text(OP_TESTS)
    statuses = [result["status"] for result in site.results("optest", "test_ops.py", "--place", "paddle:toy")]
    assert statuses == ["failed", "passed", "unsupported", "passed", "failed", "unsupported"]

    assert site.python("-c", PADDLE_KERNELS).stdout.split() == ["failed", "inconclusive"]


@pytest.mark.full
def test_a_provider_that_has_no_operator_is_no_pass(site):
    ended = site.python(
        Path(sys.executable).with_name("opproof"), "run", "--place=onnxruntime:Azure", "--op=relu"
    )
    assert ended.returncode == 2 and "falls back to the CPU" in ended.stderr


@pytest.mark.full
@pytest.mark.skipif(not SWIFTSHADER.exists(), reason="it needs Chromium's Vulkan driver")
def test_a_provider_from_a_plug_in_runs_its_own_kernels(site):
    site.variables |= {"VK_ICD_FILENAMES": str(SWIFTSHADER), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    site.variables["LD_LIBRARY_PATH"] = str(SWIFTSHADER.parent)  # which has Vulkan's loader too
    found = site.run("onnxruntime:WebGPU", "relu softsign")
    # The CPU's relu keeps a NaN.
    assert "y is 0, expected nan" in found["relu"]["failures"][0]["message"]
    assert site.python(found["relu"]["failures"][0]["script"]).returncode == 1
    assert found["softsign"]["status"] == "unsupported" and "falls back" in notes(found["softsign"])


DECLARING = """
import torch
import toy_device
from toy_device import KERNELS, aten

KERNELS[aten.exp.default] = lambda x: (x.float().exp() * (1 + 100 * 2.0**-23)).to(x.dtype)
KERNELS[aten.mul.Tensor] = torch.mul
KERNELS[aten.as_strided.default] = lambda *arguments: 1 / 0
toy_device.VIEWS = toy_device.VIEWS[1:]
KERNELS[aten.relu.default] = lambda x: x.relu().float()
KERNELS[aten.threshold_backward.default] = lambda g, y, at: aten.threshold_backward(g, y.to(g.dtype), at)
load = toy_device.load
"""


@pytest.mark.full
def test_a_declaration_is_honoured_and_shown_on_a_device_without_strides(site):
    shutil.copy(ROOT / "examples/torch_device/toy_device.py", site.folder)
    site.with_torch_plug_in("other_toy", DECLARING)
    options = "torch:toy", "exp relu", "--dtype=bfloat16"
    plain = site.run(*options, "--forward-only")
    assert plain["exp"]["status"] == plain["relu bfloat16"]["status"] == "failed"

    (site.folder / "toy.toml").write_text('places = "torch:toy"\nulps.exp = 100\npromotion.relu = "float32"')
    found = site.run(*options, "--declared=toy.toml", "--html=r.html")
    assert {result["status"] for result in found.values()} == {"passed"}
    assert found["relu bfloat16"]["gradients_checked"] == ["x"]
    assert "toy.toml declares exp=100 and float32 results" in notes(found["relu bfloat16"])
    assert "has no strides" in notes(found["exp"])
    assert "toy.toml declares exp=100" in (site.folder / "r.html").read_text()


@pytest.mark.full
def test_impl_takes_a_device_by_entry_point(site):
    example = ROOT / "examples/impl_device"
    listed = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"]
    entry_points = "[opproof.devices]\nboxed = " + listed["opproof.devices"]["boxed"]
    source = (example / "opproof_boxed.py").read_text()
    site.with_module("opproof_boxed", source, entry_points)
    rows = site.python(
        "-m", "pytest", "-q", "--pyargs", "opproof.suites.test_program_behaviours", "-k", "boxed"
    )
    assert "5 passed" in rows.stdout, rows.stdout

    (site.folder / "opproof_boxed.py").write_text(source.replace("x <= 0", "x <= 0.01"))
    found = site.run("impl:boxed", "relu erf")
    assert (found["relu"]["status"], found["erf"]["status"]) == ("failed", "passed")
