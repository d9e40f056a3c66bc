"""A failing sequence is saved, and replays on its own class, on another one and on a place."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from optimizers import PLANTED
from typer.testing import CliRunner

from opproof.harness import ConformanceError, check_optimizer, check_scaler
from opproof.harness.api.replay import replay_file
from opproof.harness.cli.commands import app
from opproof.harness.core.errors import UsageError

FORMAT_1 = Path(__file__).parents[1] / "formats" / "sequence-1.npz"
BUGS = {variant.name: variant.make for variant in PLANTED}
QUICK = {"dtypes": "float32", "effort": "quick"}


def first_failure(check, *arguments):
    with pytest.raises(ConformanceError) as caught:
        check(*arguments, **QUICK)
    return caught.value.report.failures[0]


def test_a_sequence_fails_again_on_its_class_and_passes_on_right_ones():
    bug = BUGS["adam_counts_without_a_gradient"]
    failure = first_failure(check_optimizer, "adam", bug)
    path = Path(failure.saved)
    again = replay_file(path, kernel=bug).failures[0]
    assert again.message == failure.message.rpartition("\n  rerun")[0]
    assert replay_file(path, kernel=torch.optim.Adam).passed
    assert replay_file(path, place="impl:cpu").passed
    with pytest.raises(UsageError, match=r"pass --kernel FILE\.py:CLASS"):
        replay_file(path)


def test_a_scalers_sequence_replays_too():
    bug = BUGS["scaler_grows_to_infinity"]
    path = Path(first_failure(check_scaler, bug).saved)
    assert "loss scale is wrong" in replay_file(path, kernel=bug).failures[0].message
    assert replay_file(path, place="impl:cpu").passed


def test_the_rerun_line_works_as_it_is_printed(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Hasty(torch.optim.SGD):\n"
        "    def step(self):\n"
        "        super().step()\n"
        "        super().step()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    failure = first_failure(check_optimizer, "sgd", __import__("mine").Hasty)
    done = CliRunner().invoke(app, shlex.split(failure.message.rpartition("rerun: opproof ")[2]))
    assert done.exit_code == 1
    assert "a parameter is wrong" in done.output


def test_format_1_still_opens():
    assert replay_file(FORMAT_1, place="impl:cpu").results[0].calls == 2
    assert "changed in a step that overflowed" in replay_file(FORMAT_1).failures[0].message


def edited(change):
    with np.load(FORMAT_1) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].item())
    change(header, arrays)
    np.savez("edited.npz", **arrays | {"header": np.array(json.dumps(header))})
    return Path("edited.npz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, arrays: header.update(format=2), "it has format 2"),
        (lambda header, arrays: header.pop("calls"), "is damaged"),
        (lambda header, arrays: header["calls"][1].update(verb="explode"), "do not fit its parameters"),
        (lambda header, arrays: arrays.update({"1": np.ones(9, np.float32)}), "do not fit its parameters"),
        (lambda header, arrays: header["start"].update(model="tiger"), "unknown optimizer 'tiger'"),
        (lambda header, arrays: header["start"]["groups"][0]["hyper"].pop("lr"), "is damaged"),
        (lambda header, arrays: header["start"]["scaler"].pop("incr_ratio"), "is damaged"),
    ],
)
def test_a_damaged_or_later_file_is_refused(change, cause):
    with pytest.raises(UsageError, match=cause):
        replay_file(edited(change), place="impl:cpu")
