"""Batches in an order that a seed fixes, from a position that can be saved."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .devices import CPU, chosen_device, find_device, moved
from .dtypes import Array
from .ops._checks import check_count, check_flag
from .tensor import Tensor, to_tensor


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class DataLoader:
    """Iterating gives the rest of the current epoch. `epoch` advances as its last batch is handed out.

    `dataset` is an array, a tuple of arrays of one length, or anything with a length whose items are samples.
    A batch is a Tensor, or a tuple of them for a tuple of arrays and for samples that are tuples.
    Batches are cut on the host and sent to `place`, or else to the default place when the loader was made.
    """

    def __init__(
        self,
        dataset: Dataset | Tensor,
        batch_size: int = 1,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
        place: str | None = None,
    ) -> None:
        check_count("batch_size", batch_size)
        check_flag("shuffle", shuffle)
        check_flag("drop_last", drop_last)
        check_count("seed", seed, least=0)
        self._place = chosen_device(place).name
        self._dataset: Any = _on_host(dataset)
        self._columns = _columns(self._dataset)
        self._samples = len(self._columns[0] if self._columns else self._dataset)
        self._batch_size, self._shuffle, self._drop_last = int(batch_size), bool(shuffle), bool(drop_last)
        self._seed, self._epoch, self._batch = int(seed), 0, 0
        if not len(self):
            raise ValueError(f"{self._samples} samples give no batch of {batch_size}")

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, from 0."""
        return self._epoch

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        whole, left = divmod(self._samples, self._batch_size)
        return whole + 1 if left and not self._drop_last else whole

    def __iter__(self) -> Iterator[Any]:
        ordered_for, last = None, False
        while not last:
            if ordered_for != (self._seed, self._epoch):  # set_state_dict may be called between batches
                ordered_for, order = (self._seed, self._epoch), self._order()
            start = self._batch * self._batch_size
            batch = self._fetch(order[start : start + self._batch_size])
            last = self._batch + 1 == len(self)
            self._epoch, self._batch = (self._epoch + 1, 0) if last else (self._epoch, self._batch + 1)
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "epoch": self._epoch, "batch": self._batch, **self._batching()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over the seed and the position of a loader that cuts as many samples into the same batches."""
        if not isinstance(state, Mapping):
            raise TypeError(f"a loader's state must be a dict, not {type(state).__name__}")
        if set(state) != set(keys := self.state_dict()):
            raise ValueError(f"a loader's state must have the keys {list(keys)}, not {list(state)}")
        for key, own in self._batching().items():
            if state[key] != own:
                raise ValueError(f"{key!r} is {state[key]!r} in the state, but {own} in this loader")
        for key in ("seed", "epoch", "batch"):
            check_count(repr(key), state[key], least=0)
        if state["batch"] >= len(self):
            raise ValueError(f"'batch' is {state['batch']}, but an epoch has {len(self)} batches")
        self._seed, self._epoch, self._batch = int(state["seed"]), int(state["epoch"]), int(state["batch"])

    def _batching(self) -> dict[str, int]:
        return {
            "samples": self._samples,
            "batch_size": self._batch_size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
        }

    def _order(self) -> Array:
        if not self._shuffle:
            return np.arange(self._samples)
        # NumPy keeps a bit generator's stream across releases, but not what `permutation` makes of it.
        bits = np.random.PCG64(np.random.SeedSequence(self._seed, spawn_key=(self._epoch,)))
        return np.argsort(bits.random_raw(self._samples), kind="stable")

    def _fetch(self, indices: Array) -> Tensor | tuple[Tensor, ...]:
        if self._columns:
            batch = tuple(to_tensor(column[indices], place=self._place) for column in self._columns)
            return batch if isinstance(self._dataset, tuple) else batch[0]
        samples = [self._dataset[index] for index in indices.tolist()]
        widths = {len(sample) if isinstance(sample, tuple) else None for sample in samples}
        if len(widths) > 1:
            raise ValueError(f"samples {indices.tolist()} do not all have the same number of fields")
        if None in widths:
            return _stacked(samples, self._place)
        return tuple(_stacked(field, self._place) for field in zip(*samples, strict=True))


def _on_host(data: Any) -> Any:
    if isinstance(data, Tensor):
        return data.numpy()
    return moved(data, CPU) if find_device(data) else data


def _columns(dataset: Any) -> list[Array]:
    """The arrays that a batch is cut from, or none for a dataset of single samples."""
    if not isinstance(dataset, np.ndarray | tuple):
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                f"dataset must be arrays, or have a length and items, unlike {type(dataset).__name__}"
            )
        return []
    columns = [
        np.asarray(_on_host(column)) for column in (dataset if isinstance(dataset, tuple) else [dataset])
    ]
    shapes = [column.shape for column in columns]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the arrays of a dataset must have one length, but their shapes are {shapes}")
    return columns


def _stacked(samples: Sequence[Any], place: str) -> Tensor:
    arrays = [np.asarray(_on_host(sample)) for sample in samples]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"samples of shapes {sorted(shapes)} make no batch; whole arrays go in a tuple")
    return to_tensor(np.stack(arrays), place=place)
