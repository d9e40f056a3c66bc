"""No planted optimizer or scaler bug is missed, each shrinks to a short sequence, and no honest one fails."""

import re

import pytest
from optimizers import HONEST, PLANTED

from opproof.harness import ConformanceError, check_optimizer, check_scaler
from opproof.harness.engine.search import search

MOST_EVENTS = 8


def pytest_generate_tests(metafunc):
    """One dtype of each variant, a different one from variant to variant; with --deep, all on five seeds."""
    for name, variants in (("planted", PLANTED), ("honest", HONEST)):
        if name in metafunc.fixturenames:
            is_deep = metafunc.config.getoption("deep")
            runs = [
                pytest.param(
                    variant,
                    dtype,
                    seed,
                    id=f"{variant.name}-{dtype}-{seed}",
                    marks=() if position % 10 == 0 else pytest.mark.full,
                )
                for position, variant in enumerate(variants)
                for dtype in (variant.dtypes if is_deep else [variant.dtypes[position % len(variant.dtypes)]])
                for seed in range(5 if is_deep else 1)
            ]
            metafunc.parametrize((name, "dtype", "seed"), runs)


def check(variant, dtype, *, mixed=True, **options):
    if variant.model == "scaler":
        return check_scaler(variant.make, dtypes=[dtype], **options)
    # float32 joins the parameters of another dtype only if it is checked too.
    dtypes = [dtype, "float32"] if mixed else [dtype]
    return check_optimizer(variant.model, variant.make, dtypes=dtypes, precision=variant.precision, **options)


class Found(Exception):
    pass


@pytest.fixture
def stop_at_the_first_fault(monkeypatch, sequences_until_one_fails):
    def search_one_dtype(*arguments, **keywords):
        raise Found(search(*arguments, **keywords))

    monkeypatch.setattr("opproof.harness.api.search", search_one_dtype)


@pytest.mark.usefixtures("stop_at_the_first_fault")
def test_a_planted_bug_is_caught_and_shrunk(planted, dtype, seed):
    with pytest.raises(Found) as found:
        check(planted, dtype, seed=seed)
    (result,) = found.value.args
    message = result.failures[0].message
    assert result.dtype == dtype, message
    assert len(re.findall(r"^  \d+\. ", message, re.MULTILINE)) <= MOST_EVENTS, message
    assert len(set(re.findall(r"\bp\d+ \(", message))) <= 3, message
    assert result.failures[0].check != "error" or "was accepted" in message, message


def test_an_honest_one_passes(honest, dtype, seed, request):
    is_deep = request.config.getoption("deep")
    try:
        report = check(honest, dtype, mixed=is_deep, seed=seed, effort="standard" if is_deep else "quick")
    except ConformanceError as error:
        pytest.fail(str(error), pytrace=False)
    assert report.results[0].status == "passed"
    assert report.results[0].calls > 500


def test_variant_names_are_unique():
    names = [variant.name for variant in HONEST + PLANTED]
    assert len(set(names)) == len(names)
