"""The HTML page, in real Chromium."""

import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright

from faultfs.engine.publish import publish
from faultfs.report.schema import Operation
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

    def show(report, width=1280, **options):
        publish(report, {found.id: case(found) for found in report.findings}, tmp_path)
        address = (tmp_path / "report.html").as_uri()
        viewport = {"width": width, "height": 800}
        page = browser.new_context(viewport=viewport, offline=True, **options).new_page()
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


def first_screen(page):
    """The text that lies wholly in the window."""
    texts = page.evaluate("""() => [...document.querySelectorAll("header :is(p, a, th, td, dd)")]
        .filter((element) => element.getBoundingClientRect().bottom <= innerHeight)
        .map((element) => element.innerText)""")
    return " ".join(" ".join(texts).split())


def test_the_first_screen_of_a_pass_has_each_modes_setting_loss_and_gain(show):
    text = first_screen(show(verify_report()))
    for part in (
        "shop:Machine 2026-03-04",
        "no-sync (configured) sync=off",
        "9,000 commits or 4 MB",
    ):
        assert part in text
    assert "30x 64,000/s p99 1 ms" in text
    assert "4 KiB sectors" in text


def test_the_first_screen_of_a_failure_has_each_finding_and_its_fix(show):
    found = [finding(id=str(n), summary="Two\nlines.", advice=[f"Sync `{n}`."]) for n in range(6)]
    page = show(verify_report(*found, planted="no-log-sync", caps=["Too many causes."]))
    text = first_screen(page)
    assert all(f"Two lines. Fix: Sync {n}." in text for n in range(6))
    assert "no-log-sync Too many causes." in text
    assert not {"`", "\\"} & set(page.inner_text("main"))


def test_sound_rows_fold_and_a_cell_leads_by_keyboard_to_its_finding(show):
    found = [finding(id=str(n)) for n in range(4)] + [finding(kind="corrupt", guarantee="opens")]
    page = show(verify_report(*found))
    assert page.locator(".grid tbody").nth(1).locator("tr").count() == 2
    page.focus(".grid a.corrupt")
    page.keyboard.press("Enter")
    page.wait_for_selector("#finding-5:target .op")
    assert "The statement of opens." in page.inner_text("#finding-5")


def test_the_keyboard_copies_a_replay_command_that_follows_a_moved_report(show, tmp_path):
    page = show(run_report(finding()), permissions=["clipboard-read", "clipboard-write"])
    moved = tmp_path / "it's moved"
    moved.mkdir()
    shutil.copy(tmp_path / "report.html", moved)
    copy = page.context.new_page()
    for tab, folder in ((page, tmp_path), (copy, moved)):
        tab.goto((folder / "report.html").as_uri().replace("%27", "'"))
        tab.bring_to_front()
        tab.focus("#finding-1 > summary")
        tab.keyboard.press("Tab")
        tab.keyboard.press("Enter")
        tab.get_by_role("button", name="Copied").wait_for()
        copied = shlex.split(tab.evaluate("navigator.clipboard.readText()"))
        assert copied == ["faultfs", "replay", f"{folder}/cases/9f2c.json"]


@pytest.mark.parametrize("scripts", [True, False])
def test_printing_keeps_every_finding(show, scripts):
    report = run_report(*(finding(id=str(n), error=f"error {n}") for n in range(5)))
    page = show(report, java_script_enabled=scripts)
    last = page.get_by_text("error 4")
    assert not last.is_visible()
    if scripts:
        page.pdf()
        assert page.locator("#finding-5 .lanes .lost").count() == 1
    page.emulate_media(media="print")
    assert page.locator("#finding-5").bounding_box()["height"] > 300


def test_the_picture_folds_the_set_up_away_and_labels_the_cut(show):
    setup = [Operation("write", "first.tmp", "write", "durable")] * 60
    page = show(run_report(finding(operations=setup + finding().operations)))
    lanes = page.locator("#findings .lane-name")
    assert lanes.all_inner_texts() == ["transaction.log", "page.db", "acknowledgements"]
    page.get_by_label("Show the set-up (60 operations)").press("Space")
    assert lanes.first.inner_text() == "first.tmp"
    assert page.inner_text(".op.cut") == "power lost"
    assert "operation 65" in page.inner_text(".selected")


def test_selecting_an_operation_shows_its_step_and_source_line(show):
    page = show(run_report(finding()))
    page.get_by_role("button", name="write 61 B").click()
    assert 'step 1: put("a", 1 byte) · log.py:70' in page.inner_text(".selected")
    assert "put(" in page.inner_text(".steps [aria-current]")


def test_a_closed_finding_and_its_trace_work_by_keyboard(show):
    page = show(run_report(*(finding(id=str(n)) for n in range(4))))
    page.focus("#finding-4 > summary")
    page.keyboard.press("Enter")
    page.wait_for_selector("#finding-4 .op")
    for key in ("Tab", "Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert page.get_attribute(":focus", "aria-label") == "page.db · write header · kept"
    assert "checkpoint.py:41" in page.inner_text("#finding-4 .selected")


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
    for selector in (
        ".warnings",
        ".gists",
        ".modes",
        ".lane-name",
        ".selected",
        ".pair pre",
        ".steps",
    ):
        assert "</script><img src=x onerror=alert(1)>]]>&amp;" in page.inner_text(selector)
    assert page.locator("html").evaluate("(box) => box.scrollWidth <= box.clientWidth")


def test_without_scripts_a_table_stands_in_for_the_picture(show):
    page = show(run_report(finding()), java_script_enabled=False)
    assert page.get_by_role("cell", name="cache.py:88").first.is_visible()


def test_a_setting_is_not_broken_at_its_hyphens(show):
    report = verify_report()
    report.modes["group-commit"].setting = 'force-sync="true" group-commit-delay="1"'
    word = show(report).get_by_text('group-commit-delay="1"', exact=True)
    assert word.bounding_box()["height"] < 25


def test_lines_with_one_label_stand_under_each_other_and_give_it_once(show):
    page = show(verify_report(inconclusive=["One.", "Two."], notes=["Three.", "Four."]))
    assert page.locator(".warnings dt").all_inner_texts() == ["no verdict"]
    assert page.locator(".left-out dt").all_inner_texts() == ["covered", "not tested", "note"]
    assert len({dd.bounding_box()["x"] for dd in page.locator(".left-out dd").all()}) == 1


def test_no_frame_runs_through_the_label_of_a_selected_cut(show):
    page = show(run_report(finding()))
    page.click(".op.cut")
    assert page.locator(".op.cut").evaluate("(cut) => getComputedStyle(cut).boxShadow") == "none"


def test_on_paper_a_modes_loss_is_in_larger_type_than_the_remark_below_it(show):
    page = show(verify_report())
    page.emulate_media(media="print")
    size = "(element) => parseFloat(getComputedStyle(element).fontSize)"
    assert page.locator(".loss").first.evaluate(size) > page.locator(".seen").first.evaluate(size)
