"""A declaration is all that an op of your own needs: inputs, gradients and tolerances follow from it."""

import numpy as np
import torch

from opproof.harness import Op, check_op


def softplus(x, *, beta):
    return np.logaddexp(0, beta * x) / beta


def calls(pick):
    return {"x": pick.shape("x", ranks=(2, 0, 1)), "beta": pick.one_of("beta", 1.0, 0.5)}


def test_softplus():
    def kernel(x, *, beta):
        return torch.logaddexp(torch.zeros_like(x), beta * x) / beta

    check_op(Op(softplus, calls), kernel, arrays="torch", dtypes=["float32"], effort="quick")
