"""`opproof new`: a test file with a working declaration, to edit into one's own."""

import keyword
from pathlib import Path
from string import Template

from ..core.errors import UsageError
from ..core.files import require_writable, write_atomically

_STARTER = Template('''"""Conformance of $name. Put in your own formula, calls and kernel."""

import numpy as np

from opproof.harness import Op, check_op


def reference(x, scale=None, *, epsilon):
    """The maths in plain, stable NumPy: tensors by position, attributes by keyword."""
    y = x / np.sqrt(np.mean(np.square(x), axis=-1, keepdims=True) + epsilon)
    return y if scale is None else y * scale


def calls(pick):
    """One valid call: a shape for each tensor, and a value for each attribute."""
    shape = pick.shape("x", ranks=(2, 1, 3), least=1)
    return {"x": shape, "scale": shape[-1:], "epsilon": pick.one_of("epsilon", 1e-5, 0.5)}


def kernel(x, scale, *, epsilon):
    """What is being checked. Below, pass arrays="torch" for PyTorch, or vjp= for a backward kernel."""
    wide = x.astype(np.float64)
    y = wide * ((wide * wide).mean(axis=-1, keepdims=True) + epsilon) ** -0.5
    return (y if scale is None else y * scale.astype(np.float64)).astype(x.dtype)


def test_$name():
    check_op(Op(reference, calls, name="$name"), kernel, effort="quick")
''')


def write_starter(name: str) -> Path:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot name an op; use letters, digits and underscores, as in rms_norm")
    path = Path(f"test_{name}.py")
    if path.exists():
        raise UsageError(f"{path} already exists")
    require_writable(path)
    write_atomically(path, _STARTER.substitute(name=name).encode())
    return path
