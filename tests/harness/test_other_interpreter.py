"""A worker in an environment that has NumPy, ml_dtypes and a framework, and nothing else."""

import ast
import inspect
import json
import pickletools
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

from opproof.harness.core.seam import Request
from opproof.harness.places import wire
from opproof.harness.places.lookup import backend_classes, version_of, why_unavailable

pytestmark = pytest.mark.full

PLACES = Path(wire.__file__).parent
BACKEND = """
from opproof.harness.backends.numpy import NumpyBackend

class Remote(NumpyBackend):
    places = ("cpu",)
    requires = "far_framework"
    distribution = "far-framework-cpu"

    def kernels(self):
        from remote_ops import KERNELS
        return KERNELS
"""
OPS = """
from importlib.util import find_spec
import far_framework

leaked = [name for name in ("pytest", "scipy", "psutil", "neighbour") if find_spec(name)]
assert not leaked, leaked
KERNELS = {"relu": far_framework.relu}
"""


def install(site, name, version, **files):
    info = site / f"{name}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "top_level.txt").write_text("\n".join(files))
    for module, source in files.items():
        (site / f"{module}.py").write_text(source)
    return info


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    home = tmp_path_factory.mktemp("bare environment")
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for module in (np, ml_dtypes):
        for folder in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (site / folder.name).symlink_to(folder)
    relu = "import numpy as np\ndef relu(x): return np.maximum(x, np.zeros_like(x))"
    install(site, "far_framework_cpu", "7.1+cpu", far_framework=relu)
    return str(home / "bin/python")


@pytest.fixture
def remote_backend(tmp_path, monkeypatch):
    """Installed here, and not where its framework is."""
    info = install(tmp_path / "site", "remote", "1.0", remote=BACKEND, remote_ops=OPS)
    (info / "entry_points.txt").write_text("[opproof.backends]\nremote = remote:Remote")
    (tmp_path / "site/neighbour.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    backend_classes.cache_clear()
    yield
    backend_classes.cache_clear()


def test_a_third_partys_backend_runs_there_and_sees_nothing_else_of_ours(bare_python, remote_backend):
    command = [Path(sys.executable).with_name("opproof"), "run", "--place", "remote:cpu", "--op", "relu"]
    command += ["--dtype", "bfloat16", "--effort", "quick", "--python", bare_python, "--json", "report.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = json.loads(Path("report.json").read_text())["results"]
    assert (result["status"], result["versions"]["far_framework"]) == ("passed", "7.1+cpu")


def test_availability_and_version_are_those_of_that_interpreter(bare_python, remote_backend, monkeypatch):
    assert "far_framework is not installed" in why_unavailable("remote:cpu")
    assert (version_of("remote:cpu"), version_of("torch:cpu")) == (None, torch.__version__)
    monkeypatch.setenv("OPPROOF_PYTHON_REMOTE", bare_python)
    monkeypatch.setenv("OPPROOF_PYTHON_TORCH", bare_python)
    assert why_unavailable("remote:cpu") is None
    assert why_unavailable("torch:cpu") == f"in {bare_python}, torch is not installed"
    assert (version_of("remote:cpu"), version_of("torch:cpu")) == ("7.1+cpu", None)


def test_an_interpreter_that_cannot_start_is_quoted(tmp_path, monkeypatch):
    broken = tmp_path / "python"
    broken.write_text("#!/bin/sh\necho no libpython here >&2\nexit 127")
    broken.chmod(0o755)
    monkeypatch.setenv("OPPROOF_PYTHON_TORCH", str(broken))
    assert why_unavailable("torch:cpu").endswith("cannot start: exit status 127\n| no libpython here")


def test_numpy_values_cross_unchanged_without_naming_numpys_modules():
    attrs = {"epsilon": np.float32(0.1), "axes": (np.int64(1),), "beta": ml_dtypes.bfloat16(0.5)}
    attrs |= {"flag": np.True_, "dtype": np.dtype("float16"), "pad": np.arange(6).reshape(2, 3).T}
    body = wire.encode(Request((), attrs))[wire.LENGTH.size :]
    names = {word for _, word, _ in pickletools.genops(body) if isinstance(word, str)}
    assert not [name for name in names if name.startswith(("numpy", "ml_dtypes"))]
    assert repr(wire.decode(body).attrs) == repr(attrs)


def packages_reached_from(file, seen):
    """By any import statement, even one inside a function, following the relative ones."""
    seen.add(file)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.ImportFrom):
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                folder, path = file.parents[node.level - 1], name.replace(".", "/")
                homes = (folder / f"{path}.py", folder / path / "__init__.py", folder / "__init__.py")
                target = next(home for home in homes if home.exists())
                yield from () if target in seen else packages_reached_from(target, seen)


FRAMEWORKS = {
    "cupy": {"cupy"},
    "impl": {"opproof", "cupy"},
    "jax": {"jax", "optax"},
    "onnxruntime": {"onnxruntime", "onnx"},
    "torch": {"torch", "cupy"},
}


WORKER_FILES = {
    "server": PLACES / "server.py",
    "watchdog": PLACES / "watchdog.py",
    **{
        entry.name: Path(inspect.getfile(entry.load()))
        for entry in distribution("opproof").entry_points.select(group="opproof.backends")
    },
}


@pytest.mark.parametrize(("name", "file"), WORKER_FILES.items(), ids=WORKER_FILES)
def test_code_in_a_worker_imports_only_numpy_ml_dtypes_and_its_framework(name, file):
    reached = {module.partition(".")[0] for module in packages_reached_from(file, set())}
    assert reached
    assert reached - sys.stdlib_module_names <= {"numpy", "ml_dtypes", *FRAMEWORKS.get(name, {name})}
