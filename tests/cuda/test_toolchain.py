"""NVRTC builds every kernel for real cards, and the cache never serves a stale or unfinished file."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from opproof.impl import emulated
from opproof.impl.cuda import toolchain
from opproof.impl.cuda.runtime import KERNELS, Runtime
from opproof.impl.cuda.toolchain import STORAGE, CompileError, build_cubin, cached
from opproof.impl.devices import device_named
from opproof.impl.dtypes import FLOAT16, FLOAT32
from opproof.impl.probes import why_no_emulator

needs_nvrtc = pytest.mark.skipif(
    not find_spec("cupy"), reason="NVRTC is reached through CuPy, which is missing"
)

TEST_KERNELS = Path(__file__).with_name("kernels")
CUDA_MACHINE = 190  # an ELF header's e_machine


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPPROOF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def kernels_in(cubin):
    """Each has a section of its own for its parameters."""
    assert cubin[:4] == b"\x7fELF" and int.from_bytes(cubin[18:20], "little") == CUDA_MACHINE
    return {name.decode() for name in re.findall(rb"\.nv\.constant0\.(\w+)", cubin)}


@needs_nvrtc
@pytest.mark.parametrize(
    ("dtype", "architecture"), zip(STORAGE, ["sm_80", "sm_90"] * 2, strict=True), ids=str
)
@pytest.mark.parametrize("source", sorted(KERNELS.glob("*.cu")), ids=lambda source: source.stem)
def test_every_kernel_file_compiles_for_a_card(source, dtype, architecture):
    kernels = kernels_in(build_cubin(source, dtype, architecture).read_bytes())
    assert kernels
    assert not [name for name in kernels if name.startswith("_Z")], 'a kernel lacks extern "C"'


@needs_nvrtc
@pytest.mark.parametrize("name", ["hazards", "builtins"])
def test_the_kernels_that_test_the_emulator_are_real_cuda(name):
    assert kernels_in(build_cubin(TEST_KERNELS / f"{name}.cu", FLOAT32, "sm_90").read_bytes())


@needs_nvrtc
def test_a_build_keeps_subnormals_and_rounds_division_and_roots_exactly(empty_cache, tmp_path, monkeypatch):
    from cupy.cuda import nvrtc

    source = tmp_path / "arithmetic.cu"
    source.write_text('extern "C" __global__ void arithmetic(float* x) { x[0] = x[1] / sqrtf(x[2]); }')
    monkeypatch.setattr(nvrtc, "getCUBIN", nvrtc.getPTX)
    assembly = build_cubin(source, FLOAT32, "sm_90").read_text()
    assert ".target sm_90" in assembly and "div.rn.f32" in assembly and "sqrt.rn.f32" in assembly


@needs_nvrtc
def test_an_error_quotes_the_log_and_caches_nothing(empty_cache, tmp_path):
    source = tmp_path / "broken.cu"
    source.write_text('\nextern "C" __global__ void broken() { undeclared(); }\n')
    with pytest.raises(CompileError, match=r"broken\.cu\(2\).*undeclared"):
        build_cubin(source, FLOAT32, "sm_80")
    assert not list(empty_cache.iterdir())


@needs_nvrtc
def test_a_card_gets_a_cubin_for_its_own_architecture_loaded_once():
    loaded, launched = [], []

    def raw_module(*, path):
        loaded.append(path)
        return SimpleNamespace(get_function=lambda name: lambda *a, **k: launched.append((name, a, k)))

    card = SimpleNamespace(compute_capability="80", attributes={"MultiProcessorCount": 108})
    xp = SimpleNamespace(
        ndarray=emulated.ndarray, RawModule=raw_module, cuda=SimpleNamespace(Device=lambda: card)
    )
    runtime = Runtime(SimpleNamespace(name="cuda", xp=xp), TEST_KERNELS)
    runtime.launch("builtins", "shuffles", FLOAT16, np.int64(3), (64, 2), None, np.int32(8), shared=16)
    runtime.launch("builtins", "votes", FLOAT16, 1, 64, None)

    assert runtime.multiprocessors == 108
    assert loaded == [str(build_cubin(TEST_KERNELS / "builtins.cu", FLOAT16, "sm_80"))]
    assert launched[0] == ("shuffles", ((3, 1, 1), (64, 2, 1), (0, 8)), {"shared_mem": 16})
    assert [arg.itemsize for arg in launched[0][1][2]] == [8, 4]
    assert {name for name, *_ in launched} <= kernels_in(Path(loaded[0]).read_bytes())


@needs_nvrtc
def test_cupy_takes_the_calls_that_load_a_cubin_up_to_where_it_needs_a_driver():
    import cupy

    assert hasattr(cupy.cuda.Device, "compute_capability") and hasattr(cupy.cuda.Device, "attributes")
    path = str(build_cubin(TEST_KERNELS / "builtins.cu", FLOAT32, "sm_80"))
    module = cupy.RawModule(path=path)
    assert module.file_path == path
    if not cupy.is_available():
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            module.get_function("votes")


@pytest.mark.skipif(bool(why_no_emulator()), reason=str(why_no_emulator()))
def test_an_edited_header_is_built_again(tmp_path):
    (tmp_path / "fill.cu").write_text(
        '#include "value.cuh"\nextern "C" __global__ void fill(int* out) { *out = VALUE; }\n'
    )
    for value in (1, 2, 1):
        (tmp_path / "value.cuh").write_text(f"#define VALUE {value}\n")
        runtime = Runtime(device_named("cuda-emulated"), tmp_path)
        out = runtime.xp.zeros(1, np.int32)
        runtime.launch("fill", "fill", FLOAT32, 1, 1, out)
        assert out.item() == value


def test_the_cache_builds_once_for_each_key(empty_cache):
    built = []

    def build(target):
        built.append(target)
        target.write_text(str(len(built)))

    contents = [cached("file", key, build).read_text() for key in (["a", "b"], ["ab"], ["a", "b"])]
    assert contents == ["1", "2", "1"]


def test_two_builders_at_once_show_nobody_half_a_file(empty_cache):
    both_half_done = threading.Barrier(2, timeout=60)

    def build(target):
        target.write_text("half")
        both_half_done.wait()
        assert not [entry for entry in empty_cache.iterdir() if entry.is_file()]
        both_half_done.wait()
        target.write_text("whole")

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: cached("file", ["key"], build).read_text(), range(2))) == ["whole"] * 2
    assert len(list(empty_cache.iterdir())) == 1


def test_a_cache_that_cannot_be_written_says_how_to_move_it(empty_cache):
    empty_cache.write_text("a file is in the way")
    with pytest.raises(OSError, match="OPPROOF_CACHE_DIR"):
        cached("file", [], Path.touch)


def test_missing_headers_say_what_to_install(monkeypatch):
    monkeypatch.setattr(toolchain, "cuda_headers", lambda: ())
    with pytest.raises(CompileError, match="pip install"):
        toolchain.include_flags()
