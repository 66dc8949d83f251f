"""The finding `hang`."""

import pytest
from support.collectives import NAMES, job, meet, training
from support.loops import MIB, MS, S
from support.made_up import span

from pynvmlx import Trace


def hang(ranks, status=-15):
    findings = Trace(job(ranks, status)).findings()
    assert "hang" not in [finding.kind for finding in findings[1:]]
    return next((finding for finding in findings if finding.kind == "hang"), None)


def absent(size=2, ns=13 * S, stack="main:30", **options):
    ranks = training(size, **options)
    for rank in ranks:
        rank.pause(ns, seen_in=stack) if rank.process == 1 else rank.waits(ns)
    return ranks


@pytest.mark.parametrize("status", [None, -15, 1])
def test_rank_that_never_entered_is_named_and_the_waiting_ones_are_one_group(status):
    finding = hang(absent(5), status)
    assert finding.title == "Hang: rank 1 never entered the collective that the others wait in"
    assert finding.evidence == (
        "Rank 1 was on the host at app.py:30 for the last 13.0 s. Ranks 0, 2-4 were in AllReduce "
        "number 21 of 1.00 MiB at app.py:16 for the last 13.0 s."
    )
    assert (finding.process, finding.line) == (1, 30)


def test_recording_without_collectives_still_has_the_ranks_and_the_lines():
    ranks = absent()
    for rank in ranks:
        del rank.rows["collectives"]
    finding = hang(ranks)
    assert (finding.process, finding.line) == (1, 30)
    assert 'Rank 0 was in "ncclDevKernel' in finding.evidence


def test_short_wait_is_no_hang_and_neither_is_one_that_the_job_has_had_before():
    def pause(rank, step):
        rank.pause(20 * S * (step == 12) * rank.process)

    assert not hang(absent(ns=3 * S))
    assert not hang(absent(ns=30 * S, extra=pause))
    assert hang(absent(ns=50 * S, extra=pause))


SAVING = "main:30 > /lib/torch/serialization.py:_save:5"
TORCH = "/lib/torch/utils/checkpoint.py"
MEGATRON = "/lib/megatron/core/tensor_parallel/random.py"
DEEPSPEED = "/lib/deepspeed/runtime/activation_checkpointing/checkpointing.py"


@pytest.mark.parametrize(
    "saving",
    [
        SAVING,
        "main:20 > checkpoint:30",
        "main:20 > upload_checkpoint:30 > /lib/subprocess.py:Popen.wait:5",
        "main:30 > /lib/deepspeed/runtime/engine.py:DeepSpeedEngine.save_checkpoint:5",
        "main:30 > /lib/orbax/checkpoint/checkpointer.py:Checkpointer.save:5",
        f"main:20 > {TORCH}:checkpoint:5 > Block.forward:40 > {SAVING}",
    ],
)
def test_long_checkpoint_is_no_hang_until_the_watchdog_would_give_up(saving):
    assert not hang(absent(ns=200 * S, stack=saving), None)
    assert hang(absent(ns=700 * S, stack=saving), None).line == 30


@pytest.mark.parametrize(
    "around",
    [
        f"{TORCH}:checkpoint:5",
        f"{TORCH}:checkpoint_sequential:5 > {TORCH}:_checkpoint_hook.__init__.<locals>.pack_hook:9",
        f"/lib/transformers/utils.py:Model._gradient_checkpointing_func:5 > {TORCH}:checkpoint:5",
        "/lib/jax/_src/ad_checkpoint.py:checkpoint.<locals>.fun_remat:5",
        f"{DEEPSPEED}:non_reentrant_checkpoint:5",
        f"{MEGATRON}:checkpoint:5 > {MEGATRON}:CheckpointFunction.forward:9",
        "/lib/megatron/block.py:TransformerBlock._checkpointed_forward:5",
        "run_checkpointed:25 > Recompute.backward:45",
        "/lib/torch/autograd/graph.py:saved_tensors_hooks.__enter__:5",
    ],
)
def test_activation_checkpointing_is_not_taken_for_saving(around):
    assert hang(absent(stack=f"main:20 > {around} > block:30"), None).line == 30


@pytest.mark.parametrize(
    ("stack", "source", "is_hang"),
    [
        (f"main:30 > {TORCH}:checkpoint:5 > /lib/layers.py:gelu:7", "x = checkpoint(f, x)", True),
        ("Model.forward:30", "pickle.dump(x, file)", False),
        ("main:30 > /lib/shutil.py:copy:7", "shutil.copy(checkpoint, bucket)", False),
    ],
)
def test_line_that_speaks_of_saving_counts_unless_it_runs_the_model(stack, source, is_hang):
    tables = job(absent(stack=stack), None)
    frames = tables.rows["frames"]
    frames["source"][frames["line"] == 30] = source
    assert ("hang" in [finding.kind for finding in Trace(tables).findings()]) == is_hang


TRAINER = "main:30 > /lib/trainer.py:Trainer.train:5"


@pytest.mark.parametrize(
    ("working", "standing", "is_hang"),
    [
        ("main:20 > train_and_save:10", "main:20 > train_and_save:40", True),
        ("main:20 > train_and_save:10", "main:20 > train_and_save:40 > dump:7", False),
        ("main:20 > train:10", "main:20 > checkpoint:40", False),
        ("main:20 > wrapper:3 > train:10", "main:21 > save:4 > wrapper:3 > write:40", False),
        (f"{TRAINER} > /lib/llama.py:attend:7", f"{TRAINER} > /lib/queue.py:Queue.get:9", True),
        (f"{TRAINER} > /lib/llama.py:attend:7", f"{TRAINER} > /lib/trainer.py:_save:9", False),
        ("main:10", "main:30 > /lib/shutil.py:copy:7", False),
    ],
)
def test_function_or_line_that_holds_the_training_is_not_saving(working, standing, is_hang):
    ranks = absent(stack=standing)
    for kernel in ranks[1].rows["kernels"][8:-8]:
        kernel["stack"] = working
    tables = job(ranks, None)
    frames = tables.rows["frames"]
    frames["source"][frames["line"] == 30] = "trainer.train(resume_from_checkpoint=path)"
    assert ("hang" in [finding.kind for finding in Trace(tables).findings()]) == is_hang


def test_single_process_that_saves_is_a_hang_after_ten_minutes_unless_that_is_usual():
    def saves(*lengths, usual_ns=0):
        (rank,) = training(1, extra=lambda rank, step: rank.pause(usual_ns * (step == 12)))
        for number, ns in enumerate(lengths):
            rank.pause(ns, seen_in=f"{SAVING}{number}")
        return hang([rank], None)

    finding = saves(700 * S)
    assert (finding.title, finding.line) == ("Hang: the host gives the GPU no work", 30)
    assert not saves(500 * S)
    assert not saves(700 * S, usual_ns=650 * S)
    assert not saves(*[100 * S] * 7)


def test_rank_that_is_still_at_work_is_no_hang():
    for works in (
        lambda rank, n: rank.kernel(S, line=40),
        lambda rank, n: rank.pause(S, seen_in=f"main:{40 + n % 5}"),
    ):
        first, second = training()
        first.waits(30 * S)
        for number in range(30):
            works(second, number)
        assert not hang([first, second], None)


def test_job_that_went_on_after_a_long_wait_is_no_hang():
    for status in 0, None, 1:
        ranks = training()
        ranks[1].pause(100 * S, seen_in="main:30")
        for _ in range(4):
            meet(ranks, transfer=S)
        assert not hang(ranks, status)


def test_collective_that_the_watchdog_aborted_is_a_hang():
    first, second = training()
    first.calls()
    first.communicates(600 * S)
    first.kernel(MS)
    second.pause(601 * S, seen_in="main:30")
    assert hang([first, second], 1).line == 30


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (("AllReduce", MIB + 4), "AllReduce of 1,048,580 bytes"),
        (("AllGather",), "AllGather of 1,048,576 bytes"),
    ],
)
def test_ranks_that_disagree(call, said):
    ranks = training(4)
    for rank in ranks:
        rank.waits(13 * S, *call, line=44) if rank.process == 2 else rank.waits(13 * S)
    finding = hang(ranks)
    assert (finding.process, finding.line) == (2, 44)
    assert finding.evidence.startswith(
        f"As collective number 21 of one communicator, rank 2 called {said} at app.py:44; ranks "
        "0-1, 3 called AllReduce of 1,048,576 bytes at app.py:16."
    )


def test_ranks_that_use_two_communicators_in_opposite_orders():
    ranks = training()
    for rank in ranks:
        rank.waits(13 * S, communicator=rank.process, line=50 + rank.process)
    finding = hang(ranks)
    assert finding.title == "Hang: every rank waits in a collective"
    assert "app.py:50" in finding.evidence
    assert "app.py:51" in finding.evidence


def test_missing_rank_is_not_taken_for_one_that_waits():
    finding = hang(absent()[:1])
    assert "every recorded rank" in finding.title
    assert "the ranks that are not in this report" in finding.advice


def test_only_one_collective_that_all_have_entered_points_to_the_network():
    def all_wait(call):
        ranks = training()
        for rank in ranks:
            call(rank)
        return hang(ranks)

    same = all_wait(lambda rank: rank.waits(13 * S))
    assert same.title == "Hang: every rank waits in the same collective"
    apart = all_wait(lambda rank: rank.waits(13 * S, communicator=rank.process))
    assert apart.evidence.endswith("for the last 13.0 s, in 2 different communicators.")
    receiving = all_wait(lambda rank: rank.waits(13 * S, "Recv", peer=1 - rank.process))
    assert apart.title == receiving.title == "Hang: every rank waits in a collective"


def blamed(ranks, waiting):
    """The other ranks stand on the host, each at a line of its own."""
    for rank in ranks:
        if rank is not waiting:
            rank.pause(13 * S, seen_in=f"main:{30 + rank.process}")
    finding = hang(ranks)
    return finding.title.partition(" never entered")[0], finding.line


def test_only_the_peer_of_a_receive_is_blamed():
    ranks = training(4)
    ranks[0].waits(13 * S, "Recv", peer=2)
    assert blamed(ranks, ranks[0]) == ("Hang: rank 2", 32)


def test_root_that_has_finished_its_broadcast_is_not_blamed():
    root, _, last = ranks = training(3)
    meet([root], "Broadcast", peer=0)
    last.waits(13 * S, "Broadcast", peer=0)
    assert blamed(ranks, last) == ("Hang: rank 1", 31)


def test_rank_outside_the_communicator_is_not_blamed():
    ranks = training(3)
    meet(ranks[1:], communicator=8, comm_size=2)
    ranks[2].waits(13 * S, communicator=8, comm_size=2)
    assert blamed(ranks, ranks[2]) == ("Hang: rank 1", 31)


def test_waiting_ranks_are_named_however_many_places_the_others_have():
    ranks = training(8)
    for rank in ranks[:5]:
        rank.pause(13 * S, seen_in=f"main:{30 + rank.process}")
    for rank in ranks[5:]:
        rank.waits(13 * S)
    assert hang(ranks).evidence.endswith(
        "Ranks 5-7 were in AllReduce number 21 of 1.00 MiB at app.py:16 for the last 13.0 s. The "
        "others are in 2 more places."
    )


def test_long_list_of_ranks_is_cut_short():
    ranks = training(16, 2)
    for rank in ranks:
        rank.pause(13 * S, seen_in="main:30") if rank.process % 2 else rank.waits(13 * S)
    assert hang(ranks).title.startswith("Hang: ranks 1, 3, 5, 7, 9, 11 and 2 more never entered")


def test_rank_that_works_on_past_the_watchdog_is_not_said_to_stand():
    first, second = training()
    first.waits(700 * S)
    for _ in range(700):
        second.kernel(S, line=40)
    assert hang([first, second], None).evidence.startswith("Rank 1 was still running GPU work. ")


def test_rank_that_saves_is_blamed_when_the_others_wait_on_the_host():
    first, second = training()
    first.pause(700 * S, seen_in="main:33 > /lib/distributed.py:barrier:4")
    second.pause(700 * S, seen_in=SAVING)
    assert hang([first, second], None).line == 30


@pytest.mark.parametrize(("waited_ns", "status"), [(13 * S, None), (100 * MS, 1)])
def test_killed_rank(waited_ns, status):
    first, second = training()
    first.waits(waited_ns)
    second.pause(10 * MS, seen_in="main:31")
    second.about["ended_cleanly"] = False
    finding = hang([first, second], status)
    assert (finding.title, finding.line) == ("Hang: rank 1 ended while the others wait", 31)


def test_healthy_job_that_is_cancelled_in_a_collective_is_no_hang():
    first, second = training()
    first.waits(5 * MS)
    second.pause(3 * MS, seen_in="main:31")
    assert not hang([first, second])


def enter(rank, name, ns):
    call = span(rank.now, 0, id=1, name_id=NAMES.index(name), process=rank.process)
    rank.rows["ranges"].append(call | {"end_ns": -1})
    rank.pause(ns, seen_in="main:16")


def test_rank_that_waits_on_the_host_inside_nccl():
    first, second = training()
    enter(first, "ncclAllReduce", 13 * S)
    second.pause(13 * S, seen_in="main:30")
    finding = hang([first, second])
    assert finding.line == 30
    assert "Rank 0 was on the host at app.py:16, in ncclAllReduce" in finding.evidence


@pytest.mark.parametrize(("ns", "is_hang"), [(3 * S, False), (13 * S, True)])
@pytest.mark.parametrize("place", ["collective", "call", "kernel"])
def test_wait_counts_from_its_own_start_and_not_from_a_pause_before_it(place, ns, is_hang):
    ranks = training()
    for rank in ranks:
        rank.pause(20 * S, seen_in=SAVING)
        if place == "call":
            enter(rank, "ncclAllReduce", ns)
        else:
            rank.waits(ns) if place == "collective" else rank.stuck_in_kernel(ns, 35, name_id=1)
    assert bool(hang(ranks, None)) == is_hang


@pytest.mark.parametrize("line", [16, None])
def test_abort_at_the_end_of_a_long_wait_does_not_hide_it(line):
    first, second = training()
    first.waits(599 * S, line=line)
    enter(first, "ncclCommAbort", S)
    second.pause(600 * S, seen_in="main:30")
    assert "rank 1 never entered" in hang([first, second]).title


@pytest.mark.parametrize(("ns", "is_hang"), [(40 * S, False), (130 * S, True)])
def test_making_a_communicator_may_take_long(ns, is_hang):
    ranks = training()
    for rank in ranks:
        enter(rank, "ncclCommInitRankConfig", ns)
    assert bool(hang(ranks, None)) == is_hang


def test_single_process_that_is_stuck_on_a_kernel_or_on_the_host():
    (rank,) = training(1)
    rank.stuck_in_kernel(20 * S, 35, name_id=1)
    assert (hang([rank]).title, hang([rank]).line) == ("Hang: a kernel does not end", 35)
    (rank,) = training(1)
    rank.pause(20 * S, seen_in="main:36 > /lib/queue.py:Queue.get:7")
    assert "at app.py:36, in Queue.get for the last 20.0 s" in hang([rank], None).evidence
    assert not hang([rank], 0)
    assert not hang([rank], 1)


@pytest.mark.parametrize(("status", "is_hang"), [(1, True), (0, False)])
def test_job_that_caught_the_signal_was_stuck_on_the_host_if_it_then_failed(status, is_hang):
    (rank,) = training(1)
    rank.pause(20 * S, seen_in="main:36")
    tables = job([rank], status)
    tables.job.was_interrupted = True
    assert ("hang" in [finding.kind for finding in Trace(tables).findings()]) == is_hang
