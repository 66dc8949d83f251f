"""Every declared view reaches every form of output."""

import csv
import io
import json

import pytest
from support import children, made_up, pages

from pynvmlx import Trace
from pynvmlx._analysis.views import BY, view_named
from pynvmlx._cli import main
from pynvmlx._model.batches import InMemory
from pynvmlx._report.html import render

MS = 10**6


def job_with_steps(scale):
    kernels = [made_up.kernel(n * scale * MS, scale * MS, name_id=n % 2) for n in range(20)]
    return pages.lasting(made_up.job, kernels=kernels)


def job_with_communication(scale):
    return pages.lasting(made_up.job, kernels=[made_up.kernel(0, scale * MS, name_id=made_up.NCCL)])


def job_with_windows(scale):
    windows = [made_up.span(n * 30 * MS, 10 * MS) for n in range(3)]
    kernels = [made_up.kernel(n * 30 * MS, scale * MS, stack="main:1") for n in range(3)]
    return pages.lasting(made_up.stacked_job, kernels=kernels, intervals=windows)


def job_with_other_rows(scale):
    work = {"stream": 7, "range_id": 1, "launch_ns": made_up.EPOCH, "stack": "main:1 > [Net Net]"}
    held = {"time_ns": made_up.EPOCH, "process": 0, "device": 0, "live_bytes": scale * MS}
    return pages.lasting(
        made_up.stacked_job,
        names=["a", "cudaMalloc", "aten::mm", "long_scoreboard"],
        kernels=[made_up.kernel(0, scale * MS, **work)],
        memcpys=[made_up.span(10 * MS, scale * MS, device=0, bytes=8, direction=1, **work)],
        api=[made_up.span(0, scale * 2 * MS, name_id=1)],
        ranges=[made_up.span(0, 50 * MS, id=1, name_id=2)],
        memory_totals=[held],
        memory_by_stack=[held | {"count": 1, "allocated_bytes": MS, "stack": work["stack"]}],
        pc_samples=[
            {"time_ns": made_up.EPOCH, "process": 0, "name_id": 0, "reason_id": 3, "count": 5}
        ],
    )


@pytest.mark.parametrize("by", BY)
def test_view_is_everywhere(by, tmp_path, monkeypatch, capsys):
    def run(*words, status=0):
        assert main([*words, "--by", by]) == status
        return capsys.readouterr().out

    jobs = {"step": job_with_steps, "interval": job_with_windows, "estimate": job_with_windows}
    jobs["collective"] = job_with_communication
    job = jobs.get(by, job_with_other_rows)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    Trace(job(1)).save("a.pnx")
    Trace(job(2)).save("b.pnx")
    view = view_named(by)
    names = Trace(job(1)).summary(by)["name"].tolist()
    rows = json.loads(run("report", "a.pnx", "--json"))[view.key]
    cells = list(csv.DictReader(io.StringIO(run("report", "a.pnx", "--csv"))))
    assert [row["name"] for row in rows] == [row["name"] for row in cells] == names != []
    assert list(rows[0]) == list(cells[0])

    title, header, *_ = run("report", "a.pnx").splitlines()
    assert title.startswith(view.title)
    assert all(column.heading in header for column in view.columns if not column.is_optional)

    page = pages.data_of(render(InMemory(job(1)), "job").html)
    assert view.key in [declared["key"] for declared in page["views"]]
    if by not in (*page["tree"]["by"], "module"):  # The page's scripts compute those.
        assert page["tables"][view.key]["name"] == names

    changes = json.loads(run("diff", "a.pnx", "b.pnx", "--json"))[view.diff[0].key]
    assert [row["change_percent"] for row in changes] == [100] * (3 if by == "interval" else 1)
    assert "+100%" in run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=3)


def test_parser_lists_the_views_without_importing_numpy():
    code = """
        from pynvmlx._cli import parser
        assert parser.build().parse_args(["diff", "a", "b", "--by", "stream"]).by == "stream"
        assert "numpy" not in sys.modules
        """
    children.run(code)
