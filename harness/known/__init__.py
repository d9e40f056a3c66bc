"""Known failures: lists of faults that a run should count, and not fail on."""

from .lists import Known, load_known
from .starting import starting_file

__all__ = ["Known", "load_known", "starting_file"]
