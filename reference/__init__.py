"""The maths of every op, as plain and stable NumPy.

A reference knows nothing of dtypes, devices or tolerances. The harness runs it unchanged on arrays that track
rounding error, so its form matters: each accumulation is one reduction, and nothing cancels needlessly.
"""

from typing import TYPE_CHECKING

from .activations import *
from .adaptive_steps import *
from .binary import *
from .comparisons import *
from .elementary import *
from .exponential_sums import *
from .loss_scaling import *
from .losses import *
from .movement import *
from .normalization import *
from .optimizers import *
from .paddle_style import *
from .pooling import *
from .projections import *
from .quantisation import *
from .quantised_products import *
from .ranking import *
from .recurrences import *
from .reductions import *
from .resampling import *
from .serving import *
from .transformer import *

if not TYPE_CHECKING:  # a type checker cannot evaluate this, and follows the imports instead
    __all__ = sorted(name for name, value in vars().items() if callable(value))
