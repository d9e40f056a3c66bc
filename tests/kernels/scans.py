"""cumsum."""

import numpy as np

from . import addressing
from .addressing import misreads
from .rowwise import RowMap
from .variant import HALF, backward_bug, forward_bug, honest


class Cumsum(RowMap):
    """Scans each tile, then adds to it the total of the tiles before."""

    op = "cumsum"
    tile = 256

    def value(self, rows):
        count, length = rows.shape
        padded = np.pad(rows, ((0, 0), (0, -length % self.tile)))
        tiles = padded.reshape(count, padded.shape[-1] // self.tile, self.tile).cumsum(axis=-1)
        tiles[:, 1:] += self.carries(tiles[:, :-1, -1])[..., None]
        return tiles.reshape(padded.shape)[:, :length]

    def carries(self, totals):
        return totals.cumsum(axis=-1)

    def gradient(self, dy, rows):
        return self.value(dy[:, ::-1])[:, ::-1]


HONEST = [honest("tiled", Cumsum)]


class CarriesInStorage:
    def carries(self, totals):
        return totals.astype(self.storage).cumsum(axis=-1).astype(self.accumulator)


class LooksBackEightTiles:
    def carries(self, totals):
        carries = super().carries(totals)
        carries[:, 8:] -= carries[:, :-8].copy()
        return carries


PLANTED = [
    forward_bug("carries-in-storage", CarriesInStorage, Cumsum, dtypes=HALF),
    forward_bug("looks-back-eight-tiles", LooksBackEightTiles, Cumsum),
    backward_bug("ignores-cotangent-broadcast", misreads(0, addressing.as_contiguous_if_broadcast), Cumsum),
]
