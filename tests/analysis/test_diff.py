"""How `pynvmlx diff` matches rows, and what it prints."""

import contextlib
import shutil
import sqlite3

import pytest
from rich.cells import cell_len
from support import children, made_up
from support.diffs import (
    CHANGES,
    DATA,
    FAILED,
    MS,
    NEW,
    NO_STEPS,
    OLD,
    PASSED,
    functions,
    job,
    kernels,
    steps,
    within,
    work,
)
from support.made_up import EPOCH

from pynvmlx._cli import main
from pynvmlx._model.tables import Job


def test_kernels_come_in_order_of_their_change(diff):
    ran = diff(kernels(**OLD), kernels(**NEW))
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.splitlines() == [
        "BEFORE: a.pnx (64.0 ms of GPU time in 4 launches)",
        "AFTER: b.pnx (60.0 ms of GPU time in 4 launches)",
        "All GPU work: -6.2%, from 64.0 ms to 60.0 ms.",
        "",
        "Kernels",
        " Change   Before    After   Calls  Name",
        " -40.0%  20.0 ms  12.0 ms       1  fast",
        " +50.0%  10.0 ms  15.0 ms       1  slow",
        "removed  4.00 ms        -  1 -> 0  old",
        "  added        -  3.00 ms  0 -> 1  new",
        "Not shown: 1 about the same.",
        "",
        "Notes:",
        f"- {NO_STEPS}",
    ]


def test_ranges_are_compared_on_the_gpu_and_on_the_host(diff):
    before, after = (
        job(*(within(name, work("k", ns), host=2 * ns) for name, ns in lengths.items()))
        for lengths in (OLD, NEW)
    )
    ran = diff(before, after, "--json")
    assert ran.changes("ranges") == CHANGES
    assert ran.changes("ranges_host") == [(name, status, 2 * ns) for name, status, ns in CHANGES]


def test_functions_pair_though_their_folder_and_lines_moved(diff):
    before, after = functions(OLD, "/ci/1"), functions(NEW, "/ci/2", first_line=51)
    ran = diff(before, after, "--json")
    assert ran.changes("functions") == CHANGES
    assert ran.changes("functions_host") == [(name, status, 3 * ns) for name, status, ns in CHANGES]
    assert diff(before, after, "--by", "function").lines[4:11] == [
        "Functions (GPU time of what they launched)",
        "Change Before After Launches Name",
        "-40.0% 20.0 ms 12.0 ms 1 fast (app.py:50)",
        "+50.0% 10.0 ms 15.0 ms 1 slow (app.py:50)",
        "removed 4.00 ms - 1 -> 0 old (app.py:10)",
        "added - 3.00 ms 0 -> 1 new (app.py:50)",
        "0.0% 30.0 ms 30.0 ms 1 same (app.py:50)",
    ]


def test_namesakes_pair_by_their_files_and_their_order(diff):
    def run(folder, lengths, lines):
        places = f"x/net.py:f:{lines[0]}", f"x/net.py:f:{lines[1]}", "y/net.py:f:11"
        stacks = (f"{folder}/{place}" for place in places)
        return job(*(work("k", n * MS, stack=s) for n, s in zip(lengths, stacks, strict=True)))

    before, after = run("/one", [1, 2, 3], [11, 21]), run("/two", [4, 4, 4], [21, 31])
    rows = diff(before, after, "--json").json["functions"]
    assert [[(r[side]["file"], r[side]["line"]) for side in ("before", "after")] for r in rows] == [
        [("/one/x/net.py", 10), ("/two/x/net.py", 20)],
        [("/one/x/net.py", 20), ("/two/x/net.py", 30)],
        [("/one/y/net.py", 10), ("/two/y/net.py", 10)],
    ]


def test_generated_kernels_that_were_renumbered_are_one_row(diff):
    before = kernels(triton_poi_fused_add_0=MS, loop_fusion_1=MS, loop_fusion_2=MS)
    after = kernels(triton_poi_fused_add_7=3 * MS, loop_fusion_1=2 * MS, loop_fusion_2=MS)
    assert diff(before, after, "--json").changes("kernels") == [
        ("triton_poi_fused_add_*", "slower", 2 * MS),
        ("loop_fusion_1", "slower", MS),
        ("loop_fusion_2", "same", 0),
    ]


def test_ranges_that_count_a_loop_are_one_row(diff):
    before, after = (
        job(*(within(f"step {n}", work("k", ns)) for n in numbers))
        for ns, numbers in ((MS, range(5)), (2 * MS, range(5, 10)))
    )
    assert diff(before, after, "--json").changes("ranges") == [("step *", "slower", 5 * MS)]


def flag_notes(diff, before, after):
    notes = diff(before, after, "--json").json["notes"]
    return [text.partition("times: ")[2] for text in notes if "different flags" in text]


def test_different_flags_are_named(diff):
    before, after = steps(10), steps(10)
    before.job, after.job = Job(status=0, flags=[]), Job(status=0, flags=["--api", "--hz=100"])
    assert flag_notes(diff, before, after) == ["none before, and --api --hz=100 after."]
    before.job.flags = after.job.flags
    after.rows["api"] = made_up.table("api", [made_up.span(0, 5, name_id=0)])
    assert flag_notes(diff, before, after) == []


def test_without_recorded_flags_the_content_tells(diff):
    def sampled(hz, **rows):
        samples = made_up.samples([n / hz for n in range(9)], power_draw=70)
        tables = job(work("a", MS), **rows)
        tables.rows["samples"] = samples
        return tables

    calls, allocations = [made_up.span(0, 5, name_id=0)], [{"process": 0, "time_ns": EPOCH}]
    assert flag_notes(diff, sampled(10), sampled(11)) == []
    assert flag_notes(diff, sampled(10, api=calls), sampled(100, allocations=allocations)) == [
        "only BEFORE has API calls (--api); only AFTER has allocations (--allocations); "
        "samples are at 10 Hz before, and 100 Hz after (--hz)."
    ]


def test_json_has_every_figure(diff):
    ran = diff(job(work("a", MS, 2)), job(work("a", 2 * MS, 2)), "--json", "--fail-above", "50")
    sides = {"before": ("a.pnx", 2 * MS), "after": ("b.pnx", 4 * MS)}
    about = {"launches": 2, "processes": 1, "gpu_models": ["Test GPU"], "flags": None}
    about |= {"steps": 0, "steady_steps": 0, "peak_bytes": None}
    about |= {"step_energy_j": None, "step_energy_error_j": None}

    def row(name, calls, per_call):
        measured = {"calls": calls, "launches": 2, "file": None, "line": None}
        return {side: {"total_ns": ns} | measured for side, (_, ns) in sides.items()} | {
            "name": name,
            "status": "slower",
            "fails": True,
            "expected_ns": 2 * MS,
            "change_ns": 2 * MS,
            "change_percent": 100,
            "per_call_percent": per_call,
        }

    assert (ran.status, ran.err) == (FAILED, "")
    assert ran.json == {
        **{
            side: {"path": path, "gpu_ns": ns, "losses": made_up.job().losses} | about
            for side, (path, ns) in sides.items()
        },
        "work": {"ratio": 1, "source": "kernels", "range": None},
        "step": None,
        "total": row("All GPU work", None, None),
        "kernels": [row("a", 2, 100)],
        "fail_above": 50,
        "verdict": "failed",
        "reasons": [
            "All GPU work went from 2.00 ms to 4.00 ms (+100%).",
            "Kernel a went from 2.00 ms to 4.00 ms (+100%).",
        ],
        "notes": [NO_STEPS],
    }
    page = (children.TESTS.parent / "docs/diff.md").read_text("utf-8")
    keys = [*ran.json, *ran.json["before"], *ran.json["work"], *ran.json["total"]]
    assert [key for key in (*keys, *ran.json["total"]["after"]) if f"`{key}`" not in page] == []


def test_top_hides_no_failure_from_the_verdict(diff):
    before, after = kernels(**OLD), kernels(**NEW | {"same": 32 * MS})
    ran = diff(before, after, "--top", "1", "--fail-above", "5")
    assert ran.lines[6:] == [
        "+50.0% 10.0 ms 15.0 ms 1 slow",
        "Not shown: 1 slower, 1 faster, 1 added, 1 removed.",
        "",
        "Notes:",
        f"- {NO_STEPS}",
        "",
        "FAILED, for being more than 5% slower:",
        "- Kernel slow went from 10.0 ms to 15.0 ms (+50.0%).",
        "- Kernel same went from 30.0 ms to 32.0 ms (+6.7%).",
    ]
    assert diff(before, after, "--top", "1", "--json").changes("kernels") == CHANGES[:1]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("[bold]:smile:[/]", "[bold]:smile:[/]"),
        ("{0} {} %s $HOME </b>", "{0} {} %s $HOME </b>"),
        ("\x1b[2J\n\x9b\u202e", r"\x1b[2J\n\x9b\u202e"),
    ],
)
def test_names_stay_text(diff, name, shown):
    before = job(within(name, work(name, MS), calls=2))
    after = job(within(name, work(name, 2 * MS), calls=4))
    ran = diff(before, after, "--fail-above", "5")
    assert f"judging by the calls of range {shown}." in ran.out
    assert f"- Kernel {shown} went" in ran.out
    assert ran.lines.count(f"+100% 2.00 ms 4.00 ms 8.00 ms 2 -> 4 +100% {shown}") == 2
    assert ran.out.replace("\n", "").isprintable()
    assert diff(before, after, "--json").changes("kernels") == [(name, "slower", 4 * MS)]


@pytest.mark.parametrize(
    "flags",
    [
        *(["--fail-above", limit] for limit in ("-1", "nan", "inf", "1e3", "five", "")),
        ["--top", "0"],
        ["--by", "lines"],
        ["c.pnx"],
    ],
    ids=" ".join,
)
def test_wrong_arguments_exit_with_2(diff, capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        diff(kernels(a=MS), kernels(a=MS), *flags)
    assert flags[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("content", [None, b"", b"\0no recording"])
def test_unreadable_recording_is_named(diff, tmp_path, content):
    if content is not None:
        (tmp_path / "bad.pnx").write_bytes(content)
    ran = diff(kernels(a=MS), "bad.pnx", "--fail-above", "5")
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert "bad.pnx" in ran.err


def test_rank_that_one_side_lacks_names_that_side(diff):
    ran = diff(steps(1, ranks=2), steps(1), "--ranks", "1")
    assert (ran.status, ran.out) == (1, "")
    assert ran.err.startswith("pynvmlx: AFTER: ")


@pytest.mark.parametrize("name", ["format-1/demo-h100.pnx", "format-1/job-h100", "xla-graphs.pnx"])
def test_real_recording_equals_itself(diff, name):
    ran = diff(DATA / name, DATA / name, "--fail-above", "0", "--json")
    tables = [rows for key, rows in ran.json.items() if key.startswith(("ker", "ran", "fun"))]
    assert ran.status == PASSED
    assert {(row["status"], row["change_ns"]) for rows in tables for row in rows} == {("same", 0)}


@pytest.mark.parametrize("width", [80, 120])
def test_real_recordings_fit_the_terminal(diff, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    names = [shutil.copy(DATA / name, name) for name in ("xla-no-graphs.pnx", "xla-graphs.pnx")]
    ran = diff(*names, "--by", "kernel", "--fail-above", "5")
    assert ran.status == FAILED
    assert any(line.startswith("+") and line.endswith(" loop_reduce_fusion") for line in ran.lines)
    assert max(map(cell_len, ran.out.splitlines())) <= width


@pytest.mark.filterwarnings("ignore::pynvmlx.LossWarning")
def test_export_whose_ranges_have_lost_their_work_is_not_slower_or_faster(diff):
    original = DATA / "format-1/demo-h100.pnx"
    assert main(["export", str(original), "-o", "copy.sqlite"]) == 0
    with contextlib.closing(sqlite3.connect("copy.sqlite")) as copy:  # As Nsight Systems' own.
        copy.execute("DROP TABLE PYNVMLX_ATTACHMENT")
    for sides, label in (("copy.sqlite", original), "BEFORE"), ((original, "copy.sqlite"), "AFTER"):
        ran = diff(*sides, "--fail-above", "5", "--json")
        assert (ran.status, "ranges" in ran.json) == (PASSED, False)
        assert {status for _, status, _ in ran.changes("ranges_host")} == {"same"}
        assert "may be different amounts of work" in " ".join(ran.json["notes"])
        assert f"{label} has no links from work to ranges" in " ".join(ran.json["notes"])
