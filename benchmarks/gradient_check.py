"""The tape's gradient check of group_norm, beside per-element central differences.

Both judge all three gradients of `impl`'s kernel at (2,32,64,64) in float64. The differences are timed on a
sample of elements and extrapolated; they call the fused kernel directly, with none of the harness's overhead.
"""

import resource
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

from opproof import impl
from opproof.harness.checks.subject import place_subject
from opproof.harness.checks.trial import attempt
from opproof.harness.inputs.sample import Sample
from opproof.harness.places.seam import Buffer
from opproof.harness.registry import find_op

SHAPE = (2, 32, 64, 64)
ATTRS = {"epsilon": 1e-5, "groups": 8, "data_layout": "NCHW"}
SAMPLED_ELEMENTS = 200
REPEATS = 7
STEP = 1e-5


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main() -> None:
    rng = np.random.default_rng(0)
    operands = [rng.normal(size=shape) for shape in (SHAPE, SHAPE[1], SHAPE[1])]
    cotangent = rng.normal(size=SHAPE)
    elements = sum(operand.size for operand in operands)

    subject = place_subject(find_op("group_norm"), "float64", "impl:cpu")
    assert subject
    inputs, cotangents = tuple(map(Buffer.of, operands)), (Buffer.of(cotangent), None, None)
    sample = Sample("float64", inputs, ATTRS, wanted=(0, 1, 2), cotangents=cotangents)

    def by_tape() -> int:
        """Runs the kernel forward and backward, the reference and its tape, and the verdicts."""
        trial = attempt(subject, sample)
        assert not trial.findings
        verdicts = [c.verdict for c in trial.comparisons if c.verdict and c.name in ("dx", "dscale", "dbias")]
        return sum(verdict.size - verdict.unjudged for verdict in verdicts)

    tensors, flat_x = [impl.Tensor(operand) for operand in operands], operands[0].ravel()

    def loss_at(element: int, value: float) -> float:
        flat_x[element] = value
        return float(np.vdot(impl.ops.group_norm(*tensors, **ATTRS)[0].numpy(), cotangent))

    def by_differences() -> list[float]:
        slopes = []
        for element in rng.choice(flat_x.size, SAMPLED_ELEMENTS):
            value = flat_x[element]
            slopes.append((loss_at(element, value + STEP) - loss_at(element, value - STEP)) / (2 * STEP))
            flat_x[element] = value
        return slopes

    judged = by_tape()
    timings = [(seconds(by_tape), seconds(by_differences)) for _ in range(REPEATS)]
    tape, differences = np.min(timings, axis=0) * (1, elements / SAMPLED_ELEMENTS)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    tracemalloc.start()
    by_tape()
    allocated = tracemalloc.get_traced_memory()[1]

    print(f"gradient elements judged   {judged:,} of {elements:,}")
    print(f"tape                       {tape:.3f} s")
    print(f"central differences        {differences:.0f} s, from {SAMPLED_ELEMENTS} elements")
    print(f"ratio                      {differences / tape:,.0f} times faster")
    print(
        f"peak memory of the check   {allocated / 1e6:.0f} MB, {allocated / operands[0].nbytes:.0f} times x"
    )
    print(f"peak of the whole process  {resident / 1e6:.0f} MB, with Python, NumPy, SciPy and Numba")


if __name__ == "__main__":
    main()
