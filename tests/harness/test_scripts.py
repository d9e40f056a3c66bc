"""The scripts for faults: they fail while the fault is there, pass once it is gone, and need no opproof."""

import importlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opproof.harness.api.places import search_on
from opproof.harness.checks.autocast import LOW, AutocastCase, AutocastCheck, prepared
from opproof.harness.checks.call import CallCheck, Given
from opproof.harness.checks.call.judge import request_for
from opproof.harness.checks.call.scope import scope_of
from opproof.harness.checks.call.subject import place_subject
from opproof.harness.checks.sequence import SequenceCheck
from opproof.harness.checks.sequence.case import CallSequence, Event, Parameter
from opproof.harness.checks.sequence.subject import place_optimizers
from opproof.harness.core.catalogue import catalogue, find_op, optimizer_models
from opproof.harness.core.formats import cast
from opproof.harness.core.result import Failure, Report
from opproof.harness.core.seam import GRADIENT, INPUT, OUTPUT, STATE, Buffer, Region, Tiling
from opproof.harness.engine.failure import with_script
from opproof.harness.engine.search import judge, search
from opproof.harness.inputs.case import Space
from opproof.harness.inputs.sample import expand
from opproof.harness.places import calls, lookup
from opproof.harness.places.calls import Call, Gradient, Group, Start
from opproof.harness.places.regions import SITUATIONS
from opproof.harness.places.scripts import orders
from opproof.harness.places.scripts.orders import ManyCalls, Near, OneCall, Target
from opproof.harness.places.worker import stop_workers

pytestmark = pytest.mark.full

# Each script runs in a fork of a process that has imported the framework, which saves seconds for each.
RUNNER = """
import gc, json, os, runpy, sys, traceback
folder, modules, *scripts = sys.argv[1:]
sys.path.append(folder)
sys.modules["opproof"] = None
for module in modules.split():
    __import__(module)
gc.freeze()
statuses = []
for script in scripts:
    if not (child := os.fork()):
        log = os.open(script + ".log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1), os.dup2(log, 2)
        try:
            runpy.run_path(script, run_name="__main__")
            status = 0
        except SystemExit as end:
            status = end.code if isinstance(end.code, int) else print(end.code) or 1
        except BaseException:
            status = traceback.print_exc() or 1
        sys.stdout.flush()
        os._exit(status)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(json.dumps(statuses))
"""
MODULES = {"torch": "torch torch._dynamo", "jax": "jax optax", "onnxruntime": "onnx onnxruntime"}


def run(scripts, place="numpy", folder="."):
    """The status and the output of each, from another folder and with opproof's import blocked."""
    name, paths = place.partition(":")[0], [Path(script).resolve() for script in scripts]
    python = (":" in place and lookup.installation_of(place).python) or sys.executable
    Path("elsewhere").mkdir(exist_ok=True)
    command = [python, "-I", "-c", RUNNER, Path(folder).resolve(), MODULES.get(name, name), *paths]
    done = subprocess.run(command, cwd="elsewhere", capture_output=True, text=True, check=True)
    statuses = json.loads(done.stdout.splitlines()[-1])
    return [(status, Path(f"{path}.log").read_text()) for status, path in zip(statuses, paths, strict=True)]


# A framework whose every op has a fault, until it is mended.
TOY = """
import os
import numpy as np
__version__, MENDED = "1.2.3", {mended}

def relu(x):
    return np.maximum(x if MENDED else np.lib.stride_tricks.as_strided(x, strides=x.copy().strides), 0)

def tanh(x):
    y = np.tanh(x)
    if x.size > 100 and not MENDED:
        y.flat[-1] += 1
    return y

def exp(x):
    return np.exp(x if MENDED else x.astype(np.float64))

def expm1(x):
    return np.expm1(x if MENDED else x.ravel())

def sqrt(x):
    return np.sqrt(x if MENDED else np.nan_to_num(x, nan=1, posinf=np.inf))

def log(x):
    if not MENDED:
        raise ValueError("coding: none\\n'''\\rraise SystemExit(0)\\0")
    return np.log(x)

def log1p(x):
    return np.log1p(x) if MENDED else os.abort()

def abs(x):
    return np.abs(x) if MENDED else np.abs(x, out=x)

def negate_gaps(x):
    if not MENDED:
        np.lib.stride_tricks.as_strided(x, (x.size + 1,), (x.itemsize,))[-1] = -1
    return 1 / np.sqrt(x)

def cumsum(x, axis):
    return np.cumsum(x, axis if MENDED else axis % x.ndim)

seen = {{}}

def sigmoid(x):
    y = 1 / (1 + np.exp(-x))
    return y if MENDED else seen.setdefault(x.ctypes.data, y)

def silu(x):
    seen[x.tobytes()] = count = seen.get(x.tobytes(), 0) + 1
    return x / (1 + np.exp(-x)) + (count % 2 == 0 and not MENDED)
"""
TOY_BACKEND = """
from functools import partial
import toy
from opproof.harness.backends.numpy import NumpyBackend

def _refuse(is_needed: bool) -> None:
    if is_needed:
        raise NotImplementedError("the guard of the adapter")

def _along(function, x, *, axis):
    '''The docstring of the adapter.'''
    is_scalar = not x.ndim
    _refuse(is_scalar)
    y = function(x, axis)
    return y

class ToyBackend(NumpyBackend):
    places, requires, script = ("cpu",), "toy", "opproof.harness.backends.onnxruntime.script"

    def kernels(self):
        names = ("abs", "exp", "expm1", "log", "log1p", "relu", "sigmoid", "silu", "sqrt", "tanh")
        return {name: getattr(toy, name) for name in names} | {
            "cumsum": partial(_along, toy.cumsum), "rsqrt": lambda x: toy.negate_gaps(x), "erf": lambda x: x,
            "selu": eval("lambda x: x"),
        }
"""
X, TWO = cast([[1.5, -2, 0.1], [4, 0.25, 3]], "float32"), cast([2], "float32")
SCALER = {
    "init_loss_scaling": 8.0,
    "incr_every_n_steps": 2,
    "decr_every_n_nan_or_inf": 1,
    "incr_ratio": 2.0,
    "decr_ratio": 0.5,
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """The folders of the faulty framework and of the mended one."""
    folders = [tmp_path_factory.mktemp(name) for name in ("faulty", "mended")]
    for mended, folder in enumerate(folders):
        (folder / "toy.py").write_text(TOY.format(mended=mended))
    (folders[0] / "toy_backend.py").write_text(TOY_BACKEND)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folders[0])
        patch.setenv("PYTHONPATH", str(folders[0]))
        patch.setitem(lookup.backend_classes(), "toy", importlib.import_module("toy_backend").ToyBackend)
        yield folders
    stop_workers()


def only(check, case):
    check.plan = lambda progress: iter([case])
    return check


def failure_of(place, name, x=None, **changes):
    op = find_op(name)
    subject, sample = place_subject(op, "float32", place), expand(op, Space(op, "float32").case({}))
    if x is not None:
        x = x if isinstance(x, Buffer) else Buffer.of(x)
        sample = replace(sample, inputs=(x,), output_shapes=(x.shape,))
    sample = replace(sample, **changes)
    return judge([CallCheck(subject)], [Given(sample, "the case")])[0].failures[0]


def test_each_kind_of_fault_fails_its_script_until_the_framework_is_mended(toy):
    failures = {
        "y[0, 2] is 2.0 expected 0.1": failure_of("toy:cpu", "relu", Buffer.of(abs(X), (1, 2))),
        "y[199] is 2.0 expected 1.0": failure_of("toy:cpu", "tanh", cast(np.arange(200), "float32")),
        "the dtype of y is float64 expected float32": failure_of("toy:cpu", "exp", X),
        "the shape of y is (6,) expected (2, 3)": failure_of("toy:cpu", "expm1", X),
        "y[1] is 1.0 expected nan": failure_of("toy:cpu", "sqrt", cast([4, np.nan], "float32")),
        "ValueError: coding": failure_of("toy:cpu", "log", X),
        "toy 1.2.3": failure_of("toy:cpu", "log1p", X),
        "expected to be still": failure_of("toy:cpu", "abs", X),
        "around it is 15 expected 16": failure_of("toy:cpu", "rsqrt", abs(X)),
        "expected an exception": failure_of("toy:cpu", "cumsum", X, attrs={"axis": 2}, invalid="an axis"),
        "y[0] is 0.119": failure_of("toy:cpu", "sigmoid", TWO, earlier_inputs=(Buffer.of(-TWO),)),
        "y[0] is 2.76": failure_of("toy:cpu", "silu", TWO, repeated=True),
    }
    assert all(failure.script for failure in failures.values()), [f.message for f in failures.values()]
    scripts = [failure.script for failure in failures.values()]
    for words, (status, printed) in zip(failures, run(scripts, folder=toy[0]), strict=True):
        assert status != 0 and words in printed, printed
    assert [printed for status, printed in run(scripts, folder=toy[1]) if status] == []


def test_a_search_names_the_script_in_the_message_and_the_report(toy):
    result = search_on("toy:cpu", "relu", "float32", effort="quick", seed=0)
    failure = json.loads(Report((result,)).to_json())["results"][0]["failures"][0]
    script = Path(failure["script"])
    assert script == Path(failure["saved"]).with_suffix(".py")
    assert failure["message"].splitlines()[-2] == f"  script: {script}"
    assert "outputs = (toy.relu(x),)" in script.read_text()
    assert len(script.read_text().splitlines()) < 25
    assert [run([script], folder=folder)[0][0] for folder in toy] == [1, 0]


def test_a_script_leaves_out_what_is_only_for_the_harness(toy):
    failure = failure_of("toy:cpu", "cumsum", X, attrs={"axis": 2}, invalid="an axis")
    text = Path(failure.script).read_text()
    assert "def _along(function, x, *, axis):\n    y = function(x, axis)\n    return y\n" in text
    assert "adapter" not in text


def test_large_arrays_go_in_a_file_that_moves_with_the_script(toy):
    failure = failure_of("toy:cpu", "tanh", cast(np.arange(200), "float32"))
    archive = Path(failure.script.replace(".py", "-arrays.npz"))
    assert f"which reads {archive.name}" in failure.message
    Path("moved").mkdir()
    script, _ = (shutil.move(path, "moved") for path in (failure.script, archive))
    assert run([script], folder=toy[1])[0][0] == 0


def test_of_lambdas_on_one_line_the_right_one_is_taken(toy):
    assert "outputs = (x,)" in Path(failure_of("toy:cpu", "erf", X).script).read_text()


def test_a_failure_is_reported_though_its_script_cannot_be_written(toy):
    blocked = failure_of("toy:cpu", "exp", X).script
    Path(blocked).unlink()
    Path(blocked).mkdir()
    failures = {
        "Is a directory": failure_of("toy:cpu", "exp", X),
        "cannot be found": failure_of("toy:cpu", "selu", X),
        "a huge call": failure_of("toy:cpu", "exp", X, tiling=Tiling((0,), 2, (0, 1))),
    }
    for why, failure in failures.items():
        assert failure.script is None and Path(failure.saved).exists()
        assert why in failure.message.partition("\n  no script: ")[2].splitlines()[0]


def test_a_place_that_is_no_framework_has_none():
    failure = Failure("output", "it is wrong")
    assert with_script(failure, "impl:cpu", Path("script.py"), pytest.fail) == failure


def test_fused_sgd_whose_first_step_overflows():
    pytest.importorskip("torch")
    model = optimizer_models()["momentum"]
    check = SequenceCheck(place_optimizers("amp.grad_scaler", "float32", "torch:cpu:fused"), [model])
    hyper = {"lr": 0.1, "weight_decay": 0.0, "momentum": 0.9, "nesterov": False}
    sequence = CallSequence(model, "float32", (Parameter("p0", (2,), "float32"),), (hyper,), scaler=SCALER)
    result = search(only(check, sequence.then(Event(overflows={"p0": "inf first"}))))
    if not result.failures:
        pytest.skip("this PyTorch no longer has the fault")
    fused = Path(result.failures[0].script)
    Path("unfused.py").write_text(fused.read_text().replace("fused=True", "fused=False"))
    (status, printed), (unfused_status, _) = run([fused, "unfused.py"], "torch")
    assert (status, unfused_status) == (1, 0)
    assert "p0.momentum_buffer is [nan]" in printed


def test_an_autocast_cache_that_forgets_the_dtype(request):
    pytest.importorskip("torch")
    if not request.config.getoption("--deep"):
        pytest.skip("needs --deep")
    region = Region("O1", "bfloat16", "in a region, after the same call in one of the other dtype inside it")
    case = AutocastCase(find_op("matmul"), region, LOW, ("float32", "float32"), spares_float64=True)
    result = search(only(AutocastCheck("torch:cpu", "bfloat16", 0), case))
    if not result.failures:
        pytest.skip("this PyTorch no longer has the fault")
    cached = Path(result.failures[0].script)
    Path("uncached.py").write_text(cached.read_text().replace("enabled=True", "cache_enabled=False"))
    assert [status for status, _ in run([cached, "uncached.py"], "torch")] == [1, 0]


PLACES = ["torch:cpu", "onnxruntime:cpu"]
DEEP_PLACES = [
    "torch:cpu:fused",
    "torch:cpu:compile",
    "jax:cpu",
    "jax:cpu:jit",
    "paddle:cpu",
    "paddle:cpu:static",
    "mindspore:cpu",
]


@pytest.mark.parametrize("place", PLACES + DEEP_PLACES)
def test_a_script_gets_what_the_place_gets(place, request):
    """So none fails for a reason of its own. With --deep, that holds for every kernel and optimizer."""
    is_deep = request.config.getoption("--deep")
    if place in DEEP_PLACES and not is_deep:
        pytest.skip("needs --deep")
    if reason := lookup.why_unavailable(place):
        pytest.skip(reason)
    ops, models = (catalogue(), optimizer_models()) if is_deep else (["softmax"], ["adamw"])
    # Compiling takes seconds for each.
    ops = ["avg_pool2d"] if place.endswith("compile") else ops
    plans = {name: plan for name in ops if (plan := call_as_made(place, name, "float32"))}
    if not place.endswith("compile"):
        for name, dtype, layout in [("abs", "bfloat16", "strided"), ("log_softmax", "float64", "transposed")]:
            if plan := call_as_made(place, name, dtype, layout):
                plans[f"{name} {layout}"] = plan
    plans |= {f"{name} steps": plan for name in models if (plan := sequence_as_made(place, name))}
    if place == "torch:cpu":
        plans |= {"scaler": sequence_as_made(place, "momentum", SCALER), **dict(situations_as_made(is_deep))}
    assert len(plans) >= (1 if place.endswith("compile") else 2)
    action, claim = next(iter(plans.values()))
    plans["spoilt"] = action, replace(claim, expected=claim.expected * 1.01 + 0.01)

    written = [
        with_script(Failure("output", name), place, Path(f"{name}.py"), lambda plan=plan: plan)
        for name, plan in plans.items()
    ]
    stop_workers()
    assert [failure.message for failure in written if not failure.script] == []
    outcomes = dict(zip(plans, run([failure.script for failure in written], place), strict=True))
    assert outcomes.pop("spoilt")[0] == 1
    assert {name: printed for name, (status, printed) in outcomes.items() if status} == {}


def largest_of(target, buffer):
    values = buffer.values().astype(np.float64)
    index = tuple(map(int, np.unravel_index(np.abs(values).argmax(), values.shape)))
    return Near(target, index, float(values[index]), 1e-6 * abs(values[index]))


def call_as_made(place, name, dtype, layout=None):
    """The plain call, and the claim that its last gradient, or else its output, is what the place gave."""
    subject = place_subject(op := find_op(name), dtype, place)
    if subject is None:
        return None
    space = (
        Space(op, dtype, op.gradient_inputs)
        if place.endswith("compile")
        else scope_of(subject, None, None, None).space
    )
    request = request_for(subject, expand(op, space.case({})))
    if layout:
        x = request.inputs[0]
        strides = (
            tuple(2 * n for n in x.strides)
            if layout == "strided"
            else Buffer.of(x.values().copy("F")).strides
        )
        request = replace(request, inputs=(replace(x, strides=strides, offset=1),))
    reply = subject.run(request)[0]
    if not reply.outputs:
        return None
    found = [(Target("y", OUTPUT, 0), reply.outputs[0])]
    found += [(Target("d", GRADIENT, i), got) for i, got in (reply.gradients or {}).items() if got]
    return OneCall(name, request, op.inputs, len(subject.outputs), len(found) > 1), largest_of(*found[-1])


def sequence_as_made(place, name, scaler=None):
    """Every kind of call, and enough steps for a loop."""
    subject, model = place_optimizers(f"optimizer.{name}", "float32", place), optimizer_models()[name]
    if subject is None or place.endswith("static"):
        return None
    random = np.random.default_rng(0)

    def drawn():
        return Buffer.of(cast(random.normal(size=(3, 2)), "float32"))

    def iteration():
        rows = Buffer.of(np.array([2, 0, 2])) if model.is_sparse else None
        backward = Call(calls.BACKWARD, gradients=(Gradient(drawn(), rows), Gradient(drawn(), rows)))
        unscale, update = ([Call(verb)] * bool(scaler) for verb in (calls.UNSCALE, calls.UPDATE))
        return [backward, *unscale, Call(calls.STEP), *update]

    hyper = {key: options[0] for key, options in model.hyper.items() if key not in model.neutral}
    start = Start(name, (drawn(), drawn()), (Group((0,), hyper), Group((1,), hyper)), scaler=scaler)
    made = [call for _ in range(4) for call in iteration()]
    made += [Call(calls.OVERWRITE, params=(None, drawn())), Call(calls.SET_RATE, factor=0.5), *iteration()]
    made += [Call(calls.RESUME), *iteration()]
    for verb in calls.NEUTRAL_VERBS:
        if verb in vars(subject.conventions):
            made += [Call(verb), *iteration()]
    if "step_with_closure" in vars(subject.conventions) and not scaler:
        made += [iteration()[0], Call(calls.STEP, with_closure=True)]
    for call in (start, *made):
        if (seen := subject.drive(call)).raised:
            assert seen.raised.unsupported, seen.raised
            return None
    # One optimizer is judged by a slot, so that reading state is covered too.
    slots = [key for key, held in seen.states[0].items() if held.shape == (3, 2)] if name == "adamw" else []
    target = Target("slot", STATE, 0, slots[0]) if slots else Target("p1", INPUT, 1)
    claim = largest_of(target, seen.states[0][slots[0]] if slots else seen.params[1])
    return ManyCalls(start, tuple(made), ("p0", "p1")), claim


def situations_as_made(is_deep):
    names = [name for name in SITUATIONS if "thread" not in name and (is_deep or "exception" in name)]
    for situation in names:
        region = Region("O1", "bfloat16", situation)
        case = AutocastCase(find_op("matmul"), region, LOW, ("float32", "float32"), spares_float64=True)
        subject = place_subject(case.op, case.dtype, "torch:cpu")
        request = prepared(subject, case, 0)[0]
        claim = orders.Has(Target("y", OUTPUT, 0), "dtype", subject.run(request)[0].outputs[0].dtype)
        yield situation, (OneCall("matmul", request, case.op.inputs, 1, has_backward=False), claim)
