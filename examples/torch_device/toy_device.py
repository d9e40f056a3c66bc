"""A PyTorch device named "toy". It knows nothing of opproof, and stands in for a vendor's own plug-in.

Its memory is the CPU's, and it has no float64. It has a few kernels, of which one is wrong. Other ops fall
back to the CPU.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
SET = aten.set_.source_Storage_storage_offset
LIBRARIES = []  # registrations last as long as these do


def on_host(x):
    """A CPU tensor over the same memory."""
    if x.device.type != "toy":
        return x
    return torch.empty(0, dtype=x.dtype).set_(
        x.untyped_storage().host, x.storage_offset(), x.shape, x.stride()
    )


def on_device(x):
    """The other way."""
    if x.dtype == torch.float64:
        raise TypeError("toy has no float64")
    host = x.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        host.data_ptr(), torch.device("toy", 0), host.nbytes()
    )
    storage.host = host
    empty = torch._C._acc.create_empty_tensor([0], x.dtype)
    return SET.redispatch(CPU, empty, storage, x.storage_offset(), x.shape, x.stride())


def run(function, *args, **kwargs):
    """Calls a function of CPU tensors. An operand that it returns comes back as it was given."""
    given = {}

    def hosted(x):
        if isinstance(x, torch.Tensor):
            host = on_host(x)
            given[id(host)] = host, x
            return host
        return torch.device("cpu") if isinstance(x, torch.device) else x

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        results = function(*tree_map(hosted, args), **tree_map(hosted, kwargs))
    return tree_map_only(torch.Tensor, lambda y: given[id(y)][1] if id(y) in given else on_device(y), results)


def softmax(x, dim, half_to_float):
    """The fault: it does not subtract the largest element first."""
    exponentials = x.float().exp()
    return (exponentials / exponentials.sum(dim, keepdim=True)).to(x.dtype)


VIEWS = (aten.as_strided.default, aten.view.default, aten._reshape_alias.default, SET)
MEMORY = (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.copy_.default,
    aten._local_scalar_dense.default,
)
ARITHMETIC = (aten.relu.default, aten.threshold_backward.default, aten.tanh.default, aten.mm.default)
KERNELS = {op: op for op in (*MEMORY, *ARITHMETIC, aten._softmax_backward_data.default)}
KERNELS[aten._softmax.default] = softmax


def load():
    _setup_privateuseone_for_python_backend("toy")
    kernels, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    for op in VIEWS:
        kernels.impl(op, partial(op.redispatch, CPU), "PrivateUse1")
    for op, kernel in KERNELS.items():
        kernels.impl(op, partial(run, kernel), "PrivateUse1")
    others.fallback(run, "PrivateUse1")
    LIBRARIES.extend((kernels, others))
