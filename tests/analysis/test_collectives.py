"""Matching collectives across ranks, and what follows from that."""

import random

import numpy as np
import pytest
from support import collectives, pages
from support.collectives import LARGE, Rank, job, meet, training
from support.loops import MIB, MS, CutAt, S
from support.made_up import EPOCH, HOUR, NCCL, span

from pynvmlx import Trace
from pynvmlx._analysis.summary.job import summarize_views
from pynvmlx._analysis.summary.scan import Scan
from pynvmlx._analysis.views import view_named
from pynvmlx._cli import main
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import Job
from pynvmlx._report.html import render


def table(ranks):
    return {row["name"]: row for row in Trace(job(ranks, 0)).summary("collective")}


def remarks(ranks, folder, capsys):
    Trace(job(ranks, 0)).save(folder / "run.pnx")
    main(["report", str(folder / "run.pnx"), "--by", "collective"])
    return " ".join(capsys.readouterr().out.split())


def late(number, ns=4 * MS, **more):
    return lambda rank, step: rank.pause(ns, **more) if rank.process == number else None


def test_waiting_is_told_from_transfer_although_the_clocks_are_hours_apart():
    row = table(training(4, extra=late(2)))["AllReduce"]
    assert (row["count"], row["bytes"], row["comm_size"]) == (80, 80 * MIB, 4)
    assert (row["wait_ns"], row["transfer_ns"], row["unmatched_ns"]) == (20 * 12 * MS, 80 * MS, 0)


@pytest.mark.parametrize(
    ("kind", "algorithm", "bus"), [("AllReduce", 1, 1.5), ("AllGather", 4, 3), ("Broadcast", 1, 1)]
)
def test_bandwidths_are_those_of_nccl_tests(kind, algorithm, bus):
    ranks = [Rank(number, 4) for number in range(4)]
    meet(ranks, kind, 10**9, transfer=S)
    row = table(ranks)[kind]
    assert (row["algorithm_bytes_per_s"], row["bus_bytes_per_s"]) == (algorithm * 1e9, bus * 1e9)


def test_recordings_that_begin_at_different_collectives_match_the_common_ones():
    ranks = training(extra=lambda rank, step: rank.pause(step * MS * rank.process))
    for name, count in ("collectives", 5), ("kernels", 15):
        del ranks[1].rows[name][:count]
    row = table(ranks)["AllReduce"]
    assert (row["wait_ns"], row["transfer_ns"]) == (sum(range(5, 20)) * MS, 30 * MS)
    assert row["unmatched_ns"] == sum(range(1, 6)) * MS


def test_communicators_are_matched_apart_and_a_split_one_has_the_size_of_its_users():
    ranks = [Rank(number, 4) for number in range(4)]
    ranks[0].pause(3 * MS)
    for number, pair in enumerate([ranks[:2], ranks[2:]]):
        meet(pair, communicator=number, comm_size=-1, comm_rank=-1)
    meet(ranks)
    waits = {name: row["wait_ns"] for name, row in table(ranks).items()}
    assert waits == {"AllReduce, 2 ranks": 3 * MS, "AllReduce, 4 ranks": 6 * MS}


def test_send_is_matched_with_its_receive_and_a_group_is_one_launch():
    ranks = [Rank(number, 3) for number in range(3)]
    for sender, receiver in (0, 1), (1, 2):
        ranks[sender].calls("Send", LARGE, peer=receiver)
        ranks[sender].communicates(MS)
        ranks[receiver].calls("Recv", LARGE, peer=sender)
        ranks[receiver].communicates(5 * MS)
    row = table(ranks)["SendRecv"]
    assert (row["count"], row["wait_ns"], row["bus_bytes_per_s"]) == (4, 8 * MS, 1000 * LARGE)

    ring = [Rank(number, 3) for number in range(3)]
    for number, rank in enumerate(ring):
        rank.calls("Send", LARGE, peer=(number + 1) % 3)
        rank.calls("Recv", LARGE, peer=(number - 1) % 3)
        rank.communicates((1 + number) * MS)
    row = table(ring)["SendRecv"]
    assert (row["count"], row["wait_ns"], row["bus_bytes_per_s"]) == (6, 3 * MS, 1000 * LARGE)


def rooted(kind, size):
    return lambda rank: rank.calls(kind, size, peer=0)


def transfers(size, sends_to, receives_from):
    def calls(rank):
        for kind, steps in ("Send", sends_to), ("Recv", receives_from):
            for step in steps:
                rank.calls(kind, size, peer=(rank.process + step) % rank.size)

    return calls


def one_way(size):
    return lambda rank: rank.calls(("Send", "Recv")[rank.process], size, peer=1 - rank.process)


def first_is_quick(size, calls, ranks=None):
    """Each other rank's kernel takes 2 ms longer than that of rank 0."""
    ranks = ranks or [Rank(number, size) for number in range(size)]
    for rank in ranks:
        calls(rank)
        rank.communicates(3 * MS if rank.process else MS)
    return ranks


@pytest.mark.parametrize(
    ("size", "calls"),
    [
        (2, one_way(LARGE - 1)),
        (3, transfers(MIB, [1], [-1])),
        (3, transfers(MIB, [0, 1, 1], [0, -1, -1])),
        (2, rooted("Broadcast", MIB)),
        (4, rooted("Broadcast", 3 * LARGE - 1)),
        (2, rooted("Reduce", MIB)),
        (3, rooted("Gather", 100 * LARGE)),
        (3, rooted("Scatter", 100 * LARGE)),
        (2, lambda rank: (rank.calls("Broadcast"), rank.calls("Reduce"))),
    ],
)
def test_call_that_can_end_before_its_peer_begins_has_no_wait_and_no_bandwidth(size, calls):
    (row,) = table(first_is_quick(size, calls)).values()
    assert row[["wait_ns", "transfer_ns", "unmatched_ns"]].tolist() == (-1, -1, 0)
    assert row["buffered_ns"] == row["total_ns"] == (3 * size - 2) * MS
    assert np.isnan(row[["bus_bytes_per_s", "algorithm_bytes_per_s"]].tolist()).all()


@pytest.mark.parametrize(
    ("size", "calls"),
    [
        (2, one_way(LARGE)),
        (2, transfers(8, [1], [1])),
        (3, transfers(8, [0, 1, 2], [0, 1, 2])),
        (4, rooted("Reduce", 3 * LARGE)),
        (2, rooted("Gather", LARGE)),
        (2, lambda rank: (rank.calls("Broadcast"), rank.calls("AllReduce"))),
    ],
)
def test_call_that_needs_all_its_ranks_at_once_has_its_wait(size, calls):
    (row,) = table(first_is_quick(size, calls)).values()
    assert row[["wait_ns", "buffered_ns"]].tolist() == ((size - 1) * 2 * MS, 0)


def test_buffered_calls_do_not_change_the_figures_of_large_ones(tmp_path, capsys):
    ranks = first_is_quick(2, one_way(MIB), first_is_quick(2, one_way(LARGE)))
    row = table(ranks)["SendRecv"]
    assert row[["wait_ns", "bus_bytes_per_s"]].tolist() == (2 * MS, 1000 * LARGE)
    assert "leave out 4.00 ms of SendRecv" in remarks(ranks, tmp_path, capsys)


def test_replays_of_a_graph_are_matched_in_turn():
    ranks = [Rank(number, 2) for number in range(2)]
    for step in range(6):
        ranks[step % 2].pause(2 * MS)
        meet(ranks, sequence=3, replayed=1)
    assert table(ranks)["AllReduce"][["count", "wait_ns"]].tolist() == (12, 12 * MS)


@pytest.mark.parametrize("is_partial", [False, True])
def test_replays_go_unmatched_only_if_a_flag_delayed_the_recording(is_partial):
    ranks = [Rank(number, 2) for number in range(2)]
    for _ in range(6):
        meet(ranks, sequence=3, replayed=1)
    tables = job(ranks, 0)
    tables.rows["processes"]["cuda_ns"] = tables.rows["processes"]["start_ns"] - 500 * MS
    tables.job = Job("train", is_partial=is_partial)
    assert (Trace(tables).summary("collective")["unmatched_ns"][0] > 0) == is_partial


def test_what_cannot_be_known_is_said(tmp_path, capsys):
    ranks = training(3)
    assert "Some ranks" not in remarks(ranks, tmp_path, capsys)
    assert "Some ranks are not in the recording" in remarks(ranks[:2], tmp_path, capsys)
    for rank in ranks:
        del rank.rows["collectives"]
    assert "known only from its kernels" in remarks(ranks, tmp_path, capsys)
    row = table(ranks)["AllReduce"]
    assert row[["count", "total_ns", "bytes", "wait_ns"]].tolist() == (60, 60 * MS, -1, -1)
    assert np.isnan(row["bus_bytes_per_s"])


@pytest.mark.parametrize("seed", range(5))
def test_exposed_time_is_exact_however_the_batches_are_cut(seed):
    chance, rank, is_hidden, is_comm = random.Random(seed), Rank(0, 2), set(), []
    origin = rank.now
    for _ in range(40):
        start, length = chance.randrange(1000), chance.randrange(1, 60)
        rank.now = origin + start * MS + len(is_comm)
        if chance.random() < 0.5:
            rank.now -= len(is_comm)
            rank.kernel(length * MS)
            is_hidden.update(range(start, start + length))
        else:
            rank.calls()
            rank.rows["collectives"][-1]["range_id"] = len(is_comm)
            rank.now -= len(is_comm)
            rank.kernel(length * MS, name_id=NCCL, range_id=len(is_comm))
            is_comm.append(range(start, start + length))
    rank.now = origin + 1100 * MS
    rank.rows["collectives"].sort(key=lambda row: row["time_ns"])
    tables, view = job([rank], 0), view_named("collective")
    cuts = [EPOCH + origin + chance.randrange(1000) * MS + MS // 2 for _ in range(20)]
    for batches in InMemory(tables), CutAt(tables, cuts):
        (row,) = summarize_views(Scan(batches), [view]).tables["collectives"]
        assert row["exposed_ns"] == sum(len(set(own) - is_hidden) for own in is_comm) * MS
        assert row["bytes"] == len(is_comm) * MIB


def test_page_aligns_the_clocks_by_the_ends_of_collectives():
    ranks = training(3)
    ranks[1]._start -= 7 * MS
    page = pages.data_of(render(InMemory(job(ranks, 0)), "job").html)
    assert page["timeline"]["span_ns"] == ranks[0].now - ranks[0]._start + 8 * MS < HOUR
    assert any("by the ends of collectives" in note for note in page["notes"])


def straggler(ranks):
    return [finding for finding in Trace(job(ranks, 0)).findings() if finding.kind == "lag"]


def test_late_host_is_named_with_its_line_and_how_often_it_is_last():
    (finding,) = straggler(training(4, extra=late(2, seen_in="main:30")))
    assert (finding.process, finding.line, finding.at_stake_ns) == (2, 30, 20 * 4 * MS)
    assert "It arrived last at 20 of its 20 collectives" in finding.evidence
    assert "Its host spent" in finding.evidence


def test_slow_kernel_is_named_with_its_line():
    def extra(rank, step):
        rank.kernel(MS + 4 * MS * (rank.process == 1), line=33, name_id=1)

    (finding,) = straggler(training(3, extra=extra))
    assert (finding.process, finding.line) == (1, 33)


def test_ranks_of_a_slow_host_are_named_together_although_each_is_seldom_last():
    def extra(rank, step):
        if rank.process < 4:
            rank.pause(2 * MS + 1000 * (step % 4 == rank.process), seen_in="main:30")

    (finding,) = straggler(training(16, 24, extra))
    assert finding.title == "Straggler: ranks 0-3 are slower than the other ranks"
    assert "One of them arrived last at 24 of their 24 collectives" in finding.evidence
    assert finding.line == 30
    assert finding.at_stake_ns == pytest.approx(24 * 2 * MS * 12 / 15, rel=0.01)


def test_ranks_that_are_late_by_chance_are_no_stragglers():
    chance = random.Random(0)
    assert not straggler(training(16, 60, lambda rank, _: rank.pause(chance.randrange(2 * MS))))


def test_straggler_that_may_be_among_the_missing_ranks_is_unchecked():
    ranks = training(4, extra=late(3))
    assert "among the others" in Trace(job(ranks[:3], 0)).findings().unchecked["lag"]
    assert "lag" not in Trace(job(training(4), 0)).findings().unchecked


def test_ranks_that_are_late_in_turn_or_once_are_no_stragglers():
    assert not straggler(training(extra=lambda r, step: r.pause(4 * MS * (step % 2 == r.process))))
    once = collectives.training(extra=lambda r, step: r.pause(90 * MS * (step == 9) * r.process))
    assert not straggler(once)


def test_calls_of_unknown_size_have_no_bandwidth_and_those_with_no_number_keep_their_ranks():
    ranks = [Rank(number, 2) for number in range(2)]
    meet(ranks, "AllGather", -1)
    meet(ranks, communicator=8, sequence=-1)
    rows = table(ranks)
    assert np.isnan(rows["AllGather"]["bus_bytes_per_s"])
    assert rows["AllReduce"][["comm_size", "wait_ns"]].tolist() == (2, -1)


def test_calls_of_nccl_are_not_taken_for_steps():
    ranks = [Rank(0, 2)]
    for number in range(40):
        name_id = collectives.NAMES.index("ncclAllReduce")
        ranks[0].rows["ranges"].append(
            span(ranks[0].now - MS // 2, MS // 2, id=number, name_id=name_id)
        )
        ranks[0].kernel(MS, name_id=number % 2)
    assert len(Trace(job(ranks, 0)).summary("step")) <= 20
