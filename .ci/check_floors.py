"""Run a broad, quick selection with each dependency at the lowest version that pyproject.toml allows.

python .ci/check_floors.py FOLDER [--torch-from PYTHON]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TORCH_OPS = (
    "add", "gelu", "softmax", "logsumexp", "layer_norm", "rms_norm", "group_norm", "matmul", "conv2d",
    "max_pool2d", "attention", "cross_entropy", "embedding", "scatter_add", "adamw", "sgd",
    "check_finite_and_unscale", "optimizer.adamw", "optimizer.momentum", "amp.grad_scaler", "amp.autocast",
)  # fmt: skip
IMPL_OPS = ("sigmoid", "softmax", "optimizer.adam")
TESTS = ("tests/impl/test_checkpoints.py", "tests/impl/test_exports.py", "tests/test_stored_formats.py")
KERNELS = """
import numpy as np

def right(x):
    return np.abs(x)

def wrong(x):
    return np.abs(x) * x.dtype.type(1.01)
"""
USERS_TESTS = """
import pytest, torch
from opproof.harness import ConformanceError, check_op, check_optimizer

def test_ops():
    check_op("silu", torch.nn.functional.silu, arrays="torch", effort="quick")
    with pytest.raises(ConformanceError, match="output y is wrong"):
        check_op("silu", torch.relu, arrays="torch", dtypes=["float32"], effort="quick")

def test_optimizers():
    check_optimizer("adamw", torch.optim.AdamW, dtypes=["float32"], effort="quick")
    with pytest.raises(ConformanceError):
        check_optimizer("adamw", torch.optim.Adam, dtypes=["float32"], effort="quick")
"""


def run(*command: str | Path, cwd: Path, status: int = 0) -> None:
    print("+", *command, flush=True)
    if subprocess.run(command, cwd=cwd).returncode != status:
        sys.exit(f"check_floors: that command did not end with status {status}")


def pinned(requirements: list[str]) -> list[str]:
    return [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in requirements]


def install(folder: Path, torch_from: str | None) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = pinned(project["dependencies"] + project["optional-dependencies"]["torch"])
    base = (
        [torch_from, "-m", "venv", "--system-site-packages"] if torch_from else [sys.executable, "-m", "venv"]
    )
    run(*base, folder, cwd=ROOT)
    run(folder / "bin/python", "-m", "pip", "install", "-q", *pins, "-e", ROOT, cwd=ROOT)


def use(scripts: Path, folder: Path) -> None:
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "test_user.py").write_text(USERS_TESTS)
    opproof, quick = scripts / "opproof", ("--effort=quick", "--dtype=float32")
    reports = ("--json=r.json", "--html=r.html", "--junit=r.xml")
    for command in (["--help"], ["run", "--help"], ["list"]):
        run(opproof, *command, cwd=folder)
    run(opproof, "run", "--no-such-flag", cwd=folder, status=2)
    run(opproof, "check", "abs", "kernels.py:right", *quick, *reports, cwd=folder)
    run(opproof, "check", "abs", "kernels.py:wrong", *quick, *reports, cwd=folder, status=1)
    run(opproof, "merge", "r.json", cwd=folder, status=1)
    run(opproof, "replay", next(folder.rglob("*.npz")), "--kernel=kernels.py:right", cwd=folder)
    run(opproof, "run", "-n", "2", *quick, *reports, *(f"--op={op}" for op in IMPL_OPS), cwd=folder)
    run(opproof, "run", "--place=torch:cpu", *quick, *(f"--op={op}" for op in TORCH_OPS), cwd=folder)
    variants = ("--place=torch:cpu:foreach", "--place=torch:cpu:fused")
    run(opproof, "run", *variants, *quick, "--op=adamw", "--op=optimizer.adamw", cwd=folder)
    run(scripts / "pytest", "-q", "test_user.py", cwd=folder)
    run(scripts / "pytest", "-q", "-m", "not full", *TESTS, cwd=ROOT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to make the environment")
    parser.add_argument("--torch-from", metavar="PYTHON", help="one that has the oldest PyTorch already")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    install(options.folder.resolve(), options.torch_from)
    with tempfile.TemporaryDirectory(prefix="opproof-floors-") as name:
        use(options.folder.resolve() / "bin", Path(name))


if __name__ == "__main__":
    main()
