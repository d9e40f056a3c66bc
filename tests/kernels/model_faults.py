"""Faults planted below PyTorch's dispatcher, in one op of one module, as a port to a device might have."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_COPIES = ("clone", "copy", "zeros", "ones", "empty", "cat", "slice", "select", "fill", "where")


def scaled(factor):
    return lambda y: y.mul_(factor)


def one_row(factor):
    return lambda y: y[tuple(n // 2 for n in y.shape[:-1])].mul_(factor)


class _Placed(TorchDispatchMode):
    """It finds a backward call's module by marking autograd's nodes, which the product does not do."""

    def __init__(self, model):
        super().__init__()
        self._model, self._stack = model, []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __enter__(self):
        self._hooks = []
        for path, module in self._model.named_modules():
            self._hooks.append(module.register_forward_pre_hook(lambda _, a, p=path: self._enter(p, a)))
            self._hooks.append(module.register_forward_hook(self._leave))
        return super().__enter__()

    def __exit__(self, *details):
        for hook in self._hooks:
            hook.remove()
        return super().__exit__(*details)

    def _enter(self, path, args):
        self._mark(args)
        self._stack.append(path)

    def _leave(self, module, args, returned):
        self._mark(returned if isinstance(returned, tuple) else (returned,))
        self._stack.pop()

    def _mark(self, tensors):
        waiting = [getattr(x, "grad_fn", None) for x in tensors]
        while waiting and self._stack:
            node = waiting.pop()
            if node is not None and "module" not in node.metadata:
                node.metadata["module"] = self._stack[-1]
                waiting += [source for source, _ in node.next_functions]

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        returned, node = op(*args, **(kwargs or {})), torch._C._current_autograd_node()
        path = self._stack[-1] if self._stack else node and node.metadata.get("module")
        results = returned if isinstance(returned, tuple) else (returned,)
        y = next((y for y in results if isinstance(y, torch.Tensor)), None)
        if y is not None and y.is_floating_point() and not op.is_view:
            self.see((str(op.overloadpacket), path, "forward" if self._stack else "backward"), y)
        return returned


class Planted(_Placed):
    """Each fault is (op, module, direction, a change to the first result)."""

    def __init__(self, model, *faults):
        super().__init__(model)
        self._changes = {fault[:3]: fault[3] for fault in faults}

    def see(self, site, y):
        if site in self._changes:
            self._changes[site](y)


class Recorded(_Placed):
    def __init__(self, model):
        super().__init__(model)
        self._calls = {}

    def see(self, site, y):
        self._calls.setdefault(site, []).append(y.ndim > 1 and y.numel() > 1000)

    def one_of_each_op(self):
        """In a module from the middle of the model that calls it once. Ops that compute come first."""
        by_op = {}
        for site, calls in self._calls.items():
            if site[1] and calls == [True] and "view" not in site[0]:
                by_op.setdefault(site[0], []).append(site)
        sites = [sites[len(sites) // 2] for sites in by_op.values()]
        return sorted(sites, key=lambda site: any(word in site[0] for word in _COPIES))
