"""The page's data on ranks and on collective calls."""

import numpy as np
from support import collectives, loops
from support.loops import MS, S
from support.made_up import EPOCH, HOUR

from pynvmlx._analysis.steps import markers
from pynvmlx._model.batches import InMemory
from pynvmlx._report.html import collectives as page_calls
from pynvmlx._report.html import contents, ranks


def _gathered(batches):
    return contents.gather(batches, libraries=False)


def _second_is_late(rank, step):
    rank.pause(4 * MS * rank.process)


def test_long_runs_are_binned_alike_for_a_rank_that_ends_early(monkeypatch):
    monkeypatch.setattr(ranks, "MAX_COLUMNS", 8)
    monkeypatch.setattr(markers, "SINGLE_STEPS", 16)
    early, long = collectives.training(2, 20)
    for _ in range(80):
        long.kernel(MS)
        long.kernel(9 * MS, line=15, name_id=1)
        collectives.meet([long])
    data = _gathered(InMemory(collectives.job([early, long])))["ranks"]
    assert (data["width"], data["columns"]) == (16, 7)
    counts = np.array([[16, 4, 0, 0, 0, 0, 0], [16] * 6 + [4]]).ravel()
    assert data["cells"]["count"].tolist() == counts.tolist()
    assert data["cells"]["computing_ns"].tolist() == (10 * MS * counts).tolist()


def test_only_the_latest_calls_are_kept_with_their_true_matches(monkeypatch):
    monkeypatch.setattr(page_calls, "MAX_CALLS", 6)
    job = collectives.job(collectives.training(extra=_second_is_late))
    data = _gathered(InMemory(job))["collectives"]
    assert data["calls"]["sequence"].tolist() == [17, 18, 19] * 2
    assert data["calls"]["match"].tolist() == [0, 1, 2] * 2
    assert data["matches"]["process"].tolist() == [1] * 3
    assert data["matches"]["start_ns"].tolist() == data["calls"]["start_ns"][3:].tolist()
    assert [process for process, _ in data["cut"]] == [0, 1]


def test_buffered_call_has_its_peers_but_no_rank_that_arrived_last():
    both = [collectives.Rank(number, 2) for number in range(2)]
    both[0].pause(MS)
    for replayed in 0, 1:
        collectives.meet(both, "Broadcast", replayed=replayed)
    data = _gathered(InMemory(collectives.job(both)))["collectives"]
    assert data["calls"]["match"].tolist() == [0, 1] * 2
    assert data["matches"]["process"].tolist() == data["matches"]["total_ns"].tolist() == [-1, -1]


def test_batches_give_what_the_whole_job_gives():
    both = collectives.training(extra=_second_is_late)
    both[0].waits(S)
    job = collectives.job(both)
    cuts = [EPOCH + S + host * HOUR + n * 37 * MS for host in (0, 1) for n in range(1, 9)]
    whole, cut = _gathered(InMemory(job)), _gathered(loops.CutAt(job, cuts))
    assert whole["collectives"]["calls"]["total_ns"].tolist() == [5 * MS] * 20 + [-1] + [MS] * 20
    for key in "ranks", "collectives":
        np.testing.assert_equal(cut[key], whole[key])


def test_a_rank_without_work_has_a_row_and_a_helper_has_none():
    helper, silent = collectives.Rank(2, 3), collectives.Rank(3, 3)
    helper.about["rank"], silent.about["rank"] = 0, 2
    job = collectives.job([*collectives.training(), helper, silent])
    assert _gathered(InMemory(job))["ranks"]["processes"].tolist() == [0, 1, 3]
