"""The page's timeline under the mouse and the keys."""

import numpy as np
import pytest
from support import made_up
from support.made_up import EPOCH, job, kernel, process, span, stacked_job

import pynvmlx

MS = 10**6
#: Below the ruler: the first process's heading, and the middles of its first two tracks.
HEADING, FIRST, SECOND = 12, 37, 63


def lasting(tables=job, processes=1, **rows):
    return tables(processes=[process(n, end_ns=EPOCH + 100 * MS) for n in range(processes)], **rows)


@pytest.fixture
def opened(opener):
    shape = {"grid_x": 1024, "grid_y": 2, "grid_z": 1, "block_x": 256, "block_y": 1, "block_z": 1}
    shape |= {"registers": 32, "static_shared": 0, "dynamic_shared": 2048, "stream": 7}
    stack = "main:1 > step:12 > /lib/torch.py:add:5 > /lib/torch.py:launch:9"
    kernels = [
        kernel(n * 10 * MS, 5 * MS, name_id=n % 2, stack=stack, **shape)
        | {"launch_ns": EPOCH + n * 10 * MS - 12_345, "range_id": 1}
        for n in range(1, 9)
    ]
    ranges = [span(0, 95 * MS, id=1, name_id=2, thread=100)]
    found = opener(lasting(stacked_job, kernels=kernels, ranges=ranges))
    found.view("timeline")
    return found


def test_wheel_zooms_about_the_pointer_and_dragging_pans(opened):
    place = opened.at(30 * MS, FIRST)
    opened.page.mouse.move(*place)
    opened.page.mouse.wheel(0, -200)
    opened.page.wait_for_function(
        "() => !document.querySelector('canvas').dataset.shown.startsWith('0 ')"
    )
    first, last = opened.shown()
    assert last - first < 60 * MS
    assert opened.at(30 * MS, FIRST) == pytest.approx(place, abs=1)
    opened.drag(opened.at(40 * MS, FIRST), place)
    assert opened.shown() == pytest.approx((first + 10 * MS, last + 10 * MS), abs=0.1 * MS)
    assert opened.page.locator("aside").is_hidden()


def test_keys_zoom_and_pan_within_the_recording(opened):
    def after(*keys):
        for key in keys:
            opened.page.keyboard.press(key)
        return opened.shown()

    assert after("s", "a") == (0, 100 * MS)
    first, last = after("w", "+")
    assert (first + last, last - first) == pytest.approx((100 * MS, 100 * MS / 2.25))
    assert after("d")[0] > first
    assert after("ArrowLeft") == pytest.approx((first, last))
    assert np.diff(after(*"w" * 40)) == pytest.approx(50)
    assert after("0") == (0, 100 * MS)


def test_hover_names_a_kernel_and_a_click_shows_its_shape_and_stack(opened):
    page = opened.page
    page.mouse.move(*opened.at(12 * MS, FIRST))
    assert page.inner_text(".tip").splitlines() == ["b", "Kernel, 5.00 ms", "do(12)"]
    page.mouse.move(*opened.at(17.5 * MS, FIRST))
    assert page.locator(".tip").is_hidden()
    page.mouse.click(*opened.at(22 * MS, FIRST))
    terms = (page.locator(f"aside {tag}").all_inner_texts() for tag in ("dt", "dd"))
    assert dict(zip(*terms, strict=True)) == {
        "Duration": "5.00 ms",
        "Start": "0.020\u202f000\u202f000 s",
        "Grid": "1,024 \xd7 2 \xd7 1 blocks",
        "Block": "256 \xd7 1 \xd7 1 threads",
        "Registers": "32 a thread",
        "Shared memory": "0 B static, 2.00 KiB dynamic",
        "Launched": "12.3 µs before its start",
        "Where": "Stream 7, GPU 0",
        "In ranges": "c",
    }
    assert page.locator(".frames .frame > div").all_text_contents() == [
        "launchtorch.py:9",
        "addtorch.py:5",
        "stepapp.py:12",
        "mainapp.py:1",
    ]
    assert page.inner_text(".frames summary") == "2 frames of libraries"
    page.keyboard.press("]")
    page.keyboard.press("f")
    assert opened.shown() == (27.5 * MS, 37.5 * MS)
    page.get_by_role("button", name="Select its span").click()
    assert [(row["Name"], row["Calls"]) for row in opened.rows(page.locator(".below"))] == [
        ("b", "1")
    ]


def test_names_stay_in_sight_when_the_details_narrow_the_table(opened):
    opened.page.mouse.click(*opened.at(12 * MS, FIRST))
    rows = opened.page.locator("#timeline-view .rows")
    assert rows.evaluate("(rows) => rows.scrollWidth > rows.clientWidth")
    room, name = rows.bounding_box(), rows.locator("td.name").first.bounding_box()
    assert room["x"] < name["x"] < name["x"] + name["width"] <= room["x"] + room["width"] + 1


def test_shift_drag_selects_and_escape_clears(opened):
    def calls():
        return [row["Calls"] for row in opened.rows(opened.page.locator(".below"))]

    opened.page.keyboard.down("Shift")
    opened.drag(opened.at(38 * MS, SECOND), opened.at(8 * MS, SECOND))
    opened.page.keyboard.up("Shift")
    assert (calls(), opened.shown()) == (["2", "1"], (0, 100 * MS))
    opened.page.keyboard.press("Escape")
    assert calls() == ["4", "4"]


def test_search_visits_every_match_in_order_across_folded_ranks(opener):
    """Two start together, and all are too short to see at first."""
    times = [(5, 0), (10, 3), (10, 5), (20, 0), (30, 5)]
    kernels = [kernel(time * MS, 1000, process=rank, name_id=1) for time, rank in times]
    kernels += [kernel(15 * MS, process=rank) for rank in range(6)]
    opened = opener(lasting(processes=6, names=["other", "Wanted"], kernels=kernels))
    opened.view("timeline")
    page = opened.page
    page.keyboard.press("/")
    page.keyboard.type("wanted")
    assert (page.inner_text(".found"), opened.shown()) == ("5 matches", (0, 100 * MS))

    def after(key):
        page.keyboard.press(key)
        _, start, where = page.locator("aside dd").all_inner_texts()
        return int(start[2:5]), int(where[5])

    assert [after("Enter") for _ in range(6)] == [*times, times[0]]
    assert [after("Shift+Enter") for _ in range(5)] == times[::-1]
    first, last = opened.shown()
    assert first < 5 * MS < last < first + 50_000


def test_table_finds_its_row_in_the_timeline(opened):
    opened.view("tables").get_by_role("button", name="Find").first.click()
    opened.page.locator("#timeline-view").wait_for()
    assert opened.page.input_value(".timeline > .bar input") == "a"
    assert opened.page.inner_text(".found") == "4 matches"  # And not the line in main().


def test_selection_stays_within_the_time_that_the_page_was_made_of(opener, tmp_path):
    kernels = [kernel(n * 10 * MS, 9 * MS) for n in range(9)]
    pynvmlx.Trace(lasting(kernels=kernels)).save(path := tmp_path / "run.pnx")
    opened = opener(path, "--start", "0.025", "--end", "0.055")
    opened.view("timeline").get_by_role("button", name="Select what is shown").click()
    assert "--start 0.025000000 --end 0.055000000" in opened.page.content()


def test_escape_ends_a_search(opened):
    opened.page.keyboard.press("/")
    opened.page.keyboard.type("zzz")
    assert opened.page.inner_text(".found") == "0 matches"
    opened.page.keyboard.press("Escape")
    assert opened.page.text_content(".found") == ""


def pixels(opened, time_ns, top, bottom):
    x, y = opened.at(time_ns, top)
    return opened.page.evaluate(
        """([x, y, height]) => {
          const canvas = document.querySelector("canvas"), box = canvas.getBoundingClientRect();
          const { data } = canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, height);
          return Array.from({ length: height }, (_, i) => data[4 * i]);
        }""",
        [x, y, bottom - top],
    )


def test_column_is_solid_as_far_as_its_time_was_busy(opener):
    quarter = [kernel(n * 4000, 1000) for n in range(2000)]
    three_quarters = [kernel(50 * MS + n * 4000, 3000) for n in range(2000)]
    opened = opener(lasting(kernels=quarter + three_quarters))
    opened.view("timeline")
    columns = [pixels(opened, time * MS, 27, 46) for time in (4, 54, 25)]
    assert [column.count(0x6A) for column in columns] == [5, 14, 0]
    assert set(columns[2]) == {255}


def test_curve_gives_its_reading_and_has_gaps_where_none_was_taken(opener):
    times = [*np.arange(30) / 1000, *np.arange(70, 100) / 1000]
    power = [np.nan if 10 <= n < 20 else 100 + n for n in range(60)]
    opened = opener(lasting(samples=made_up.samples(times, power_draw=power)))
    opened.view("timeline")
    texts = []
    for time in 5.5, 15.5, 50.5, 75.5:
        opened.page.mouse.move(*opened.at(time * MS, 50))
        is_drawn = set(pixels(opened, time * MS, 27, 80)) != {255}
        texts.append((opened.page.inner_text(".tip span"), is_drawn))
    assert texts == [
        ("105 W at 0.005 s", True),
        ("n/a at 0.015 s", False),
        ("Not sampled here", False),
        ("135 W at 0.075 s", True),
    ]


def test_only_reading_is_wide_enough_to_see(opener):
    opened = opener(lasting(samples=made_up.samples([0.05], power_draw=100)))
    opened.view("timeline")
    assert [set(pixels(opened, time * MS, 27, 80)) != {255} for time in (45.5, 50.1)] == [0, 1]


def test_heading_folds_its_process(opened):
    opened.page.mouse.click(*opened.at(12 * MS, HEADING))
    opened.page.mouse.move(*opened.at(12 * MS, FIRST))
    assert opened.page.locator(".tip").is_hidden()
    opened.page.mouse.click(*opened.at(40 * MS, HEADING))
    opened.page.mouse.move(*opened.at(12 * MS, SECOND))
    assert opened.page.inner_text(".tip span") == "Range, 95.0 ms"
