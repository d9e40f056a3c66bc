"""The HTML report, in headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from sample_reports import HOSTILE_SHOWN, hostile, large, of_every_status, result, searched

from opproof.harness.core.result import Report
from opproof.harness.reports.files import ReportFiles

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.full, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]

# WCAG's contrast ratio for each element that holds text, against the nearest background behind it.
LEAST_CONTRAST = """() => {
  const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
  const behind = element => getComputedStyle(element).backgroundColor == "rgba(0, 0, 0, 0)"
    ? behind(element.parentElement) : getComputedStyle(element).backgroundColor;
  return Math.min(...[...document.querySelectorAll("body *")].filter(e => e.textContent.trim()).map(e => {
    const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report, which must ask for nothing more and break none of its own policy."""

    def opened(report):
        path, events = tmp_path / "report.html", []
        ReportFiles(html=path).write(report)
        listeners = {"request": lambda r: events.append(r.url), "console": lambda m: events.append(m.text)}
        for event, listener in listeners.items():
            tab.on(event, listener)
        tab.goto(path.as_uri())
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
        assert events == [path.as_uri()]
        return tab

    return opened


def test_a_failure_shows_its_case_its_picture_and_its_command(show):
    page, (failure,) = show(searched()), searched().failures
    assert page.inner_text("h1") == "Does not conform"
    assert "quick effort · seed 7" in page.inner_text("header")
    page.click("#matrix .failed")
    assert "output y is wrong" in page.inner_text(":target h3")
    assert page.inner_text(":target .case") == failure.case
    assert page.inner_text(":target .finding").startswith("y[8] is -1, expected")
    assert page.inner_text(":target .rerun") == failure.rerun
    frame, marks = (page.locator(part).bounding_box() for part in ("svg", "svg .marks"))
    assert marks["x"] + marks["width"] == pytest.approx(frame["x"] + frame["width"], abs=0.5)
    assert (marks["height"], marks["width"] < frame["width"] / 8) == (frame["height"], True)
    environment, first = page.inner_text("#environment"), searched().results[0]
    assert " ".join(first.device.split()) in environment
    assert f"numpy {first.versions['numpy']}" in environment


def test_a_pass_opens_to_show_what_it_rests_on(show):
    real = searched().results[0]
    page = show(Report((real, *(result("passed", op=f"sum{i}") for i in range(5)))))
    assert page.inner_text("h1") == "Conforms"
    assert page.inner_text("#matrix a[href='#result-1']") == "✓ 25% used"
    assert page.is_hidden("#result-0")
    page.click("#matrix a[href='#result-0']")
    text, covered = page.inner_text("#result-0"), real.coverage
    assert f"{real.cases} ran, of which {real.blind} blind" in text
    assert f"to {covered.most_elements:,} elements" in text
    assert all(
        name in text for name in (*covered.layouts, *covered.values, "allowed error used", "none checked")
    )
    page.click("#result-0 .close")
    assert page.is_hidden("#result-0")


def test_statuses_differ_without_colour_and_are_legible_in_light_and_dark(show):
    page = show(of_every_status(missing=(("own:cpu", "op_zzz", "float32"),)))
    cells = ["! crashed", "✕ failed", "≈ inconclusive", "K known", "✓ 25% used", "– unsupported"]
    assert page.locator("#matrix a").all_inner_texts() == [*cells, "? not run"]
    assert "only 2 cases ran" in page.inner_text("#inconclusive")
    assert "It forgets the tail." in page.inner_text("#known")
    backgrounds = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


@pytest.mark.parametrize(
    ("report", "verdict"),
    [
        (Report((result("passed"),), missing=(("own:cpu", "exp", "float32"),)), "Incomplete"),
        (Report((result("unsupported"),)), "Nothing was judged"),
        (Report(()), "Nothing was judged"),
        (Report((result("known"),)), "Conforms, but for known failures"),
        (Report((result("passed"),), shard=(1, 3)), "Shard 1 of 3: Conforms"),
        (Report((result("passed"), result("inconclusive", op="exp"))), "Inconclusive"),
        (Report((result("passed"),)).asking_for(["float64"]), "Inconclusive"),
    ],
    ids=["incomplete", "unsupported", "empty", "known", "shard", "inconclusive", "a named dtype never ran"],
)
def test_the_verdict_claims_no_more_than_the_run_shows(show, report, verdict):
    page = show(report)
    assert (page.inner_text("h1"), page.title()) == (verdict, f"{verdict} · opproof")
    assert page.is_visible("#incomplete") == bool(report.missing)


def test_an_emulated_run_is_labelled(show):
    page = show(Report((replace(result("passed", "own:cuda-emulated"), emulated=True),)))
    assert "this is not a GPU run" in page.inner_text("main > .banner")
    assert "(emulated)" in page.inner_text("#matrix thead")


def test_hostile_text_stays_text_and_the_policy_would_stop_a_script(show):
    page = show(hostile())
    assert page.locator("script, img").count() == 0
    assert page.text_content("html").replace("\n", "").isprintable()
    for part in ("#matrix th[scope=row]", ".case", ".finding", ".rerun", "figcaption b", "#known td"):
        assert page.text_content(part).startswith(HOSTILE_SHOWN)
    assert page.get_attribute("#matrix .failed", "title").startswith(HOSTILE_SHOWN)
    inject = (
        "s = document.createElement('script'); s.text = 'ran = true'; document.body.append(s); window.ran"
    )
    assert page.evaluate(inject) is None


def test_thousands_of_results_can_be_narrowed_to_the_ops_that_fail(show):
    everything = large()
    kept = [each for each in everything.results if not each.failures or each.op.endswith("7")]
    page = show(Report(tuple(kept)))
    assert page.locator("#matrix a").count() == len(kept) > 2900
    page.check("#only-wrong")
    shown = page.locator("#matrix tbody th:visible").all_inner_texts()
    assert shown == [f"check_finite_and_scale{tens}7" for tens in range(8)]
