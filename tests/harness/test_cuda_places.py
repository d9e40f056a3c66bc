"""The CUDA places and arrays, as far as they can be tried on any machine."""

import subprocess
import sys
import types
import unittest
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from opproof import impl
from opproof.harness import ConformanceError, CUDAPlace, OpTest, check_op
from opproof.harness.backends.cupy import CupyBackend
from opproof.harness.backends.torch.ops import set_product_precision
from opproof.harness.engine.subject import declared_precision
from opproof.harness.places.hardware import why_no_driver
from opproof.impl import emulated

ROOT = Path(__file__).parents[2]
QUICK = {"dtypes": ["float32", "bfloat16"], "effort": "quick"}
without_a_gpu = pytest.mark.skipif(not why_no_driver(), reason="this machine has a GPU")
with_a_gpu = pytest.mark.skipif(bool(why_no_driver()), reason=str(why_no_driver()))


@without_a_gpu
@pytest.mark.parametrize(
    "arguments",
    [("run", "--place", "impl:cuda"), ("run", "--place", "torch:cuda"), ("compare", "impl:cpu", "impl:cuda")],
)
def test_asking_for_a_gpu_exits_2_and_says_why(arguments):
    done = subprocess.run(
        [Path(sys.executable).with_name("opproof"), *arguments], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert ":cuda: this machine has no GPU" in done.stderr


@without_a_gpu
@pytest.mark.parametrize("options", [{"arrays": "cupy"}, {"arrays": "torch", "device": "cuda"}])
def test_device_arrays_are_refused_with_that_reason(options):
    with pytest.raises(ValueError, match="arrays on cuda: this machine has no GPU"):
        check_op("relu", abs, **options)


@without_a_gpu
def test_an_optest_on_the_gpu_skips_with_that_reason():
    test = type("OnGpu", (OpTest,), {"op_type": "relu", "inputs": {"x": np.ones(3)}})()
    with pytest.raises(unittest.SkipTest, match="impl:cuda: this machine has no GPU"):
        test.check_output_with_place(CUDAPlace(0))


def relu_in(xp):
    return lambda x: xp.maximum(x.astype(np.float32), 0).astype(x.dtype)


@with_a_gpu
def test_a_cupy_kernel_passes_on_the_gpu():
    assert check_op("relu", relu_in(pytest.importorskip("cupy")), arrays="cupy", **QUICK).passed


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
def test_a_torch_kernel_passes_on_the_gpu():
    assert check_op("relu", torch.relu, arrays="torch", device="cuda", **QUICK).passed


@pytest.fixture
def stream(monkeypatch):
    """The emulated arrays in CuPy's place, with a queue of work that only synchronising carries out.

    Work that raises stays queued, as an illegal access keeps failing every later call.
    """
    queued = []

    def synchronize():
        while queued:
            queued[0]()
            del queued[0]

    cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(deviceSynchronize=synchronize))

    def open_on_the_emulation(self, device="cuda"):
        self.device, self.mode = device, ""
        self._cupy = types.SimpleNamespace(asarray=emulated.asarray, ndarray=emulated.ndarray, cuda=cuda)

    monkeypatch.setattr(CupyBackend, "__init__", open_on_the_emulation)
    monkeypatch.setattr(CupyBackend, "why_unavailable", lambda device: None)
    return queued


def illegal_access():
    raise RuntimeError("cudaErrorIllegalAddress")


def test_a_kernel_that_spoils_the_device_is_reported_with_its_case(stream):
    def relu(x):
        stream.extend([illegal_access] * (x.size > 1000))
        return relu_in(emulated)(x)

    with pytest.raises(ConformanceError, match=r"crashed\n  x \(.*\n.*cudaErrorIllegalAddress") as caught:
        check_op("relu", relu, arrays="cupy", **QUICK)
    assert [result.status for result in caught.value.report.results] == ["crashed"]


def test_indices_out_of_range_are_kept_from_a_kernel_that_would_assert(stream):
    def embedding(weight, indices):
        if weight.ndim != 2 or indices.dtype.kind != "i":
            raise ValueError("not a table and its indices")
        stream.extend([illegal_access] * bool((indices.get() >= len(weight)).any()))
        return emulated.asarray(weight.get()[indices.get()])

    (result,) = check_op("embedding", embedding, arrays="cupy", dtypes="float32", effort="quick").results
    assert any("device-side assertion" in note for note in result.notes)


@pytest.mark.parametrize("python_api", [torch.relu, lambda x: np.maximum(np.asarray(x), 0)])
def test_a_python_api_for_the_cpu_is_unsupported_on_a_cuda_place(python_api):
    pytest.importorskip("cupy")  # its arrays are offered too, once it is imported
    members = {"op_type": "relu", "inputs": {"x": np.ones(3)}, "places": ("impl:cpu", "impl:cuda-emulated")}
    test = type("OnBoth", (OpTest,), {**members, "python_api": staticmethod(python_api)})()
    assert [result.status for result in test.check_output().results] == ["passed", "unsupported"]


def test_a_cupy_kernel_is_read_only_once_the_device_has_finished(stream):
    def relu(x, *, out):
        stream.append(lambda: out.__setitem__(..., relu_in(emulated)(x)))

    assert check_op("relu", relu, arrays="cupy", out=True, **QUICK).passed


def test_a_cupy_kernel_that_ignores_strides_fails(stream):
    def relu(x):
        return relu_in(emulated)(emulated.ndarray(x.shape, x.dtype, x.data) if all(x.strides) else x)

    with pytest.raises(ConformanceError, match="passes with: contiguous x"):
        check_op("relu", relu, arrays="cupy", device="cuda", **QUICK)


def test_a_result_that_fell_back_to_the_host_fails():
    with pytest.raises(ConformanceError, match="y is on cpu, not cuda-emulated"):
        check_op("relu", lambda x: impl.ops.relu(x.to("cpu")), arrays="impl", device="cuda-emulated", **QUICK)


@pytest.mark.parametrize(("tf32", "setting"), [(False, "ieee"), (True, "tf32")])
def test_tf32_is_set_for_products_and_convolutions(tf32, setting, request):
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    for owner in (matmul, conv):
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
    set_product_precision(tf32=tf32)
    assert matmul.fp32_precision == conv.fp32_precision == setting
    place = "torch:cuda:tf32" if tf32 else "torch:cuda"
    assert "winograd" in declared_precision(place, "conv2d", "float32", "forward")
    assert declared_precision(place, "matmul", "float32", "forward") == ("tf32" if tf32 else "strict")


def test_the_cuda_benchmark_makes_all_its_calls():
    command = [sys.executable, ROOT / "benchmarks/cuda_kernels.py", "--dry-run", "--dtype", "float32"]
    assert subprocess.check_output(command, text=True).count("emulated, not timed") == 11
