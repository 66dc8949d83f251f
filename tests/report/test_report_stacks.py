"""`pynvmlx report` of a job with stacks, and a trace in a notebook."""

import csv
import html.parser
import io
import json

import pytest
from rich.cells import cell_len
from support import made_up
from support.made_up import EPOCH, kernel, sample, stacked_job

from pynvmlx import Trace
from pynvmlx._cli import main

MS = 10**6
VIEWS = [["--by", "function"], ["--by", "line"], ["--by", "file"], ["--tree"]]


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    path = tmp_path / "stacks.pnx"

    def run(tables, *flags):
        Trace(tables).save(path)
        assert main(["report", *flags, str(path)]) == 0
        return capsys.readouterr()

    return run


def job(*kernels, samples=(), ranks=1):
    processes = [made_up.process(rank, end_ns=EPOCH + 1000 * MS) for rank in range(ranks)]
    return stacked_job(processes=processes, kernels=kernels, stack_samples=samples)


def training():
    return job(
        kernel(0, 300 * MS, stack="main:11 > step:21 > /lib/nn.py:linear:31"),
        kernel(0, 100 * MS, stack="main:11 > step:21 > /lib/nn.py:linear:31", process=1),
        *(kernel(0, MS // 10, stack=f"main:12 > small{n}:41") for n in range(20)),
        samples=[
            sample(0, 500 * MS, "main:13 > load:51"),
            *(sample(0, 1000 * MS, "/lib/threading.py:wait:1", thread=n) for n in range(99)),
        ],
        ranks=2,
    )


def lines(output):
    return [" ".join(line.split()) for line in output.out.splitlines()]


def test_full_report_begins_with_the_functions_that_take_gpu_or_wall_time(report):
    text = lines(report(training(), "--all", "--top", "3"))
    first = next(n for n, line in enumerate(text) if line.startswith("Functions"))
    assert text[first + 1 : first + 6] == [
        "Share GPU Self GPU Wall Launches Name",
        "100% 402 ms 0 ns 500 ms 22 main (app.py:10)",
        "99.5% 400 ms 400 ms 0 ns 2 step (app.py:20)",
        "0.0% 0 ns 0 ns 500 ms 0 load (app.py:50)",
        "And 21 more.",
    ]
    assert first < text.index("Kernels")


def test_stacks_add_one_key_to_the_document(report):
    plain = json.loads(report(made_up.job(kernels=[kernel()]), "--json").out)
    assert json.loads(report(training(), "--json").out).keys() ^ plain.keys() == {"functions"}


def test_lines_come_with_their_text_or_else_their_function(report):
    text = report(training(), "--by", "line", "--libraries").out
    assert "app.py:21  do(21)" in text
    assert "nn.py:31 in linear" in text
    assert "nn.py" not in report(training(), "--by", "line").out


def test_files_of_one_name_are_told_apart(report):
    tables = job(*(kernel(stack=f"/home/{folder}/run.py:f:1") for folder in "ab"))
    assert "f (a/run.py:0)" in report(tables, "--by", "function").out


def test_tree_compares_ranks_and_says_what_it_leaves_out(report):
    output = report(training(), "--tree")
    text = " ".join(lines(output))
    assert "99.5% 400 ms 400 ms 100 ms 200 ms 300 ms 0 ns 2 step (app.py:21) do(21)" in lines(
        output
    )
    assert output.out.count("    step (app.py:21)") == 1
    assert "small" not in output.out
    assert "Not shown: 21 nodes of under 1% each, with 2.00 ms of GPU time" in text
    assert "(99.0 s) are not shown" in text
    assert "small19" in report(training(), "--tree", "--top", "99").out


@pytest.mark.parametrize("top", [1, 3, 6, 99])
def test_top_of_a_tree_is_a_tree(report, top):
    rows = json.loads(report(training(), "--tree", "--json", "--top", str(top)).out)["tree"]
    assert len(rows) == min(top, 26)
    path = []
    for row in rows:
        assert row["parent"] == (path[row["depth"] - 1] if row["depth"] else None)
        path[row["depth"] :] = [row["node"]]


@pytest.mark.parametrize("width", [40, 80, 160])
def test_deep_tree_fits_the_terminal(report, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    text = report(job(kernel(stack=" > ".join(f"f{n}:1" for n in range(200)))), "--tree").out
    assert max(map(cell_len, text.splitlines())) <= width
    assert "[199] f199" in text


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_missing_wall_time_is_not_zero(report, view):
    tables = job(kernel(stack="main:1"))
    assert "Wall time is not available" in report(tables, *view).out
    (row,) = csv.DictReader(io.StringIO(report(tables, *view, "--csv").out))
    assert (row["total_ns"], row["wall_ns"]) == ("10", "")


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_job_without_stacks_says_how_to_get_them(report, view):
    tables = made_up.job(kernels=[kernel()])
    assert "No stacks were recorded" in report(tables, *view).out
    assert "No stacks were recorded" in report(tables, *view, "--csv").err
    assert "never touched a GPU" in report(made_up.job([], processes=[]), *view).out


def test_library_frames_that_were_not_asked_for_are_explained(report):
    tables = job(kernel(stack="/lib/tool.py:run:1"))
    assert "frames of libraries are shown" in report(tables, "--all").out
    assert "frames of libraries are shown" not in report(tables, "--all", "--libraries").out


@pytest.mark.parametrize("workers", [0, 200])
def test_idle_workers_of_a_pool_hide_nothing_and_are_said_to_be_summed(report, workers):
    pool = range(1, workers + 1)
    kernels = [kernel(stack="work:31", thread=thread) for thread in (0, *pool)]
    samples = [sample(0, 1000, "/lib/thread.py:_worker:5", thread=thread) for thread in pool]
    samples += [sample(0, 900, "main:1", thread=0), sample(900, 100, "main:2 > read:11", thread=0)]
    text = report(job(*kernels, samples=samples), "--tree").out
    assert ("read (" in text, "summed over threads" in text) == (True, workers > 0)


def test_tree_and_by_exclude_each_other(capsys):
    with pytest.raises(SystemExit):
        main(["report", "run", "--tree", "--by", "line"])
    assert "not allowed with" in capsys.readouterr().err


def with_text(text):
    tables = job(kernel(stack="main:1"))
    for column in "function", "file", "source":
        tables.rows["frames"][column] = text
    return tables


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_users_text_stays_text(report, view):
    tables = with_text("=[bold]\x1b[2J\n1")
    assert "=[bold]\\x1b[2J\\n1" in report(tables, *view).out
    _, row = csv.reader(io.StringIO(report(tables, *view, "--csv").out))
    assert {cell[:9] for cell in row if "bold" in cell} == {"'=[bold]\\"}


class Page(html.parser.HTMLParser):
    def __init__(self, trace):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(trace._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_notebook_shows_functions_or_else_kernels():
    assert {"step (app.py:20)", "400 ms"} <= set(Page(Trace(training())).texts)
    tables = made_up.job(kernels=[kernel(name_id=1)])
    tables.losses["dropped"] = 3
    texts = Page(Trace(tables)).texts
    assert {"Kernels", "b", "10 ns"} <= set(texts)
    assert texts[-1].startswith("3 records were dropped")
    assert Page(Trace()).texts == ["Trace, still recording"]


def test_notebook_escapes_names():
    text = "<script>&amp;</script>"
    for tables in with_text(text), made_up.job([text], kernels=[kernel()]):
        page = Page(Trace(tables))
        assert "script" not in page.tags
        assert any(text in each for each in page.texts)
