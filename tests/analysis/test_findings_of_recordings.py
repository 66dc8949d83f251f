"""Findings of whole recordings: real ones, incomplete ones, and those read in batches."""

import random

import numpy as np
import pytest
from support import children, jobs, made_up, planted, recordings, twins
from support.loops import (
    MIB,
    MS,
    PAGEABLE,
    PINNED,
    US,
    CutAt,
    Program,
    S,
    findings,
    job,
    stakes,
)
from support.made_up import EPOCH, NCCL
from support.twins import TWINS, ranks

from pynvmlx import Trace
from pynvmlx._analysis.findings.results import KINDS
from pynvmlx._analysis.summary.job import findings_of, summarize
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import WORK, Job, Tables

FROM_WORK = [kind for kind in KINDS if kind != "throttling"]


def reasons(tables, words):
    """The kinds that were not checked for a reason with these words."""
    return [kind for kind, why in Trace(tables).findings().unchecked.items() if words in why]


OF_MEMORY = ["oom", "leak", "fragmentation"]


class TestUnchecked:
    def test_plain_recording_says_which_flags_would_check_more(self):
        tables = twins.idle()
        assert len(reasons(tables, "")) == 8
        assert reasons(tables, "memory=True") == OF_MEMORY
        assert reasons(tables, "--api") == ["sync", "allocation", "migration", "errors"]
        assert reasons(tables, "clocks_event_reasons_active") == ["throttling"]

    def test_ranks_are_mentioned_only_if_the_job_has_several(self):
        programs = ranks([10 * MS] * 2, [MS] * 2)
        assert "lag" not in findings(programs[0]).unchecked
        programs[1].rows.clear()
        assert reasons(job(*programs), "Fewer than two ranks") == ["lag"]

    @pytest.mark.parametrize(("flags", "count"), [([], 0), (None, 4)])
    def test_defaults_of_record_have_the_calls_unless_the_recording_is_older(self, flags, count):
        tables = twins.idle()
        tables.job = Job(flags=flags)
        assert len(reasons(tables, "--api")) == count

    def test_compiling_cannot_be_seen_without_stack_samples(self):
        assert reasons(twins.fusion(), "no stack samples") == ["recompilation"]

    @pytest.mark.parametrize("tables", [Tables(), made_up.job()])
    def test_empty_recording_checks_nothing(self, tables):
        found = Trace(tables).findings()
        assert (list(found), list(found.unchecked)) == ([], list(KINDS))
        assert repr(found).startswith("Nothing could be checked\n")

    def test_samples_alone_check_only_throttling(self):
        assert reasons(job(samples=twins.clocks([0] * 9, 1980)), "") == FROM_WORK

    def test_reasons_that_were_never_read_are_not_taken_for_none(self):
        assert reasons(job(samples=twins.clocks([np.nan] * 9, 1980)), "clocks") == ["throttling"]

    def test_gpu_of_unknown_size_is_not_judged(self):
        tables = twins.underfill(gpu="A new GPU")
        assert (list(Trace(tables).findings()), reasons(tables, "sm_active")) == ([], ["underfill"])

    def test_graphs_that_were_traced_whole_have_no_grid(self):
        tables = twins.underfill()
        tables.rows["kernels"][["grid_x", "grid_y", "grid_z"]] = -1, -1, -1
        assert reasons(tables, "--graphs nodes") == ["underfill"]

    def test_copies_whose_memory_is_not_known(self):
        tables = twins.pageable()
        tables.rows["memcpys"]["src_kind"] = -1
        assert reasons(tables, "pageable or pinned") == ["pageable"]

    @pytest.mark.parametrize(
        ("losses", "is_blind"),
        [
            ({"dropped": 5}, False),
            ({"dropped": 3, "unwritten": 3}, True),
            ({"damaged": 5}, True),
            ({"samples_missed": 1000, "cut_short": 1}, False),
        ],
    )
    def test_lost_work_is_not_taken_for_gaps(self, losses, is_blind):
        tables = twins.launch()
        tables.losses |= losses
        assert len(Trace(tables).findings()) == (not is_blind)
        blind = [kind for kind in FROM_WORK if kind not in ("errors", *OF_MEMORY)]
        assert reasons(tables, "were lost") == blind * is_blind

    @pytest.mark.parametrize(("steps", "is_hidden"), [(0, True), (15, False)])
    def test_gaps_beside_a_kernel_that_never_ended_do_not_count(self, steps, is_hidden):
        hung = {"process": 0, "device": 0, "name_id": 1, "launch_ns": EPOCH + S + steps * 10 * MS}
        tables = twins.idle(unfinished=[hung])
        assert stakes(Trace(tables).findings()).get("idle", 0) == steps * 4 * MS
        assert ("idle" in reasons(tables, "never finished")) == is_hidden

    def test_kernel_that_never_ended_may_have_begun_at_any_time_if_its_launch_is_not_known(self):
        tables = twins.idle(unfinished=[{"process": 0, "device": 0, "name_id": 1}])
        assert "idle" in reasons(tables, "never finished")

    @pytest.mark.parametrize(
        ("ended_cleanly", "words"), [(False, "different lengths"), (True, "different numbers")]
    )
    def test_rank_that_stopped_early_is_not_compared(self, ended_cleanly, words):
        programs = ranks([10 * MS] * 2, [5 * MS] * 2)
        del programs[1].rows["kernels"][33:]
        programs[1].about["ended_cleanly"] = ended_cleanly
        assert list(findings(*programs)) == []
        assert reasons(job(*programs), words) == ["lag"]

    def test_ranks_without_nccl_may_still_lag_on_the_host(self):
        assert reasons(job(*ranks([10 * MS] * 2, [0] * 2)), "slow on the CPU") == ["lag"]


class TestRecordedOnAGpu:
    @staticmethod
    def load(name):
        return jobs.load(children.TESTS / "data" / name)

    @pytest.mark.parametrize("variant", planted.VARIANTS)
    @pytest.mark.parametrize("kind", planted.KEPT)
    def test_planted_fault_is_the_only_finding_and_its_twin_has_none(self, kind, variant):
        t = self.load(f"findings/{kind}-{variant}.pnx")
        planted.check(kind, variant, t)
        assert len(t.findings()) == (variant == "faulty")

    @pytest.mark.parametrize(
        ("kind", "planted_ns"), [("idle", 14 * 20 * MS), ("underfill", 200 * MS * 130 / 132)]
    )
    def test_time_at_stake_is_what_was_planted(self, kind, planted_ns):
        found = self.load(f"findings/{kind}-faulty.pnx").findings()
        assert stakes(found) == {kind: pytest.approx(planted_ns, rel=0.03)}

    def test_default_stream_costs_what_overlap_gained(self):
        """The program's own timer gave 916 ms and 456 ms."""
        serial, overlap = (self.load(f"streams/{name}.pnx") for name in ("serial", "overlap"))
        assert stakes(serial.findings()) == {"serialization": pytest.approx(460 * MS, rel=0.03)}
        assert list(overlap.findings()) == []

    def test_compiled_and_graphed_training_is_told_to_do_neither(self):
        before, after = (
            {each.kind: each.advice for each in self.load(f"tutorial/{name}.pnx").findings()}
            for name in ("before", "after")
        )
        assert before["launch"].startswith("Use torch.compile(")
        assert after["launch"].startswith("These kernels run outside the job's CUDA graphs.")
        assert "recompilation" not in after

    def test_part_of_a_recording_is_judged_by_itself(self):
        t = self.load("findings/underfill-faulty.pnx")
        starts = t.kernels["start_ns"]
        found = planted.part(t, [(starts[-10], starts[-1] + S)]).findings()
        assert stakes(found) == {"underfill": pytest.approx(100 * MS, rel=0.15)}

    def test_demo_idles_after_each_checkpoint(self):
        t = self.load("format-1/demo-h100.pnx")
        copied = t.memcpys["end_ns"][1:-1]
        gaps = t.kernels["start_ns"][np.searchsorted(t.kernels["start_ns"], copied)] - copied
        # The longest is over four times the usual, and does not recur.
        assert stakes(t.findings()) == {"idle": gaps.sum() - gaps.max()}

    def test_graphs_shorten_the_wait_for_xlas_launches(self):
        plain, graphs = (
            self.load(f"xla-{name}.pnx").findings() for name in ("no-graphs", "graphs")
        )
        assert plain[0].kind == "launch"
        assert stakes(graphs)["launch"] < stakes(plain)["launch"] * 2 / 3

    @pytest.mark.parametrize("name", ["job-h100", "counters-h100"])
    def test_busy_gpu_has_no_finding(self, name):
        assert list(self.load(f"format-1/{name}").findings()) == []


def random_program(chance, program):
    def some(*usual):
        return chance.choice(usual) + chance.randrange(1000)

    def allocate():
        program.call(chance.choice(["cudaMalloc", "cudaFree"]), -US, some(300 * US))
        program.memory_event(some(US), chance.randrange(2))
        program.pause(some(400 * US))

    def wait():
        program.call("cudaDeviceSynchronize", -some(10 * US, 5 * MS), 2 * US)
        program.pause(some(90 * US, 700 * US))

    def overlap():
        program.kernel(ns := some(MS, 20 * MS), blocks=chance.choice([3, 500]))
        program.now -= ns - some(US, ns // 2)

    def launch():
        for _ in range(30):
            program.kernel(some(2 * US), line=18)
            program.pause(some(100 * US))

    memory = chance.choice([PAGEABLE, PINNED])
    steps = [
        lambda: program.pause(some(60 * US, 3 * MS), f"main:{chance.randrange(40, 43)}"),
        lambda: program.upload(some(MS), chance.choice([8, MIB]), memory),
        lambda: program.download(some(2 * US, MS), chance.choice([8, MIB]), memory),
        lambda: program.kernel(some(MS, 2 * MS) * (1 + program.process), name_id=NCCL),
        lambda: program.kernel(some(MS), device=program.device ^ 1),
        *(allocate, wait, overlap, launch),
    ]
    weights = [chance.random() ** 4 for _ in steps]
    for step in chance.choices(steps, weights, k=80):
        step()
        program.kernel(some(3 * US, 100 * US), chance.randrange(10, 13), chance.choice([8, 500]))
    return program


def random_job(seed):
    """Processes that may share GPUs, and that each have their own mix of faults."""
    chance, programs = random.Random(seed), []
    for number in range(chance.randrange(1, 4)):
        device, start = chance.randrange(4), S + chance.choice([0, 30 * MS, S])
        program = Program(number, device, start, rank=number, host=f"node{device // 2}")
        programs.append(random_program(chance, program))
    return job(*programs)


def cut_at_random(tables, seed):
    chance, kernels = random.Random(seed), tables.rows["kernels"]
    edges = [*kernels["start_ns"].tolist(), *kernels["end_ns"].tolist()]
    return CutAt(tables, [chance.choice(edges) + chance.choice([0, 1, 7 * US]) for _ in range(12)])


@pytest.mark.parametrize("kind", KINDS)
def test_fault_is_the_same_in_batches_in_a_summary_and_from_a_file(kind, tmp_path):
    tables = TWINS[kind][0]()
    whole = Trace(tables).findings()
    assert findings_of(cut_at_random(tables, kind)) == whole
    assert summarize(InMemory(tables)).findings == whole
    Trace(tables).save(tmp_path / "run.pnx")
    assert jobs.load(tmp_path / "run.pnx").findings() == whole


@pytest.mark.parametrize("seed", range(16))
def test_any_job_is_the_same_in_batches_and_has_no_more_at_stake_than_it_took(seed):
    tables = random_job(seed)
    found = Trace(tables).findings()
    assert findings_of(cut_at_random(tables, seed)) == found
    times = [finding.at_stake_ns for finding in found]
    assert times == sorted(times, reverse=True)
    assert not stakes(found).keys() & found.unchecked.keys()
    work = np.concatenate([tables.rows[name][["start_ns", "end_ns"]] for name in WORK])
    length = work["end_ns"].max() - work["start_ns"].min()
    assert all(MS <= time <= length for time in times)
    for device in range(4):  # No moment of a GPU is counted twice.
        own = [each for each in found if each.device == device and each.kind != "lag"]
        assert sum(finding.at_stake_ns for finding in own) <= length


@pytest.mark.parametrize("seed", range(10))
def test_columns_of_nonsense_give_no_error(seed):
    found = recordings.random_trace(seed).findings()
    assert {each.kind for each in found} <= {"oom"}  # The job lasts microseconds.
