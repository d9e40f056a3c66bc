"""What the allowed errors cost beside one plain float64 run of the reference, and how tight they stay."""

from timing import fastest, show, use_threads

use_threads(1)

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from chains import GeluMlp, ReluMlp, Transformer
from test_depth import allowed_over_rms

from opproof.harness import check_result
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
    results = tuple(y.astype(np.float32) for y in op.evaluate(wide, attrs))
    checked, tracked, plain = fastest(
        [
            lambda: check_result(name, results, *inputs, **attrs),
            lambda: Trace(op, ErrorModel(FORMATS["float32"]), inputs, attrs, records=False).outputs(),
            lambda: op.evaluate(wide, attrs),
        ]
    )
    show(f"forward oracle, {name} {shapes[0]}", tracked, "the plain reference", plain)
    show("check_result", checked, "the plain reference", plain)


def real_call(name: str, dtype: torch.dtype) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """PyTorch's result, and the operands."""
    torch.manual_seed(0)
    if name == "matmul":
        a, b = torch.randn(2, 4096, 4096).to(dtype)
        return (a.float() @ b.float()).to(dtype), [a, b]
    if name == "attention":
        operands = list(torch.randn(3, 1, 8, 2048, 128).to(dtype))
        return F.scaled_dot_product_attention(*operands), operands
    logits, labels = torch.randn(4096, 32000).to(dtype), torch.randint(32000, (4096,))
    return F.cross_entropy(logits.float(), labels).to(dtype), [logits, labels]


def measure_real_size(name: str, dtype: torch.dtype) -> None:
    op, (result, operands) = find_op(name), real_call(name, dtype)
    wide = [(x.double() if x.is_floating_point() else x).numpy() for x in operands]
    calls = [lambda: check_result(name, result, *operands), lambda: op.evaluate(wide, op.complete_attrs({}))]
    checked, plain = fastest(calls, turns=2, repeats=1)
    show(f"check_result, {name} in {dtype}", checked, "the plain reference", plain, "s")
    tracemalloc.start()
    calls[0]()
    show(
        "its memory",
        tracemalloc.get_traced_memory()[1],
        "the operands",
        sum(x.nbytes for x in operands),
        "MB",
    )
    tracemalloc.stop()


def single_ops() -> None:
    for name in CALLS:
        measure(name)


def real_sizes() -> None:
    for name in ("matmul", "attention", "cross_entropy"):
        for dtype in (torch.float32, torch.bfloat16):
            measure_real_size(name, dtype)


def depth() -> None:
    for chain in (*(mlp(layers) for mlp in (ReluMlp, GeluMlp) for layers in (1, 2, 4, 8, 12)), Transformer()):
        print(
            f"allowed error over rms, {chain.layers}-layer {chain.name}: {allowed_over_rms(chain):.1e}",
            flush=True,
        )


if __name__ == "__main__":
    reuse_large_temporaries()  # as every check does, and here for both sides
    parts = {part.__name__: part for part in (single_ops, real_sizes, depth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
