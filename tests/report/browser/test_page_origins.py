"""Origins and modules: the flame graph's settings, a row's kernels, and their stacks."""

import pytest
from support.pages import training

_BOXES = """() => [...document.querySelectorAll(".flame button")].map((box) =>
    [box.firstChild.textContent, box.lastChild.textContent.split(",")[0]])"""
_PARTS = """() => [...document.querySelectorAll("aside .part")].map((part) =>
    [...part.querySelectorAll("h4, .frames > .frame > div")].map((each) => each.textContent))"""


def times(page, label):
    return [time for text, time in page.evaluate(_BOXES) if text == label]


def test_flame_graph_switches_libraries_grouping_and_modules_within_a_selection(opener):
    opened = opener(training(), address="#flame?span=0.02,0.04")
    page, view = opened.page, opened.page.locator("#flame-view")
    assert times(page, "layers.*.mlp") == ["300 µs", "600 µs"]
    assert times(page, "main (app.py:2)") == ["125 µs"]
    assert times(page, "(fused with app.py:42, app.py:43)") == ["50.0 µs"]
    assert times(page, "Trainer.train (loop.py:5)") == []

    view.get_by_role("button", name="By function").click()
    assert (times(page, "main (app.py:0)"), times(page, "head (app.py:10)")[0]) == (
        ["1.14 ms"],
        "120 µs",
    )
    view.get_by_label("Library frames").check()
    assert (times(page, "Trainer.train (loop.py:0)"), times(page, "Net")) == (
        ["960 µs"],
        ["310 µs", "600 µs"],
    )
    view.get_by_role("button", name="Wall time").click()
    view.get_by_role("button", name="By line").click()
    opened.reload()
    assert view.get_by_label("Library frames").is_checked()
    assert [times(page, f"Adam.step (adam.py:{n})") for n in (21, 22)] == [["5.00 ms"], ["15.0 ms"]]
    view.get_by_label("Library frames").uncheck()
    assert (times(page, "All"), times(page, "Adam.step")) == (["20.0 ms"], ["20.0 ms"])

    view.get_by_role("button", name="by module").click()
    view.get_by_role("button", name="mlp").click()
    assert [" ".join(box) for box in page.evaluate(_BOXES)[1:6]] == [
        "Net 910 µs",
        "layers.* (3 \xd7 Block) 900 µs",
        "mlp (3 \xd7 Mlp) 900 µs",
        "(backward) 600 µs",
        "(forward) 300 µs",
    ]
    assert list(opened.total(view).values())[1:4] == ["900 µs", "600 µs", "6"]
    view.get_by_role("button", name="Find").click()
    assert page.inner_text(".found") == "7 of 24 in mlp (3 \xd7 Mlp)"


@pytest.mark.every_browser
def test_keyboard_leads_from_a_row_or_a_box_to_its_kernels_and_back(opener):
    opened = opener(training(), address="#tables?table=lines&filter=do(2)")
    page, view = opened.page, opened.page.locator("#tables-view")

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.inner_text(":focus")

    view.get_by_role("button", name="Copy").focus()
    assert after("Shift+Tab", "Enter") == "← Lines"
    assert [(row["Name"], row["GPU"], row["Self GPU"]) for row in opened.rows(view)] == [
        ("gemm", "480 µs", "0 ns"),
        ("memset", "20.0 µs", "20.0 µs"),
    ]
    assert after("Escape") == "Kernels"
    assert [row["Name"] for row in opened.rows(view)] == ["app.py:2 do(2)"]

    view = opened.view("flame")
    view.get_by_role("button", name="(captured)").focus()
    assert "Total of 1 row" in after("Enter", "Enter")
    assert opened.total(view)["GPU"] == "480 µs"
    assert after("Escape").startswith("(captured)")
    assert view.locator(".owned").is_hidden()


def test_details_part_the_launching_stack_from_each_origin(opener):
    opened = opener(training())
    page = opened.page

    def first_kernel_of(text):
        line = opened.view("source").locator("tr:not(.owner)", has_text=text)
        line.get_by_role("button", name="Kernels").click()
        page.locator("#tables-view").get_by_role("button", name="Find").first.click()
        return opened.details().get("Module"), page.evaluate(_PARTS)

    assert first_kernel_of("do(12)") == (
        None,
        [
            ["Backward pass of", "headapp.py:11"],
            ["Captured into the graph at", "headapp.py:12"],
            ["Launched from", "mainapp.py:2"],
        ],
    )
    assert page.inner_text(".found") == "1 of 4 in app.py:12"
    assert first_kernel_of("do(41)") == (
        "force",
        [
            ["Compiled from", "forceapp.py:41"],
            ["Fused with", "app.py:42, app.py:43"],
            ["Launched from", "mainapp.py:3"],
        ],
    )
    assert opened.details()["Pass"] == "backward"
    assert first_kernel_of("layers.*.mlp")[0] == "layers.0.mlp (Mlp)"

    search = page.get_by_placeholder("Search")
    search.fill("Block")
    assert page.inner_text(".found") == "1 of 24"
    search.fill("AccumulateGrad")
    search.press("Enter")
    assert page.evaluate(_PARTS)[0] == [
        "Backward pass of",
        "AccumulateGradwhich has no forward line",
    ]
    search.fill("Adam.step (inside")
    assert page.inner_text(".found") == "5 matches"  # Four kernels, and one run of samples.
