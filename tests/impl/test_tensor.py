import subprocess
import sys

import numpy as np
import pytest

from opproof.impl import Tensor, to_tensor


def test_a_tensor_wraps_its_array_without_a_copy():
    array = np.arange(12.0).reshape(3, 4).T[::2]
    tensor = Tensor(array)
    assert tensor.numpy() is array
    assert np.asarray(tensor) is array
    assert not np.shares_memory(np.array(tensor), array)
    assert (tensor.shape, tensor.dtype, tensor.stop_gradient) == ((2, 3), np.float64, True)


def test_to_tensor_copies_and_converts():
    array = np.array([1.0, 1e9])
    assert not np.shares_memory(to_tensor(array).numpy(), array)
    assert to_tensor(array, "float16").numpy().tolist() == [1, np.inf]
    assert to_tensor([1, 2], "bfloat16", stop_gradient=False).dtype.name == "bfloat16"


def test_one_element_converts_to_python():
    assert float(to_tensor([2.5], "bfloat16")) == 2.5
    assert not to_tensor([False])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Tensor([1.0]), "a NumPy array, not list"),
        (lambda: to_tensor("text"), "real numbers"),
        (lambda: to_tensor([1], stop_gradient=False), "int64 cannot have a gradient"),
        (lambda: np.ones(1) + to_tensor([1.0]), "must be a Tensor, not ndarray"),
    ],
)
def test_what_cannot_be_a_tensor_is_refused(make, cause):
    with pytest.raises(TypeError, match=cause):
        make()


def test_operators_take_numbers_on_either_side():
    x = to_tensor([1.0, 2.0], "float32")
    y = (1 + x) * 2 - 8 / x + np.float64(3) * -x - (5 - x) / 2
    assert (y.dtype, y.numpy().tolist()) == (np.float32, [-9, -5.5])


def test_a_number_is_not_rounded_to_the_half_type():
    assert float(to_tensor(2.0**-10, "float16") * 2.0**20) == 1024


def test_numba_loads_only_with_the_first_fused_kernel():
    script = """
import sys
from opproof.impl import ops, to_tensor
x = to_tensor([[1.0, 2.0]], stop_gradient=False)
ops.log_softmax(x).sum().backward()
assert "numba" not in sys.modules
ops.group_norm(x, groups=1)
assert "numba" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
