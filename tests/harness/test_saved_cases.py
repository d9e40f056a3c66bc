import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from plain_kernels import relu, relu_wrong_when_transposed

from opproof import impl
from opproof.harness import ConformanceError, check_op
from opproof.harness.api.replay import replay_file
from opproof.harness.checks.call import saved
from opproof.harness.core.catalogue import find_op
from opproof.harness.inputs.case import REFILLED, Space
from opproof.harness.inputs.sample import expand

FORMATS = Path(__file__).parents[1] / "formats"


def saved_case(name="sum", **choices):
    op = find_op(name)
    case = Space(op, "bfloat16", op.gradient_inputs).case(choices)
    return saved.SavedCase(name, expand(op, case), case.describe(), "impl:cpu", "impl", "strict", False)


@pytest.mark.parametrize(
    "case",
    [
        saved_case(
            **{"axis": (0, -1), "x.layout": "padded", "x.special": "NaN last", "cotangent.layout": "expanded"}
        ),
        saved_case(**{"x rank": 0, "x.layout": "offset"}),
        saved_case(**{"x[-1]": 0}),
        saved_case("group_norm", **{"scale.presence": False, "kernel.calls": REFILLED}),
        saved_case("adam_raw"),
        saved_case("abs", **{"x.layout": "scattered rows"}),
    ],
    ids=lambda case: case.op,
)
def test_a_case_comes_back_with_its_bits_layouts_and_attributes(case, tmp_path):
    path = saved.save(case, tmp_path)
    assert saved.load(path) == case
    assert replay_file(path).passed
    assert list(tmp_path.iterdir()) == [path]


def test_a_failure_replays_on_its_kernel_on_a_fix_and_on_another_place():
    with pytest.raises(ConformanceError) as caught:
        check_op("relu", relu_wrong_when_transposed, dtypes=["bfloat16"], effort="quick")
    failure = caught.value.report.failures[0]
    path = Path(failure.saved)
    again = replay_file(path, kernel=relu_wrong_when_transposed).failures[0]
    assert failure.message.startswith(again.message)
    assert replay_file(path, kernel=relu).passed
    assert replay_file(path, place="torch:cpu").passed
    with pytest.raises(ValueError, match="pass --kernel"):
        replay_file(path)


def test_a_saved_gradient_that_goes_unseen_is_neither_a_pass_nor_a_failure(tmp_path):
    def declining(cotangent, x):
        raise NotImplementedError("not yet")

    path = saved.save(replace(saved_case("relu"), place=None, arrays="numpy"), tmp_path)
    (result,) = replay_file(path, kernel=relu, vjp=declining).results
    assert (result.status, "backward declines" in result.doubt) == ("inconclusive", True)
    with pytest.raises(ValueError, match=r"checks a gradient.*--forward-only"):
        replay_file(path, kernel=relu)
    assert replay_file(path, kernel=relu, forward_only=True).passed
    assert replay_file(path, kernel=np.negative, forward_only=True).failures


def test_nor_is_saved_state(tmp_path):
    def only_the_parameter(*tensors, **attrs):
        copies = (t if t is None else impl.to_tensor(t.numpy().copy()) for t in tensors)
        return impl.ops.adam_raw(*copies, **attrs)[0]

    path = saved.save(replace(saved_case("adam_raw"), place=None), tmp_path)
    (result,) = replay_file(path, kernel=only_the_parameter).results
    assert (result.status, "neither returned nor stored" in result.doubt) == ("inconclusive", True)


def test_a_format_1_file_still_replays():
    path = FORMATS / "case-1.npz"
    assert "output y is wrong" in replay_file(path).failures[0].message
    assert replay_file(path, place="impl:cpu").passed


def test_a_failure_that_cannot_be_saved_is_still_reported():
    Path(".opproof").touch()
    with pytest.raises(ConformanceError, match="not saved"):
        check_op("relu", np.negative, dtypes=["float32"], effort="quick")


def test_an_op_name_cannot_steer_the_path(tmp_path):
    assert saved.save(replace(saved_case(), op="../up"), tmp_path / "cases").parent == tmp_path / "cases"


def rewritten(path, edit):
    with np.load(path) as original:
        arrays = dict(original)
    header = json.loads(arrays["header"].item())
    edit(header, arrays)
    np.savez(path, **{**arrays, "header": np.array(json.dumps(header))})


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda header, arrays: header.update(format=2), "has format 2, and this release reads format 1"),
        (lambda header, arrays: header.update(op="summ"), "did you mean sum"),
        (lambda header, arrays: header.update(wanted=[3]), "damaged"),
        (lambda header, arrays: header["attrs"].update(axis=9), "axis 9 is out of bounds"),
        (lambda header, arrays: header["inputs"][0].update(strides=[-1, 1, 1]), "damaged"),
        (lambda header, arrays: header["inputs"][0].update(strides=[2**40, 1, 1]), "past the limit"),
        (lambda header, arrays: header["inputs"][0].update(dtype="float64"), "damaged"),
        (lambda header, arrays: arrays.pop("inputs.0"), "damaged"),
        (lambda header, arrays: arrays.update({"cotangents.0": np.zeros((7, 7), np.uint16)}), "do not fit"),
        (lambda header, arrays: arrays.update({"inputs.0": np.array([{}])}), "allow_pickle=False"),
    ],
)
def test_a_damaged_or_later_file_is_refused_by_name(edit, said, tmp_path):
    path = saved.save(saved_case(), tmp_path)
    rewritten(path, edit)
    with pytest.raises(ValueError, match=said):
        replay_file(path)


def test_a_truncated_file_is_refused(tmp_path):
    path = saved.save(saved_case(), tmp_path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        replay_file(path)
