"""What a person waits for, beside its budget. Usage: waiting.py [standard], which adds the longest wait.

Each is a new process, timed by the clock on the wall. Numba's cache is warmed first.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Call, fastest, show

OPPROOF = str(Path(sys.executable).with_name("opproof"))
ONE_CHECK = """
import time, torch
from opproof.harness import check_op
start = time.perf_counter()
check_op("{}", lambda x, **attrs: {}, arrays="torch", dtypes=["float32"])
print(time.perf_counter() - start)
"""
KERNELS = {"tanh": "x.tanh()", "softmax": "x.softmax(attrs['axis'])"}


def output_of(*command: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def opproof(*arguments: str) -> Call:
    return lambda: output_of(OPPROOF, *arguments)


def main() -> None:
    show("opproof --help", *fastest([opproof("--help")], turns=1), "the budget", 0.3, "s")
    for op, kernel in KERNELS.items():
        seconds = min(float(output_of(sys.executable, "-c", ONE_CHECK.format(op, kernel))) for _ in range(3))
        show(f"check_op, {op} in float32, with gradients", seconds, "the budget", 3, "s")
    two, one = (opproof("run", "--effort", "quick", "-n", workers) for workers in "21")
    both, alone, again = fastest([two, one, two], turns=1, repeats=1)
    show("opproof run --effort quick -n 2", min(both, again), "the budget", 60, "s")
    show("the same", min(both, again), "-n 1", alone, "s")
    if sys.argv[1:] == ["standard"]:
        show("opproof run -n 2", *fastest([opproof("run", "-n", "2")], 1, 1), "the budget", 600, "s")


if __name__ == "__main__":
    main()
