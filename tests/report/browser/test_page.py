"""The page in a browser: its figures, its empty states, and that it keeps text as text."""

import dataclasses
import json
import random
import re
import shutil

import numpy as np
import pytest
from support import children, made_up
from support.made_up import EPOCH, job, kernel, process, sample, span, stacked_job
from support.pages import MS, VIEWS, lasting, training

import pynvmlx
from pynvmlx._cli import main
from pynvmlx._model.tables import Job
from pynvmlx._report.html import contents

DATA = children.TESTS / "data"
REAL = ["format-1/demo-h100.pnx", "format-1/job-h100", "format-1/counters-h100", "xla-graphs.pnx"]
STATISTICS = ["Share", "Total", "Calls", "Mean", "Median", "Min", "Max"]
CODE = ["Share", "GPU", "Self GPU", "Backward", "Wall", "Launches"]
#: A table of the page, its word after --by, and the columns that both have.
TABLES = {
    "Kernels": ("kernel", STATISTICS),
    "Categories": ("category", [*STATISTICS[:3], "Kernels"]),
    "Copies and memsets": ("copy", [*STATISTICS, "Size", "Throughput"]),
    "Ranges": ("range", ["Share", "GPU time", "Calls", "Wall median", "Wall max"]),
    "API calls": ("api", [*STATISTICS, "Failed"]),
    "Functions": ("function", CODE),
    "Lines": ("line", CODE),
    "Files": ("file", CODE),
    "Processes": ("process", ["Compute", "Comm.", "Copies", "Launches"]),
    "GPUs": ("device", ["Busy", "Busy %", "Comm.", "Unfinished", "Peak memory", "Energy"]),
    "Streams": ("stream", ["Busy", "Overlap", "Overlap %", "Exclusive", "Launches"]),
}
#: The page has these only if they have rows.
OF_MODELS = {
    "Modules": ("module", ["Share", "GPU", "Self GPU", "Forward", "Backward", "Launches"]),
    "Operators": ("operator", ["Share", "Self GPU", "GPU", "Calls", "Launches"]),
}


@pytest.fixture
def terminal(capsys, monkeypatch):
    """The first table that `report` prints, as `Opened.table` gives the page's."""
    monkeypatch.setenv("COLUMNS", "2000")

    def table(path, by, *flags):
        capsys.readouterr()
        assert main(["report", str(path), "--by", by, *flags]) == 0
        lines = capsys.readouterr().out.split("\n\n")[0].replace(" us", " µs").splitlines()
        header, *rows = [re.split(" {2,}", line.strip()) for line in lines[1:]] or [[]]
        return [dict(zip(header, row, strict=False)) for row in rows if len(row) >= len(header) > 1]

    return table


def figures(rows, columns):
    return sorted(
        [row.get(column, "n/a").removesuffix(" (estimate)") for column in columns] for row in rows
    )


def compare(opened, terminal, path, titles, *flags):
    """How many rows were the same."""
    count = 0
    for title in titles:
        by, columns = (TABLES | OF_MODELS)[title]
        shown, printed = opened.table(title), terminal(path, by, *flags)
        if shown or not all(row["Name"].startswith("(no stack)") for row in printed):
            assert figures(shown, columns) == figures(printed, columns), title
        count += len(shown)
    return count


def flags_of_selection(opened):
    opened.table("Processes")
    return re.search(r"--start \S+ --end [\d.]*\d", opened.view("tables").inner_text())[0].split()


@pytest.mark.parametrize("name", REAL)
def test_real_recording_has_the_terminals_figures_whole_and_in_a_span(name, opener, terminal):
    opened = opener(DATA / name)
    assert opened.page.locator("#summary-view").is_visible()
    for view in VIEWS:
        assert opened.view(view).inner_text()
    assert compare(opened, terminal, DATA / name, TABLES) >= 4
    whole = opened.table("Kernels")

    trace = pynvmlx.load(DATA / name)
    middle = int(trace.kernels["start_ns"][len(trace.kernels) * 3 // 4]) - trace._data.start_ns
    opened.select(middle / 3, middle)
    flags = flags_of_selection(opened)
    assert compare(opened, terminal, DATA / name, list(TABLES)[:-3], *flags) >= 1
    assert opened.table("Kernels") != whole


def random_job(seed):
    """Recursion, ranges that overlap without nesting, and durations that end in a half."""
    chance = random.Random(seed)
    calls = ["main:1", "step:12", "step:14", "/home/model.py:layer:21", "/lib/torch.py:add:5"]
    rows = {name: [] for name in ("kernels", "memcpys", "api", "ranges", "stack_samples")}

    def stack():
        return " > ".join(["main:1", *chance.choices(calls, k=chance.randrange(4))])

    def timed(number):
        length = chance.choice([1125, 12_250, 12_750, 100_500, chance.randrange(10**5)])
        return span(chance.randrange(9 * 10**5), length, process=number, thread=100 + number)

    for number in range(2):
        ranges = sorted((timed(number) for _ in range(30)), key=lambda row: row["start_ns"])
        for at, row in enumerate(ranges):
            around = [n for n in range(at) if ranges[n]["end_ns"] > row["start_ns"]]
            row |= {"id": at, "parent": max(around, default=-1), "name_id": chance.randrange(3)}
        rows["ranges"] += ranges
        rows["api"] += [timed(number) | {"name_id": chance.randrange(3)} for _ in range(20)]
        for _ in range(80):
            owner, table = chance.choice(ranges), chance.choice(["kernels", "kernels", "memcpys"])
            row = timed(number) | {"device": 0, "stream": chance.randrange(2), "stack": stack()}
            launch_ns = chance.randrange(owner["start_ns"], owner["end_ns"])
            row |= {"range_id": owner["id"], "launch_ns": launch_ns}
            more = {"bytes": chance.randrange(2**30), "direction": chance.choice([1, 2])}
            rows[table].append(
                row | (more if table == "memcpys" else {"name_id": chance.randrange(4)})
            )
        rows["stack_samples"] += [sample(n * 10**5, 10**5, stack(), number) for n in range(10)]
    return stacked_job(processes=[process(n, end_ns=EPOCH + 10**6) for n in range(2)], **rows)


@pytest.mark.parametrize("seed", range(2))
def test_random_span_has_the_terminals_figures(seed, opener, terminal, tmp_path):
    path = tmp_path / "random.pnx"
    pynvmlx.Trace(random_job(seed)).save(path)
    opened = opener(path, "--start", "0.0001") if seed else opener(path)
    opened.select(200_000, 300_000 + 100_000 * seed)
    flags = flags_of_selection(opened)
    assert float(flags[1]) == pytest.approx(0.0002 + 0.0001 * seed, abs=2e-6)
    assert compare(opened, terminal, path, list(TABLES)[:-2], *flags) > 20


@pytest.mark.parametrize(
    ("span_s", "names"),
    [
        (None, {"step *", "aten::mm"}),
        ("0.0001,0.059", {"step *", "aten::mm"}),
        ("0.0101,0.019", {"step 2", "step 3", "aten::mm"}),
        ("0.0101,0.014", {"step 2", "aten::mm, op_id = 2"}),
    ],
)
def test_ranges_are_merged_as_in_the_terminal(span_s, names, opener, terminal, tmp_path):
    every = [name for n in range(20) for name in (f"step {n}", f"aten::mm, op_id = {n}")]
    ranges = [
        span(n // 2 * 5 * MS, (4 - n % 2) * MS, id=n, name_id=n, parent=n - 1 if n % 2 else -1)
        for n in range(40)
    ]
    kernels = [
        kernel(n * 5 * MS, MS + n, name_id=40, range_id=2 * n + 1, launch_ns=EPOCH + n * 5 * MS)
        for n in range(20)
    ]
    tables = lasting(names=[*every, "k"], ranges=ranges, kernels=kernels)
    pynvmlx.Trace(tables).save(path := tmp_path / "run.pnx")
    opened = opener(path, address=f"#tables?span={span_s}")
    flags = flags_of_selection(opened) if span_s else []
    assert compare(opened, terminal, path, ["Ranges"], *flags) == len(names)
    view = opened.view("tables")
    assert {row["Name"] for row in opened.rows(view)} == names
    assert opened.total(view)["GPU time"] != "0 ns"
    assert figures(opened.rows(view), ["Wall"]) == figures(
        terminal(path, "range", *flags), ["Wall"]
    )
    view.locator("tr", has_text="aten").get_by_role("button", name="Find").click()
    first = 3 if "step 2" in names else 1
    expected = f"{first} of 20" if "aten::mm" in names else "1 of 1"
    assert opened.page.inner_text(".found") == expected


#: For each row that leads to its kernels: its cells, and those of the total of its kernels.
_ROWS_AND_KERNELS = """(view) => {
  const cells = (row) => Object.fromEntries(
    [...view.querySelectorAll("th")].map((th, at) => [th.textContent, row.cells[at].textContent]));
  const buttons = () => [...view.querySelectorAll("tbody button[value]")];
  return buttons().map((_, at) => {
    const row = cells(buttons()[at].closest("tr"));
    buttons()[at].click();
    const total = cells(view.querySelector("tfoot tr"));
    view.querySelector(".owned .bar button").click();
    return [row, total];
  });
}"""


@pytest.mark.parametrize(
    ("span_s", "layers"),
    [
        (None, ["layers.2 Block", "layers.* 2 \xd7 Block"]),
        ("0.0201,0.039", ["layers.* 3 \xd7 Block"]),
    ],
)
def test_origins_have_the_terminals_figures_and_each_row_those_of_its_kernels(
    span_s, layers, opener, terminal, tmp_path
):
    pynvmlx.Trace(training()).save(path := tmp_path / "run.pnx")
    opened = opener(path, address=f"#tables?span={span_s}")
    flags = flags_of_selection(opened) if span_s else []
    assert [row["Name"] for row in opened.table("Modules") if "Block" in row["Name"]] == layers
    for title in "Functions", "Lines", "Files", "Modules", "Ranges", "Operators", "Categories":
        compare(opened, terminal, path, [title], *flags * (title != "Operators"))
        pairs = opened.view("tables").evaluate(_ROWS_AND_KERNELS)
        assert pairs, title
        for row, total in pairs:
            same = {"GPU": row.get("GPU") or row.get("GPU time") or row["Total"]}
            same |= {key: row[key] for key in ("Self GPU", "Backward", "Launches") if key in row}
            total = {"Self GPU": total["GPU"], "Backward": "0 ns"} | total  # These may be hidden.
            assert {key: total[key] for key in same} == same, (title, row["Name"])


def test_failed_calls_are_counted_marked_and_found(opener, terminal, tmp_path):
    """A query that answers "not ready" has not failed."""
    calls = [span(n * MS, MS // 2, name_id=0, status=9 * (n >= 7)) for n in range(10)]
    calls.append(span(20 * MS, MS, name_id=1, status=600))
    tables = lasting(
        names=["cudaLaunchKernel", "cudaEventQuery"], api=calls, kernels=[kernel(0, 90 * MS)]
    )
    pynvmlx.Trace(tables).save(path := tmp_path / "run.pnx")
    opened = opener(path, address="#timeline?search=failed")
    opened.page.get_by_role("button", name="Next").click()
    assert (opened.page.inner_text(".found"), opened.details()["Error code"]) == ("1 of 3", "9")
    assert [row["Failed"] for row in opened.table("API calls")] == ["3", "0"]
    opened.select(7.7 * MS, 30 * MS)
    assert compare(opened, terminal, path, ["API calls"], *flags_of_selection(opened)) == 2
    assert opened.table("API calls")[0]["Failed"] == "2"


def test_time_of_an_unfinished_kernel_is_not_idle(opener, terminal, tmp_path):
    hung = {"process": 0, "device": 0, "name_id": 1, "launch_ns": EPOCH + 20 * MS}
    kernels = [kernel(0, 10 * MS), kernel(30 * MS, 5 * MS, stream=2)]
    tables = lasting(kernels=kernels, unfinished=[hung], memcpys=[span(15 * MS, 10 * MS, device=0)])
    pynvmlx.Trace(tables).save(path := tmp_path / "run.pnx")
    opened = opener(path)
    text = " ".join(opened.view("summary").inner_text().split())
    assert "Copying 5.0% 5.00 ms Idle 5.0% 5.00 ms Unfinished 75.0% 75.0 ms" in text
    assert "GPU busy" not in text
    assert compare(opened, terminal, path, ["GPUs"]) == 1
    opened = opener(path, address="#tables?span=0,0.04")
    assert compare(opened, terminal, path, ["GPUs"], *flags_of_selection(opened)) == 1
    assert figures(opened.table("GPUs"), ["Busy %", "Unfinished"]) == [["60.0%", "15.0 ms"]]


@pytest.mark.parametrize(
    ("metrics", "tile", "cell"),
    [
        ({"energy": [7e9, 7e9 + 9, 7e9 + 25]}, "25 J energy", "25 J"),
        ({}, "300 J energy (estimate)", "300 J (estimate)"),
    ],
    ids=["counter", "power"],
)
def test_energy_is_called_an_estimate_unless_it_is_the_counters(metrics, tile, cell, opener):
    samples = made_up.samples([0, 0.5, 1], power_draw=300, power_draw_instant=90, **metrics)
    processes = [process(end_ns=EPOCH + 1000 * MS)]
    opened = opener(job(kernels=[kernel()], samples=samples, processes=processes))
    assert " ".join(opened.page.inner_text(".tiles").split()).endswith(tile)
    assert (
        opened.table("GPUs")[0]["Energy"] == opened.total(opened.view("tables"))["Energy"] == cell
    )
    for _ in "whole", "in a span":
        most = {row["Name"]: row["Max"] for row in opened.table("Samples")}
        assert (most["Power GPU 0"], most["Instant power GPU 0"]) == ("300 W", "90 W")
        assert most.get("Energy so far GPU 0") in (("25 J", "9 J") if metrics else (None,))
        opened.select(100 * MS, 900 * MS)


def test_span_has_the_terminals_readings_of_counters(opener, capsys):
    path = DATA / "format-1/counters-h100"
    opened = opener(path, address="#tables?span=1.5412,1.5421")
    flags = flags_of_selection(opened)
    capsys.readouterr()
    assert main(["report", str(path), "--json", *flags]) == 0
    printed = {row["metric"]: row for row in json.loads(capsys.readouterr().out)["samples"]}
    active, shown = printed["sm_active"], opened.table("Samples")[0]
    assert (shown["Samples"], shown["Mean"]) == (str(active["count"]), f"{active['mean']:.1f}%")
    assert active["min"] < active["max"]


def test_gpu_and_samples_in_a_span_are_cut_to_it(opener):
    kernels = [kernel(0, 4 * 10**9), kernel(3 * 10**9, 2 * 10**9, stream=2)]
    samples = made_up.samples(np.arange(10) + 0.5, power_draw=np.arange(10) * 10.0)
    opened = opener(
        job(kernels=kernels, samples=samples, processes=[process(end_ns=EPOCH + 10**10)])
    )
    opened.select(2 * 10**9, 8 * 10**9)
    assert float(opened.table("GPUs")[0]["Busy %"][:-1]) == pytest.approx(50, abs=0.3)
    assert figures(opened.table("Samples"), ["Min", "Mean", "Max"]) == [["20 W", "45 W", "70 W"]]
    opened.page.get_by_role("button", name="Clear the selection").click()
    assert opened.table("Samples")[0]["Samples"] == "10"


@pytest.mark.every_browser
def test_summary_says_where_the_time_went(opener):
    text = " ".join(opener(DATA / REAL[0]).view("summary").inner_text().split())
    for expected in (
        "98.8% of a step computing",
        "433 J energy (estimate)",
        "Computing 80.6% 832 ms",
        "92.3% 768 ms react",
    ):
        assert expected in text
    shares = re.findall(r"(?:Computing|Copying|Idle) ([\d.]+)%", text)
    assert sum(map(float, shares)) == pytest.approx(200, abs=0.3)  # Of a step, and of the whole.


def test_summary_leads_with_the_steps_and_shows_compile_time(opener):
    opened = opener(DATA / "tutorial/after.pnx")
    tiles = " ".join(opened.page.inner_text(".tiles").split())
    assert tiles.startswith("5.49 ms steady step 12.7% of a step computing")
    assert "11.4 s compiling" in tiles
    assert opened.page.inner_text(".answer").startswith("200 steady steps take 5.49 ms")
    assert "Straggler" not in opener(DATA / "tutorial/before.pnx").page.inner_text(".clear")


@pytest.mark.every_browser
def test_findings_are_the_traces_and_lead_to_the_timeline(opener):
    trace = pynvmlx.load(DATA / REAL[0])
    findings, opened = trace.findings(), opener(DATA / REAL[0])
    cards = opened.page.locator(".finding")
    assert cards.locator("h3").all_inner_texts() == [finding.title for finding in findings] != []
    reasons = set(findings.unchecked.values())
    assert opened.page.locator(".summary details li").count() == len(reasons) > 0
    cards.first.get_by_role("button").click()
    first, last = opened.shown()
    start, end = (
        time - trace._data.start_ns for time in (findings[0].start_ns, findings[0].end_ns)
    )
    assert first <= start < end <= last <= first + 3.01 * (end - start)
    assert "Selected" in opened.page.inner_text("header")


@pytest.mark.every_browser
def test_tables_sort_both_ways_filter_and_show_more(opener):
    names = [f"k{n}" for n in range(250)]
    opened = opener(job(names, kernels=[kernel(0, n + 1, name_id=n) for n in range(250)]))
    view = opened.view("tables")

    def after(label):
        view.get_by_role("button", name=label).first.click()
        return [row["Name"] for row in opened.rows(view)]

    assert after("Total") == names[::-1][:200]
    assert after("Total") == names[:200]
    assert after("Show more") == names
    view.get_by_role("searchbox").fill("K24")
    assert after("Name") == ["k24", *names[240:]]
    view.get_by_role("searchbox").fill("none such")
    assert "No row has that text." in view.inner_text()


@pytest.mark.every_browser
def test_flame_graphs_and_source_lines(opener):
    kernels = [kernel(0, 300, stack="main:1 > big:11"), kernel(300, 100, stack="main:2", name_id=1)]
    samples = [sample(0, 100, "main:1 > big:11"), sample(100, 900, "main:3")]
    opened = opener(stacked_job(kernels=kernels, stack_samples=samples))
    view = opened.view("flame")

    def widths():
        boxes = view.locator(".flame button").all()
        whole = boxes[0].bounding_box()["width"]
        return {
            box.locator("span").first.text_content(): round(box.bounding_box()["width"] / whole, 2)
            for box in boxes
        }

    big = {"main (app.py:1)": 0.75, "big (app.py:11)": 0.75, "a": 0.75}
    assert widths() == {"All": 1, **big, "main (app.py:2)": 0.25, "b": 0.25}
    view.get_by_text("main (app.py:2)").click()
    assert widths() == {"All": 1, "main (app.py:2)": 1, "b": 1}
    view.get_by_role("button", name="Wall time").click()
    assert (widths()["main (app.py:3)"], widths()["big (app.py:11)"]) == (0.9, 0.1)

    lines = opened.view("source").locator("tbody tr:not(.owner)").all_inner_texts()
    assert [" ".join(line.split()).removesuffix(" Kernels") for line in lines] == [
        "300 ns 100 ns 1 1 do(1)",
        "100 ns 1 2 do(2)",
        "900 ns 3 do(3)",
        "300 ns 100 ns 1 11 do(11)",
    ]


@pytest.mark.every_browser
def test_flame_graph_keeps_the_focus_and_zooms_out_on_escape(opener):
    stacks = ["main:1 > big:11", "main:1 > small:21", "main:2"]
    kernels = [kernel(0, 300 - 100 * n, stack=stack) for n, stack in enumerate(stacks)]
    opened = opener(stacked_job(kernels=kernels), address="#flame")
    page = opened.page

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.inner_text(":focus > :first-child"), page.locator(".flame button").count()

    page.locator(".flame button").first.focus()
    assert after("Tab", "Enter") == ("main (app.py:1)", 6)
    assert after("Tab", "Tab", "Space") == ("small (app.py:21)", 4)
    page.get_by_role("searchbox").fill(" do(21) ")
    assert page.locator(".flame .dimmed").count() == 3
    page.keyboard.press("Escape")  # In a box with text it only clears that.
    assert page.locator(".flame button:not(.dimmed)").count() == 4
    page.get_by_role("button", name="small").focus()
    assert after("Escape") == ("small (app.py:21)", 8)


def test_source_has_the_lines_of_kernels(opener):
    text = " ".join(opener(DATA / "format-1/job-h100").view("source").inner_text().split())
    assert "32.7 ms long_scoreboard 96% 31,753 6 at = next[" in text


HOSTILE = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "<!-- $data ${1} `code` &amp; \\",
    "__proto__",
    "constructor",
]


@pytest.mark.every_browser
def test_names_and_source_stay_text(opener, tmp_path):
    text = " ".join(HOSTILE)
    rows = [{"name_id": n, "stack": "main:1"} for n in range(len(HOSTILE) + 1)]
    tables = stacked_job(
        [*HOSTILE, "\x1b[2J\u202e\0"],
        kernels=[
            kernel(150 * n, 140, range_id=n, launch_ns=EPOCH + 150 * n, **row)
            for n, row in enumerate(rows)
        ],
        ranges=[span(150 * n, 140, id=n, name_id=n) for n in range(len(rows))],
        stack_samples=[sample(0, 900, "main:1")],
        processes=[process(command=text, host=text)],
        devices=[made_up.device(host=text) | {"name": text}],
    )
    for column in "function", "file", "source":
        tables.rows["frames"][column] = text
    tables.rows["samples"] = made_up.samples([0, 5e-7], **dict.fromkeys(HOSTILE, 1.0))
    tables = dataclasses.replace(tables, job=Job(text, 0, 1000), notes=[text])
    path = tmp_path / "<b>&amp;$style.pnx"
    pynvmlx.Trace(tables).save(path)
    opened = opener(path)
    assert opened.page.title() == f"{path.name} · pynvmlx"
    for title in "Kernels", "Ranges":
        assert {row["Name"] for row in opened.table(title)} == {*HOSTILE, "\\x1b[2J\\u202e\\x00"}
    assert len(opened.table("Samples")) == len(HOSTILE)
    opened.view("timeline")
    opened.page.mouse.click(*opened.at(50, 36))
    assert opened.page.inner_text("aside h3") == HOSTILE[0]
    assert text in opened.page.inner_text("aside")
    for view in "summary", "flame", "source":
        assert text in opened.view(view).text_content()
    assert opened.page.locator("body script, body img").count() == 0


@pytest.mark.every_browser
def test_policy_forbids_what_the_page_does_not_do(opener):
    opened = opener(job())
    opened.page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'),"
        "{textContent: 'document.title = 1'}))"
    )
    assert opened.page.title() != "1"
    assert re.search("Content.Security.Policy", opened.complaints.pop())


@pytest.mark.parametrize(
    ("tables", "says"),
    [
        (job(processes=[], devices=[]), ["never touched a GPU", "no events", "No finished kernel"]),
        (
            job(),
            ["launched nothing", "no events", "No finished kernel", "No work", "No stacks were"],
        ),
        (
            job(processes=[], samples=made_up.samples([0, 1, 2], power_draw=[100, np.nan, 300])),
            ["Only samples.*200 W 100 W 300 W", "Show all", "200 W 100 W 300 W 2"],
        ),
        (
            job(processes=[], samples=made_up.samples([0], pstate=8, power_draw=9)),
            ["9 W 9 W 9 W Power.*8 8 8 pstate", "Show all", "9 W 9 W 9 W 1"],
        ),
    ],
    ids=["empty", "idle", "samples", "one sample"],
)
def test_recording_without_work_says_what_it_has(tables, says, opener):
    opened = opener(tables)
    texts = [" ".join(opened.view(view).inner_text().split()) for view in VIEWS]
    assert not re.search(r"NaN|undefined|null|Infinity", " ".join(texts))
    for text, expected in zip(texts, says, strict=False):
        assert re.search(expected, text), text


def test_cut_recording_shows_what_it_has_and_says_so(opener, terminal, tmp_path):
    folder = shutil.copytree(DATA / "format-1/job", tmp_path / "job")
    longest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    longest.write_bytes(longest.read_bytes()[:-1000])
    opened = opener(folder)
    assert "The recording is incomplete" in opened.page.inner_text(".warning")
    assert "cut short" in " ".join(row["Name"] for row in opened.table("Processes"))
    assert compare(opened, terminal, folder, ["Kernels", "Ranges"]) >= 2


@pytest.mark.every_browser
def test_page_that_was_cut_in_copying_says_so(opener):
    opened = opener(job(), edit=lambda html: re.sub(rb'(text/plain">.{40}).{40}', rb"\1", html))
    assert "cannot be shown" in opened.page.inner_text("body")
    opened.complaints.clear()


def test_coarse_page_keeps_its_totals_and_says_so(opener, terminal, monkeypatch):
    monkeypatch.setattr(contents, "MAX_EVENTS", 1000)
    opened = opener(DATA / REAL[0])
    assert "The totals are exact." in opened.view("timeline").inner_text()
    opened.page.mouse.move(*opened.at(5 * 10**8, 36))
    assert re.match(r"\d+ events", opened.page.inner_text(".tip"))
    opened.select(10**8, 2 * 10**8)
    assert (
        compare(opened, terminal, DATA / REAL[0], ["Kernels", "Copies and memsets", "Ranges"]) >= 6
    )
    assert "These are of the whole recording" in opened.view("tables").inner_text()
