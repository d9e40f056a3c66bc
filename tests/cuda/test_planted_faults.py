"""Faults planted in a copy of the real CUDA source, which the ordinary search must find in the emulator."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from opproof.harness.checks.call import CallCheck
from opproof.harness.checks.call.subject import kernel_subject
from opproof.harness.core.catalogue import find_op
from opproof.harness.engine.search import compare
from opproof.impl import devices, ops
from opproof.impl.cuda.runtime import KERNELS, runtime_for

PLACE = "cuda-emulated"
_unavailable = devices.why_unavailable(PLACE)
pytestmark = pytest.mark.skipif(_unavailable is not None, reason=str(_unavailable))


@dataclass(frozen=True)
class Fault:
    file: str
    right: str
    wrong: str
    op: str
    symptom: str  # a pattern for the finding, so that a build error or a crash cannot pass for a catch
    dtype: str = "float32"
    effort: str = "quick"
    writes_astray: bool = False

    @property
    def search(self):
        return self.op, self.dtype, self.effort


FAULTS = {
    "no barrier after the warps publish their totals": Fault(
        "common.cuh",
        "= value;\n    __syncthreads();",
        "= value;",
        "softmax",
        "output y is wrong",
    ),
    "no barrier between the levels of a tree": Fault(
        "columns.cuh",
        "            }\n            __syncthreads();",
        "            }",
        "softmax",
        "output y is wrong",
    ),
    "a barrier inside a branch": Fault(
        "columns.cuh",
        "            }\n            __syncthreads();",
        "            __syncthreads();\n            }",
        "softmax",
        "divergent barrier",
    ),
    "shuffle down in place of xor": Fault(
        "common.cuh",
        "__shfl_xor_sync(",
        "__shfl_down_sync(",
        "softmax",
        "output y is wrong",
    ),
    "spare teams leave before the shuffle": Fault(
        "rows.cuh",
        "total = across_team(total, merge);",
        "if (!exists) return false;\n        total = across_team(total, merge);",
        "softmax",
        "never reach the warp operation",
    ),
    "totals read from warps that do not exist": Fault(
        "common.cuh",
        "warp < blockDim.x / WARP",
        "warp < WARP",
        "rms_norm",
        "output y is wrong",
    ),
    "a store runs past the end of a row": Fault(
        "chunks.cuh",
        "if (k < chunk.count) store(",
        "store(",
        "softmax",
        "output y is wrong",
        writes_astray=True,
    ),
    "a load runs past the end of a row": Fault(
        "chunks.cuh",
        "k < chunk.count ? load(from + k) : padding",
        "load(from + k)",
        "rms_norm",
        "output y is wrong",
    ),
    "the tail of a row is dropped": Fault(
        "rows.cuh",
        "edge < end;",
        "edge + VECTOR <= end;",
        "rms_norm",
        "output y is wrong",
    ),
    # It survives quick effort, which has no row long enough to be split.
    "the last piece of a split row is dropped": Fault(
        "rows.cuh",
        "other < splits;",
        "other < splits - 1;",
        "softmax",
        "output y is wrong",
        effort="standard",
    ),
    "a vector load ignores alignment": Fault(
        "chunks.cuh",
        " && is_aligned(from)",
        "",
        "softmax",
        "misaligned access",
    ),
    "a parameter is narrower than its argument": Fault(
        "row_norms.cu",
        "int scale_is_wide, double epsilon",
        "int scale_is_wide, float epsilon",
        "rms_norm",
        "must be a scalar float32",
    ),
    "masked logits meet a masked peak": Fault(
        "softmax.cu",
        "logit == MASKED ? 0 : exp(logit - peak)",
        "exp(logit - peak)",
        "softmax",
        "output y is wrong",
    ),
    "the bias gradient is summed in half precision": Fault(
        "row_norms.cu",
        "sums[k].add(d[k], standardise(values[k]));",
        "{ sums[k].add(d[k], standardise(values[k]));"
        " sums[k].plain = widen(narrow<Storage>(sums[k].plain)); }",
        "layer_norm",
        "gradient of bias is wrong",
        dtype="bfloat16",
    ),
    "variance as mean square less squared mean": Fault(
        "standardise.cuh",
        "a.spread + b.spread + gap * step * large.count",
        "(a.spread + a.count * a.mean * a.mean) + (b.spread + b.count * b.mean * b.mean)"
        " - count * (large.mean + step) * (large.mean + step)",
        "group_norm",
        "output (y|variance) is wrong",
    ),
    "a vector that spans two channels gets one scale": Fault(
        "group_norm.cu",
        "if (position + count <= positions) return values;",
        "return values;",
        "group_norm",
        "output y is wrong",
    ),
    "Adam's tail runs one element too far": Fault(
        "tensor_list.cuh",
        "i < chunk.stop;",
        "i <= chunk.stop;",
        "adam",
        "memory outside the elements of input",
        writes_astray=True,
    ),
    "Adam's epsilon is under the root": Fault(
        "adam.cu",
        "(sqrt(v) + c.epsilon)",
        "sqrt(v + c.epsilon)",
        "adam",
        "output param is wrong",
    ),
    "a thread with finite gradients clears the flag": Fault(
        "unscale.cu",
        "if (!work.all_finite) *found_inf = true;",
        "*found_inf = !work.all_finite;",
        "check_finite_and_unscale",
        "output found_inf is wrong",
    ),
}


def first_failure(sources, op, dtype, effort):
    """The message for the first case that fails, among those that `check_op` makes. Empty if none does."""
    runtime = runtime_for(devices.device_named(PLACE))
    runtime.launches.clear()
    with mock.patch.object(runtime, "sources", sources):
        subject = kernel_subject(find_op(op), dtype, getattr(ops, op), arrays="impl", device=PLACE)
        (result,) = compare([CallCheck(subject, effort=effort)], shrinks=False)
    assert not result.left_out
    if result.failures:
        return f"case {result.cases}, {result.failures[0].message}"
    assert runtime.launches, f"{op} ran no kernel"
    return ""


def copy_of_sources(folder):
    return Path(shutil.copytree(KERNELS, folder / "kernels"))


@pytest.mark.parametrize("name", FAULTS)
def test_the_search_finds(name, tmp_path):
    fault, sources = FAULTS[name], copy_of_sources(tmp_path)
    text = (sources / fault.file).read_text("utf-8")
    assert text.count(fault.right) == 1, "the source has changed, and the fault must follow it"
    (sources / fault.file).write_text(text.replace(fault.right, fault.wrong), "utf-8")

    if fault.writes_astray:
        command = [sys.executable, "-X", "utf8", __file__, sources, *fault.search]
        failure = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    else:
        failure = first_failure(sources, *fault.search)
    print(failure)
    assert re.search(fault.symptom, failure), failure or "the fault survived"


@pytest.mark.parametrize("search", sorted({fault.search for fault in FAULTS.values()}), ids="-".join)
def test_the_unchanged_source_passes_the_same_search(search, tmp_path):
    assert first_failure(copy_of_sources(tmp_path), *search) == ""


if __name__ == "__main__":
    print(first_failure(Path(sys.argv[1]), *sys.argv[2:]))
