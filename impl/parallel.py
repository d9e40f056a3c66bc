"""`DataParallel`: one copy of a model on each MPI rank, whose gradients are averaged."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .dtypes import ACCUMULATOR, Array
from .gradients import Gradient, dense, rounded
from .hooks import watch_backward
from .nn import Layer
from .nn.layer import Branch
from .parameter import Parameter
from .sparse import SparseRows
from .tensor import Tensor, to_tensor
from .tracing.context import refuse_under_capture

_NONE, _SPARSE, _DENSE = range(3)


class DataParallel(Layer):
    """All ranks start from rank 0's parameters and buffers, and after a backward hold the mean gradients.

    `comm` is a communicator of mpi4py, by default the world. All its ranks must run backward equally often.
    """

    def __init__(self, layer: Layer, comm: Any = None) -> None:
        if not isinstance(layer, Layer):
            raise TypeError(f"layer must be a Layer, not {type(layer).__name__}")
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise RuntimeError("DataParallel needs mpi4py and MPI: pip install 'opproof[mpi]'") from error
        self.layer, self._comm, self._averages = layer, MPI.COMM_WORLD if comm is None else comm, True
        state = [(key, tensor) for key, tensor, _ in layer._state()]
        forms = self._comm.allgather([(key, tensor.shape, tensor.dtype.name) for key, tensor in state])
        if others := [rank for rank, form in enumerate(forms) if form != forms[0]]:
            raise ValueError(f"the layer of rank {others[0]} differs from rank 0's in a name, shape or dtype")
        for _, tensor in state:
            values = np.array(tensor.numpy(), order="C")
            self._comm.Bcast(values.reshape(-1).view(np.uint8))
            tensor._overwrite(values)
        watch_backward(self)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        refuse_under_capture("DataParallel")
        return self.layer(*args, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients add up on each rank alone. The next backward outside averages the totals."""
        before, self._averages = self._averages, False
        try:
            yield
        finally:
            self._averages = before

    def _tree(self) -> list[Branch]:
        """The keys are the layer's own, so that its state loads with or without this wrapper."""
        return [("", self, None), *self.layer._tree()]

    def _holds(self, tensors: Collection[Tensor]) -> bool:
        return not set(self.parameters()).isdisjoint(tensors)

    def _after_backward(self, leaves: Collection[Tensor]) -> None:
        if not (self._averages and self._holds(leaves)):
            return
        parameters = self.parameters()
        # A parameter may get its gradient on some ranks only.
        kinds = np.max(self._comm.allgather([_kind(each.grad) for each in parameters]), axis=0)
        for parameter, kind in zip(parameters, kinds, strict=True):
            if kind != _NONE:
                mean = self._dense_mean(parameter) if kind == _DENSE else self._sparse_mean(parameter)
                parameter.grad = rounded(mean, parameter.dtype).to(parameter.place)

    def _dense_mean(self, parameter: Parameter) -> Tensor:
        grad = parameter.grad
        share = self._share(np.zeros(parameter.shape) if grad is None else dense(grad).numpy(), parameter)
        self._comm.Allreduce(share, total := np.empty_like(share))
        return Tensor(total)

    def _sparse_mean(self, parameter: Parameter) -> SparseRows:
        grad, own = parameter.grad, (np.zeros(0, np.int64), np.zeros((0, *parameter.shape[1:])))
        rows, values = (grad.rows.numpy(), grad.values.numpy()) if isinstance(grad, SparseRows) else own
        parts = zip(*self._comm.allgather((rows, self._share(values, parameter))), strict=True)
        all_rows, all_values = (Tensor(np.concatenate(part)) for part in parts)
        return SparseRows(all_rows, all_values, parameter.shape[0])

    def _share(self, values: Array, parameter: Parameter) -> Array:
        """Divided first, so that the sum overflows only where the mean does."""
        return np.array(values.astype(ACCUMULATOR[parameter.dtype]) / self._comm.size, order="C")

    def _on_any_rank(self, flag: Tensor) -> Tensor:
        refuse_under_capture("DataParallel")
        return to_tensor([any(self._comm.allgather(bool(flag)))], place=flag.place)


def _kind(gradient: Gradient | None) -> int:
    return _NONE if gradient is None else _SPARSE if isinstance(gradient, SparseRows) else _DENSE
