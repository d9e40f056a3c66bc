"""Optimizers and loss scalers to be judged: honest ones, and ones with a single planted bug."""

from . import (
    adam,
    adam_bugs,
    adaptive,
    call_bugs,
    counter_bugs,
    list_bugs,
    loop_bugs,
    resume_bugs,
    scaler,
    scaler_bugs,
    sgd,
    sgd_bugs,
    sparse_adam,
    sparse_bugs,
    state_bugs,
    tensor_bugs,
)
from .variant import Variant

__all__ = ["HONEST", "PLANTED", "Variant"]

HONEST = (*sgd.HONEST, *adam.HONEST, *sparse_adam.HONEST, *scaler.HONEST, *list_bugs.HONEST, *adaptive.HONEST)
PLANTED = (
    *sgd_bugs.PLANTED,
    *adam_bugs.PLANTED,
    *sparse_bugs.PLANTED,
    *counter_bugs.PLANTED,
    *loop_bugs.PLANTED,
    *tensor_bugs.PLANTED,
    *resume_bugs.PLANTED,
    *scaler_bugs.PLANTED,
    *call_bugs.PLANTED,
    *state_bugs.PLANTED,
    *list_bugs.PLANTED,
    *adaptive.PLANTED,
)
