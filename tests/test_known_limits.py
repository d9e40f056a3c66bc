"""The script that sets the limits of the bundled known failures, on a place with planted faults."""

import tomllib

import known_limits
import numpy as np
import pytest

from opproof.harness.backends.numpy import NumpyBackend
from opproof.harness.core.result import Report
from opproof.harness.places import lookup

ENTRY = '\n[[known]]\nop = "relu"\ndtypes = "float32"\nreason = "r"\nfails = "output y"\n{}when = "{}"\n'


@pytest.fixture
def limits_of(monkeypatch, tmp_path):
    monkeypatch.setattr(known_limits, "FOLDER", tmp_path)
    monkeypatch.setattr(known_limits, "EFFORT", "quick")

    def run(kernel, *entries, again=False):
        members = {"places": ("cpu",), "in_process": ("cpu",), "kernels": lambda self: {"relu": kernel}}
        monkeypatch.setitem(lookup.backend_classes(), "planted", type("planted", (NumpyBackend,), members))
        lookup.open_place.cache_clear()
        path, report = tmp_path / "planted-1.toml", tmp_path / "report.json"
        path.write_text("format = 1\n" + "".join(ENTRY.format(*entry) for entry in entries))
        report.write_text(Report(()).to_json())
        known_limits.measure("planted:cpu", report, again=again)
        known_limits.write([report], again=again)
        keys = ("got", "expected", "at_most", "times_slack", "off_by")
        tables = tomllib.loads(path.read_text())["known"]
        return [{key: str(table[key]) for key in keys if key in table} for table in tables]

    yield run
    lookup.open_place.cache_clear()


def two_faults(x):
    y = np.fmax(x, 0) + np.float32(0.002) * ((x > 1) & (x < 2))
    return np.asarray(y + (x == 0) * np.float32(x.ndim == 3))


def test_each_entry_is_limited_by_its_own_fault_alone(limits_of):
    entries = [
        ("off_by = inf\n", "always"),
        ("", "x.ndim < 0"),
        ("", "x.has_nan or x.ndim == 3"),
    ]
    slight, unmet, gross = limits_of(two_faults, *entries)
    assert float(slight.pop("off_by")) in (0.008, 0.009)
    assert (slight, unmet, gross) == ({}, {}, {"got": "finite"})


def test_a_lost_nan_is_all_that_its_entry_covers(limits_of):
    assert limits_of(lambda x: np.fmax(x, 0), ("", "x.has_nan")) == [{"expected": "nan"}]


def test_a_bound_is_measured_anew_only_on_request(limits_of):
    def slightly_low(x):
        return np.maximum(x, 0) * np.where(x > 1, np.float32(1 - 1e-5), np.float32(1))

    assert limits_of(slightly_low, ("at_most = 2\n", "always")) == [{"at_most": "2"}]
    (limits,) = limits_of(slightly_low, ("at_most = 2\n", "always"), again=True)
    # An error of 1e-5 is 84 to 168 ulps, of which a half to two are allowed.
    assert 4 * 42 <= int(limits["at_most"]) <= 2000
