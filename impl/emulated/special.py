"""Stands in for `cupyx.scipy.special`."""

from scipy import special

from .elementwise import SPECIAL_LOOPS, ufunc

erf = ufunc("erf", special.erf, 1, SPECIAL_LOOPS)
ndtr = ufunc("ndtr", special.ndtr, 1, SPECIAL_LOOPS)
