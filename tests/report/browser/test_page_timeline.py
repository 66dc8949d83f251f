"""The page's timeline under the mouse and the keys."""

import numpy as np
import pytest
from support import made_up
from support.made_up import EPOCH, kernel, sample, span, stacked_job
from support.pages import FIRST, HEADING, MS, SECOND, lasting

import pynvmlx
from pynvmlx._report.html import contents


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


@pytest.mark.every_browser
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


@pytest.mark.every_browser
def test_hover_names_a_kernel_and_a_click_shows_its_shape_and_stack(opened):
    page = opened.page
    page.mouse.move(*opened.at(12 * MS, FIRST))
    assert page.inner_text(".tip").splitlines() == ["b", "Kernel, 5.00 ms", "do(12)"]
    page.mouse.move(*opened.at(17.5 * MS, FIRST))
    assert page.locator(".tip").is_hidden()
    page.mouse.click(*opened.at(22 * MS, FIRST))
    assert opened.details() == {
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


@pytest.mark.every_browser
def test_shift_drag_selects_and_escape_clears(opened):
    def calls():
        return [row["Calls"] for row in opened.rows(opened.page.locator(".below"))]

    opened.page.keyboard.down("Shift")
    opened.drag(opened.at(38 * MS, SECOND), opened.at(8 * MS, SECOND))
    opened.page.keyboard.up("Shift")
    assert (calls(), opened.shown()) == (["2", "1"], (0, 100 * MS))
    opened.page.keyboard.press("Escape")
    assert calls() == ["4", "4"]


def test_selection_stays_within_the_time_that_the_page_was_made_of(opener, tmp_path):
    kernels = [kernel(n * 10 * MS, 9 * MS) for n in range(9)]
    pynvmlx.Trace(lasting(kernels=kernels)).save(path := tmp_path / "run.pnx")
    opened = opener(path, "--start", "0.025", "--end", "0.055")
    opened.view("timeline").get_by_role("button", name="Select what is shown").click()
    assert "--start 0.025000000 --end 0.055000000" in opened.page.content()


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


@pytest.mark.every_browser
def test_column_is_solid_as_far_as_its_time_was_busy(opener):
    quarter = [kernel(n * 4000, 1000) for n in range(2000)]
    three_quarters = [kernel(50 * MS + n * 4000, 3000) for n in range(2000)]
    opened = opener(lasting(kernels=quarter + three_quarters))
    opened.view("timeline")
    columns = [pixels(opened, time * MS, 27, 46) for time in (4, 54, 25)]
    assert [column.count(0x6A) for column in columns] == [5, 14, 0]
    assert set(columns[2]) == {255}


@pytest.mark.every_browser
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
    assert [set(pixels(opened, time * MS, 27, 55)) != {255} for time in (45.5, 50.1)] == [0, 1]


def test_heading_folds_its_process(opened):
    opened.page.mouse.click(*opened.at(12 * MS, HEADING))
    opened.page.mouse.move(*opened.at(12 * MS, FIRST))
    assert opened.page.locator(".tip").is_hidden()
    opened.page.mouse.click(*opened.at(40 * MS, HEADING))
    opened.page.mouse.move(*opened.at(12 * MS, SECOND))
    assert opened.page.inner_text(".tip span") == "Range, 95.0 ms"


def test_wait_that_was_sampled_in_parts_is_one_box(opener):
    """The library's frames change meanwhile, and another thread is at the same line."""
    inner = ["/lib/queue.py:get:5 > /lib/lock.py:wait:7", "/lib/queue.py:get:5 > /lib/io.py:poll:9"]
    samples = [sample(n * 3 * MS, 3 * MS, f"main:1 > {inner[n % 5 == 0]}") for n in range(26)]
    samples += [sample(78 * MS, 2 * MS, "main:2"), sample(80 * MS, 5 * MS, "main:1")]
    samples += [sample(90 * MS, 10 * MS, "main:1"), sample(85 * MS, MS, "main:1", thread=7)]
    opened = opener(lasting(stacked_job, stack_samples=samples), address="#timeline")
    lengths = []
    for time in 95, 82, 79, 40:
        opened.page.mouse.click(*opened.at(time * MS, FIRST))
        lengths.append(opened.details()["Duration"])
    assert lengths == ["10.0 ms", "5.00 ms", "2.00 ms", "78.0 ms"]
    frames = opened.page.locator(".frames .frame > div").all_text_contents()
    assert frames == ["getqueue.py:5", "mainapp.py:1"]
    assert [row["Wall"] for row in opened.table("Lines")] == ["94.0 ms", "2.00 ms"]


def test_unfinished_kernel_has_a_start_only_if_that_is_known(opener):
    times = [{"start_ns": EPOCH + 20 * MS, "launch_ns": EPOCH + 15 * MS}]
    times += [{"launch_ns": EPOCH + 50 * MS}, {}]
    hung = [{"process": 0, "device": 0, "name_id": 0} | own for own in times]
    opened = opener(lasting(unfinished=hung), address="#timeline?search=a")
    found = []
    for _ in hung:
        opened.page.get_by_role("button", name="Next").click()
        found.append({term: text[:7] for term, text in opened.details().items() if term != "Where"})
    assert found == [
        {"Start": "0.020\u202f0", "Launched": "5.00 ms"},
        {"Start": "not kno", "Launched at": "0.050\u202f0"},
        {"Start": "not kno", "Recording ended at": "0.100\u202f0"},
    ]


@pytest.mark.parametrize(
    ("more", "expected_ms"),
    [
        ({}, (79, 91)),
        ({"memcpys": [span(MS, 1000, device=0)]}, (79, 91)),
        ({"memcpys": [span(MS, 5 * MS, device=0)]}, (0, 100)),
        ({"unfinished": [kernel(90 * MS) | {"end_ns": -1}]}, (78, 100)),
    ],
    ids=["late work", "a stray copy", "a long copy", "a hang"],
)
def test_timeline_opens_on_the_work(more, expected_ms, opener):
    kernels = [kernel(80 * MS + n * 10_000, 10_000) for n in range(1000)]
    opened = opener(lasting(kernels=kernels, **more), address="#timeline")
    assert np.divide(opened.shown(), MS) == pytest.approx(expected_ms, abs=0.15)
    opened.page.get_by_role("button", name="Show all").click()
    assert opened.shown() == (0, 100 * MS)


def test_process_with_work_is_first_and_unfolded(opener):
    samples = [sample(0, 100 * MS, "main:1", process=n) for n in range(6)]
    kernels = [kernel(0, 90 * MS, process=5)]
    tables = lasting(stacked_job, processes=6, kernels=kernels, stack_samples=samples)
    opened = opener(tables, address="#timeline")
    opened.page.mouse.click(*opened.at(50 * MS, FIRST))
    assert opened.details()["Where"].startswith("Rank 5, Stream")


@pytest.mark.parametrize("last_ms", [0, 4], ids=["one moment", "one after the other"])
def test_log_with_one_reading_for_each_gpu_shows_them(last_ms, opener, tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "timestamp, index, power.draw [W]\n"
        f"2026/01/02 10:00:00.100, 0, 400 W\n2026/01/02 10:00:00.10{last_ms}, 1, 70 W\n"
    )
    opened = opener(log, address="#timeline")
    for time, top, text in (0, 25, "400 W"), (last_ms * MS, 83, "70 W"):
        assert set(pixels(opened, time + 3 * MS, top, top + 30)) - {255, 0xEC}
        opened.page.mouse.move(*opened.at(500 * MS, top + 15))
        assert opened.page.inner_text(".tip span").startswith(text)


@pytest.mark.parametrize("most_samples", [1000, 49], ids=["exact", "joined"])
def test_counter_is_of_the_interval_before_its_time_in_curve_and_table(
    most_samples, opener, monkeypatch
):
    """The GPU is active from 40 to 42 ms, so the readings at 41 and 42 ms say so."""
    monkeypatch.setattr(contents, "MAX_SAMPLES", most_samples)
    times = np.arange(1, 101)
    samples = made_up.samples(times / 1000, sm_active=np.where(np.isin(times, (41, 42)), 90, 0))
    opened = opener(lasting(samples=samples), address="#timeline?span=0.04,0.042")
    for time, expected in (39.5, "0.0%"), (40.5, "90.0%"), (41.5, "90.0%"), (42.5, "0.0%"):
        opened.page.mouse.move(*opened.at(time * MS, 50))
        assert opened.page.inner_text(".tip span").startswith(expected)
    (row,) = opened.table("Samples")
    assert (row["Min"], row["Max"]) == ("90.0%", "90.0%")
    opened.select(40.2 * MS, 40.8 * MS)
    assert opened.table("Samples")[0]["Mean"] == "90.0%"
