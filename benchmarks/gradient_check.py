"""Judging every element of group_norm's three gradients in float64, beside other ways and at other sizes.

The check runs `impl`'s kernel forward and backward, the reference with its tape, and the verdicts. Central
differences call the same op, are timed on a sample of elements, and are extrapolated.
"""

import math
import tracemalloc

from timing import Call, fastest, show, use_threads

use_threads(1)

import numpy as np
import torch

from opproof import impl
from opproof.harness.checks.call.judge import attempt, reuse_large_temporaries
from opproof.harness.checks.call.subject import place_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.seam import Buffer
from opproof.harness.inputs.sample import Sample

SHAPE = (2, 32, 64, 64)
ATTRS = {"epsilon": 1e-5, "groups": 8, "data_layout": "NCHW"}
SAMPLED_ELEMENTS, STEP = 50, 1e-5


def arrays(times: int) -> list[np.ndarray]:
    """x, the scale, the bias and the cotangent, for so many times the samples."""
    rng, shape = np.random.default_rng(0), (times * SHAPE[0], *SHAPE[1:])
    return [rng.normal(size=size) for size in (shape, shape[1], shape[1], shape)]


def by_tape(times: int) -> Call:
    *operands, cotangent = map(Buffer.of, arrays(times))
    sample = Sample("float64", tuple(operands), ATTRS, wanted=(0, 1, 2), cotangents=(cotangent, None, None))
    subject = place_subject(find_op("group_norm"), "float64", "impl:cpu")

    def check() -> None:
        outcome = attempt(subject, sample)
        gradients = [each.verdict for each in outcome.comparisons if each.name in ("dx", "dscale", "dbias")]
        assert not outcome.findings and [verdict.unjudged for verdict in gradients] == [0, 0, 0]

    return check


def by_differences() -> Call:
    *operands, cotangent = arrays(1)
    tensors, x = list(map(impl.Tensor, operands)), operands[0].ravel()

    def loss_at(element: int, value: float) -> float:
        x[element] = value
        return float(np.vdot(impl.ops.group_norm(*tensors, **ATTRS)[0].numpy(), cotangent))

    return lambda: [
        (loss_at(element, value + STEP) - loss_at(element, value - STEP)) / (2 * STEP)
        for element, value in enumerate(x[:SAMPLED_ELEMENTS].tolist())
    ]


def by_one_direction() -> Call:
    def group_norm(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.group_norm(x, ATTRS["groups"], *weights)

    operands = [torch.from_numpy(array).requires_grad_() for array in arrays(1)[:3]]
    return lambda: torch.autograd.gradcheck(group_norm, operands, fast_mode=True)


def peak_memory(call: Call) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    reuse_large_temporaries()
    elements = sum(array.size for array in arrays(1)[:3])
    tape, direction, differences = fastest([by_tape(1), by_one_direction(), by_differences()], repeats=3)
    show(f"gradient check {SHAPE}", tape, "gradcheck(fast_mode=True)", direction)
    show("the same", tape, "central differences", differences * elements / SAMPLED_ELEMENTS, "s")
    for times in (1, 10, 100):
        check = by_tape(times)
        show(
            f"{times} times the samples, memory", peak_memory(check), "x", 8 * times * math.prod(SHAPE), "MB"
        )
        if times > 1:
            larger, smaller = fastest([check, by_tape(1)], turns=2, repeats=max(20 // times, 1))
            show(f"{times} times the samples", larger, "linear growth", times * min(tape, smaller), "s")


if __name__ == "__main__":
    main()
