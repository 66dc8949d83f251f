"""`pynvmlx report`: what it prints, for people and for programs."""

import csv
import io
import json
import re

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console
from support import children, exports, made_up
from support.made_up import EPOCH, NCCL

from pynvmlx import Trace
from pynvmlx._analysis.views import BY, view_named
from pynvmlx._base import formatting
from pynvmlx._cli import main
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import Job
from pynvmlx._report.text.terminal import print_report

HOSTILE = [
    "</script>",
    'say "a, b"',
    "=1+1",
    " @SUM(A1)",
    "+1",
    "-1",
    "\t=1",
    "\r=1",
    "\x1b[2J\n\x9b\u202e",
    "[bold]:smile:[/]",
    "\u6838\u51fd\u6570",
]


def printed(tables, width=160, **options):
    output = io.StringIO()
    print_report(InMemory(tables), Console(file=output, width=width), **options)
    return output.getvalue()


def words(text):
    return " ".join(text.split())


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    """Runs the command on a file of the tables."""
    for name in "COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(name, raising=False)

    def run(tables, *flags):
        Trace(tables).save(tmp_path / "run.pnx")
        assert main(["report", str(tmp_path / "run.pnx"), *flags]) == 0
        return capsys.readouterr()

    return run


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def full_job():
    """Two ranks on two of three GPUs, with a row in every table."""
    started = {"created_ns": EPOCH - 2 * 10**9, "cuda_ns": EPOCH, "end_ns": EPOCH + 10**9}
    tables = made_up.job(
        processes=[
            made_up.process(0, **started),
            made_up.process(1, **started, ended_cleanly=False),
        ],
        devices=[made_up.device(number) for number in range(3)],
        kernels=[
            made_up.kernel(0, 250_000_000, range_id=1, launch_ns=EPOCH),
            made_up.kernel(0, 500_000_000, process=1, device=1),
            made_up.kernel(0, 125_000_000, process=1, device=1, name_id=NCCL),
        ],
        memcpys=[made_up.span(0, 2000, device=0, bytes=4096, direction=1)],
        memsets=[made_up.span(0, 0, device=0, bytes=8)],
        api=[made_up.span(0, 30, name_id=1)],
        ranges=[made_up.span(0, 999, id=1, name_id=2)],
        unfinished=[{"process": 1, "device": 1, "name_id": NCCL, "launch_ns": EPOCH + 8 * 10**8}],
        samples=np.concatenate(
            [
                made_up.samples([0, 1], n, power_draw=100 + n, memory_used=[5, 2**30])
                for n in range(3)
            ]
        ),
    )
    tables.job = Job("mpirun solver", -9, 83 * 10**9)
    tables.losses |= {"cut_short": 1, "dropped": 1234}
    tables.notes = ["A rank is missing."]
    return tables


def named_job(texts):
    each = range(len(texts))
    tables = made_up.job(
        texts,
        processes=[made_up.process(n, rank=-1, host=texts[n], command=texts[n]) for n in each],
        devices=[made_up.device(n, texts[n]) | {"name": texts[n]} for n in each],
        kernels=[made_up.kernel(0, 100 - n, name_id=n, process=n, device=n) for n in each],
        ranges=[made_up.span(0, 100 - n, name_id=n, id=n) for n in each],
    )
    tables.job, tables.notes = Job(" ".join(texts), 0), list(texts)
    return tables


def test_no_total_energy_is_given_if_a_gpu_with_work_has_none(report):
    job = full_job()
    samples = job.rows["samples"]
    job.rows["samples"] = samples[samples["device"] != 1]
    text = words(report(job, "--all").out)
    assert "Energy is an estimate from power_draw." in text
    assert "GPUs that had work" not in text


def test_report_tells_the_whole_job(report):
    text = words(report(full_job(), "--all").out)
    for expected in (
        "Command: mpirun solver It was ended by signal 9 (SIGKILL) after 83.0 s.",
        "2 processes on 1 host used 2 of 3 GPUs. CUDA was initialized 2.00 s after",
        "Share Total Calls Mean Median Min Max Name",
        "85.7% 750 ms 2 375 ms 375 ms 250 ms 500 ms a",
        "4.00 KiB 2.05 GB/s host to device",
        "8 B n/a memset",
        "30 ns b",
        "100% 250 ms 1 250 ms 250 ms 250 ms 999 ns 999 ns c",
        "1 500 ms 62.5% 125 ms 200 ms 1.00 GiB 101 J Test GPU",
        "Energy is an estimate from power_draw. The 2 GPUs that had work used an estimated 201 J.",
        "1 500 ms 125 ms 0 ns 2 2.00 s CUT SHORT pid 101",
        "Count Processes Name 1 1 ncclDevKernel_AllReduce",
        "- 1,234 records were dropped",
        "Notes: - A rank is missing.",
    ):
        assert expected in text
    assert "102 J" not in text


@pytest.mark.parametrize(
    ("status", "sentence", "keys"),
    [
        (3, "exited with status 3", (3, None)),
        (-1, "SIGHUP", (None, 1)),
        (None, "end was not recorded", (None, None)),
    ],
)
def test_how_the_job_ended(report, status, sentence, keys):
    tables = made_up.job()
    tables.job = Job(status=status)
    assert sentence in report(tables).out
    job = strict_json(report(tables, "--json").out)["job"]
    assert (job["exit_status"], job["signal"]) == keys


def test_by_shows_one_table_with_all_its_rows_and_the_losses(report):
    tables = named_job([f"name{n}" for n in range(40)])
    tables.notes, tables.losses["dropped"] = [], 5
    text = report(tables, "--by", "kernel").out
    assert len(re.findall(r"name\d+", text)) == 40
    assert "Ranges" not in text
    assert "5 records were dropped" in text
    assert "And 37 more" in report(tables, "--by", "kernel", "--top", "3").out
    assert "And 25 more" in report(tables, "--all").out
    assert "record --api" in report(tables, "--by", "api").out


def test_many_ranks_show_their_spread_and_who_was_cut_short():
    ranks = range(300)
    tables = made_up.job(
        processes=[made_up.process(n, ended_cleanly=n != 7) for n in ranks],
        kernels=[made_up.kernel(0, 100 + 2 * n, process=n) for n in ranks],
    )
    text = printed(tables, top=2).partition("Processes")[2]
    assert re.findall(r"^ *(\w+) +(\d+) ns", text, re.MULTILINE) == [
        ("299", "698"), ("298", "696"), ("min", "100"), ("mean", "399"), ("max", "698"),
    ]  # fmt: skip
    assert "Cut short: rank 7." in text


def test_report_is_the_same_whatever_the_hosts_clocks_say(report):
    rows = made_up.random_rows(5)
    skewed = report(made_up.job(**rows), "--json").out
    for table in rows.values():
        for row in table:
            for key in row.keys() & {"start_ns", "end_ns", "launch_ns"}:
                row[key] = EPOCH + (row[key] - EPOCH) % made_up.HOUR
    assert strict_json(skewed)["job"]["hosts"] == 3
    assert report(made_up.job(**rows), "--json").out == skewed


def test_ranks_can_be_chosen(report):
    document = strict_json(report(full_job(), "--json", "--ranks", "0").out)
    assert [(row["name"], row["total_ns"]) for row in document["kernels"]] == [("a", 250_000_000)]


@pytest.mark.parametrize("is_partial", [False, True])
def test_job_that_never_touched_a_gpu_is_told_why_that_may_be(report, is_partial):
    tables = made_up.job(processes=[], devices=[])
    tables.job = Job("true", 0, 5, is_partial)
    text = report(tables).out
    for expected in "never touched a GPU", "CPU", "CUDA_VISIBLE_DEVICES", "other hosts", "sudo":
        assert expected in text
    assert ("--duration chose held no work" in text) == is_partial


@pytest.mark.parametrize("status", [1, -11])
@pytest.mark.parametrize("processes", [[], [made_up.process()]], ids=["before CUDA", "in CUDA"])
def test_job_that_crashed_is_given_no_other_causes(report, status, processes):
    tables = made_up.job(processes=processes, samples=made_up.samples([0, 1], power_draw=70))
    tables.job = Job("python typo.py", status, 5)
    text = report(tables).out
    assert "No GPU work was recorded, and the job failed." in text
    assert "\n- " not in text


def test_program_with_launch_calls_is_not_said_to_have_launched_nothing():
    text = printed(made_up.job(["cudaLaunchKernel"], api=[made_up.span(0, 5, name_id=0)]))
    assert "none of that work was recorded" in text
    assert not re.search("launched nothing|on the CPU", text)


@pytest.mark.parametrize("by", BY)
def test_every_table_of_an_empty_job_is_empty(report, by):
    tables = made_up.job([], processes=[], devices=[])
    assert "never touched a GPU" in report(tables, "--by", by).out
    assert len(report(tables, "--by", by, "--csv").out.splitlines()) == 1
    document = strict_json(report(tables, "--by", by, "--json").out)
    assert document == {view_named(by).key: [], "losses": tables.losses, "notes": []}


def test_job_with_only_samples_shows_them(report):
    tables = made_up.job(samples=made_up.samples([0, 1], memory_used=2**20, clocks_sm=np.nan))
    text = words(report(tables).out)
    for expected in "launched nothing", "1.00 MiB n/a Test GPU", "n/a n/a n/a SM clock":
        assert expected in text


def logged(*utilizations):
    each = list(enumerate(utilizations))
    rows = [made_up.samples([0, 1], n, utilization_gpu=value, power_draw=70) for n, value in each]
    devices = [made_up.device(n) for n, _ in each]
    return made_up.job(processes=[], devices=devices, samples=np.concatenate(rows))


def test_idle_gpu_is_not_hidden_in_a_mean_over_gpus():
    assert (
        "GPU util. Power Mean on 90 % 70 W GPU 0 0 % 70 W GPU 1 n/a 70 W GPU 2 "
        "0 % 70 W min of all GPUs 95 % 70 W max of all GPUs"
    ) in words(printed(logged([85, 95], 0, np.nan)))
    text = printed(logged(50, 99, 60, 0, 70), top=2)
    assert re.findall(r"(\d+) % +70 W +GPU (\d)", text) == [("99", "1"), ("0", "3")]
    assert "And 3 more" in text


def test_what_is_not_known_is_never_zero(report):
    tables = made_up.job(
        processes=[made_up.process(rank=-1), made_up.process(1, end_ns=EPOCH)],
        kernels=[made_up.kernel(range_id=1, launch_ns=EPOCH)],
        ranges=[made_up.span(0, 0, id=1, name_id=1, end_ns=-1)],
    )
    document = strict_json(report(tables, "--json").out)
    (gpu,), (unended,), (traced, untraced) = map(document.get, ["devices", "ranges", "processes"])
    assert {gpu["energy_j"], gpu["peak_memory_bytes"], document["job"]["energy_j"]} == {None}
    assert {unended[key] for key in ("wall_ns", "wall_mean_ns", "wall_median_ns")} == {None}
    assert (unended["total_ns"], unended["count"], unended["unended"]) == (10, 1, 1)
    assert {traced["rank"], traced["before_cuda_ns"], untraced["total_ns"]} == {None}
    row = next(csv.DictReader(io.StringIO(report(tables, "--csv", "--by", "device").out)))
    assert row["energy_j"] == row["peak_memory_bytes"] == ""
    assert "1 n/a n/a n/a n/a n/a pid 101" in words(report(tables, "--all").out)


def test_json_has_exact_integers_and_whole_names(report):
    long = 2**53 + 1
    (row,) = strict_json(report(made_up.job(kernels=[made_up.kernel(0, long)]), "--json").out)[
        "kernels"
    ]
    assert {row[f"{key}_ns"] for key in ("total", "mean", "median", "min", "max")} == {long}
    text = report(named_job(HOSTILE), "--json").out
    assert [row["name"] for row in strict_json(text)["kernels"]] == HOSTILE
    assert text.isascii()


@pytest.mark.parametrize("by", ["kernel", "range", "process", "device"])
def test_csv_cells_are_never_formulas_or_escapes(report, by):
    output = report(named_job(HOSTILE), "--csv", "--by", by)
    header, *rows = csv.reader(io.StringIO(output.out))
    assert [len(row) for row in rows] == [len(header)] * len(HOSTILE)
    cells = [cell for row in rows for cell in row]
    assert not [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+-@\t\r"))]
    assert {"</script>", 'say "a, b"', "'=1+1", "\\t=1"} <= set(cells)
    assert (output.out + output.err).replace("\n", "").isprintable()


def test_csv_is_the_kernels_and_its_losses_go_to_standard_error(report):
    output = report(full_job(), "--csv", "--top", "1")
    assert [row["name"] for row in csv.DictReader(io.StringIO(output.out))] == ["a"]
    assert "1,234 records were dropped" in output.err
    assert "A rank is missing." in output.err


def test_names_hosts_and_commands_stay_text_on_a_terminal():
    output = io.StringIO()
    console = Console(file=output, force_terminal=True, color_system="standard", width=200)
    print_report(InMemory(named_job(HOSTILE)), console)
    text = re.sub(r"\x1b\[\d+m", "", output.getvalue())
    assert text != output.getvalue()
    assert text.replace("\n", "").isprintable()
    for name in HOSTILE:
        assert text.count(formatting.printable(name).strip()) >= 6


@pytest.mark.parametrize("flags", [[], ["--csv"], ["--json"]], ids=str)
def test_ascii_stream_gets_escapes(tmp_path, flags):
    Trace(named_job(["\u6838" * 200, "b"])).save(tmp_path / "run.pnx")
    child = children.command("report", "run.pnx", *flags, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert "\\u6838" in child.stdout


def test_closed_pipe_ends_it_quietly(tmp_path):
    exports.load(exports.DATA / "format-1/demo-h100.pnx").save(tmp_path / "run.pnx")
    code = """
        from pynvmlx._cli import main
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 1)
        sys.exit(main(["report", "run.pnx"]))
        """
    assert children.run(code, status=141, cwd=tmp_path).stderr == ""


def test_damaged_file_reports_what_is_left_and_says_so(tmp_path, capsys):
    path = tmp_path / "run.pnx"
    exports.load(exports.DATA / "format-1/demo-h100.pnx").save(path)
    path.write_bytes(path.read_bytes()[:-500])
    assert main(["report", str(path)]) == 0
    text = words(capsys.readouterr().out)
    assert "1,950" in text
    assert "of the recording's parts could not be read" in text


@pytest.mark.parametrize("width", [1, 20, 40, 60, 79, 80, 100])
def test_figures_are_whole_and_lines_fit_at_any_width(width):
    tables = full_job()
    tables.names[:3] = f"void f<{'a::b, ' * 30}c>(int)", "\u6838" * 99, "x" * 500

    def figures(text):
        return re.findall(r"\d[\d,.]*(?:%|\s?(?:[num]?s|[KMG]iB|GB/s|J)\b)", text)

    text = printed(tables, width)
    assert words(" ".join(figures(text))).replace(" ", "") == "".join(
        figures(printed(tables))
    ).replace(" ", "")
    lines = text.replace("clocks_event_reasons_active", "").splitlines()  # A word is not broken.
    assert max(map(cell_len, lines)) <= max(width, 20)


def test_log_is_wide_unless_columns_says_otherwise(report, monkeypatch):
    tables = made_up.job(["x" * 500], kernels=[made_up.kernel()])
    assert max(map(len, report(tables).out.splitlines())) == 160
    monkeypatch.setenv("COLUMNS", "100")
    assert max(map(len, report(tables).out.splitlines())) == 100
