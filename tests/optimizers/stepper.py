"""The loop that all the optimizers share, cut into steps small enough to replace one at a time."""

import copy

import torch


def wide(dtype):
    return torch.promote_types(dtype, torch.float32)


def parameters(optimizer):
    return [p for group in optimizer.param_groups for p in group["params"]]


class Stepper(torch.optim.Optimizer):
    """Reads a parameter and its gradient in at least f32, applies `update`, and rounds once."""

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            self.step_group(self.active(group), self.settings(group))
        return loss

    def active(self, group):
        return [p for p in group["params"] if p.grad is not None]

    def settings(self, group):
        return group

    def step_group(self, params, group):
        for p in params:
            state = self.state_of(p)
            self.write(p, self.update(self.read(p), self.gradient(p), state, group))

    def state_of(self, p):
        if not self.state[p]:
            self.state[p].update(self.fresh_state(p))
        return self.state[p]

    def fresh_state(self, p):
        return {}

    def zeros(self, p):
        return torch.zeros_like(p, dtype=wide(p.dtype))

    def read(self, p):
        return p.detach().to(wide(p.dtype))

    def gradient(self, p):
        g = p.grad.to(wide(p.dtype))
        # PyTorch squares an uncoalesced tensor term by term, which loses what the duplicates cancel.
        return g.coalesce() if g.is_sparse and self.model != "sparse_adam" else g

    def update(self, w, g, state, group):
        """Advance `state` and return the new weights. `w` and `g` may alias the caller's tensors."""
        raise NotImplementedError

    def write(self, p, w):
        p.copy_(w)

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        # torch has cast the state to each parameter's dtype, which ruins counters and wide moments.
        keys = [key for group in state_dict["param_groups"] for key in group["params"]]
        for p, key in zip(parameters(self), keys, strict=True):
            if saved := state_dict["state"].get(key):
                self.state[p] = self.restored(p, copy.deepcopy(saved))

    def restored(self, p, saved):
        return saved
