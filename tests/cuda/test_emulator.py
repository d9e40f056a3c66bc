"""The emulator finds each fault that it claims to, and passes the same kernel without the fault."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from opproof.impl.cuda.emulator import KernelFault, module
from opproof.impl.cuda.runtime import Runtime
from opproof.impl.cuda.toolchain import CompileError
from opproof.impl.devices import device_named
from opproof.impl.probes import why_no_emulator

pytestmark = pytest.mark.skipif(bool(why_no_emulator()), reason=str(why_no_emulator()))

KERNELS = Path(__file__).with_name("kernels")
X = np.arange(64, dtype=np.float32)

WRONG_VALUES = [
    "missing_barrier",
    "missing_second_barrier",
    "missing_warp_barrier",
    "unset_shared",
    "unset_dynamic_shared",
]
FAULTS = {
    "early_return": r"thread \(40, 0, 0\): divergent barrier: returned while others wait at hazards.cu:\d+",
    "two_barriers": "divergent barrier: waits at",
    "lane_missing_from_shuffle": "lanes 0xffff0000 of mask 0xffffffff never reach",
    "caller_outside_mask": "lane [01] is outside its own mask 0xfffffffc",
    "source_outside_mask": r"a shuffle reads lane \d+, outside its mask",
    "misaligned_load": r"misaligned access at hazards.cu:\d+: .* multiple of 16",
    "misaligned_store": r"misaligned access at hazards.cu:\d+: .* multiple of 8",
    "shared_overrun": r"thread \(63, 0, 0\): out of bounds at hazards.cu:\d+: index 64",
    "dynamic_shared_overrun": r"thread \(63, 0, 0\): out of bounds of dynamic shared memory",
    "too_much_shared": "49408 bytes of shared memory",
    "null_pointer": "illegal address",
    "division_by_zero": "integer division by zero",
    "endless_loop": "does not finish",
    "endless_barriers": "does not finish",
}


@pytest.fixture(params=[(), ("-DPORTABLE_FIBERS",)], ids=["native", "portable"])
def either_switch(request, monkeypatch):
    monkeypatch.setattr(module, "SCHEDULER_FLAGS", request.param)


@pytest.fixture
def runtime():
    return Runtime(device_named("cuda-emulated"), KERNELS)


def run_hazard(runtime, kernel, *, faulty):
    x, y = runtime.xp.asarray(X), runtime.xp.zeros(64, np.float32)
    runtime.launch("hazards", kernel, np.float32, 1, 64, x, y, np.bool_(faulty), shared=256)
    return y.get()


@pytest.mark.parametrize("kernel", WRONG_VALUES)
def test_a_race_or_an_unset_variable_gives_wrong_values_on_every_launch(kernel, runtime):
    for _ in range(20):
        # The right twin goes first, and leaves the right values in shared memory.
        assert np.array_equal(run_hazard(runtime, kernel, faulty=False), X)
        assert not np.array_equal(run_hazard(runtime, kernel, faulty=True), X)


def test_unset_shared_memory_is_nan_or_huge(runtime):
    seen = np.array([run_hazard(runtime, "unset_shared", faulty=True)[0] for _ in range(20)])
    assert np.isnan(seen).any() and (seen > 1e38).any()


@pytest.mark.usefixtures("either_switch")
@pytest.mark.parametrize(("kernel", "message"), FAULTS.items(), ids=list(FAULTS))
def test_a_fault_raises_and_the_next_launch_works(kernel, message, runtime, monkeypatch):
    with monkeypatch.context() as patch:
        if kernel.startswith("endless"):
            patch.setattr(module, "PATIENCE", 0.05)
        with pytest.raises(KernelFault, match=f"^{kernel}: .*{message}"):
            run_hazard(runtime, kernel, faulty=True)
    assert np.array_equal(run_hazard(runtime, kernel, faulty=False), X)
    assert runtime.launches == {kernel: 1}


def test_a_launch_gives_back_the_signals_and_the_timer_that_it_borrowed(runtime):
    heard = []
    former = signal.signal(signal.SIGVTALRM, lambda *_: heard.append(True))
    try:
        with pytest.raises(KernelFault):
            run_hazard(runtime, "null_pointer", faulty=True)
        signal.raise_signal(signal.SIGVTALRM)
    finally:
        signal.signal(signal.SIGVTALRM, former)
    assert heard and signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_python_threads_can_launch_and_fault_at_once(runtime):
    def work(_):
        with pytest.raises(KernelFault, match="illegal address"):
            run_hazard(runtime, "null_pointer", faulty=True)
        return run_hazard(runtime, "missing_barrier", faulty=False)

    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(y, X) for y in pool.map(work, range(200)))


def test_the_order_of_threads_varies_between_launches_and_repeats_in_a_rerun(runtime):
    def orders(runtime):
        for _ in range(12):
            order, arrived = runtime.xp.zeros(4 * 96, np.int32), runtime.xp.zeros(1, np.int32)
            runtime.launch("builtins", "arrivals", np.float32, 4, 96, order, arrived)
            yield order.tolist()

    seen = list(orders(runtime))
    assert all(sorted(order) == list(range(4 * 96)) for order in seen)
    first = np.array(seen)[:, 0]
    blocks, warps, lanes = first // 96, first % 96 // 32, first % 32
    assert min(len(set(each)) for each in (blocks, warps, lanes)) > 1
    assert list(orders(Runtime(device_named("cuda-emulated"), KERNELS))) == seen


RIGHT_ARGUMENTS = (None, np.True_, np.int32(1), np.int64(1), np.float32(1), np.float64(1))


@pytest.mark.parametrize(
    ("position", "wrong", "message"),
    [
        (1, np.int64(0), "an array of float32, not a scalar int64"),
        (2, np.int32(1), "a scalar bool, not a scalar int32"),
        (3, np.int64(1), "a scalar int32, not a scalar int64"),
        (4, np.int32(1), "a scalar int64, not a scalar int32"),
        (4, None, "a scalar int64, not None"),
        (5, np.int32(1), "a scalar float32, not a scalar int32"),
        (6, np.float32(1), "a scalar float64, not a scalar float32"),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused(position, wrong, message, runtime):
    args = [runtime.xp.zeros(7), *RIGHT_ARGUMENTS]
    args[position] = wrong
    with pytest.raises(TypeError, match=f"argument {position} must be {message}"):
        runtime.launch("builtins", "arguments", np.float32, 1, 1, *args)


def test_a_launch_that_does_not_fit_its_kernel_is_refused(runtime):
    out = runtime.xp.zeros(7)
    with pytest.raises(TypeError, match="takes 7 arguments, not 6"):
        runtime.launch("builtins", "arguments", np.float32, 1, 1, out, *RIGHT_ARGUMENTS[:-1])
    with pytest.raises(TypeError, match="an array of float64, not an array of float32"):
        runtime.launch("builtins", "arguments", np.float32, 1, 1, out.astype(np.float32), *RIGHT_ARGUMENTS)
    with pytest.raises(KernelFault, match="launch bounds"):
        runtime.launch("builtins", "arguments", np.float32, 1, 65, out, *RIGHT_ARGUMENTS)
    with pytest.raises(KernelFault, match="4104 bytes of parameters"):
        runtime.launch("builtins", "oversized", np.float32, 1, 1, out, None)
    with pytest.raises(LookupError, match=r"builtins\.cu has no kernel named absent"):
        runtime.launch("builtins", "absent", np.float32, 1, 1)
    runtime.launch("builtins", "arguments", np.float32, 1, 64, out, *RIGHT_ARGUMENTS)


def test_a_compile_error_quotes_the_line(runtime, tmp_path):
    (tmp_path / "broken.cu").write_text('\nextern "C" __global__ void broken() { undeclared(); }\n')
    runtime.sources = tmp_path
    with pytest.raises(CompileError, match=r"broken\.cu:2:.*undeclared"):
        runtime.launch("broken", "broken", np.float32, 1, 1)


def test_without_a_compiler_the_reason_names_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "g++" in why_no_emulator()
