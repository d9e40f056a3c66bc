"""Mixed precision: ops that choose their own dtype, half-precision models, and loss scaling."""

from ..casting import active_policy
from .region import auto_cast

__all__ = ["active_policy", "auto_cast"]
