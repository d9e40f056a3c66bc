"""Composite ops and their backward ops, in terms of primitives.

A rule takes what its op takes and gives all that it gives, so either direction can be rewritten alone.
It only calls ops, and never branches on a size: under capture, any size may be dynamic.
"""

from ..rewriting import Rules
from . import attention, cross_entropy, exponential_sums, gelu, norms

RULES: Rules = attention.RULES | cross_entropy.RULES | exponential_sums.RULES | gelu.RULES | norms.RULES

__all__ = ["RULES"]
