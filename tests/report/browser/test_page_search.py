"""Searching the timeline, and going there from a table's row."""

import pytest
from support.made_up import kernel, span, stacked_job
from support.pages import MS, lasting

LONG = (
    "void at::native::vectorized_kernel<4, at::native::Add<float>, std::array<char*, 3ul> >"
    "(int, at::native::Add<float>)"
)


@pytest.fixture
def opened(opener):
    stacks = ["main:1 > step:12 > layer:21", "main:1 > step:13 > (inferred)"]
    kernels = [kernel(n * 10 * MS, MS, name_id=n % 2, stack=stacks[n > 2]) for n in range(9)]
    copies = [span(95 * MS, MS, device=0, direction=1, stack="main:2")]
    hung = [kernel(99 * MS, name_id=2, stack="main:1 > step:12 > /lib/torch.py:add:5")]
    names = [LONG, "b", "c"]
    tables = lasting(stacked_job, names=names, kernels=kernels, memcpys=copies, unfinished=hung)
    return opener(tables, address="#timeline")


def test_search_knows_every_frame_and_the_text_of_lines(opened):
    expected = {
        "host to device": "1 match",
        "vectorized_kernel<4, at::native::Add": "5 matches",
        f" {LONG}\xa0": "5 matches",
        "LAYER": "3 matches",
        "do(13)": "6 matches",
        "  do(12) ": "4 matches",
        "app.py:12": "4 matches",
        "main": "11 matches",
        "torch.py": "0 matches",
        " ": "",
    }
    found = {}
    for text in expected:
        opened.page.fill(".timeline > .bar input", text)
        found[text] = opened.page.text_content(".found")
    assert found == expected


@pytest.mark.every_browser
def test_search_visits_and_numbers_every_match_in_order_across_folded_ranks(opener):
    """Two start together, and all are too short to see at first."""
    times = [(5, 0), (10, 3), (10, 5), (20, 0), (30, 5)]
    kernels = [kernel(time * MS, 1000, process=rank, name_id=1) for time, rank in times]
    kernels += [kernel(15 * MS, process=rank) for rank in range(6)]
    tables = lasting(processes=6, names=["other", "Wanted"], kernels=kernels)
    opened = opener(tables, address="#timeline")
    page, before = opened.page, opened.shown()
    page.keyboard.press("/")
    page.keyboard.type("wanted")
    assert (page.inner_text(".found"), opened.shown()) == ("5 matches", before)

    def after(key):
        page.keyboard.press(key)
        facts = opened.details()
        return int(facts["Start"][2:5]), int(facts["Where"][5]), page.inner_text(".found")

    visits = [(*place, f"{n} of 5") for n, place in enumerate(times, 1)]
    assert [after("Enter") for _ in range(6)] == [*visits, visits[0]]
    assert [after("Shift+Enter") for _ in range(5)] == visits[::-1]
    first, last = opened.shown()
    assert first < 5 * MS < last < first + 50_000


@pytest.mark.parametrize(
    ("table", "row", "status", "start_ms"),
    [
        ("Kernels", 0, "1 of 5", 0),
        ("Kernels", 1, "1 of 4", 10),
        ("Copies and memsets", 0, "1 of 1", 95),
    ],
)
def test_find_goes_to_a_match_of_that_row_alone(table, row, status, start_ms, opened):
    for key in "wwwwww":
        opened.page.keyboard.press(key)
    name = opened.table(table)[row]["Name"]
    opened.view("tables").get_by_role("button", name="Find").nth(row).click()
    first, last = opened.shown()
    assert first <= start_ms * MS < (start_ms + 1) * MS <= last
    assert opened.page.input_value(".timeline > .bar input") == name
    assert (opened.page.inner_text("aside h3"), opened.page.inner_text(".found")) == (name, status)


@pytest.mark.every_browser
def test_escape_ends_a_search(opened):
    opened.page.keyboard.press("/")
    opened.page.keyboard.type("z z")
    assert opened.page.inner_text(".found") == "0 matches"
    opened.page.keyboard.press("Escape")
    assert opened.page.text_content(".found") == ""
    assert opened.page.input_value(".timeline > .bar input") == ""
