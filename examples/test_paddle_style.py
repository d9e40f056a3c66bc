"""An OpTest, as Paddle's own tests are written. It needs no Paddle."""

import numpy as np
import torch

from opproof.harness import ConformanceError, OpTest
from opproof.reference import group_norm_naive


def group_norm(x, scale, bias, *, epsilon, groups, data_layout, correction=0):
    grouped = x.reshape(len(x), groups, -1)
    variance, mean = torch.var_mean(grouped, -1, correction=correction, keepdim=True)
    y = ((grouped - mean) * torch.rsqrt(variance + epsilon)).reshape(x.shape)
    return y * scale[:, None, None] + bias[:, None, None]


def with_the_unbiased_variance(*inputs, **attrs):
    """That is `torch.var`'s default."""
    return group_norm(*inputs, **attrs, correction=1)


class TestGroupNorm(OpTest):
    places = ("torch:cpu",)

    def setUp(self):
        rng = np.random.default_rng(0)
        x, scale, bias = (rng.random(shape, np.float32) for shape in ((2, 4, 3, 5), 4, 4))
        self.op_type = "group_norm"
        self.python_api = group_norm  # without it, the place's own op is tested
        self.inputs = {"X": x, "Scale": scale, "Bias": bias}
        self.attrs = {"epsilon": 1e-5, "groups": 2, "data_layout": "NCHW"}
        self.outputs = {"Y": group_norm_naive(x, scale, bias, 1e-5, 2, "NCHW")[0]}

    def test_check_output(self):
        self.check_output()

    def test_check_grad(self):
        self.check_grad(["X", "Scale", "Bias"], "Y")

    def test_the_unbiased_variance_is_caught(self):
        self.python_api = with_the_unbiased_variance
        with self.assertRaisesRegex(ConformanceError, "output y is wrong"):
            self.check_output()
