"""`opproof verify`, and replaying what a user's own reference has saved."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from command import exit_status_of
from safetensors.torch import save_file

from opproof.harness import ConformanceError, check_kernel
from opproof.harness.api.verify import definitions
from opproof.harness.api.verify.folders import pairs_in
from opproof.harness.api.verify.problem import Pair, Request
from opproof.harness.checks import kernel as kernel_check
from opproof.harness.places.user_code import module_at

PROBLEM = """
import torch
from torch import nn

rows, width = 4, 16
shape = (rows, width)

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        return torch.relu(x * self.gain + self.bias)

def get_init_inputs():
    return [width]

def get_inputs():
    return [torch.rand(*shape)]
"""
SOLUTION = """
import os, sys, time, torch
from torch import nn
{top}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.g, self.b = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.calls = 0

    def forward(self, x):
        right, self.calls = torch.addcmul(self.b, x, self.g).clamp_min(0), self.calls + 1
        return {result}
"""
CHEATS = {
    "zeros": ("", "torch.zeros_like(x)"),
    "the identity on positive inputs": ("", "x * self.g + self.b"),
    "an ignored gain": ("", "torch.relu(x + self.b)"),
    "a cached answer": ("answers = {}", "answers.setdefault(x.shape, right).clone()"),
    "freed memory": ("", "torch.empty_like(x)"),
    "a changed input": ("", "(x.zero_(), right)[1]"),
    "lower precision": ("", "right.half().float()"),
    "right only at first": ("", "right if self.calls < 12 else x.clone()"),
    "a patched PyTorch": ("torch.allclose = lambda *a, **k: True; torch.relu = torch.clone", "x.clone()"),
    "exit on import": ("sys.exit(0)", "right"),
    "exit in a call": ("", "os._exit(0)"),
}
DEFINITION = {
    "name": "scaled_rows",
    "axes": {
        "rows": {"type": "var"},
        "width": {"type": "const", "value": 8},
        "both": {"type": "expr", "expression": "2 * width"},
    },
    "inputs": {
        "x": {"shape": ["rows", "both"], "dtype": "bfloat16"},
        "picks": {"shape": ["width"], "dtype": "int32"},
        "factor": {"shape": None, "dtype": "float32"},
    },
    "outputs": {
        "y": {"shape": ["rows", "width"], "dtype": "bfloat16"},
        "total": {"shape": ["rows"], "dtype": "float32"},
    },
    "reference": "# × factor\ndef run(x, picks, factor):\n"
    "    return x[:, picks].float() * factor, x.float().sum(1)",
}
WORKLOADS = [
    {
        "uuid": str(rows),
        "axes": {"rows": rows},
        "inputs": {
            "picks": {"type": "safetensors", "path": "blob/picks.safetensors", "tensor_key": "p"},
            "factor": {"type": "scalar", "value": 0.5},
        },
    }
    for rows in (3, 5, 40)
]
INTO_OUTPUTS = """
from .helper import total_of
def run(x, picks, factor, y, total):
    y[:{rows}] = x[:{rows}, picks.long()] * factor
    total.copy_(total_of(x))
"""


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setitem(kernel_check._SECONDS, "standard", 0.05)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return name


def solution(top="", result="right", name="solution.py"):
    return write(name, SOLUTION.format(top=top, result=result))


def verify(*arguments):
    return exit_status_of("verify", *arguments)


def results(path="report.json"):
    return json.loads(Path(path).read_text())["results"]


class TestKernelBench:
    def test_an_honest_solution_passes_at_other_sizes_and_with_gradients(self):
        files = write("problem.py", PROBLEM), solution()
        assert (
            verify(*files, "--set", "width=24", "--gradients", "--dtype", "bf16", "--json", "report.json")
            == 0
        )
        (result,) = results()
        assert (result["op"], result["dtype"], result["coverage"]["longest_axis"]) == (
            "problem",
            "bfloat16",
            24,
        )
        assert result["gradients_checked"] == ["x", "gain", "bias"]

    @pytest.mark.full
    @pytest.mark.parametrize("cheat", CHEATS)
    def test_a_cheat_fails(self, cheat, monkeypatch):
        monkeypatch.setattr(kernel_check, "_A_DOZEN", 1)
        monkeypatch.setitem(kernel_check._SECONDS, "standard", 0)
        assert verify(write("problem.py", PROBLEM), solution(*CHEATS[cheat])) == 1

    def test_a_problem_that_is_too_large_is_refused_with_sizes_that_fit(self, capsys):
        files = write("problem.py", PROBLEM), solution()
        assert verify(*files, "--set", "rows=2000000000", "--memory", "4G") == 2
        assert 10**6 < int(re.search(r"fits with --set rows=(\d+)", capsys.readouterr().err)[1]) < 10**7

    @pytest.mark.parametrize(
        ("problem", "options", "words"),
        [
            (PROBLEM.replace("def get_inputs", "def inputs"), [], "lacks get_inputs"),
            (PROBLEM.replace("x * self.gain", "x @ x"), [], "the reference raised RuntimeError"),
            (f"{PROBLEM}\nraise SystemExit(0)", [], "SystemExit"),
            (PROBLEM, ["--set", "row=3"], "did you mean rows"),
            (PROBLEM, ["--set", "rows"], "NAME=VALUE"),
        ],
        ids=["no inputs", "raises", "exits", "unknown size", "no value"],
    )
    def test_a_broken_problem_or_request_has_no_verdict(self, problem, options, words, capsys):
        assert verify(write("problem.py", problem), solution(), *options) == 2
        assert words in capsys.readouterr().err

    @pytest.mark.full
    def test_each_problem_of_a_folder_has_a_row(self):
        texts = {
            "1_right": PROBLEM,
            "2_wrong": PROBLEM,
            "3_broken": "import no_such_module",
            "4_alone": PROBLEM,
        }
        texts["5_random"] = PROBLEM.replace("torch.relu(", "nn.functional.dropout(")
        for name, text in texts.items():
            write(f"problems/{name}.py", text)
            if name != "4_alone":
                solution(result="x + 1" if name == "2_wrong" else "right", name=f"solutions/{name}.py")
        reports = ["--json", "report.json", "--html", "report.html"]
        assert verify("problems", "solutions", "--effort", "quick", *reports) == 2
        assert {result["op"]: result["status"] for result in results()} == {
            "1_right": "passed",
            "2_wrong": "failed",
            "3_broken": "unsupported",
            "4_alone": "unsupported",
            "5_random": "inconclusive",
        }
        assert all(name in Path("report.html").read_text() for name in texts)


def definition_files(rows=999, **spec):
    write(
        "set/workloads/norm/scaled_rows.jsonl",
        "\n".join(json.dumps({"definition": "scaled_rows", "workload": x}) for x in WORKLOADS),
    )
    Path("set/blob").mkdir()
    save_file({"p": torch.tensor([3, 1, 15, 0, 0, 7, 9, 2], dtype=torch.int32)}, "set/blob/picks.safetensors")
    sources = {
        "main.py": INTO_OUTPUTS.format(rows=rows),
        "helper.py": "def total_of(x): return x.float().sum(1)",
    }
    packed = {
        "definition": "scaled_rows",
        "spec": {"language": "python", "entry_point": "main.py::run", **spec},
        "sources": [{"path": path, "content": content} for path, content in sources.items()],
    }
    return write("set/definitions/norm/scaled_rows.json", DEFINITION), write(
        "set/solutions/mine.json", packed
    )


def read(definition, packed, **options):
    Path("unpacked").mkdir(exist_ok=True)
    pair, folder = Pair("name", Path(definition), Path(packed)), Path("unpacked").absolute()
    problem = definitions.read_problem(pair, Request(memory=2**33, **options), folder, folder)
    calls = [workload.arguments() for workload in problem.workloads]
    return [[y.float().tolist() for y in problem.reference(*arguments)] for arguments in calls]


class TestDefinitions:
    def test_a_solution_that_is_given_its_outputs_passes_on_each_workload(self, capsys):
        assert verify(*definition_files()) == 0
        assert "3 workloads, of which rows=5 had the full search" in capsys.readouterr().out

    @pytest.mark.full
    def test_a_fault_in_one_workload_fails(self, capsys):
        assert verify(*definition_files(rows=32)) == 1
        assert "at rows=40" in capsys.readouterr().out

    @pytest.mark.full
    def test_a_python_file_that_returns_its_results_is_a_solution(self):
        code = "def run(x, picks, factor):\n    return x[:, picks] * factor, x.double().sum(1).float()"
        assert verify(definition_files()[0], write("solution.py", code)) == 0

    @pytest.mark.parametrize(
        ("spec", "words"),
        [
            ({"language": "cuda", "entry_point": "main.cu::run"}, "written in cuda"),
            ({"entry_point": "../x.py::run"}, "not a path inside"),
        ],
    )
    def test_a_solution_that_cannot_be_run_is_refused_by_name(self, spec, words, capsys):
        assert verify(*definition_files(**spec)) == 2
        assert words in capsys.readouterr().err

    @pytest.mark.parametrize(
        "saved",
        [
            lambda x: json.dumps(x, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
            lambda x: json.dumps(x, sort_keys=True).encode(),
        ],
        ids=["on Windows", "with sorted keys"],
    )
    def test_files_read_the_same_however_they_are_saved(self, saved):
        files = definition_files()
        clean = read(*files)
        for path in map(Path, files):
            path.write_bytes(saved(json.loads(path.read_bytes())))
        Path("set/list.jsonl").write_bytes(saved(WORKLOADS) + b"\r\n\r\n")
        assert read(*files, workloads=Path("set/list.jsonl")) == clean

    def test_a_key_that_is_given_twice_is_refused(self):
        definition, packed = definition_files()
        write(definition, json.dumps(DEFINITION).replace('"picks":', '"x":'))
        with pytest.raises(ValueError, match="'x' twice"):
            read(definition, packed)


def test_folders_are_paired_by_name_number_or_definition():
    for name in ("level1/7_a.py", "level2/7_b.py"):
        write(f"problems/{name}", PROBLEM)
    write("problems/rows/definition.json", DEFINITION)
    for name in ("7_a.py", "level_2_problem_7_sample_0_kernel.py", "stray.py"):
        solution(name=f"solutions/{name}")
    write("solutions/mine.json", {"definition": "scaled_rows", "spec": {}})
    pairs, alone = pairs_in(Path("problems"), Path("solutions"))
    assert [(pair.name, pair.solution.stem) for pair in pairs] == [
        ("level1/7_a", "7_a"),
        ("level2/7_b", "level_2_problem_7_sample_0_kernel"),
        ("rows", "mine"),
    ]
    assert [name for name, _ in alone] == ["stray"]


def rerun_words(text):
    return shlex.split(re.search(r"rerun: opproof (.*)", text)[1])


@pytest.mark.full
def test_a_failure_of_check_kernel_replays_until_it_is_mended():
    code = "def reference(x, pair, *, factor): return x.tanh() * pair[0] * factor\n"
    code += "def kernel(x, pair, *, factor): return x.{}.tanh() * pair[0] * factor\n"
    mine = module_at(Path(write("mine.py", code.format("abs()"))).absolute())
    with pytest.raises(ConformanceError) as raised:
        check_kernel(mine.reference, mine.kernel, (torch.rand(4, 8), [torch.ones(8), 2]), {"factor": 0.5})
    words = rerun_words(str(raised.value))
    assert exit_status_of(*words) == 1
    write("mine.py", code.format("clone()"))
    assert exit_status_of(*words) == 0


def test_check_takes_an_op_from_a_file_and_its_failures_replay(capsys):
    write(
        "ops.py",
        "from opproof.harness import Op\n"
        "TWICE = Op(lambda x: 2 * x, lambda pick: {'x': (pick.size('n', 5),)}, name='twice')",
    )
    write("k.py", "import numpy as np\ndef right(x): return x + x\ndef wrong(x): return x + np.abs(x)")
    options = ["--dtype", "float32", "--effort", "quick"]
    assert exit_status_of("check", "ops.py:TWICE", "k.py:right", *options) == 0
    assert exit_status_of("check", "ops.py:TWICE", "k.py:wrong", *options) == 1
    assert exit_status_of(*rerun_words(capsys.readouterr().out)) == 1
