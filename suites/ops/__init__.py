"""The catalogue. No declaration holds a tolerance or names a framework."""

from .activations import GELU, RELU, SOFTMAX
from .linear import MATMUL
from .normalization import GROUP_NORM, LAYER_NORM
from .optimizers import ADAM, ADAM_RAW
from .reductions import MEAN, SUM

CATALOGUE = (RELU, GELU, SOFTMAX, SUM, MEAN, MATMUL, GROUP_NORM, LAYER_NORM, ADAM, ADAM_RAW)
