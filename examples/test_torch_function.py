"""A `torch.autograd.Function`. Its backward is checked through autograd, with nothing more to write."""

import pytest
import torch

from opproof.harness import ConformanceError, check_op


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, axis):
        y = torch.softmax(x, axis)
        ctx.save_for_backward(y)
        ctx.axis = axis
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        return y * (dy - (dy * y).sum(ctx.axis, keepdim=True)), None


class SoftmaxThatForgetsItsAxis(Softmax):
    """It is right on the last axis, which is the one that most tests try."""

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        return y * (dy - (dy * y).sum(-1, keepdim=True)), None


def check(function):
    def kernel(x, *, axis):  # `apply` takes no keywords
        return function.apply(x, axis)

    return check_op("softmax", kernel, arrays="torch", dtypes=["float32"], effort="quick")


def test_the_right_backward_passes():
    assert check(Softmax).results[0].gradients_checked == ("x",)


def test_a_backward_over_the_wrong_axis_is_caught():
    with pytest.raises(ConformanceError, match=r"(?s)gradient of x is wrong.*passes with: .*axis=-1"):
        check(SoftmaxThatForgetsItsAxis)
