"""The page's tables: their names, totals and columns, and that they fit."""

import pytest
from support import children, made_up
from support.made_up import EPOCH, device, job, kernel, sample, span, stacked_job
from support.pages import FIRST, MS, lasting

DATA = children.TESTS / "data/format-1"
_ARGUMENTS = "(" + ", ".join(["at::TensorIteratorBase const&"] * 4) + ")"
#: In the order of what is shown, which is not that of the full names.
NAMES = [f"void apple<1>{_ARGUMENTS}", "mango", f"void zebra<std::array<char, 2> >{_ARGUMENTS}"]


def names_after(opened, title, typed):
    opened.table(title)
    view = opened.view("tables")
    view.get_by_role("searchbox").fill(typed)
    return [row["Name"] for row in opened.rows(view)]


def test_filter_and_order_go_by_the_names_that_are_shown(opener):
    opened = opener(
        job(
            NAMES,
            kernels=[kernel(0, 10 + n, name_id=n, device=n % 2) for n in range(3)],
            memcpys=[span(0, 10, direction=n, device=0) for n in (1, 2)],
            devices=[device(0), device(1)],
            samples=made_up.samples([0], device=1, clocks_sm=5, temperature_gpu=40),
        )
    )
    shown = ["apple<1>", "mango", "zebra<std::array<char, 2>>"]
    assert names_after(opened, "Copies and memsets", "Host to device ") == ["host to device"]
    assert names_after(opened, "GPUs", "GPU 0") == ["GPU 0 Test GPU"]
    assert names_after(opened, "Processes", "rank 0") == ["Rank 0 solver"]
    assert names_after(opened, "Samples", "sm clock") == ["SM clock GPU 1"]
    for typed in shown[2], NAMES[2]:
        assert names_after(opened, "Kernels", typed) == [shown[2]]
    view = opened.view("tables")
    view.get_by_role("searchbox").press("Escape")
    view.get_by_role("button", name="Name").click()
    assert [row["Name"] for row in opened.rows(view)] == shown


def pasted(opened, scope):
    scope.get_by_role("button", name="Copy", exact=True).first.click()
    scope.get_by_text("Copied").wait_for()
    box = opened.view("flame").get_by_role("searchbox")
    box.fill("")
    box.press("Control+v")
    return box.input_value()


@pytest.mark.every_browser
def test_full_kernel_name_is_copied_from_every_table(opener):
    hung = [kernel(name_id=2) | {"end_ns": -1}]
    opened = opener(lasting(names=NAMES, kernels=[kernel(0, 90 * MS)], unfinished=hung))
    assert pasted(opened, opened.view("summary")) == NAMES[0]
    for title, name in ("Unfinished kernels", NAMES[2]), ("Kernels", NAMES[0]):
        opened.table(title)
        assert pasted(opened, opened.view("tables")) == name
    opened.view("timeline")
    opened.page.mouse.click(*opened.at(0, FIRST + 26))
    assert pasted(opened, opened.page.locator("aside")) == NAMES[2]

    opened = opener(DATA / "job-h100")
    kernel_name = opened.table("Kernels")[0]["Name"]
    opened.table("CUDA lines")
    for view in "tables", "source":
        assert pasted(opened, opened.view(view)) == kernel_name


def test_name_is_offered_in_a_dialog_where_there_is_no_clipboard(opener):
    opened = opener(job(NAMES, kernels=[kernel()]))
    opened.page.evaluate(
        "() => { delete Navigator.prototype.clipboard;"
        "window.prompt = (_, text) => { document.title = text; }; }"
    )
    opened.page.get_by_role("button", name="Copy").click()
    assert opened.page.title() == NAMES[0]


def test_total_is_of_the_rows_that_the_filter_keeps_also_beyond_the_first(opener):
    kernels = [kernel(0, n + 1, name_id=n) for n in range(250)]
    opened = opener(job([f"k{n}" for n in range(250)], kernels=kernels))
    view = opened.view("tables")
    assert list(opened.total(view).values()) == ["100%", "31.4 µs", "250", "Total of 250 rows"]
    view.get_by_role("searchbox").fill("k24")
    assert list(opened.total(view).values()) == ["7.9%", "2.48 µs", "11", "Total of 11 of 250 rows"]


def test_total_counts_once_what_several_rows_include(opener):
    inner = {"stack": "main:1 > step:11 > step_inner:21", "range_id": 2, "launch_ns": EPOCH + 20}
    opened = opener(
        stacked_job(
            kernels=[kernel(0, 300, **inner), kernel(300, 100, stack="main:2")],
            ranges=[span(0, 100, id=1, name_id=1), span(10, 50, id=2, parent=1, name_id=2)],
            stack_samples=[sample(0, 100, inner["stack"]), sample(100, 900, "main:3")],
        )
    )
    opened.table("Ranges")
    view = opened.view("tables")
    assert opened.total(view)["GPU time"] == "300 ns"
    columns = "Share", "GPU", "Self GPU", "Wall", "Launches"
    for typed, expected in [
        ("", ["100%", "400 ns", "400 ns", "1.00 µs", "2"]),
        ("step", ["75.0%", "300 ns", "300 ns", "100 ns", "1"]),
    ]:
        names_after(opened, "Functions", typed)
        assert [opened.total(view)[column] for column in columns] == expected


def test_columns_that_are_all_unknown_are_hidden(opener):
    kernels = [kernel(stack="main:1"), kernel(device=1)]
    samples = made_up.samples([0], memory_used=2**20)
    tables = stacked_job(kernels=kernels, devices=[device(0), device(1)])
    tables.rows["samples"] = samples
    opened = opener(tables)
    assert list(opened.table("Lines")[0]) == ["Share", "GPU", "Self GPU", "Launches", "Name"]
    gpus = opened.table("GPUs")
    assert [row["Peak memory"] for row in gpus] == ["1.00 MiB", "n/a"]
    assert "Energy" not in gpus[0]
    assert "n/a" not in opened.view("source").inner_text()


@pytest.mark.every_browser
def test_sorting_scrolls_to_the_top_and_showing_more_does_not(opener):
    kernels = [kernel(0, n + 1, name_id=n) for n in range(250)]
    view = opener(job([f"k{n}" for n in range(250)], kernels=kernels)).view("tables")
    rows = view.locator(".rows")
    view.get_by_role("button", name="Show more").click()
    assert rows.evaluate("(rows) => rows.scrollTop") > 1000
    view.get_by_role("button", name="Mean").dispatch_event("click")
    assert rows.evaluate("(rows) => rows.scrollTop") == 0


#: The figures of the tables and the summary's lists that are broken, covered or out of sight.
_CUT = """() => [...document.querySelectorAll(":is(th, td):not(.name), .leaders li > :not(div)")]
  .filter((cell) => cell.checkVisibility({ visibilityProperty: true }) && cell.textContent)
  .filter((cell) => {
    const range = document.createRange();
    range.selectNodeContents(cell.lastChild);
    const [text, own] = [range, cell].map((each) => each.getBoundingClientRect());
    const room = cell.closest(".rows, .card");
    const { left } = room.getBoundingClientRect();
    const name = cell.parentElement.lastChild.getBoundingClientRect();
    const isCovered = text.right > name.left && text.top + 2 < name.bottom;
    return text.height > 25 || isCovered || text.left < Math.max(own.left, left) - 0.5
      || text.right > Math.min(own.right, left + room.clientWidth + 1) + 0.5;
  })
  .map((cell) => cell.textContent)"""


@pytest.mark.parametrize("name", ["demo-h100.pnx", "counters-h100"])
@pytest.mark.every_browser
def test_no_number_is_cut_beside_the_details_or_in_a_narrow_window(name, opener):
    opened = opener(DATA / name)
    page = opened.page

    def check_tables(view):
        for tab in view.locator(".choice button").all():
            tab.dispatch_event("click")
            assert page.evaluate(_CUT) == [], tab.text_content()
        view.locator(".choice button").first.dispatch_event("click")

    view = opened.view("timeline")
    view.get_by_role("button", name="Find").first.click()
    opened.settle()
    assert page.locator("aside").is_visible()
    assert page.evaluate(_CUT) == []
    check_tables(view)
    view.get_by_role("button", name="Close").click()
    page.set_viewport_size({"width": 683, "height": 768})
    opened.settle()
    assert page.evaluate(_CUT) == []
    check_tables(opened.view("tables"))
    for other in "summary", "source":
        opened.view(other)
        assert page.evaluate(_CUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 683


def test_timeline_cuts_no_label_within_a_number(opener):
    opened = opener(lasting(names=["size 1234567.25"], kernels=[kernel(0, 100 * MS)]))
    opened.page.evaluate(
        """() => {
          const { prototype } = CanvasRenderingContext2D, { fillText } = prototype;
          window.written = new Set();
          prototype.fillText = function (text, x, y) {
            const isPastTheEdge = this.textAlign !== "right"
              && x + this.measureText(text).width > this.canvas.width;
            written.add(isPastTheEdge ? "past the edge" : text);
            fillText.call(this, text, x, y);
          };
        }"""
    )
    opened.view("timeline")
    for width in *range(290, 350, 10), *range(500, 520, 10):
        opened.page.set_viewport_size({"width": width, "height": 768})
        opened.settle()
    written = opened.page.evaluate("[...written]")
    assert {text for text in written if text.startswith("size ")} == {"size 1234567.25", "size …"}
    assert "past the edge" not in written
