"""What a person waits for, beside the first release. Usage: waiting.py [PART...]

Each is a new process, timed by the clock on the wall. A user of `check_op` has imported PyTorch already.
The release is built from this checkout's history, and runs with the same packages.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from timing import fastest, show, use_cores

RELEASE = "02bf058"
OPPROOF = str(Path(sys.executable).with_name("opproof"))
CHECKS = """
import contextlib, time, torch
start = time.perf_counter()
from opproof.harness import check_op
for _ in range(2):
    with {}:
        check_op("{}", {}, arrays="torch", dtypes=["float32"])
    print(-start + (start := time.perf_counter()))
"""
OPS = """
from importlib.metadata import entry_points
print(*(f"--op={op.name}" for point in entry_points(group="opproof.ops") for op in point.load()))
"""
KERNELS = {"tanh": "torch.tanh", "softmax": "lambda x, axis: x.softmax(axis)", "matmul": "torch.matmul"}
WRONG = {"tanh": "torch.sigmoid", "softmax": "lambda x, axis: x.exp()", "matmul": "lambda a, b: a @ b + 1"}
SCRATCH = tempfile.TemporaryDirectory()


@cache
def release() -> dict[str, str]:
    """The variables under which Python finds it first."""
    archive, target = Path(SCRATCH.name, "release.tar"), Path(SCRATCH.name, "release")
    subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=Path(__file__).parents[1], check=True)
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", f"--target={target}", str(archive))
    return {"PYTHONPATH": str(target)}


def output_of(*command: str, **variables: str) -> str:
    # An installed package has its bytecode, so the checkout may keep its own.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.check_output(command, cwd=folder, env=variables, stderr=subprocess.PIPE, text=True)


def two_checks(op: str, *, is_wrong: bool = False, **variables: str) -> list[float]:
    """The seconds of a process's first check, with the import, and of its second."""
    allowing = f"contextlib.suppress({'AssertionError' * is_wrong})"
    program = CHECKS.format(allowing, op, (WRONG if is_wrong else KERNELS)[op])
    return list(map(float, output_of(sys.executable, "-c", program, **variables).split()))


def check_op() -> None:
    show("opproof --help", *fastest([lambda: output_of(OPPROOF, "--help")], turns=1), "the budget", 0.3, "s")
    for op in KERNELS:
        turns = [two_checks(op) + two_checks(op, **release()) for _ in range(4)]
        first, second, released_first, released_second = map(min, zip(*turns, strict=True))
        show(f"check_op, {op} in float32, with gradients", first, RELEASE, released_first, "s")
        show("again in that process", second, RELEASE, released_second, "s")


def failing() -> None:
    for op in WRONG:
        seconds = min(two_checks(op, is_wrong=True)[0] for _ in range(3))
        show(f"check_op of a wrong {op}, to its shrunk failure", seconds, "the budget", 1, "s")


def cold() -> None:
    for op in KERNELS:
        with tempfile.TemporaryDirectory() as folder:
            first, warm = (two_checks(op, NUMBA_CACHE_DIR=folder)[0] for _ in range(2))
        show(f"what a cold Numba cache adds to {op}", first - warm, "the budget", 10, "s")


def quick_run() -> None:
    ops = output_of(sys.executable, "-c", OPS, **release()).split()
    command = OPPROOF, "run", "--effort=quick", "-n", "2", *ops
    # The first turn fills Numba's cache.
    ours, theirs = fastest([lambda: output_of(*command), lambda: output_of(*command, **release())], 2, 1)
    show(f"opproof run --effort quick -n 2, on {len(ops)} ops", ours, RELEASE, theirs, "s")


if __name__ == "__main__":
    use_cores(2)
    parts = {part.__name__: part for part in (check_op, failing, cold, quick_run)}
    with SCRATCH:
        for name in sys.argv[1:] or parts:
            parts[name]()
