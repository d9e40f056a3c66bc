"""A backend in a package of its own. Install it, and `opproof run --place scipy:cpu` works."""

import numpy as np

from opproof.harness import Backend


class ScipyBackend(Backend):
    places = ("cpu",)
    requires = "scipy"

    def kernels(self):
        from scipy import special  # here, since the class must load without its framework

        ops = {"erf": special.erf, "sigmoid": special.expit, "log_sigmoid": special.log_expit}
        return {name: without_halves(op) for name, op in ops.items()}

    def upload(self, memory):
        return memory  # a real device would copy it

    def view(self, memory, start, shape, strides, offset):
        in_bytes = [stride * memory.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(memory[start + offset :], shape, in_bytes)

    def download(self, array):
        return np.asarray(array) if isinstance(array, np.ndarray | np.generic) else None


def without_halves(op):
    def kernel(x):
        if x.itemsize < 4:
            raise NotImplementedError(f"SciPy has no {x.dtype} kernels")
        return op(x)

    return kernel
