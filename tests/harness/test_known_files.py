"""Reading lists of known failures, and what their conditions say of given arrays."""

import re
from pathlib import Path

import numpy as np
import pytest
from quick_places import load_known

from opproof.harness.checks.call import call_facts
from opproof.harness.core import files
from opproof.harness.core.catalogue import catalogue, find_op, suite_names
from opproof.harness.core.errors import UsageError
from opproof.harness.core.seam import Buffer
from opproof.harness.inputs.sample import given_sample
from opproof.harness.known import entry as reading
from opproof.harness.known import lists
from opproof.harness.known.facts import checkable_names

ROOT = Path(__file__).parents[2]
SAMPLE = (ROOT / "tests/formats/known-1.toml").read_text(encoding="utf-8")


def entries(content):
    Path("list.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_known([Path("list.toml")], bundled=False).entries


def entry(when, op="group_norm"):
    return entries(
        f"format = 1\n[[known]]\nop = '{op}'\nreason = 'r'\nfails = 'output'\nwhen = '''{when} '''"
    )[0]


def facts(op, *arrays, **attrs):
    buffers = [None if array is None else Buffer.of(array) for array in arrays]
    return call_facts(find_op(op), given_sample(find_op(op), buffers, attrs))


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


@pytest.mark.parametrize(
    "retyped",
    [
        SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        SAMPLE.upper(),
        SAMPLE.replace("at_most", "at-most").replace("expected Tensor", "expected\xa0Tensor"),
        SAMPLE.replace('"float16"', '"half"').replace("float32", "FP32").replace("bfloat16", "bf16"),
    ],
    ids=[
        "as stored",
        "CRLF",
        "byte-order mark",
        "upper case",
        "dash and no-break space",
        "other dtype names",
    ],
)
def test_the_first_format_reads_the_same_however_it_is_typed(retyped):
    norm, attention, momentum, autocast = entries(retyped)
    assert (norm.ops, norm.places) == (("group_norm", "instance_norm"), ("torch:cpu",))
    assert (norm.dtypes, norm.fault) == (("float32", "float16"), "one-pass-variance")
    assert norm.limits.bounds == {"at_most": 1e6}
    assert [str(fails) for fails in norm.fails] == ["output y", "gradient x"]
    assert momentum.message.lower() == "expected tensor"
    x = 1000 + np.arange(24.0).reshape(2, 3, 2, 2)
    assert norm.is_met_by(facts("instance_norm", channels_last(x), data_layout="NCHW"))
    assert not norm.is_met_by(facts("instance_norm", x, data_layout="NCHW"))
    assert attention.is_met_by({"invalid": "keys and values that differ in number"})
    for dtype, is_met in (("float32", True), ("bfloat16", False)):
        param = facts("exp", np.ones(1))["x"]
        param.dtype = dtype
        assert momentum.is_met_by({"step": 1, "missed": 2, "param": param}) == is_met
    assert autocast.when.is_always


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("format = 1", "format = 2", "list.toml: it has format 2, and this opproof reads format 1"),
        ("format = 1", "", "must begin with format = 1"),
        ("format = 1", "format = true", "whole number"),
        ("[[known]]", "[[knwon]]", "unknown key 'knwon'; did you mean known?"),
        ("dtypes =", "dtype =", "entry 1: unknown key 'dtype'; did you mean dtypes?"),
        ("at_most = 1e6", "at_most = 1e6\nAT_MOST = 2", "at_most is given twice"),
        ("at_most = 1e6", "at_most = nan", "a number above 1"),
        ("at_most = 1e6", "got = 'large'", "entry 1: got must be a number, nan, inf"),
        ("at_most = 1e6", "got = '2 to 1'", "got must be"),
        ("at_most = 1e6", "expected = true", "expected must be"),
        ("at_most = 1e6", "expected = []", "expected must be"),
        ("at_most = 1e6", "at_most = ", "not valid TOML"),
        ('"attention"', '"atention"', "entry 2: unknown op 'atention'; did you mean attention"),
        ('"attention"', "[]", "op must be a name or a list of names"),
        ("torch:cpu", "troch:cpu", "did you mean torch:cpu"),
        ("float32", "flaot32", "did you mean float32"),
        ("output y", "ouptut y", "did you mean output?"),
        ("gradient x", "gradient scael", "did you mean scale?"),
        ("error TypeError", "error", "name the exception"),
        ('when = "always"', "", "entry 4: it needs when"),
        ('"always"', '"True"', 'write when = "always"'),
        ('"always"', '"refilled or 1 < 2"', "'1 < 2' does not depend on the case"),
        ("x.mean_over_spread", "x.mean_over_sprad", "did you mean mean_over_spread"),
        ("x.mean_over_spread", "groups", "unknown name for instance_norm 'groups'"),
        ("x.mean_over_spread", "epsilon.size", "unknown array of group_norm 'epsilon'"),
        ("x.mean_over_spread", "along(x)", "missing a required argument: 'axis'"),
        ("x.mean_over_spread", "x.__class__", "unknown fact of an array"),
        ("x.mean_over_spread", "open(x)", "unknown function 'open'"),
        ("x.mean_over_spread", "len([i for i in x.shape])", "cannot use ListComp"),
        ("x.mean_over_spread", "-" * 500 + "x.size", "nested too deeply"),
        ("x.mean_over_spread", "x.size" + " " * 2000, "may have 2,000"),
        ("> 10", "=> 10", "cannot read the condition"),
        ("channels-last", "channels_last", "did you mean channels-last"),
        ("NCHW", "NCWH", "did you mean nchw"),
        ("that differ in number'", "differ'", "did you mean keys and values that differ in number?"),
        ("missed", "mised", "did you mean missed"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(right, wrong, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        entries(SAMPLE.replace(right, wrong, 1))


def test_a_file_that_cannot_be_read_is_named():
    with pytest.raises(UsageError, match=r"absent\.toml: cannot read it: No such file"):
        load_known([Path("absent.toml")], bundled=False)
    with pytest.raises(UsageError, match="not UTF-8"):
        entries(SAMPLE.encode("utf-16"))
    with pytest.raises(UsageError, match="may take 4 MiB"):
        entries(SAMPLE + "#" * files.MOST_BYTES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b." * 9000 + "b = 1", "may have 32 parts"),
        ("[" + "'b' . " * 9000 + "b]", "may have 32 parts"),
        ('t = {u = """\\"""#""", ' + '"b".' * 9000 + "b = 1}", "may have 32 parts"),
        ("t = ['''a'''', {" + "b." * 9000 + "b = 1}]", "may have 32 parts"),
        ("".join(f"[t{i}.b.b.b]\n" for i in range(30_000)), "100,000 tables"),
        ("t = " + "[" * 9000 + "]" * 9000, "not valid TOML"),
        ("t = " + "{b = " * 9000 + "1" + "}" * 9000, "not valid TOML"),
        ("got = 0x" + "f" * 9000, "1,000 characters"),
    ],
    ids=lambda text: text[:12],
)
def test_a_file_that_would_be_costly_to_parse_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        entries(f"{SAMPLE}\n{text}")


@pytest.mark.parametrize("quotes", ['"', "'", '"""', "'''"])
def test_dots_in_strings_and_comments_are_no_key(quotes):
    dots = "a." * 2000
    text = SAMPLE.replace('"A late parameter has no buffer."', f"{quotes}{dots}{quotes} # it's {dots}")
    assert entries(text)[2].reason == dots


@pytest.mark.parametrize(
    ("when", "is_met"),
    [
        ("x.shape == (1, 2, 4) and x.shape[1:] == [2, 4] and x.size == 2**3 and x.ndim % 2", True),
        ("x.layout == 'transposed' and x.layout == 'channels-last' and not x.contiguous", True),
        ("x.layout in ('contiguous', 'strided') or x.has_gaps or x.needs_gradient or cotangent", False),
        ("x.has_nan and x.has_inf and x.has_negative_inf and x.has_zero", True),
        ("x.min == -2 and x.max == 103 == x.max_abs and x.min_abs == 2 and x.most_repeats == 2", True),
        ("50.99 < mean_over_spread(x, -1, (groups, -1)) / 2 < 51.01 and x.mean_over_spread < 2", True),
        ("along(x, (0, -1)) == 4 and along(x, None) == 8", True),
        ("not scale and bias and bias.layout == 'strided' and bias.has_gaps and bias.spread == 1", True),
        (
            "scale.layout != 'contiguous' or scale.size >= 0 or x.shape[3] >= 0 or 1 / (groups - 2) != 0",
            False,
        ),
        ("scale.has_nan or x.has_nan", True),
    ],
)
def test_what_a_condition_says_of_a_call(when, is_met):
    x = channels_last(np.array([[[np.nan, -np.inf, 0, -2], [101, 103, 101, 103]]]))
    call = facts("group_norm", x, None, np.arange(4.0)[::2], groups=2, epsilon=1e-5, data_layout="NCHW")
    assert entry(when).is_met_by(call) == is_met


def test_a_condition_without_sense_is_an_error_and_not_false():
    with pytest.raises(UsageError, match="entry 1: cannot evaluate"):
        entry("x.shape > 3", "exp").is_met_by(facts("exp", np.ones(2)))


def test_every_op_and_suite_can_be_listed():
    assert checkable_names() == [*catalogue(), *suite_names()]


def test_the_bundled_lists_and_the_manual_s_example_load():
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/known-failures.md").read_text(), re.DOTALL)[1]
    assert len(entries(example)) == 2
    bundled = [file for _, _, file in lists.bundled_lists()]
    assert [file.name for file in bundled] == sorted(path.name for path in ROOT.glob("suites/known/*.toml"))
    assert all(reading.read_entries(file, file.name) for file in bundled)


def bundled_entries():
    return [entry for _, _, file in lists.bundled_lists() for entry in reading.read_entries(file, file.name)]


def test_each_bundled_entry_for_values_says_which_it_covers():
    of_values = [e for e in bundled_entries() if any(fails.kind in reading.OF_VALUES for fails in e.fails)]
    assert [entry.source for entry in of_values if not entry.limits.are_stated] == []


def test_no_bundled_entry_covers_a_nan_in_every_case():
    always = [entry for entry in bundled_entries() if entry.when.is_always]
    assert always
    assert [entry.source for entry in always if not np.isfinite(entry.limits.got).all()] == []


@pytest.mark.parametrize(
    ("version", "applies"), [("2.1", True), ("2.1.3+cpu", True), ("2.13.0", False), ("2.1rc1", False)]
)
def test_a_bundled_list_is_for_its_own_version_alone(version, applies, monkeypatch, request):
    entries(SAMPLE)
    monkeypatch.setattr(lists, "bundled_lists", lambda: [("torch", "2.1", Path("list.toml"))])
    monkeypatch.setattr(lists, "version_of", lambda place: version)
    lists._bundled_for.cache_clear()
    request.addfinalizer(lists._bundled_for.cache_clear)

    def listing(place, bundled=True):
        return lists.filter_for(load_known([], bundled=bundled), place, "attention", "float32")

    note = f"known failures: no list is bundled for torch {version}; there are lists for 2.1"
    assert len(listing("torch:cpu").listed()) == applies
    assert listing("torch:cpu").notes() == [note] * (not applies)
    assert not listing("impl:cpu").listed()
    assert not listing("torch:cpu", bundled=False).listed()
