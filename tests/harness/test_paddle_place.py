"""Paddle as a place and as a kind of array: what it does wrong must be named, with no list to help."""

import re
import subprocess
import sys
from functools import cache

import pytest
from quick_places import load_known

from opproof.harness.api.places import search_on

pytestmark = pytest.mark.full

# In a process of its own, since importing Paddle installs signal handlers and sets OMP_NUM_THREADS.
OWN_KERNELS = """
import paddle
from opproof.harness import ConformanceError, check_op

class SteepTanh(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        y = paddle.tanh(x)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context, cotangent):
        return cotangent * (1 - context.saved_tensor()[0])

def check(kernel):
    return check_op("tanh", kernel, arrays="paddle", dtypes=["float32"], effort="quick")

assert check(lambda x: paddle.tanh(x)).results[0].gradients_checked == ("x",)
try:
    check(lambda x: SteepTanh.apply(x))
except ConformanceError as error:
    print(*{failure.check for failure in error.report.failures})
"""


@cache
def quick(op, place="paddle:cpu"):
    return search_on(place, op, "float32", effort="quick", seed=0)


def is_reported(op, pattern):
    return any(re.search(pattern, failure.message, re.DOTALL) for failure in quick(op).failures)


def test_group_norm_cancels_at_a_large_mean():
    assert is_reported("group_norm", r"output y is wrong\n[^\n]*values near -?1000")


def test_group_norm_has_a_wrong_gradient_without_a_scale():
    assert is_reported("group_norm", r"gradient of x is wrong\n((?!scale)[^\n])*\n")


def test_sparse_adam_corrects_for_the_next_step():
    assert is_reported("sparse_adam", "output param is wrong.*the bias correction of the next step")


def test_log_softmax_stops_at_minus_64():
    assert is_reported("log_softmax", r"\] is -64, expected -\d{3}")


def test_a_static_program_gives_outputs_and_gradients():
    result = quick("tanh", "paddle:cpu:static")
    assert (result.status, result.gradients_checked) == ("passed", ("x",))


def test_an_error_in_a_static_program_begins_with_its_cause():
    messages = [failure.message for failure in quick("instance_norm", "paddle:cpu:static").failures]
    assert any("ValueError: InvalidArgumentError: " in message for message in messages), messages
    assert not any("In user code" in message for message in messages)


def test_paddle_arrays_pass_an_honest_kernel_and_catch_a_wrong_gradient(tmp_path):
    ran = subprocess.run([sys.executable, "-c", OWN_KERNELS], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "gradient\n"), ran.stderr


def test_a_window_past_the_input_is_judged_and_not_left_out():
    """The list keeps this op's other deviations from ending the search first."""
    known = load_known([], bundled=True)
    result = search_on("paddle:cpu", "max_pool2d", "float64", effort="quick", seed=0, known=known)
    assert "ceil-mode-keeps-empty-window" in {listed.fault for listed in result.known if listed.matched}
