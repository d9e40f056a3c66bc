"""Bugs that show only in a run that is saved and resumed."""

import torch

from .adam import Adam, Adamw, RunningPowers
from .sgd import Momentum, SeededByFirstGradient
from .sparse_adam import SparseAdam
from .variant import HALF, listed

PLANTED = []


@listed(PLANTED)
class CounterRestartsOnResume(Adamw):
    def restored(self, p, saved):
        return saved | self.fresh_clock()


@listed(PLANTED)
class CounterSkipsOneOnResume(SparseAdam):
    def restored(self, p, saved):
        return saved | {"count": saved["count"] + 1}


@listed(PLANTED)
class BufferReseededOnResume(SeededByFirstGradient):
    def restored(self, p, saved):
        return saved | {"trace": None}


@listed(PLANTED, ("float16",))
class MomentsNarrowedOnResume(Adam):
    """What torch's own loading does to f32 moments: in f16, small squares become zero."""

    def restored(self, p, saved):
        return saved | {name: saved[name].to(p.dtype).to(saved[name].dtype) for name in ("mean", "square")}


@listed(PLANTED, HALF)
class PowersNarrowedOnResume(RunningPowers):
    def restored(self, p, saved):
        return saved | {"powers": saved["powers"].to(p.dtype).double()}


@listed(PLANTED)
class RateNotRestored(Momentum):
    def load_state_dict(self, state_dict):
        pairs = zip(state_dict["param_groups"], self.param_groups, strict=True)
        super().load_state_dict(
            state_dict | {"param_groups": [old | {"lr": own["lr"]} for old, own in pairs]}
        )


@listed(PLANTED)
class OnlyFirstGroupsStateSaved(Adam):
    def state_dict(self):
        saved = super().state_dict()
        first = saved["param_groups"][0]["params"]
        return saved | {"state": {key: state for key, state in saved["state"].items() if key in first}}


@listed(PLANTED)
class BufferRestoredInMemoryOrder(Momentum):
    """The saved values are poured, row by row, into a buffer with the parameter's strides."""

    def restored(self, p, saved):
        flat = saved["velocity"].reshape(-1).clone()
        return {"velocity": flat.as_strided(p.shape, torch.empty_like(p).stride())}
