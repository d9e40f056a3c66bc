"""Ways to write into the caller's memory, right and wrong."""

import numpy as np

from .addressing import before_the_start, overlaps_itself, past_the_end

# What an unwritten element looks like depends on what the buffer held.
UNWRITTEN = ("output", "memory", "determinism")


def can_hold_result(operand):
    return operand.flags.writeable and not overlaps_itself(operand)


def written_over(operand, result):
    """`result`, in the memory of `operand` if it fits there."""
    if operand.shape != result.shape or not can_hold_result(operand):
        return result
    operand[...] = result
    return operand


def updates_in_place(*positions):
    """A mixin that writes its last results over the operands at `positions`."""

    class UpdatesInPlace:
        def forward(self, *tensors, **attrs):
            results = list(super().forward(*tensors, **attrs))
            for slot, position in enumerate(positions, -len(positions)):
                results[slot] = written_over(tensors[position], results[slot])
            return tuple(results)

    return UpdatesInPlace


class FillsOut:
    takes_out = True

    def kernel(self, *tensors, out, **attrs):
        results = super().kernel(*tensors, **attrs)
        pairs = zip(out, results, strict=True) if isinstance(out, tuple) else [(out, results)]
        for buffer, result in pairs:
            self.write(buffer, result)
        return out

    def write(self, buffer, result):
        buffer[...] = result


class LeavesLoneLastElement(FillsOut):
    def write(self, buffer, result):
        count = result.size - (result.size > 8 and result.size % 8 == 1)
        buffer.flat[:count] = result.ravel()[:count]


class LeavesZerosUnwritten(FillsOut):
    """Counts on a buffer that is already zero."""

    def write(self, buffer, result):
        np.copyto(buffer, result, where=result != 0)


class ReturnsEarlyOnEmptyInput(FillsOut):
    def kernel(self, *tensors, out, **attrs):
        return super().kernel(*tensors, out=out, **attrs) if tensors[0].size else out


class WritesPastTheEnd(FillsOut):
    """Stores elements in pairs."""

    def write(self, buffer, result):
        super().write(buffer, result)
        if result.size % 2:
            past_the_end(buffer)[:] = result.flat[-1]


class WritesBeforeTheStart(FillsOut):
    def write(self, buffer, result):
        super().write(buffer, result)
        if result.size:
            before_the_start(buffer)[:] = result.flat[0]


def uses_as_scratch(position):
    """A mixin whose results are right, but which leaves the first of them in the operand at `position`."""

    class UsesOperandAsScratch:
        def launch(self, body, *operands, **attrs):
            results = super().launch(body, *operands, **attrs)
            if can_hold_result(operands[position]):
                operands[position][...] = results[0] if isinstance(results, tuple) else results
            return results

    return UsesOperandAsScratch
