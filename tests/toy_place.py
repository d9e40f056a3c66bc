"""The place toy:cpu, which is cheap to check. Its relu is wrong for vectors, and its erf raises.

TOY_STALL names an op that waits for ever, once it has left a file to say so. TOY_DIE names one that aborts.
Its exp declines float16.
"""

import os
import time
from pathlib import Path

import numpy as np

from opproof.harness.backends.numpy import NumpyBackend


def _troubled(name, kernel):
    def run(x):
        if os.environ.get("TOY_DIE") == name:
            os._exit(3)
        if os.environ.get("TOY_STALL") == name:
            Path(f"stalled-with-{os.environ.get('OMP_NUM_THREADS')}-threads").touch()
            time.sleep(600)
        return kernel(x)

    return run


def relu(x):
    return abs(x) if x.ndim == 1 else np.maximum(x, np.zeros((), x.dtype))


def exp(x):
    if x.dtype == np.float16:
        raise NotImplementedError("no float16")
    return np.exp(x.astype(np.float64)).astype(x.dtype)


def garbled(x):
    raise ValueError("\udc80\x1b[31m")


class Toy(NumpyBackend):
    places = in_process = ("cpu", "other")

    def kernels(self):
        return {"relu": _troubled("relu", relu), "abs": _troubled("abs", np.abs), "erf": garbled, "exp": exp}


def site_in(folder):
    """A PYTHONPATH under which another process finds the place."""
    metadata = folder / "site" / "toy-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[opproof.backends]\ntoy = toy_place:Toy\n")
    (metadata.parent / "toy_place.py").write_text(Path(__file__).read_text())
    return str(metadata.parent)
