"""The recordings that `pynvmlx diff --fail-above` can neither pass nor fail."""

import pytest
from support import made_up
from support.diffs import (
    DATA,
    FAILED,
    MS,
    NOT_JUDGED,
    OLD,
    PASSED,
    US,
    functions,
    job,
    kernels,
    steps,
    within,
    work,
)

from pynvmlx._model.tables import Job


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
