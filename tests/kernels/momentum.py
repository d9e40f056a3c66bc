"""momentum."""

import numpy as np

from . import leniency, writing
from .skeleton import Skeleton
from .variant import HALF, forward_bug, honest


class Momentum(Skeleton):
    op = "momentum"

    def forward(self, param, grad, velocity, *, lr, momentum=0.9, nesterov=False, weight_decay=0.0):
        param, grad, old = (self.load_shaped(operand, param.shape) for operand in (param, grad, velocity))
        grad += weight_decay * param
        new = grad + momentum * old
        direction = self.look_ahead(grad, old, new, momentum) if nesterov else new
        return self.store(self.stepped(param, lr * direction)), self.store(new)

    def look_ahead(self, grad, old, new, momentum):
        return grad + momentum * new

    def stepped(self, param, update):
        return param - update


IN_PLACE = writing.updates_in_place(0, 2), Momentum

HONEST = [honest("in-place", *IN_PLACE)]


class VectorBodyNeverStored:
    """Only the scalar loop over the last elements writes the parameter back."""

    def stepped(self, param, update):
        in_body = np.arange(param.size).reshape(param.shape) < param.size // 16 * 16
        return np.where(in_body, param, super().stepped(param, update))


class LooksAheadWithOldVelocity:
    def look_ahead(self, grad, old, new, momentum):
        return super().look_ahead(grad, old, old, momentum)


PLANTED = [
    forward_bug("vector-body-never-stored", VectorBodyNeverStored, *IN_PLACE, dtypes=HALF),
    forward_bug("nesterov-with-old-velocity", LooksAheadWithOldVelocity, *IN_PLACE),
    forward_bug("trusts-gradient-shape", leniency.TrustsShapes, *IN_PLACE, checks=leniency.ACCEPTED),
]
