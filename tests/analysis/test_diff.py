"""`pynvmlx diff`: what it calls slower or faster, and when it fails a build."""

import contextlib
import json
import shutil
import sqlite3
from typing import NamedTuple

import pytest
from rich.cells import cell_len
from support import children, made_up
from support.made_up import EPOCH

from pynvmlx import Trace
from pynvmlx._cli import main
from pynvmlx._model.tables import Job

US, MS = 10**3, 10**6
DATA = children.TESTS / "data"
PASSED, NOT_JUDGED, FAILED = 0, 1, 3
NO_STEPS = "No steps were found, so the whole recordings are compared. --range NAME chooses steps."


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    def changes(self, table):
        return [(row["name"], row["status"], row["change_ns"]) for row in self.json[table]]


@pytest.fixture
def diff(tmp_path, capsys, monkeypatch):
    """Runs the command on two recordings, each of which is a path or tables."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.chdir(tmp_path)

    def path_of(recording, name):
        if not hasattr(recording, "rows"):
            return str(recording)
        Trace(recording).save(name)
        return name

    def run(before, after, *flags):
        status = main(["diff", path_of(before, "a.pnx"), path_of(after, "b.pnx"), *flags])
        return Ran(status, *capsys.readouterr())

    return run


def work(name, length, calls=1, **more):
    return [{"name": name, "length": length} | more] * calls


def within(name, *launches, host=MS, calls=1):
    return [{"range": name, "host": host, "launches": launches}] * calls


def job(*parts, ranks=1, **rows):
    """Each rank does all the `work`, one item after another, some of it `within` ranges."""
    names, kernels, ranges, now = {}, [], [], 0
    for rank in range(ranks):
        for item in (item for part in parts for item in part):
            owner = {"process": rank, "launch_ns": EPOCH + now}
            if "range" in item:
                name_id = names.setdefault(item["range"], len(names))
                owner["range_id"] = len(ranges)
                about = {"id": len(ranges), "name_id": name_id, "process": rank}
                ranges.append(made_up.span(now, item["host"], **about))
            for launch in (dict(one) for own in item.get("launches", [[item]]) for one in own):
                name_id = names.setdefault(launch.pop("name"), len(names))
                kernels.append(made_up.kernel(now, name_id=name_id, **owner, **launch))
                now += launch["length"]
            now += item.get("host", 0)
    processes = [made_up.process(rank, end_ns=EPOCH + now + 10**9) for rank in range(ranks)]
    return made_up.stacked_job(
        list(names), processes=processes, kernels=kernels, ranges=ranges, **rows
    )


def kernels(**lengths):
    return job(*(work(name, length) for name, length in lengths.items()))


def steps(count, a=MS, b=MS, calls=1, ranks=1):
    """Ten milliseconds of setting up, and then the steps."""
    step = within("step", work("a", a, calls), work("b", b, calls), calls=count)
    return job(work("fill", 10 * MS), step, ranks=ranks)


OLD = {"slow": 10 * MS, "fast": 20 * MS, "same": 30 * MS, "old": 4 * MS}
NEW = {"slow": 15 * MS, "fast": 12 * MS, "same": 30 * MS, "new": 3 * MS}
CHANGES = [
    ("fast", "faster", -8 * MS),
    ("slow", "slower", 5 * MS),
    ("old", "went", -4 * MS),
    ("new", "appeared", 3 * MS),
    ("same", "same", 0),
]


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


def functions(lengths, folder="/home", first_line=11):
    stacks = {name: f"{folder}/app.py:{name}:{first_line}" for name in lengths}
    return job(
        *(work("k", ns, stack=stacks[name]) for name, ns in lengths.items()),
        stack_samples=[made_up.sample(0, 3 * ns, stacks[name]) for name, ns in lengths.items()],
    )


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


@pytest.mark.parametrize(
    ("gain", "status"),
    [(2 * MS, "same"), (2 * MS + 1, "slower"), (-2 * MS, "same"), (-2 * MS - 1, "faster")],
)
def test_two_percent_is_the_same(diff, gain, status):
    ran = diff(kernels(a=100 * MS), kernels(a=100 * MS + gain), "--json")
    assert ran.changes("kernels") == [("a", status, gain)]


@pytest.mark.parametrize(
    ("limit", "allowed_ns"), [("5", 5 * MS), ("5%", 5 * MS), ("2.3", 2300 * US), (".5", 500 * US)]
)
def test_exactly_the_limit_passes_and_a_nanosecond_more_fails(diff, limit, allowed_ns):
    statuses = [
        diff(kernels(a=100 * MS), kernels(a=100 * MS + gain), "--fail-above", limit).status
        for gain in (allowed_ns, allowed_ns + 1)
    ]
    assert statuses == [PASSED, FAILED]


def test_failure_shows_enough_digits_to_be_above_the_limit(diff):
    ran = diff(kernels(a=100 * MS), kernels(a=105_020 * US), "--fail-above", "5")
    assert ran.lines[-3:] == [
        "FAILED, for being more than 5% slower:",
        "- All GPU work went from 100 ms to 105 ms (+5.02%).",
        "- Kernel a went from 100 ms to 105 ms (+5.02%).",
    ]


@pytest.mark.parametrize(("gain", "status"), [(10 * US - 1, PASSED), (10 * US, FAILED)])
def test_limit_of_zero_still_allows_ten_microseconds(diff, gain, status):
    assert diff(kernels(a=MS), kernels(a=MS + gain), "--fail-above", "0").status == status


def test_row_must_gain_a_hundredth_of_all_time_to_fail(diff):
    before = kernels(big=99 * MS, small=MS)
    light = diff(before, kernels(big=99 * MS, small=2 * MS - 1), "--fail-above", "5")
    assert (light.status, light.lines[-1]) == (
        PASSED,
        "Passed: nothing is more than 5% slower, except 1 row with negligible time.",
    )
    heavy = diff(before, kernels(big=99 * MS, small=2 * MS), "--fail-above", "5")
    assert (heavy.status, heavy.lines[-1]) == (
        FAILED,
        "- Kernel small went from 1.00 ms to 2.00 ms (+100%).",
    )


def test_new_kernel_fails_only_through_the_total(diff):
    flags = "--fail-above", "5", "--json"
    before = kernels(a=90 * MS, old=10 * MS)
    assert diff(before, kernels(a=90 * MS, new=15 * MS), *flags).status == PASSED
    assert diff(before, kernels(a=90 * MS, new=16 * MS), *flags).json["reasons"] == [
        "All GPU work went from 100 ms to 106 ms (+6.0%)."
    ]


def test_host_time_of_a_range_fails_unless_only_kernels_are_judged(diff):
    before, after = (job(within("load", work("k", MS), host=ms * MS)) for ms in (10, 12))
    ran = diff(before, after, "--fail-above", "5")
    assert ran.status == FAILED
    assert ran.lines[-1] == "- The host time of range load went from 10.0 ms to 12.0 ms (+20.0%)."
    assert diff(before, after, "--fail-above", "5", "--by", "kernel").status == PASSED


def warming_up(first, later, calls=20, ranks=1):
    parts = ((first, 1), (later, calls - 1))
    return job(*(within("step", work("k", US), host=ns, calls=n) for ns, n in parts), ranks=ranks)


@pytest.mark.parametrize("ranks", [1, 4])
def test_slower_warming_up_alone_fails_nothing(diff, ranks):
    before, after = (warming_up(ms * MS, 10 * MS, ranks=ranks) for ms in (330, 480))
    ran = diff(before, after, "--fail-above", "5")
    assert (ran.status, ran.lines[-1]) == (
        PASSED,
        "Passed: a steady step is not more than 5% slower.",
    )
    assert "330 ms of start-up and warm-up; 1 step (1 warm-up)" in ran.lines[0]
    assert diff(before, after, "--json").changes("ranges_host") == [("step", "same", 0)]


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (warming_up(330 * MS, 10 * MS), warming_up(480 * MS, 10_500 * US), PASSED),
        (warming_up(330 * MS, 10 * MS), warming_up(480 * MS, 10_501 * US), FAILED),
        (warming_up(10 * MS, 10 * MS), warming_up(10_501 * US, 10_501 * US), FAILED),
        (warming_up(330 * MS, 10 * MS, 9), warming_up(480 * MS, 10 * MS, 9), PASSED),
        (warming_up(330 * MS, 10 * MS, 2), warming_up(480 * MS, 10 * MS, 2), FAILED),
    ],
)
def test_range_fails_by_its_other_calls_or_if_it_has_few(diff, before, after, status):
    assert diff(before, after, "--fail-above", "5").status == status


def test_sampled_host_time_of_a_function_fails_nothing(diff):
    before, after = (
        job(work("k", MS, stack="f:11"), stack_samples=[made_up.sample(0, ms * MS, "f:11")])
        for ms in (10, 90)
    )
    ran = diff(before, after, "--fail-above", "5", "--json")
    assert (ran.status, ran.changes("functions_host")) == (PASSED, [("f", "slower", 80 * MS)])


def test_copies_that_are_all_new_fail_by_their_total(diff):
    after = job(work("a", 10 * MS), memcpys=[made_up.span(0, MS, device=0, bytes=8, direction=1)])
    ran = diff(kernels(a=10 * MS), after, "--by", "copy", "--fail-above", "5")
    assert ran.status == FAILED
    assert "added - 1.00 ms 0 -> 1 host to device" in ran.lines
    assert ran.lines[-1] == "- All copies and memsets went from 0 ns to 1.00 ms."


def test_longer_run_is_compared_step_by_step(diff):
    ran = diff(steps(50), steps(100), "--fail-above", "5")
    assert (ran.status, ran.lines[-1]) == (
        PASSED,
        "Passed: a steady step is not more than 5% slower.",
    )
    ran = diff(steps(50), steps(100, a=1500 * US), "--json")
    assert ran.json["work"] == {"ratio": 2, "source": "steps", "range": "step"}
    assert ran.changes("kernels") == [("a", "slower", 50 * MS), ("b", "same", 0)]


def test_shorter_run_does_not_hide_slower_steps(diff):
    ran = diff(steps(100), steps(50, a=1500 * US), "--fail-above", "5")
    assert ran.status == FAILED
    assert "+50.0% 100 ms 50.0 ms 75.0 ms 100 -> 50 +50.0% a" in ran.lines


def test_half_the_steps_with_twice_the_launches_in_each_fail(diff):
    ran = diff(steps(100), steps(50, calls=2), "--by", "kernel", "--fail-above", "5")
    assert ran.status == FAILED
    assert (
        "- All kernels went from 200 ms to 200 ms, where 100 ms was expected (+100%)." in ran.lines
    )


def test_range_that_launched_nothing_before_has_no_change_for_each_call(diff):
    before = job(work("a", MS, 4), within("r", host=1))
    after = job(work("a", MS, 2), within("r", work("a", MS), host=1, calls=2))
    assert (
        diff(before, after, "--by", "range", "--fail-above", "5")
        .lines[-1]
        .endswith("went from 0 ns to 2.00 ms. Its calls went from 1 to 2.")
    )


def test_more_calls_of_one_kernel_are_no_longer_run(diff):
    before, after = (job(work("a", MS, calls), work("b", MS, 10)) for calls in (10, 20))
    ran = diff(before, after, "--fail-above", "5")
    assert (ran.status, ran.lines[-1]) == (
        FAILED,
        "- Kernel a went from 10.0 ms to 20.0 ms (+100%). Its calls went from 10 to 20, and the "
        "time of one changed by 0.0%.",
    )


def test_more_ranks_are_more_work(diff):
    ran = diff(steps(50), steps(50, ranks=2), "--fail-above", "5", "--json")
    assert (ran.status, ran.json["total"]["expected_ns"]) == (PASSED, 200 * MS)
    assert ran.json["notes"] == [
        "1 process had work before, and 2 after. Times are sums over them."
    ]
    one = diff(steps(50), steps(50, ranks=2), "--ranks", "0", "--json")
    assert one.json["after"]["gpu_ns"] == 100 * MS


def not_judged(diff, before, after, *flags):
    """The reasons. Without a limit they are notes, and the command succeeds."""
    ran = diff(before, after, *flags, "--fail-above", "5", "--json")
    assert (ran.status, ran.json["verdict"]) == (NOT_JUDGED, "not_judged")
    assert "--fail-above cannot judge these recordings" in ran.err
    reasons = ran.json["reasons"]
    assert diff(before, after, *flags, "--fail-above", "5").lines[-len(reasons) - 1 :] == [
        "NOT JUDGED, and so not passed:",
        *(f"- {reason}" for reason in reasons),
    ]
    free = diff(before, after, *flags)
    assert free.status == 0
    assert {f"- {reason}" for reason in reasons} <= set(free.lines)
    return reasons


def only_samples():
    tables = made_up.job()
    tables.rows["samples"] = made_up.samples([0, 1], power_draw=100)
    return tables


@pytest.mark.parametrize(
    "idle",
    [made_up.job(), made_up.job(processes=[], devices=[]), only_samples()],
    ids=["no work", "no process", "only samples"],
)
def test_recording_without_work_is_not_judged(diff, idle):
    before, after = (
        f"{label} holds no GPU work that finished. `pynvmlx report` lists possible causes."
        for label in ("BEFORE", "AFTER")
    )
    assert not_judged(diff, kernels(a=MS), idle) == [after]
    assert not_judged(diff, idle, kernels(a=MS)) == [before]
    assert not_judged(diff, idle, idle, "--by", "function") == [before, after]


@pytest.mark.parametrize("kind", ["dropped", "over_max_bytes", "host_events", "of_tomorrow"])
def test_lost_work_is_not_judged(diff, kind):
    after = kernels(a=MS)
    after.losses[kind] = 2
    assert not_judged(diff, kernels(a=MS), after) == [
        f"AFTER is incomplete: it has losses ({kind})."
    ]


def test_lost_samples_and_stacks_are_only_noted(diff):
    tables = functions(OLD)
    tables.losses.update(samples_missed=3, stacks_dropped=1)
    ran = diff(tables, tables, "--fail-above", "5")
    assert ran.status == PASSED
    assert "- Both: 3 ticks were missed (lower hz, or leave a CPU core free)." in ran.lines
    assert len(not_judged(diff, tables, tables, "--by", "function")) == 2


def test_cut_file_is_not_judged(diff, tmp_path):
    whole = DATA / "format-1/demo-h100.pnx"
    (tmp_path / "cut.pnx").write_bytes(whole.read_bytes()[:-20])
    assert any("AFTER is incomplete" in reason for reason in not_judged(diff, whole, "cut.pnx"))


def test_killed_job_is_not_judged(diff):
    killed = DATA / "format-1/job"
    assert not_judged(diff, killed, killed)[:2] == [
        "BEFORE is incomplete: it has losses (unfinished, cut_short).",
        "The job of BEFORE was ended by signal 9.",
    ]


def test_job_whose_end_is_unknown_is_not_judged(diff):
    after = kernels(a=MS)
    after.job = Job("solver")
    assert not_judged(diff, kernels(a=MS), after) == [
        "The end of the job of AFTER was not recorded."
    ]


def test_other_gpu_is_not_judged(diff):
    after = job(work("a", MS), devices=[made_up.device() | {"name": "Fast GPU"}])
    assert not_judged(diff, kernels(a=MS), after) == [
        "The GPUs differ, which alone changes times: Test GPU before, and Fast GPU after."
    ]


def test_other_kernels_are_judged_only_by_what_they_share(diff):
    before, after = (job(within("solve", work(name, MS))) for name in "ab")
    (reason,) = not_judged(diff, before, after)
    assert reason.startswith("No kernel is in both recordings.")
    assert diff(before, after, "--by", "range", "--fail-above", "5").status == PASSED


@pytest.mark.parametrize("by", ["range", "function", "copy"])
def test_table_that_is_lacking_is_not_judged(diff, by):
    reasons = not_judged(diff, kernels(a=MS), kernels(a=MS), "--by", by)
    assert reasons == [f"--by {by} has no row that can be compared between the recordings."]


def test_more_calls_of_all_kernels_pass_by_no_guess(diff):
    def run(calls, a=MS):
        return job(work("a", a, calls), work("b", MS, calls))

    ran = diff(run(10), run(20), "--fail-above", "5", "--json")
    assert (ran.status, ran.json["work"]) == (
        NOT_JUDGED,
        {"ratio": 2, "source": "kernels", "range": None},
    )
    assert ran.json["reasons"][0].startswith("AFTER calls its kernels 2 times as often")
    assert diff(run(10), run(20, a=2 * MS), "--fail-above", "5").status == FAILED
    assert diff(run(20), run(10), "--fail-above", "5").status == PASSED


def test_run_too_short_to_fail_does_not_pass_when_slower(diff):
    ran = diff(kernels(a=50 * US), kernels(a=59 * US), "--fail-above", "5")
    assert ran.status == NOT_JUDGED
    assert ran.lines[-1].startswith("- AFTER is slower, but by less than 10.0 us")
    assert diff(kernels(a=50 * US), kernels(a=60 * US), "--fail-above", "5").status == FAILED
    assert diff(kernels(a=50 * US), kernels(a=52 * US), "--fail-above", "5").status == PASSED


def test_side_without_stacks_is_named(diff):
    ran = diff(functions(OLD), job(*(work("k", ns) for ns in OLD.values())), "--json")
    assert "functions" not in ran.json
    assert ran.json["notes"][2:] == ["AFTER has no stacks, so functions are not compared."]
    assert ran.json["notes"][0].endswith("only BEFORE has Python stacks (--no-stacks).")


@pytest.mark.parametrize(
    ("ranks", "world_size", "flags", "lacks"),
    [
        ([0, 1, 2], 4, [], "rank 3"),
        ([0, 3], 8, [], "ranks 1-2, 4-7"),
        ([0, 2, 3], -1, [], "rank 1"),
        ([0, 1, 2], 4, ["--ranks", "2-9"], "rank 3"),
        ([0, 1, 2], 4, ["--ranks", "0-2"], None),
        ([0, 1], 2, [], None),
    ],
)
def test_recording_that_lacks_a_rank_neither_passes_nor_fails(
    diff, ranks, world_size, flags, lacks
):
    whole, part = steps(10, ranks=4), steps(10, ranks=len(ranks))
    whole.world_size, part.world_size, part.rows["processes"]["rank"] = 4, world_size, ranks
    for label, pair in ("AFTER", (whole, part)), ("BEFORE", (part, whole)):
        ran = diff(*pair, "--fail-above", "5", "--json", *flags)
        reasons = [text.partition(".")[0] for text in ran.json["reasons"]]
        expected = (NOT_JUDGED, [f"{label} lacks {lacks}"]) if lacks else (PASSED, [])
        assert (ran.status, reasons) == expected
        assert (f"{label} lacks" in diff(*pair, *flags).out) == bool(lacks)


@pytest.mark.parametrize(("about", "status"), [(None, PASSED), (Job(status=0), NOT_JUDGED)])
def test_same_rank_on_both_sides_is_enough_only_without_record(diff, about, status):
    one = steps(10)
    one.world_size, one.job = 8, about
    assert diff(one, one, "--fail-above", "5").status == status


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
