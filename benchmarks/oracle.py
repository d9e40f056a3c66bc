"""What it costs to know the allowed error of each element, beside one plain float64 run of the reference."""

from timing import fastest, show, use_threads

use_threads(1)

import numpy as np

from opproof.harness.checks.call.judge import reuse_large_temporaries
from opproof.harness.core.catalogue import find_op
from opproof.harness.core.formats import FORMATS
from opproof.harness.oracle.model import ErrorModel
from opproof.harness.oracle.trace import Trace

CALLS = {
    "group_norm": ([(2, 32, 64, 64), (32,), (32,)], {"groups": 8}),
    "softmax": ([(256, 1024)], {"axis": -1}),
    "matmul": ([(512, 512), (512, 512)], {}),
    "adam": ([(2**18,)] * 4, {"step": 10, "lr": 1e-3}),
}


def measure(name: str) -> None:
    op, (shapes, attrs), rng = find_op(name), CALLS[name], np.random.default_rng(0)
    inputs, attrs = [rng.standard_normal(shape, np.float32) for shape in shapes], op.complete_attrs(attrs)
    inputs = [
        abs(array) if each in op.domains else array for each, array in zip(op.inputs, inputs, strict=True)
    ]
    wide = [array.astype(np.float64) for array in inputs]
    tracked, plain = fastest(
        [
            lambda: Trace(op, ErrorModel(FORMATS["float32"]), inputs, attrs).outputs(),
            lambda: op.evaluate(wide, attrs),
        ]
    )
    show(f"forward oracle, {name} {shapes[0]}", tracked, "the plain reference", plain)


if __name__ == "__main__":
    reuse_large_temporaries()  # as every check does, and here for both sides
    for name in CALLS:
        measure(name)
