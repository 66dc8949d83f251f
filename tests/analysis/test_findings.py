"""What each check raises and what it lets pass, on synthetic jobs."""

import random

import numpy as np
import pytest
from support import made_up
from support.loops import (
    H100,
    MIB,
    MS,
    NAMES,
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
from support.made_up import EPOCH, NCCL, samples, span
from support.twins import POWER_CAP, TWINS, clocks, ranks

from pynvmlx import Finding, Trace
from pynvmlx._analysis.findings import runner
from pynvmlx._analysis.findings.check import Explanation, LostTimeCheck
from pynvmlx._analysis.findings.gpu_models import sm_count_of
from pynvmlx._analysis.findings.results import KINDS, caveat
from pynvmlx._analysis.summary.job import findings_of


def with_pauses(pauses, program=None, ns=10 * MS, **more):
    program = program or Program()
    program.kernel(ns, **more)
    for pause in pauses:
        program.pause(pause)
        program.kernel(ns, **more)
    return program


@pytest.mark.parametrize("kind", KINDS)
class TestTwins:
    def test_fault_is_the_only_finding_with_its_time_and_line(self, kind):
        make, at_stake_ns, line = TWINS[kind]
        tables = make()
        (finding,) = found = Trace(tables).findings()
        assert (finding.kind, finding.at_stake_ns, finding.line) == (kind, at_stake_ns, line)
        place = ("/home/app.py", f"do({line})") if line > 0 else (None, None)
        assert (finding.file, finding.source) == place
        assert all(text.endswith(".") for text in (finding.evidence, finding.advice))
        assert len(finding.title) <= 80
        assert len(finding.evidence) <= 230
        assert len(finding.advice) <= 180
        assert kind not in found.unchecked
        process = tables.rows["processes"][max(finding.process, 0)]
        assert process["start_ns"] <= finding.start_ns < finding.end_ns <= process["end_ns"]

    def test_mended_twin_is_checked_and_has_no_finding(self, kind):
        found = Trace(TWINS[kind][0](mended=True)).findings()
        assert list(found) == []
        assert kind not in found.unchecked


@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        ("idle", ["20 times, for 4.00 ms on average: 38.8% of the steady state"]),
        ("launch", ["500 kernels ran for 2.00 us", "waited 8.00 us"]),
        ("sync", ["999 times, for a copy to the host", "20.0 us on average"]),
        ("pageable", ["10 copies moved 320 MiB", "35.3%"]),
        ("allocation", ["50 times", "500 us on average", "only that of the next launch"]),
        ("throttling", ["for 3.00 s, or 75.0%", "1,500 MHz", "2,000 MHz"]),
        ("underfill", ["10 kernels", "75.0%", '"a", had 33 blocks for 132 SMs']),
        ("precision", ["10 kernels", "simt_sgemm", "15 times", "93.3%"]),
        ("layout", ["10 conversions took 50.0%", "at least"]),
        ("fusion", ["10 such kernels", "25.0%"]),
        ("serialization", ["19 operations on 2 streams"]),
        ("migration", ['10 times, "a" took 2.00 ms longer', "after 4.00 ms"]),
        ("recompilation", ["9 times", "50.0 ms on average"]),
        ("errors", ["3 calls of cuLaunchKernel failed (error 1, invalid value)"]),
        ("lag", ["waited 100 ms", "this one 20.0 ms", "Rank 2 on node2 computed for 280 ms"]),
    ],
)
def test_evidence_has_the_measured_figures(kind, parts):
    (finding,) = Trace(TWINS[kind][0]()).findings()
    assert [part for part in parts if part not in finding.evidence] == []


class TestSteadyState:
    @pytest.mark.parametrize(
        ("pauses", "expected"),
        [
            ([5 * MS] * 4, None),
            ([5 * MS] * 5, 25 * MS),
            ([60 * S, *[5 * MS] * 5], 25 * MS),
            ([400 * MS, 400 * MS, *[5 * MS] * 3], None),
            ([10 * S] * 2, None),
            ([10 * S] * 3, 30 * S),
            ([500 * US] * 50, None),
            ([600 * US] * 50, 30 * MS),
        ],
    )
    def test_pauses_count_if_they_recur_and_take_a_twentieth(self, pauses, expected):
        assert stakes(findings(with_pauses(pauses))).get("idle") == expected

    def test_share_is_of_the_time_without_rare_pauses(self):
        (finding,) = findings(with_pauses([*[5 * MS] * 3, 60 * S, *[5 * MS] * 3]))
        assert "27.3% of the steady state" in finding.evidence

    def test_less_than_a_millisecond_is_not_told(self):
        assert list(findings(with_pauses([100 * US] * 9, ns=100 * US))) == []

    @pytest.mark.parametrize("new", ["name_id", "line"])
    def test_wait_for_the_first_launch_of_a_kernel_or_line_is_starting_up(self, new):
        program = Program()
        for number in range(1, 10):
            program.pause(50 * MS)
            program.kernel(MS, **{new: number})
        assert list(findings(program)) == []

    def test_layers_that_torch_profiler_numbers_are_not_starting_up(self):
        program = Program()
        for layer in range(10):
            program.pause(50 * MS)
            program.kernel(MS, stack=f"main:11 > layer{layer}:20 > forward:31")
        tables = job(program)
        assert list(Trace(tables).findings()) == []
        functions = tables.rows["frames"]["function"]
        functions[:] = [name.replace("layer", "nn.Module: Layer_") for name in functions]
        assert stakes(Trace(tables).findings()) == {"idle": 9 * 50 * MS}

    def test_compiling_again_and_again_is_recompilation_and_not_idling(self):
        by_stack, by_range, ranges = Program(), Program(), []
        for step in range(10):
            by_stack.pause(50 * MS, "main:11 > /lib/cupy/cuda/compiler.py:compile:5")
            ranges.append(span(by_range.now, 40 * MS, id=step, name_id=len(NAMES) - 1))
            by_range.pause(50 * MS)
            for program in by_stack, by_range:
                program.kernel(MS)
        ranges.append(span(0, 1, id=10, name_id=len(NAMES)))
        names = [*NAMES, "XlaModule:#hlo_module=jit_f,program_id=1#"]
        assert [finding.kind for finding in findings(by_stack)] == ["recompilation"]
        found = findings(by_range, ranges=ranges, names=names)
        assert stakes(found) == {"recompilation": 9 * 40 * MS}
        assert stakes(findings(by_range)) == {"idle": 9 * 50 * MS}

    def test_loading_before_the_first_kernel_and_saving_after_the_last_cost_nothing(self):
        program = Program()
        for _ in range(10):
            program.upload(5 * MS, 32 * MIB, PAGEABLE)
            program.pause(5 * MS)
        program.kernel(10 * MS)
        for _ in range(10):
            program.download(5 * MS, 32 * MIB, PAGEABLE)
            program.pause(5 * MS)
        assert list(findings(program)) == []


class TestGaps:
    def test_line_without_samples_is_that_of_the_next_launch_and_says_so(self):
        (finding,) = findings(with_pauses([5 * MS] * 9, line=17))
        assert finding.line == 17
        assert "only that of the next launch" in finding.evidence

    @pytest.mark.parametrize("seed", range(5))
    @pytest.mark.parametrize(
        "parts_us",
        [
            {(1, "kernel"): 5000, (2, "gap"): 1000},
            {(1, "kernel"): 2000, (2, "gap"): 4000},
            {(1, "kernel"): 30, (2, "gap"): 6000},
            {(2, "kernel"): 4000, (2, "gap"): 3900, (3, "gap"): 100},
        ],
    )
    def test_line_of_short_gaps_is_not_that_of_the_samples_around_them(self, parts_us, seed):
        """In each step the host is in these lines for so long, during the kernel or the gap."""
        lines = np.repeat([line for line, _ in parts_us], list(parts_us.values()))
        ns = next(iter(parts_us.values())) * US
        program, chance = with_pauses([len(lines) * US - ns] * 600, ns=ns), random.Random(seed)
        samples, since = program.rows["stack_samples"], S
        while (now := since + chance.randrange(5 * MS, 15 * MS)) < program.now:
            line = lines[(now - S) // US % len(lines)]
            sample = made_up.sample(since, now - since, f"main:{line}")
            if samples and samples[-1]["stack"] == sample["stack"]:
                sample["start_ns"] = samples.pop()["start_ns"]
            samples.append(sample)
            since = now
        (finding,) = findings(program)
        assert (finding.kind, finding.line) == ("idle", 2)
        assert "By line" not in finding.evidence
        tables = job(program)
        assert (
            findings_of(CutAt(tables, tables.rows["kernels"]["start_ns"][::37].tolist()))[0]
            == finding
        )

    def test_without_stacks_there_is_no_line(self):
        (finding,) = findings(with_pauses([5 * MS] * 9, line=None, name_id=2))
        assert (finding.file, finding.line, finding.source) == (None, -1, None)

    @pytest.mark.parametrize(("pause", "ns"), [(5 * MS, 10 * MS), (2 * US, 2 * US)])
    def test_work_that_was_queued_all_along_leaves_no_gap_of_the_hosts(self, pause, ns):
        assert list(findings(with_pauses([pause] * 2000, ns=ns, launch_ns=EPOCH))) == []

    @pytest.mark.parametrize(("pause", "expected"), [(2 * US, {}), (8 * US, {"launch": 8 * MS})])
    def test_without_launch_times_only_gaps_too_long_for_a_queue_count(self, pause, expected):
        assert stakes(findings(with_pauses([pause] * 1000, ns=2 * US, launch_ns=-1))) == expected

    @pytest.mark.parametrize("more", [{"launch_ns": EPOCH}, {"graph": 1, "correlation": 7}])
    def test_gpu_that_is_empty_with_work_queued_is_remarked_on(self, more):
        found = findings(with_pauses([60 * MS] * 7, **more))
        assert "ran nothing for 420 ms of 500 ms, although work was queued" in caveat(found)
        assert caveat(findings(with_pauses([100 * US] * 7, **more))) == ""

    @pytest.mark.parametrize(
        ("host_ns", "wait_ns", "graph", "is_queued"),
        [
            (100 * US, 2 * MS, -1, True),
            (100 * US, 2 * MS, 1, True),
            (3 * MS, 2 * MS, -1, False),
            (100 * US, 800 * US, 1, False),
        ],
    )
    def test_wait_for_another_programs_turn_is_not_the_hosts(
        self, host_ns, wait_ns, graph, is_queued
    ):
        program = Program()
        for _ in range(200):
            program.pause(host_ns + wait_ns)
            program.kernel(MS, launch_ns=EPOCH + program.now - wait_ns, graph=graph)
        found = findings(program)
        assert list(stakes(found)) == ([] if is_queued else ["idle"])
        assert ("another program" in caveat(found)) == is_queued

    def test_queued_work_that_waits_for_a_recorded_process_is_not_remarked_on(self):
        first = with_pauses([10 * MS] * 9, launch_ns=EPOCH)
        second = with_pauses([10 * MS] * 9, Program(1, start=S + 10 * MS), launch_ns=EPOCH)
        assert caveat(findings(first, second)) == ""

    def test_gaps_inside_a_graph_are_not_launches(self):
        program = with_pauses([8 * US] * 1000, ns=2 * US, graph=1, correlation=7)
        assert list(findings(program)) == []

    def test_another_stream_fills_the_gaps(self):
        program = with_pauses([5 * MS] * 9)
        length, program.now = program.now - S, S
        program.kernel(length, stream=2)
        assert list(findings(program)) == []

    @pytest.mark.parametrize(("theirs", "expected"), [(10 * MS, None), (4 * MS, 9 * 6 * MS)])
    def test_only_the_time_that_no_process_uses_is_idle(self, theirs, expected):
        first = with_pauses([10 * MS] * 9)
        second = with_pauses([20 * MS - theirs] * 9, Program(1, start=S + 10 * MS), ns=theirs)
        assert stakes(findings(first, second)).get("idle") == expected

    def test_time_between_two_processes_does_not_hide_their_gaps(self):
        both = [with_pauses([5 * MS] * 9, Program(n, start=(1 + 60 * n) * S)) for n in range(2)]
        assert stakes(findings(*both)) == {"idle": 18 * 5 * MS}

    def test_starting_up_is_left_out_on_every_gpu_of_a_process(self):
        program = Program()
        for pause in 0, 60 * S, *[5 * MS] * 9:
            program.pause(pause)
            program.kernel(5 * MS)
            program.kernel(5 * MS, device=1)
        assert stakes(findings(program)) == {"idle": 9 * 5 * MS}

    def test_gpus_are_not_added_up(self):
        programs = [with_pauses([(5 + n % 2) * MS] * 9, Program(n, n)) for n in range(3)]
        (finding,) = findings(*programs)
        assert (finding.at_stake_ns, finding.process, finding.device) == (9 * 6 * MS, 1, 1)
        assert finding.evidence.endswith("The same problem was found on 2 other GPUs.")

    def test_brief_helper_on_another_gpu_is_no_finding_of_a_long_job(self):
        brief = with_pauses([5 * MS] * 9, Program(1, 1))
        assert list(findings(with_pauses([], ns=60 * S), brief)) == []


class TestSynchronization:
    @staticmethod
    def waits(pause, **more):
        program = Program()
        for _ in range(101):
            program.kernel(10 * US)
            program.call("cudaDeviceSynchronize", -8 * US, 4 * US, **more)
            program.call("cuCtxSynchronize", -7 * US, 3 * US, **more)
            program.pause(pause)
        return program

    def test_gap_after_a_call_is_charged_once_and_to_the_outer_call(self):
        (finding,) = findings(self.waits(20 * US))
        assert (finding.kind, finding.at_stake_ns, finding.line) == ("sync", 100 * 20 * US, 10)
        assert "100 times, in cudaDeviceSynchronize" in finding.evidence

    def test_wait_of_another_thread_is_not_to_blame(self):
        assert stakes(findings(self.waits(20 * US, thread=7))) == {"launch": 100 * 20 * US}

    def test_long_gap_after_a_wait_is_the_hosts_own_work(self):
        assert stakes(findings(self.waits(2 * MS))) == {"idle": 100 * 2 * MS}


class TestCopies:
    def test_small_pageable_uploads_are_not_the_memorys_fault(self):
        program = Program()
        for _ in range(1000):
            program.kernel(30 * US)
            program.upload(20 * US, 1024, PAGEABLE)
        assert list(findings(program)) == []

    def test_only_the_part_of_a_copy_with_no_kernel_beside_it_counts(self):
        program = Program()
        program.kernel(5 * MS)
        for _ in range(10):
            program.download(3 * MS, 32 * MIB, PAGEABLE)
            program.now -= 2 * MS
            program.kernel(5 * MS)
        (finding,) = findings(program)
        assert finding.at_stake_ns == int(finding.evidence.split()[0]) * MS >= 9 * MS
        assert "copies to memory" in finding.title

    @pytest.mark.parametrize(
        ("memory", "expected"), [(PAGEABLE, {"pageable": 40 * MS}), (PINNED, {})]
    )
    def test_time_in_the_call_before_a_pageable_upload_is_the_copys(self, memory, expected):
        program = Program()
        for _ in range(11):
            program.pause(MS)
            program.upload(3 * MS, 32 * MIB, memory, launch_ns=EPOCH + program.now - 900 * US)
            program.kernel(5 * MS)
        assert stakes(findings(program)) == expected


class TestAllocating:
    @pytest.mark.parametrize(
        ("calls", "pause", "kind"),
        [
            (("cudaFree", "cudaMalloc"), 500 * US, "allocation"),
            (("cudaFree", "cudaMalloc"), 5 * MS, "idle"),
            (("cudaFreeAsync", "cudaMallocAsync"), 500 * US, "idle"),
            (("cudaMalloc", "cudaMalloc"), 500 * US, None),
        ],
    )
    def test_calls_must_fill_the_gap_and_give_memory_back(self, calls, pause, kind):
        program = Program()
        for _ in range(21):
            program.kernel(MS)
            for number, name in enumerate(calls):
                program.call(name, number * 200 * US, (number + 1) * 200 * US)
            program.pause(pause)
        assert stakes(findings(program)) == ({kind: 20 * pause} if kind else {})

    def test_line_is_the_one_that_frees_though_allocating_takes_longer(self):
        program = Program()
        for step in range(21):
            program.kernel(MS)
            program.call("cudaFree", -MS // 2, 100 * US)
            program.pause(100 * US, "main:23" * (step == 10))
            for _ in range(2):
                program.call("cudaMalloc", 0, 400 * US)
                program.pause(400 * US, "main:13")
                program.kernel(MS, line=13)
        (finding,) = findings(program)
        assert (finding.kind, finding.line) == ("allocation", 23)

    def test_a_free_with_its_own_stack_needs_no_sample(self):
        program = Program()
        for _ in range(21):
            program.kernel(MS, line=13)
            program.call("cudaFree", -MS // 2, 400 * US, stack="main:23")
            program.pause(500 * US, "main:13")
        (finding,) = findings(program)
        assert (finding.kind, finding.line) == ("allocation", 23)

    def test_a_pools_own_events_are_no_calls(self):
        program = Program()
        for _ in range(21):
            program.kernel(MS)
            program.memory_event(100 * US, freed=1, memory_kind=8)
            program.pause(500 * US)
        assert [finding.kind for finding in findings(program)] == ["idle"]

    @pytest.mark.parametrize(("stream", "kind"), [(-1, "allocation"), (7, "idle")])
    def test_allocations_without_calls_are_enough_but_leave_a_doubt(self, stream, kind):
        program = Program()
        for _ in range(21):
            program.kernel(MS)
            program.memory_event(100 * US, freed=1, stream=stream)
            program.memory_event(300 * US, freed=0, stream=stream)
            program.pause(500 * US)
        (finding,) = findings(program)
        assert (finding.kind, finding.at_stake_ns) == (kind, 10 * MS)
        assert ("were not timed" in finding.evidence) == (kind == "allocation")


class TestThrottling:
    @pytest.mark.parametrize(
        ("bits", "cause"),
        [
            (0x4, "its power limit"),
            (0x20, "heat"),
            (0x48, "heat"),
            (0x88, "its power supply"),
            (0x8, "its hardware protection"),
            (0x200, "its board limit"),
            (0x400, "its reliability policy"),
            (0x404, "its power limit"),
            (0x1 | 0x2 | 0x10 | 0x100, None),
        ],
    )
    def test_cause_is_named_from_samples_alone(self, bits, cause):
        found = findings(samples=clocks([0] * 10 + [bits] * 10, [2000] * 10 + [1000] * 10))
        expected = [(f"Throttling: the GPU is slowed by {cause}", 500 * MS)] if cause else []
        assert [(finding.title, finding.at_stake_ns) for finding in found] == expected

    @pytest.mark.parametrize("mhz", [[345] * 5 + [1400] * 15, np.nan])
    def test_cost_is_not_made_up_when_full_speed_was_never_seen(self, mhz):
        rows = clocks([1] * 5 + [POWER_CAP] * 15, mhz)
        assert stakes(findings(samples=rows)) == {"throttling": -1}

    def test_cap_that_hardly_lowers_the_clocks_is_no_finding(self):
        rows = clocks([0] * 5 + [POWER_CAP] * 15, [1980] * 5 + [1965] * 15)
        assert list(findings(samples=rows)) == []

    @pytest.mark.parametrize("bits", [0x200, 0x400])
    def test_policy_that_sets_the_top_speed_is_no_finding(self, bits):
        assert list(findings(samples=clocks([1] * 5 + [bits] * 15, [345] * 5 + [1980] * 15))) == []

    @pytest.mark.parametrize("wait", ["pause", "communicate"])
    def test_only_time_in_which_kernels_compute_is_at_stake(self, wait):
        program = Program()
        for _ in range(40):
            program.kernel(30 * MS)
            program.now -= 20 * MS
            program.kernel(20 * MS, stream=2)
            program.pause(70 * MS) if wait == "pause" else program.kernel(70 * MS, name_id=NCCL)
        tables = job(
            program, samples=clocks([0] * 10 + [POWER_CAP] * 30, [2000] * 10 + [1000] * 30)
        )
        cuts = [EPOCH + S + step * 100 * MS + 5 * MS for step in range(40)]
        for found in Trace(tables).findings(), findings_of(CutAt(tables, cuts)):
            assert stakes(found)["throttling"] == 30 * 30 * MS // 2

    @pytest.mark.parametrize(("utilization", "expected"), [(30, 150 * MS), (np.nan, 500 * MS)])
    def test_without_kernels_utilization_tells_the_busy_time(self, utilization, expected):
        held = [0] * 10 + [POWER_CAP] * 10, [2000] * 10 + [1000] * 10
        (finding,) = findings(samples=clocks(*held, utilization_gpu=utilization))
        assert finding.at_stake_ns == expected
        assert ("may include idle time" in finding.evidence) == np.isnan(utilization)

    def test_throttling_of_other_work_is_not_the_jobs(self):
        held = [0] * 20 + [POWER_CAP] * 20, [2000] * 20 + [1000] * 20
        assert list(findings(with_pauses([], ns=2 * S), samples=clocks(*held))) == []
        assert list(findings(with_pauses([], Program(0, 1), 4 * S), samples=clocks(*held))) == []
        assert list(findings(samples=clocks(*held, utilization_gpu=0))) == []


class TestSmUnderutilization:
    @pytest.mark.parametrize(
        "more",
        [{"blocks": 34}, {"blocks": 2, "grid_y": 6, "grid_z": 11}, {"blocks": 2, "name_id": NCCL}],
    )
    def test_larger_grids_and_nccl_pass(self, more):
        assert list(findings(with_pauses([0] * 9, **more))) == []

    @pytest.mark.parametrize("gpu", ["A new GPU", H100])
    def test_recorded_sm_count_outranks_the_name(self, gpu):
        tables = job(with_pauses([], ns=28 * MS, blocks=2), gpu=gpu)
        tables.rows["devices"]["sm_count"] = 28
        assert stakes(Trace(tables).findings()) == {"underfill": pytest.approx(26 * MS, rel=1e-5)}

    def test_small_kernel_counts_only_while_it_is_alone(self):
        program = with_pauses([], ns=100 * MS, blocks=33)
        program.now -= 60 * MS
        program.kernel(60 * MS, stream=2)
        assert stakes(findings(program)) == {"underfill": 30 * MS}

    @pytest.mark.parametrize(("active", "expected"), [(12.5, {"underfill": 875 * MS}), (90, {})])
    def test_counter_outranks_the_grid_and_needs_no_known_model(self, active, expected):
        rows = samples(1.1 + np.arange(10) / 10, sm_active=active)
        found = findings(with_pauses([], ns=S, blocks=1), samples=rows, gpu="A new GPU")
        assert (stakes(found), "underfill" in found.unchecked) == (expected, False)

    @pytest.mark.parametrize(
        ("name", "expected"),
        [
            ("NVIDIA H100 PCIe", 114),
            ("NVIDIA GH200 480GB", 132),
            ("NVIDIA A100-SXM4-40GB", 108),
            ("NVIDIA A10", 72),
            ("Tesla T4", 40),
            ("NVIDIA A10G", None),
            ("NVIDIA GB200", None),
            ("NVIDIA RTX A4000", None),
            ("NVIDIA A100-40C", None),
            ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
            ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
            (None, None),
        ],
    )
    def test_namesakes_and_parts_of_a_gpu_have_no_known_size(self, name, expected):
        assert sm_count_of(name, "GPU-0") == expected
        assert sm_count_of(name, "MIG-0") is None


class TestStraggler:
    @staticmethod
    def lag(programs):
        found = Trace(job(*programs)).findings()
        return next((finding for finding in found if finding.kind == "lag"), None)

    @staticmethod
    def wait_for(late, programs):
        for program in programs:
            program.kernel(MS if program is programs[late] else 60 * S, line=16, name_id=NCCL)
        return programs

    def test_rank_with_a_slow_host_is_found_by_the_others_waits(self):
        finding = self.lag(ranks([10 * MS] * 3, [5 * MS, MS, 5 * MS]))
        assert (finding.at_stake_ns, finding.line) == (80 * MS, -1)
        assert finding.title.startswith("Straggler: rank 1 ")
        assert "not in its kernels" in finding.evidence

    def test_without_nccl_computing_is_compared(self):
        finding = self.lag(ranks([10 * MS, 10 * MS, 13 * MS], [0] * 3))
        assert (finding.process, finding.at_stake_ns, finding.line) == (2, 60 * MS, 15)

    def test_one_long_wait_is_no_lag(self):
        assert self.lag(self.wait_for(0, ranks([10 * MS] * 3, [MS] * 3))) is None

    def test_one_long_wait_for_another_rank_does_not_hide_a_lag(self):
        programs = ranks([10 * S, 14 * S, 10 * S], [5 * S, S, 5 * S], steps=12)
        finding = self.lag(self.wait_for(0, programs))
        assert (finding.process, finding.at_stake_ns) == (1, 12 * 4 * S)


def test_check_that_is_listed_last_takes_its_gaps_from_the_others(monkeypatch):
    class LongGaps(LostTimeCheck):
        kind, label = "long", "Long gaps"

        def explain_gaps(self, gaps, host):
            return Explanation(gaps.end_ns - gaps.start_ns > 6 * MS, gaps.after.stack_id)

        def judge(self, evidence):
            return evidence.locate(Finding(self.kind, "", "", "", evidence.total.ns))

    monkeypatch.setattr(runner, "CHECKS", (*runner.CHECKS, LongGaps))
    found = findings(with_pauses([5 * MS, 8 * MS] * 5, line=17))
    assert (stakes(found), found[0].line) == ({"long": 40 * MS, "idle": 25 * MS}, 17)
