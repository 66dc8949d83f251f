"""The address holds the whole view, and the browser remembers the theme."""

import pytest
from support.made_up import kernel, sample, span, stacked_job
from support.pages import FIRST, MS, lasting

import pynvmlx
from pynvmlx._report import notebook

ODD = "a&b=c#d?e%20 +,é"


@pytest.fixture
def recording(tmp_path):
    kernels = [
        kernel(n * MS, 1000 * (n + 1), name_id=n % 3, stream=n % 30, stack=f"main:{n % 2} > f:11")
        for n in range(100)
    ]
    ranges = [span(n * 10 * MS, (n + 1) * MS // 2, id=n, name_id=n % 3) for n in range(10)]
    samples = [sample(n * 25 * MS, 25 * MS, f"main:{n % 2} > f:11") for n in range(4)]
    names = [f"{ODD} 1", f"{ODD} x", "other"]
    rows = {"kernels": kernels, "ranges": ranges, "stack_samples": samples}
    pynvmlx.Trace(lasting(stacked_job, names=names, **rows)).save(tmp_path / "run.pnx")
    return tmp_path / "run.pnx"


def everything(opened):
    """The text, the boxes and the place of each view, ending at the one that was shown."""
    page = opened.page
    seen = [page.inner_text("nav [aria-current]"), page.inner_text("header")]
    for name in "tables", "flame", "timeline":
        view = opened.view(name)
        typed = [box.input_value() for box in view.locator("input").all()]
        marked = view.locator("[aria-pressed=true], [aria-sort], .dimmed").all_inner_texts()
        seen += [view.inner_text(), typed, marked]
    scroll = page.evaluate(
        "() => ['Top', 'Height'].map((x) => document.querySelector('.chart')['scroll' + x])"
    )
    return [*seen, scroll, [round(time) for time in opened.shown()]]


@pytest.mark.every_browser
def test_reload_and_link_show_the_same_view(recording, opener):
    opened = opener(recording, "--start", "0.002")
    page, fresh = opened.page, everything(opened)
    opened.select(10 * MS, 70 * MS)
    page.keyboard.press("w")
    page.keyboard.press("/")
    page.keyboard.type("other")
    for _ in range(3):
        page.keyboard.press("Enter")
    page.evaluate("document.querySelector('.chart').scrollTop = 200")
    opened.table("Ranges")
    view = opened.view("tables")
    for _ in range(2):
        view.get_by_role("button", name="Wall median").click()
    view.get_by_role("searchbox").fill(ODD)
    assert len(opened.rows(view)) == 2
    view = opened.view("flame")
    view.get_by_role("button", name="Wall time").click()
    view.get_by_text("main (app.py:1)").click()
    view.get_by_role("searchbox").fill("do(11)")
    opened.view("timeline")

    link, before = opened.address(), everything(opened)
    assert sum(a == b for a, b in zip(fresh, before, strict=True)) == 0
    assert everything(opener(recording, "--start", "0.002", address=link)) == before
    opened.reload()
    assert everything(opened) == before


def test_folds_and_more_rows_survive_a_reload(opener):
    kernels = [kernel(n * MS // 3, MS // 3, name_id=n) for n in range(300)]
    opened = opener(lasting(names=[f"k{n}" for n in range(300)], kernels=kernels))
    assert len(opened.table("Kernels")) == 300
    opened.view("timeline")
    opened.page.mouse.click(*opened.at(50 * MS, 12))
    opened.reload()
    opened.page.mouse.move(*opened.at(50 * MS, FIRST))
    assert opened.page.locator(".tip").is_hidden()
    assert len(opened.rows(opened.view("tables"))) == 300


@pytest.mark.every_browser
def test_back_button_and_an_edited_address_change_the_view(recording, opener):
    opened = opener(recording, address="#tables?table=ranges&sort=name&span=0.01,0.05")
    page, view = opened.page, opened.page.locator("#tables-view")
    rows = opened.rows(view)
    assert "Selected: 40.0 ms from 0.010" in page.inner_text("header")
    view.get_by_role("button", name="Find").first.click()
    page.get_by_role("button", name="Clear the selection").click()
    page.evaluate("history.back()")
    view.wait_for()
    assert opened.rows(view) == rows
    page.evaluate("location.hash = 'tables?filter=other'")
    view.get_by_text("Total of 1 of 3 rows").wait_for()
    assert "Selected" not in page.inner_text("header")


def test_address_that_makes_no_sense_shows_the_usual_view(recording, opener):
    nonsense = (
        "table=__proto__&span=5,NaN&zoom=1e300,2e300&event=0,0,0.5&flame=x&box=%zz&rows=-1&top=x"
    )
    assert everything(opener(recording, address=f"#nowhere?{nonsense}")) == everything(
        opener(recording)
    )


@pytest.mark.every_browser
def test_holding_a_key_does_not_flood_the_history(recording, opener):
    """A browser that is flooded complains, and ignores the rest."""
    opened = opener(
        recording, address="#timeline", viewport={"width": 900, "height": 700}
    )  # A new tab.
    steps = opened.page.evaluate("history.length")
    opened.page.evaluate(
        "for (const key of 'ws'.repeat(600) + 'w')"
        "  dispatchEvent(new KeyboardEvent('keydown', {key}))"
    )
    assert opened.address() == "#timeline?zoom=0.016666667,0.083333333"
    assert opened.page.evaluate("history.length") == steps


@pytest.mark.every_browser
def test_theme_is_remembered(opener):
    opened = opener(lasting())
    for label, is_dark in ("Dark", True), ("Light", False):
        opened.page.get_by_role("button", name=label).click()
        opened.reload()
        assert opened.page.locator("html.dark").count() == is_dark
    assert opened.page.evaluate("localStorage.length") == 0  # It follows the system again.


@pytest.mark.every_browser
def test_page_works_in_the_frame_of_a_notebook_and_leaves_its_address_alone(opener, recording):
    def framed(page):
        return f'<!doctype html><meta charset="utf-8">{notebook.as_frame(page)}'.encode()

    opened = opener(recording, edit=framed)
    frame = opened.page.frame_locator("iframe")
    for view in "timeline", "tables":
        frame.locator(f"nav a[href='#{view}']").click()
        frame.locator(f"#{view}-view").wait_for()
    frame.locator("#tables-view th").first.click()  # Sorting rewrites the frame's address.
    assert opened.address() == ""
