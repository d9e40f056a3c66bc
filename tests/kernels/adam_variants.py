"""adamw and sparse_adam."""

import numpy as np

from . import adam, summation
from .skeleton import require
from .variant import HALF, WIDE, forward_bug, honest


class AdamW(adam.PythonScalars, adam.CorrectsTheRoot):
    op = "adamw"

    def forward(self, *tensors, lr, weight_decay=0.01, **attrs):
        self.retention = 1 - lr * weight_decay
        return super().forward(*tensors, lr=lr, **attrs)

    def stepped(self, param, update, first, second):
        param = self.decayed_step(self.load_shaped(param, first.shape), update)
        return self.store(param), self.store(first), self.store(second)

    def decayed_step(self, param, update):
        return param * self.retention - update


class SparseAdam(adam.PythonScalars, adam.Optimizer):
    """Coalesces the gradient, then steps only the rows that move."""

    op = "sparse_adam"

    def forward(
        self,
        param,
        rows,
        grad,
        moment1,
        moment2,
        *,
        step,
        lr,
        beta1=0.9,
        beta2=0.999,
        epsilon=1e-8,
        lazy=True,
    ):
        require(param.ndim == 2 and rows.ndim == 1, "the parameter is a matrix, and the rows a vector")
        rows, grad = self.load_indices(rows, len(param)), self.load_shaped(grad, (len(rows), param.shape[1]))
        param, moment1, moment2 = (
            self.load_shaped(state, param.shape) for state in (param, moment1, moment2)
        )
        moving = self.moving_rows(rows, grad) if lazy else slice(None)
        first = self.average(moment1[moving], self.coalesced(rows, grad, param)[moving], beta1)
        second = self.average(moment2[moving], self.coalesced_squares(rows, grad, param)[moving], beta2)
        step_size = lr * self.correction(beta2, step) ** 0.5 / self.correction(beta1, step)
        param[moving] -= step_size * (first / self.denominator(second, epsilon))
        moment1[moving], moment2[moving] = first, second
        return self.store(param), self.store(moment1), self.store(moment2)

    def moving_rows(self, rows, grad):
        return np.unique(rows)

    def coalesced(self, rows, grad, param):
        dense, width = np.zeros(param.size, self.accumulator), param.shape[1]
        self.scatter(dense, np.add.outer(rows * width, np.arange(width)).ravel(), grad.ravel())
        return dense.reshape(param.shape)

    def coalesced_squares(self, rows, grad, param):
        return self.squared(self.coalesced(rows, grad, param))

    def correction(self, beta, step):
        return 1 - beta**step


HONEST = [honest("in-place", adam.InPlace, AdamW), honest("coalesced", SparseAdam)]


class DecaysAfterTheStep:
    def decayed_step(self, param, update):
        return (param - update) * self.retention


class RetentionInStorage:
    def decayed_step(self, param, update):
        return param * self.rounded(self.retention) - update


class SquaresBeforeSumming:
    def coalesced_squares(self, rows, grad, param):
        return self.coalesced(rows, self.squared(grad), param)


class ZeroRowsCountAsAbsent:
    def moving_rows(self, rows, grad):
        return super().moving_rows(rows[grad.any(axis=-1)], grad)


PLANTED = [
    forward_bug("decays-after-the-step", DecaysAfterTheStep, adam.InPlace, AdamW, dtypes=WIDE),
    forward_bug("retention-in-storage", RetentionInStorage, adam.InPlace, AdamW, dtypes=HALF),
    forward_bug("beta2-truncated-to-bfloat16", adam.Beta2TruncatedToBfloat16, adam.InPlace, AdamW),
    forward_bug("correction-one-step-ahead", adam.CorrectionOneStepAhead, SparseAdam),
    forward_bug("squares-before-summing", SquaresBeforeSumming, SparseAdam),
    forward_bug("zero-rows-count-as-absent", ZeroRowsCountAsAbsent, SparseAdam),
    forward_bug("storage-atomics", summation.StorageAtomics, SparseAdam, dtypes=HALF),
]
