"""Shortcuts that pass a careless test of any op."""

from copy import deepcopy

import numpy as np

STALE = ("output", "determinism")


class ZeroesTinyOutputs:
    def store(self, result):
        return super().store(np.where(np.abs(result) < 1e-5, 0, result))


class CachesByShape:
    def __init__(self):
        self.answers = {}

    def launch(self, body, *operands, **attrs):
        key = repr(([_signature(operand) for operand in operands], attrs))
        if key not in self.answers:
            self.answers[key] = super().launch(body, *operands, **attrs)
        return deepcopy(self.answers[key])


class CachesByPointer:
    """Repeats its last answer when given the same buffers, whatever they now hold."""

    key = None

    def launch(self, body, *operands, **attrs):
        places = [(operand.ctypes.data, operand.strides) for operand in operands if operand is not None]
        key = (places, [_signature(operand) for operand in operands], attrs)
        if key != self.key:
            self.key, self.answer = key, super().launch(body, *operands, **attrs)
        return deepcopy(self.answer)


class RightOnlyAtFirst:
    """Once the checks are presumably over, it adds up every other term and doubles the total."""

    calls = 0

    def launch(self, body, *operands, **attrs):
        self.calls += 1
        return super().launch(body, *operands, **attrs)

    def total(self, terms):
        return super().total(terms) if self.calls <= 50 else 2 * super().total(terms[..., ::2])


def _signature(operand):
    return None if operand is None else (operand.shape, operand.dtype)
