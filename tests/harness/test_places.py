import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

from opproof.harness.core.seam import Buffer, Damage, Request
from opproof.harness.inputs.layouts import LAYOUTS
from opproof.harness.inputs.operand import Operand
from opproof.harness.places.lookup import open_arrays
from opproof.harness.places.runner import Runner


def operand(layout="contiguous", dtype="bfloat16"):
    return Operand("x", (2, 3, 4), dtype, "values near 0", layout).buffer(seed=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_torch_gets_the_layout_and_the_bits(layout):
    buffer, seen = operand(layout), []

    def identity(x):
        seen.append((x.stride(), x.storage_offset(), x.data_ptr() % 64))
        return x

    (reply,) = Runner(open_arrays("torch"), identity)(Request((buffer,), {}))
    assert seen == [(buffer.strides, buffer.offset, 2 * buffer.offset)]
    assert reply.outputs[0].data == buffer.data


def test_a_write_between_the_elements_of_an_updated_input_is_damage():
    def fills_the_gaps(x):
        np.lib.stride_tricks.as_strided(x, (2,), (x.itemsize,))[:] = 0
        return x

    runner = Runner(open_arrays("numpy"), fills_the_gaps)
    assert runner(Request((operand(),), {}, updated=(0,)))[0].damage == ()
    assert runner(Request((operand(),), {}))[0].damage == (Damage("inputs", 0, inside=True),)
    assert runner(Request((operand("strided"),), {}, updated=(0,)))[0].damage == (
        Damage("inputs", 0, inside=False),
    )


def test_new_values_arrive_at_the_same_address():
    seen = []
    earlier = Buffer.of(np.ones((2, 3, 4), np.float32))
    runner = Runner(open_arrays("torch"), lambda x: seen.append((x.data_ptr(), x.sum().item())))
    runner(Request((operand(dtype="float32"),), {}, earlier_inputs=(earlier,)))
    (first_address, first_sum), (second_address, second_sum), *between = seen
    assert first_address not in dict(between)
    assert (first_address, first_sum) == (second_address, 24)
    assert second_sum != 24


def test_only_plain_data_crosses_the_seam():
    request = Request((operand(),), {"axis": -1}, wanted=(0,), cotangents=(operand(),))
    replies = Runner(open_arrays("torch"), lambda x, axis: x.softmax(axis))(request)
    modules = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    assert Spy(io.BytesIO(pickle.dumps((request, replies)))).load() == (request, replies)
    assert replies[0].gradients
    assert modules == {"opproof.harness.core.seam"}


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        (
            "from opproof.harness.places import lookup; lookup.open_place('torch:cpu')",
            "hypothesis scipy numba pytest",
        ),
        ("import opproof.harness.running.plugin", "numpy scipy torch"),
        ("import opproof.harness.cli", "numpy pytest hypothesis"),
        ("from opproof.harness import check_op, OpTest; import opproof.impl", "torch numba"),
    ],
)
def test_heavy_modules_load_only_when_used(statement, absent):
    program = f"{statement}\nimport sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not set(absent.split()) & set(loaded.split())
