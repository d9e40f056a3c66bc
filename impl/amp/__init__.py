"""Mixed precision: ops that choose their own dtype, half-precision models, and loss scaling."""

from ..casting import active_policy
from .models import decorate
from .region import auto_cast
from .scaler import GradScaler

__all__ = ["GradScaler", "active_policy", "auto_cast", "decorate"]
