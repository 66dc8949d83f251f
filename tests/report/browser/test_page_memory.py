"""The memory tab."""

import pytest
from support import loops, memory, pages
from support.memory import GIB

_BOXES = """() => Object.fromEntries([...document.querySelectorAll(".memory .flame button")].map(
    (box) => [box.firstChild.textContent, box.lastChild.textContent.split(",")[0]]))"""
_BANDS = """() => Object.fromEntries([...document.querySelectorAll(".bands li")].map(
    (band) => [band.lastChild.firstChild.textContent, band.children[1].textContent]))"""


def test_peak_by_line_and_by_module_with_the_tables(opener):
    opened = opener(loops.job(memory.crashing()), address="#memory")
    page, view = opened.page, opened.page.locator("#memory-view")
    assert view.locator("h2").inner_text().startswith("At the peak, 0.791 s: 73.2 GiB live, 3.00")
    assert view.locator(".capacity").inner_text() == "Capacity, 80.0 GiB"
    assert page.evaluate(_BANDS) == {
        "Cached by the pool": "3.00 GiB",
        "Other lines": "1.50 GiB",
        **{f"forward (app.py:2{n})": "512 MiB" for n in range(5)},
        "main (app.py:12)": "59.2 GiB",
        "main (app.py:5)": "8.00 GiB",
        "(earlier or not followed)": "2.00 GiB",
    }
    boxes = page.evaluate(_BOXES)
    assert (boxes["All"], boxes["main (app.py:11)"], len(boxes)) == ("73.2 GiB", "4.00 GiB", 13)
    assert list(opened.rows(view)[0].values()) == [
        *("59.2 GiB", "60.0 GiB", "60.0 GiB", "80"),
        "app.py:12 do(12)",
    ]
    view.get_by_role("button", name="By module", exact=True).click()
    view.get_by_role("button", name="Memory by module").click()
    opened.reload()
    assert page.evaluate(_BANDS)["layers.*"] == page.evaluate(_BOXES)["Net"] == "4.00 GiB"
    assert opened.rows(view)[2]["Name"] == "layers.* 8 \xd7 Block"


@pytest.mark.every_browser
def test_keyboard_and_mouse_choose_a_moment(opener):
    opened = opener(loops.job(memory.crashing()), address="#memory")
    page, chart = opened.page, opened.page.get_by_role("slider")

    def kept():
        return page.evaluate(_BOXES)["main (app.py:12)"]

    chart.press("Home")
    assert kept() == "768 MiB"
    page.keyboard.press("ArrowRight")
    assert (kept(), "main (app.py:11)" in page.evaluate(_BOXES)) == ("1.50 GiB", False)
    page.keyboard.press("End")
    assert chart.get_attribute("aria-valuetext").endswith("12.0 GiB at app.py:13 failed.")
    chart.click()
    opened.reload()
    assert kept() == "30.0 GiB"

    page.get_by_role("button", name="Peak", exact=True).press("Enter")
    page.get_by_role("button", name="main (app.py:11)").press("Enter")
    assert "main (app.py:12)" not in page.evaluate(_BOXES)
    page.keyboard.press("Escape")
    assert kept() == "59.2 GiB"
    assert page.evaluate("document.activeElement.textContent").startswith("main (app.py:11)")


def test_finding_leads_to_the_rank_that_failed_though_another_holds_more(opener):
    fullest = memory.Allocating(0, 0, earlier=75 * GIB, rank=0).train()
    opened = opener(loops.job(fullest, memory.crashing(1, 1, steps=3, rank=1)))
    assert "Checked, and not found: Memory leakFragmentation" in opened.page.text_content("main")
    opened.page.get_by_role("button", name="Show who held the memory").click()
    view = opened.page.locator("#memory-view")
    pressed = view.locator(".bar [aria-pressed=true]").all_inner_texts()
    assert pressed == ["Rank 1, GPU 1", "By line", "Failed request", "End", "Memory by line"]
    assert opened.page.evaluate(_BOXES)["All"] == "14.5 GiB"
    assert "This is of Rank 0, whose peak is the highest." in view.inner_text()


def test_text_stays_text_and_totals_need_no_stacks(opener):
    program, markup = memory.Allocating(), "<img src=x onerror=alert(1)>"
    program.allocate(f"{markup}:5", GIB)
    opened = opener(loops.job(program.fail(GIB)), address="#memory")
    assert opened.page.evaluate(_BOXES)[f"{markup} (app.py:5)"] == "1.00 GiB"
    assert opened.page.locator("img").count() == 0

    program = memory.Allocating(earlier=GIB)
    program.snapshot()
    opened = opener(loops.job(program), address="#memory")
    assert opened.page.evaluate(_BANDS) == {"(earlier or not followed)": "1.00 GiB"}


def test_tab_is_absent_without_memory(opener):
    opened = opener(pages.training(), address="#memory")
    assert "Memory" not in opened.page.locator("nav").inner_text()
    assert opened.page.locator("#summary-view").is_visible()
    assert "Memory by" not in opened.view("tables").inner_text()
