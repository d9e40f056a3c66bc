"""Keeping the oracle's temporaries in memory that is mapped already."""

import numpy as np

# Just under the most that glibc's threshold for mapping memory will follow.
_LARGEST_REUSED_BLOCK = 31 * 2**20


def reuse_large_temporaries() -> None:
    """Once it has freed a block of some size, glibc keeps smaller ones instead of faulting in new pages."""
    np.empty(_LARGEST_REUSED_BLOCK, np.uint8)
