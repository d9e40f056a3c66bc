"""flash_attention, paged_attention and merge_attention."""

import numpy as np

from ..serving import flash, merge, paged
from .common import function_bug

HONEST = []


def flash_with_paired_heads(query, key, value, bias, **attrs):
    """Decoding with paired heads over a multiple of 256 keys gives NaN (ggml-org/ggml#1621)."""
    y, lse = flash("plain", query, key, value, bias, **attrs)
    is_paired = query.shape[2] == 1 and query.shape[1] // key.shape[1] % 2 == 0 and key.shape[2] % 256 == 0
    return np.full_like(y, np.nan) if is_paired else y, lse


def paged_in_tiles_of_128(query, key_cache, value_cache, *tables, scale):
    """Pages of over 128 tokens are misread (flashinfer-ai/flashinfer#4347). Here their slots wrap."""
    slots = np.arange(key_cache.shape[1]) % 128
    return paged("plain", query, key_cache[:, slots], value_cache[:, slots], *tables, scale=scale)


def merge_with_shared_weights(a, lse_a, b, lse_b):
    """A head's threads in a later block of 128 never get its weights (vllm-project/vllm#40924, in review)."""
    y, lse = merge("plain", a, lse_a, b, lse_b)
    packs = np.arange(a.shape[-1]) // (16 // a.itemsize)
    first = np.arange(lse_a.size).reshape(*lse_a.shape, 1) * (packs.max(initial=0) + 1)
    even, _ = merge("plain", a, np.zeros_like(lse_a), b, np.zeros_like(lse_b))
    return np.where((first + packs) // 128 == first // 128, y, even), lse


PLANTED = [
    function_bug("flash_attention", "paired-heads-nan-on-whole-tiles", flash_with_paired_heads),
    function_bug("paged_attention", "slots-wrap-at-128", paged_in_tiles_of_128),
    function_bug("merge_attention", "head-split-between-blocks", merge_with_shared_weights),
]
