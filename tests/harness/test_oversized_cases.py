"""A saved case that claims more than the limit is refused before that much is allocated."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

from opproof.harness.api.replay import replay_file
from opproof.harness.checks.call import saved
from opproof.harness.core.errors import UsageError
from opproof.harness.core.seam import Buffer
from opproof.harness.engine import saved as archive
from opproof.harness.inputs.sample import Sample

SEQUENCE = Path(__file__).parents[1] / "formats" / "sequence-1.npz"


def npy_of(array):
    stream = io.BytesIO()
    npy.write_array(stream, np.asarray(array))
    return stream.getvalue()


def claiming(shape, descr="<f4"):
    stream = io.BytesIO()
    npy.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def edited(source=None, members=(), compression=zipfile.ZIP_DEFLATED, **fields):
    sample = Sample("float32", (Buffer.of(np.ones((2, 1), np.float32)),), {}, ((2, 1),))
    source = source or saved.save(
        saved.SavedCase("relu", sample, "", "impl:cpu", "impl", "strict", False), Path()
    )
    with np.load(source) as arrays:
        contents = {name: npy_of(array) for name, array in arrays.items()}
        contents["header"] = npy_of(json.dumps(json.loads(arrays["header"].item()) | fields))
    with zipfile.ZipFile("edited.npz", "w", compression) as file:
        for name, content in (contents | dict(members)).items():
            file.writestr(f"{name}.npy", content)
    return Path("edited.npz")


def assert_refused(path, said):
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=said) as caught:
            replay_file(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"members": {"inputs.0": claiming((2**40, 1))}}, "past the limit"),
        ({"members": {"inputs.0": claiming((2**29, 1))}}, "past the limit"),
        ({"members": {"inputs.0": claiming((2**27, 1))}}, "does not hold the 536,870,912 bytes"),
        ({"members": {"inputs.0": claiming((0, 2**40))}}, "past the limit"),
        ({"members": {"inputs.0": claiming((-1, 1))}}, "not a shape"),
        ({"members": {"inputs.0": claiming((2, 1))[:30]}}, "damaged"),
        ({"members": {"header": claiming((), "<U200000000")}}, "does not hold"),
        ({"members": {"header": npy_of("[" * 5000)}}, "damaged"),
        ({"compression": zipfile.ZIP_BZIP2}, "not compressed as NumPy does it"),
        ({"inputs": [{"dtype": "float32", "strides": [1, 2**70], "offset": 0}]}, "past the limit"),
        ({"inputs": [{"dtype": "float32", "strides": [1, 1], "offset": 2**40}]}, "past the limit"),
        ({"invalid": "anything", "output_shapes": [[2**20, 2**20]]}, "past the limit"),
        ({"tiling": [[0], 2**40, [0, 1]]}, "past the limit"),
        ({"tiling": [[0], 2**60, [0.5, 1]]}, "tiling does not fit"),
        ({"op": ["relu"]}, "its op is not text"),
        ({"op": "rellu"}, "did you mean relu"),
        ({"source": SEQUENCE, "members": {"0": claiming((2**40,))}}, "past the limit"),
        ({"source": SEQUENCE, "format": 2}, "has format 2"),
    ],
)
def test_a_false_claim_is_refused_by_name(edit, said):
    assert_refused(edited(**edit), said)


def test_a_small_compressed_file_that_holds_too_much_is_not_inflated(monkeypatch):
    monkeypatch.setattr(archive, "MOST_BYTES", 2**20)
    monkeypatch.setattr(archive, "_MOST_HEADER_BYTES", 2**20)
    path = edited(members={"inputs.0": npy_of(np.zeros((2**22, 1), np.float32))})
    assert path.stat().st_size < 2**15
    assert_refused(path, "its members take 16,777,344 bytes")


def test_a_sequence_that_names_one_member_over_and_over_is_stopped_at_the_limit(monkeypatch):
    monkeypatch.setattr(archive, "MOST_BYTES", 2**20)
    param = {"member": "0", "dtype": "float32", "strides": [1], "offset": 0}
    start = {"model": "sgd", "params": [param] * 100, "groups": [], "options": {}, "scaler": None}
    assert_refused(
        edited(SEQUENCE, {"0": npy_of(np.zeros(2**16, np.float32))}, start=start), "past the limit"
    )
