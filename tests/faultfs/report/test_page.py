"""The HTML page, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from faultfs.engine.publish import publish
from tests.faultfs.report import samples
from tests.faultfs.report.samples import case, finding, run_report, verify_report

pytestmark = pytest.mark.needs("chromium")

WORST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (element) => {
    const colour = channels(getComputedStyle(element).backgroundColor);
    return colour[3] === 0 ? behind(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  return Math.min(...[...document.querySelectorAll("main *")].filter(hasText).map((element) => {
    const ratio = light(channels(getComputedStyle(element).color)) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Open a report. Any error, dialog or request beyond the page itself fails the test."""
    pages, trouble = [], []

    def show(report, width=1100, **options):
        publish(report, {found.id: case(found) for found in report.findings}, tmp_path)
        address = (tmp_path / "report.html").as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        pages.append(page)
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda happened: trouble.append(happened))
        page.on("request", lambda request: request.url == address or trouble.append(request))
        page.goto(address)
        return page

    yield show
    for page in pages:
        page.context.close()
    assert not trouble


def test_the_page_answers_first_and_then_explains(show):
    page = show(verify_report(finding()))
    assert "Fail 1 finding" in page.inner_text("h1")
    assert "no-sync configured" in page.inner_text(".answers")
    assert page.locator("h2").all_inner_texts() == [
        "Guarantees",
        "Risk beside cost",
        "Scope",
        "Not tested",
        "Findings",
        "Losses that a mode allows",
    ]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".risk .bar").all()]
    assert widths[0] == widths[1] < widths[2] / 20
    for section in ("#findings", "#allowed"):
        lanes = page.locator(f"{section} .lane-name").all_inner_texts()
        assert lanes == ["transaction.log", "page.db", "acknowledgements"]
    assert page.inner_text("#findings .command").endswith("cases/9f2c.json")


def test_selecting_an_operation_shows_its_step_and_source_line(show):
    page = show(run_report(finding()))
    page.get_by_role("button", name="write 61 B").click()
    assert 'step 1: put("a", 1 byte) · log.py:70' in page.inner_text(".selected")
    assert "put(" in page.inner_text(".steps [aria-current]")


def test_a_closed_finding_and_its_trace_work_by_keyboard(show):
    page = show(run_report(*(finding(id=str(n)) for n in range(4))))
    page.focus("#findings-4 > summary")
    page.keyboard.press("Enter")
    page.wait_for_selector("#findings-4 .op")
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert page.get_attribute(":focus", "aria-label") == "page.db · write header · kept"
    assert "checkpoint.py:41" in page.inner_text("#findings-4 .selected")


def test_fates_differ_without_colour(show):
    page = show(run_report(finding()))
    look = """(mark) => [getComputedStyle(mark, "::after").content,
                         getComputedStyle(mark).backgroundImage === "none"].join()"""
    fates = ("durable", "kept", "lost", "torn")
    assert len({page.locator(f".lanes .write.{fate}").evaluate(look) for fate in fates}) == 4


@pytest.mark.parametrize("files", [3, 10_000])
def test_a_trace_of_10000_operations_stays_usable(show, files):
    page = show(run_report(samples.long_finding(files=files)))
    assert page.locator("*").count() < 1000
    assert "bug.py:7" in page.inner_text(".selected")
    page.get_by_role("button", name="The cut").click()
    assert page.is_visible(".op.cut")
    page.get_by_role("slider").fill("1234")
    assert "w.py:1234" in page.inner_text(".selected")
    page.get_by_role("button", name="Next loss").click()
    assert page.is_visible(".lanes .lost")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_narrow_screen_shows_the_whole_grid_in_readable_contrast(show, scheme):
    report = verify_report(finding(), finding(id="c", kind="corrupt", guarantee="honest"))
    page = show(report, width=360, color_scheme=scheme)
    for selector in ("html", "#grid .scroll"):
        assert page.locator(selector).evaluate("(box) => box.scrollWidth <= box.clientWidth")
    assert page.evaluate(WORST_CONTRAST) >= 4.5
    red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(red) < 128) == (scheme == "dark")


def test_users_text_stays_text(show):
    page = show(samples.report_with(samples.MARKUP + "x" * 300), width=360)
    assert page.locator("img").count() == 0
    for selector in ("h1 ~ .doubts", ".answers", ".lane-name", ".selected", ".pair pre", ".steps"):
        assert "</script><img src=x onerror=alert(1)>]]>&amp;" in page.inner_text(selector)
    assert page.locator("html").evaluate("(box) => box.scrollWidth <= box.clientWidth")


def test_without_scripts_a_table_stands_in_for_the_picture(show):
    page = show(run_report(finding()), java_script_enabled=False)
    assert page.get_by_role("cell", name="cache.py:88").first.is_visible()
