"""The check of `opproof verify` on KernelBench's problems, beside KernelBench's own rule.

Each problem's sizes are halved until a case is cheap. Its solutions are its own model, and that model with
each output made 1% too large. KernelBench's rule is `allclose` at 1e-4, on five draws of the inputs.
The solutions run in this process, which saves the start of a worker for each, and no failure is shrunk.
"""

import argparse
import json
import math
import os
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from types import ModuleType

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import torch

from opproof.harness.api.verify.kernelbench import measured, sizes_of
from opproof.harness.api.verify.sizing import Sizes, reduced
from opproof.harness.checks.kernel.building import Options, kernel_check
from opproof.harness.checks.kernel.example import example_call
from opproof.harness.core.result import Report
from opproof.harness.engine.search import compare
from opproof.harness.places.user_code import SEED, module_at

SOLUTIONS = {"its own model": 1.0, "1% too large": 1.01}
MOST_WORK, PRODUCTS_AN_ELEMENT, TRIALS = 1e6, 50, 5  # the first in elements
# A smaller image leaves the last norms of a deep network a few values to each channel.
SMALLEST_IMAGE, STEPS_OF_A_LOOP = 96, 8


def work(path: Path, start: Sizes, changes: Sizes) -> float:
    input_bytes, survey = measured(path, {**start, **changes})
    sides = [size for name, size in changes.items() if name in ("height", "width")]
    if survey.reductions > 40 and min(sides, default=SMALLEST_IMAGE) < SMALLEST_IMAGE:
        return math.inf
    return input_bytes / 2 + sum(survey.elements) + survey.products / PRODUCTS_AN_ELEMENT


def sizes_for(path: Path) -> Sizes:
    survey = measured(path, {}).survey
    is_a_loop = survey.calls == survey.most_calls
    start = {name: STEPS_OF_A_LOOP for name in sizes_of(path, {}) if is_a_loop and name.startswith("seq")}
    changes, least = reduced(sizes_of(path, start), partial(work, path, start), MOST_WORK)
    # A whole network with its sizes written into it gets one image.
    return start | changes | ({"batch_size": 1} if least > 100 * MOST_WORK else {})


def passes_allclose(problem: ModuleType, models: list[torch.nn.Module]) -> bool:
    with torch.no_grad():
        trials = (problem.get_inputs() for _ in range(TRIALS))
        results = ([model(*inputs) for model in models] for inputs in trials)
        return all(torch.allclose(*pair, atol=1e-4, rtol=1e-4) for pair in results)


def verdicts(problem: ModuleType, factor: float, effort: str) -> dict[str, object]:
    models = []
    for _ in range(2):
        torch.manual_seed(SEED)
        models.append(problem.Model(*problem.get_init_inputs()))
    models[1].register_forward_hook(lambda module, inputs, y: y * factor if y.is_floating_point() else y)
    try:
        example = example_call(models[0], problem.get_inputs(), None)
        check = kernel_check(*models, example, None, Options(layouts=False, effort=effort))
        (result,) = compare([check], shrinks=False)
    except (ValueError, MemoryError) as error:
        return {"opproof": "refused", "why": str(error), "allclose": passes_allclose(problem, models)}
    why = str(Report((result,)))
    return {"opproof": result.status, "why": why, "allclose": passes_allclose(problem, models)}


def row(path: Path, effort: str) -> dict[str, object]:
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
        problem = module_at(path, sizes := sizes_for(path))
        found = {name: verdicts(problem, factor, effort) for name, factor in SOLUTIONS.items()}
    name, seconds = f"{path.parent.name}/{path.stem}", round(time.process_time() - began, 1)
    return {"problem": name, "sizes": sizes, **found, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that holds level1, level2 and level3")
    parser.add_argument("--only", default="level[123]/*", help="a pattern, as in level2/8*")
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=Path, help="keep each problem's row here, and go on from those in it")
    options = parser.parse_args()
    rows = (
        list(map(json.loads, options.rows.read_text().splitlines()))
        if options.rows and options.rows.exists()
        else []
    )
    done = {each["problem"] for each in rows}
    paths = [
        x
        for x in sorted(options.folder.absolute().glob(f"{options.only}.py"))
        if f"{x.parent.name}/{x.stem}" not in done
    ]
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for each in pool.map(partial(row, effort=options.effort), paths):
            rows.append(each)
            if options.rows:
                with options.rows.open("a") as file:
                    print(json.dumps(each), file=file)
    for each in rows:
        for name, factor in SOLUTIONS.items():
            if (each[name]["opproof"] == "passed") != (factor == 1):
                print(f"{each['problem']}, {name}: {each[name]['opproof']}: {each[name]['why']}")
    print(f"| of {len(rows)} | passed | failed | inconclusive | refused | passed by KernelBench's rule |")
    print("|---|---|---|---|---|---|")
    for name in SOLUTIONS:
        counts = Counter(each[name]["opproof"] for each in rows)
        cells = (
            counts["passed"],
            counts["failed"] + counts["crashed"],
            counts["inconclusive"],
            counts["refused"],
        )
        print(f"| {name} | {' | '.join(map(str, cells))} | {sum(each[name]['allclose'] for each in rows)} |")


if __name__ == "__main__":
    main()
