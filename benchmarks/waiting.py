"""What a person waits for, beside its budget. Usage: waiting.py [standard], which adds the longest wait.

Each is a new process, timed by the clock on the wall. A user of `check_op` has imported PyTorch already.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Call, fastest, show, use_cores

OPPROOF = str(Path(sys.executable).with_name("opproof"))
ONE_CHECK = """
import time, torch
start = time.perf_counter()
from opproof.harness import check_op
check_op("{}", {}, arrays="torch", dtypes=["float32"])
print(time.perf_counter() - start)
"""
KERNELS = {"tanh": "torch.tanh", "softmax": "lambda x, axis: x.softmax(axis)", "matmul": "torch.matmul"}


def output_of(*command: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def opproof(*arguments: str) -> Call:
    return lambda: output_of(OPPROOF, *arguments)


def short_waits() -> None:
    show("opproof --help", *fastest([opproof("--help")], turns=1), "the budget", 0.3, "s")
    for op, kernel in KERNELS.items():
        seconds = min(float(output_of(sys.executable, "-c", ONE_CHECK.format(op, kernel))) for _ in range(3))
        show(f"check_op, {op} in float32, with gradients", seconds, "the budget", 3, "s")


def quick_run() -> None:
    two, one = (opproof("run", "--effort", "quick", "-n", workers) for workers in "21")
    two()  # fills Numba's cache
    both, alone = fastest([two, one], turns=1, repeats=1)
    show("opproof run --effort quick -n 2", both, "the budget", 60, "s")
    show("the same", both, "-n 1", alone, "s")


def standard_run() -> None:
    show("opproof run -n 2", *fastest([opproof("run", "-n", "2")], 1, 1), "the budget", 600, "s")


if __name__ == "__main__":
    use_cores(2)
    short_waits()
    quick_run()
    if sys.argv[1:] == ["standard"]:
        standard_run()
