"""`check_model` on pretrained models: verdicts, planted faults, time and memory. It needs `transformers`.

python benchmarks/models.py [verdicts|faults|time|memory] [MODEL...]
"""

import copy
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

# In place of this folder, whose kernels.py transformers would take for a package of its own.
sys.path[0] = str(Path(__file__).resolve().parents[1] / "tests" / "kernels")
import torch
import transformers
from model_faults import Planted, Recorded, one_row, scaled

from opproof.harness import ConformanceError, InconclusiveError, check_model

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "bert": "google-bert/bert-base-uncased",
    "vit": "google/vit-base-patch16-224",
    "resnet": "microsoft/resnet-50",
}
TEXT = "A port to a new device gives a slightly different loss, and nobody can say which op is to blame. "
SLIGHT = {torch.float32: 1.001, torch.bfloat16: 1.02}


def loaded(name, dtype, tokens=64):
    """The model, and its keywords."""
    kind = transformers.AutoModelForCausalLM if name == "distilgpt2" else transformers.AutoModel
    model = kind.from_pretrained(MODELS[name]).to(dtype).eval()
    if name in ("vit", "resnet"):
        coarse = torch.randn(1, 3, 28, 28, generator=torch.Generator().manual_seed(0))
        image = torch.nn.functional.interpolate(coarse, size=224, mode="bilinear")
        return model, {"pixel_values": image.to(dtype)}
    words = transformers.AutoTokenizer.from_pretrained(MODELS[name])(TEXT * tokens).input_ids
    ids = torch.tensor([words[:tokens]])
    return model, {"input_ids": ids} | ({"labels": ids, "use_cache": False} if name == "distilgpt2" else {})


def checked(model, kwargs, gradients=True):
    try:
        return check_model(model, (), kwargs, gradients=gradients)
    except (ConformanceError, InconclusiveError) as error:
        return error.report


def verdicts(name, dtype):
    model, kwargs = loaded(name, dtype)
    start = time.perf_counter()
    print(checked(model, kwargs), f"\n  {time.perf_counter() - start:.0f} s", flush=True)


def faults(name, dtype):
    """Ten at once, each in its own op. Each call is judged on what it got, so none can hide another."""
    model, kwargs = loaded(name, dtype)
    with Recorded(model) as recorded:
        right = model(**kwargs)
        right[0].sum().backward()
    model.zero_grad()
    changes = [scaled(SLIGHT[dtype]), one_row(1.1)]
    plan = [(*site, changes[i % 3 == 2]) for i, site in enumerate(recorded.one_of_each_op()[:10])]
    with Planted(model, *plan):
        report = checked(model, kwargs)
    headlines = [failure.message.partition("\n")[0] for failure in report.failures]
    wanted = [f"in {op}, {direction}, of module {path}," for op, path, direction, _ in plan]
    blamed = [words for words in wanted if any(words in headline for headline in headlines)]
    others = sum(module.failed for module in report.results[0].modules) - len(blamed)
    seen = sum(_differs(model, kwargs, right, fault) for fault in plan if fault[2] == "forward")
    backward = sum(fault[2] == "backward" for fault in plan)
    print(
        f"{name} {dtype}: {len(blamed)} of {len(plan)} blamed ({backward} in backward), "
        f"{others} other calls; the final outputs show {seen}",
        *(f"missed: {words}" for words in wanted if words not in blamed),
        flush=True,
    )


@torch.no_grad()
def _differs(model, kwargs, right, fault):
    """By the fixed thresholds that such comparisons use."""
    with Planted(model, fault):
        got = model(**kwargs)
    limit = 1e-3 if model.dtype == torch.float32 else 5e-2
    return not all(torch.allclose(got[key], right[key], limit, limit) for key in right)


def speed(name, dtype):
    model, kwargs = loaded(name, dtype, tokens=256)
    wide = copy.deepcopy(model).double()
    widened = {key: x.double() if key == "pixel_values" else x for key, x in kwargs.items()}
    for gradients in (False, True):

        def plain(gradients=gradients):
            y = wide(**widened)[0]
            return gradients and y.sum().backward()

        peer = min(timeit.repeat(plain, number=1, repeat=2))
        ours = timeit.timeit(lambda gradients=gradients: checked(model, kwargs, gradients), number=1)
        print(
            f"{name} {dtype}, gradients={gradients}: {ours:.1f} s, {ours / peer:.1f} times float64's",
            flush=True,
        )


_PEAK = """
import resource, torch
from opproof.harness import check_model
layers = [torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True) for _ in range({depth})]
model, x = torch.nn.Sequential(*layers), torch.randn(4, 128, 256)
{run}
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def memory():
    runs = ("check_model(model, (x,), gradients=True)", "model(x).sum().backward()")
    for depth in (2, 8, 32):
        ours, own = (
            float(subprocess.check_output([sys.executable, "-c", _PEAK.format(depth=depth, run=run)]))
            for run in runs
        )
        print(f"{depth} layers: {own:.0f} MB on its own, and {ours - own:.0f} MB more", flush=True)


def main():
    part, *names = sys.argv[1:] or ["verdicts"]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # for the saved cases
        if part == "memory":
            return memory()
        for name in names or MODELS:
            for dtype in [torch.float32] if part == "time" else SLIGHT:
                {"verdicts": verdicts, "faults": faults, "time": speed}[part](name, dtype)


if __name__ == "__main__":
    main()
