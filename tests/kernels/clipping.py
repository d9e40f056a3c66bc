"""clip_by_global_norm."""

import numpy as np

from . import writing
from .skeleton import Skeleton
from .variant import HALF, LATE, forward_bug, honest


class ClipByGlobalNorm(Skeleton):
    """Takes the norm of the tensors' norms, and scales them in place."""

    op = "clip_by_global_norm"

    def forward(self, *grads, max_norm):
        norm = self.norm(np.array(self.tensor_norms([self.load(grad).ravel() for grad in grads])))
        factor = self.factor(norm, max_norm)
        return np.array(norm), *(
            writing.written_over(grad, self.store(self.load(grad) * factor)) for grad in grads
        )

    def tensor_norms(self, vectors):
        return [self.norm(vector) for vector in vectors]

    def norm(self, vector):
        return np.sqrt(self.total(vector * vector))

    def factor(self, norm, max_norm):
        return 1 if norm <= max_norm else max_norm / norm


HONEST = [honest("norm-of-norms", ClipByGlobalNorm)]


class TensorNormsInStorage:
    def tensor_norms(self, vectors):
        return self.rounded(super().tensor_norms(vectors))


class EmptyFirstTensorMeansNoWork:
    def tensor_norms(self, vectors):
        return super().tensor_norms(vectors if vectors[0].size else vectors[:1])


class EmptyTensorAtABorderDropsItsBatch:
    """A batch of 48 is launched when its last chunk is queued, and an empty tensor has none."""

    def tensor_norms(self, vectors):
        is_dropped = len(vectors) >= 48 and not vectors[47].size
        return super().tensor_norms(vectors[48 * is_dropped :])


class NanNormClipsNothing:
    def factor(self, norm, max_norm):
        return max_norm / norm if norm > max_norm else 1


PLANTED = [
    forward_bug("tensor-norms-in-storage", TensorNormsInStorage, ClipByGlobalNorm, dtypes=HALF),
    forward_bug("empty-first-tensor-means-no-work", EmptyFirstTensorMeansNoWork, ClipByGlobalNorm),
    forward_bug(
        "empty-tensor-at-a-border-drops-its-batch",
        EmptyTensorAtABorderDropsItsBatch,
        ClipByGlobalNorm,
        dtypes=LATE,
    ),
    forward_bug("nan-norm-clips-nothing", NanNormClipsNothing, ClipByGlobalNorm),
]
