"""PC sampling. tests/gpu/test_monitors_on_gpu.py has the lines of real compilers."""

import csv
import io
import json
import threading
import time

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND, SPIN
from support.stalls import LONG_NS
from support.waiting import wait_until

import pynvmlx
from pynvmlx import cupti

pytestmark = pytest.mark.usefixtures("monitors")
simulated = pytest.mark.simulated


def by_kernel(names, rows):
    counts = np.bincount(rows["name_id"], rows["count"], len(names))
    return {name: count for name, count in zip(names, counts.tolist(), strict=True) if count}


def samples(trace):
    return by_kernel(trace.names, trace.pc_samples)


def test_kernels_have_samples_in_proportion_to_their_time_again_and_again(gpu):
    for _ in range(3):
        with pynvmlx.trace(pc_sampling=True) as t:
            gpu.fill(30 * MILLISECOND)
            gpu.fill(10 * MILLISECOND, name="f")
        assert samples(t)[SPIN] / samples(t)["f"] == pytest.approx(3, rel=0.05)
        assert len(t.kernels) == 2
        assert not any(t.losses.values())
    assert "selected" in set(t.to_pandas("pc_samples")["reason"])
    assert set(t.pc_samples["device"]) == set(t.pc_samples["process"]) == {0}
    lines = t.summary("cuda-line")
    assert lines["total_ns"].sum() == pytest.approx(t.summary()["total_ns"].sum(), abs=len(lines))


def test_counters_and_plain_traces_work_before_and_after_it(gpu):
    for options in {"metrics": "sm_active"}, {"pc_sampling": True}, {}, {"metrics": "sm_active"}:
        with pynvmlx.trace(**options) as t:
            gpu.fill(10 * MILLISECOND)
        assert (len(t.pc_samples) > 0) == ("pc_sampling" in options)
    assert t.summary()["sm_active"][0] > 99


def test_it_is_refused_beside_the_counters_in_either_order(gpu):
    with pytest.raises(pynvmlx.ProfilerBusyError, match="cannot be used together"):
        pynvmlx.trace(pc_sampling=True, metrics="sm_active")
    with pynvmlx.Sampler(0, 100, "sm_active"):
        with pytest.raises(pynvmlx.ProfilerBusyError, match="Stop sampling the counters"):
            pynvmlx.Tracer(pc_sampling=True).start()
        code = "from support.gpu import Gpu; Gpu(); pynvmlx.Tracer(pc_sampling=True).start()"
        assert "ProfilerBusyError" in children.run(code, status=1).stderr
    with pynvmlx.trace(pc_sampling=True, metrics="power_draw") as t:
        with pytest.raises(pynvmlx.ProfilerBusyError, match="End the trace"):
            pynvmlx.sample(0, 100, "sm_active")
        gpu.fill(10 * MILLISECOND)
    assert samples(t)[SPIN] > 0


def test_nested_traces_and_reads_each_get_their_own(gpu):
    with pynvmlx.Tracer(pc_sampling=True) as outer:
        with pynvmlx.trace(pc_sampling=True) as inner, pynvmlx.trace() as plain:
            gpu.fill(20 * MILLISECOND)
        first = outer.read()
        gpu.fill(20 * MILLISECOND, name="f")
    assert samples(first)[SPIN] == samples(inner)[SPIN]
    assert ("f" in samples(first), len(plain.pc_samples)) == (False, 0)
    assert samples(outer.read())["f"] == pytest.approx(samples(inner)[SPIN], rel=0.05)


def test_context_that_is_made_later_is_sampled_and_may_be_destroyed():
    children.run(
        """
        from support.gpu import MILLISECOND, SPIN, Gpu
        with pynvmlx.trace(pc_sampling=True) as t:
            gpu = Gpu()
            gpu.fill(20 * MILLISECOND)
            gpu.synchronize()
            gpu.call("cuDevicePrimaryCtxReset_v2", 0)
            Gpu().fill(20 * MILLISECOND, name="f")
        lines = t.summary("cuda-line")
        spin, f = (lines["count"][lines["kernel"] == name].sum() for name in (SPIN, "f"))
        assert 0.95 < spin / f < 1.05, (spin, f)
        """,
        timeout=30,
    )


def test_it_stays_on_while_another_thread_launches_and_ends_in_a_later_trace():
    children.run(
        """
        from support.gpu import MILLISECOND, SPIN, Gpu
        gpu = Gpu()
        with warnings.catch_warnings(record=True) as caught, gpu.another_thread_launching():
            # On a loaded machine the other thread may not get to run.
            while not any("another thread was launching" in str(w.message) for w in caught):
                with pynvmlx.trace(pc_sampling=True) as t:
                    gpu.fill(20 * MILLISECOND)
                    time.sleep(0.3)
        assert SPIN in t.summary("cuda-line")["kernel"]
        with pynvmlx.trace():
            pass
        assert len(pynvmlx.sample(0, 1000, "sm_active", duration=0.01)) == 10
        """,
        timeout=30,
    )


@pytest.mark.parametrize(
    "steps",
    [
        "begin start launch end stop",
        "start begin launch stop end",
        "start begin stop launch end",
        "begin start launch stop end",
    ],
)
def test_starting_and_stopping_during_a_capture_leave_it_valid(steps):
    child = children.run(
        f"""
        from support.gpu import MILLISECOND, SPIN, Gpu
        gpu, tracer, graphs = Gpu(), pynvmlx.Tracer(pc_sampling=True), []
        stream = gpu.stream()
        actions = dict(
            start=tracer.start,
            stop=tracer.stop,
            begin=lambda: gpu.begin_capture(stream),
            launch=lambda: gpu.spin(20 * MILLISECOND, stream=stream),
            end=lambda: graphs.append(gpu.end_capture(stream)),
        )
        for step in {steps!r}.split():
            actions[step]()
        with pynvmlx.trace(pc_sampling=True) as t:
            gpu.replay(graphs[0], stream)
        assert t.summary("cuda-line")["kernel"][0] == SPIN
        assert len(pynvmlx.sample(0, 1000, "sm_active", duration=0.01)) == 10
        """,
        timeout=30,
    )
    assert ("being captured" in child.stderr) == steps.endswith("end")


def test_low_level_calls_give_the_same_table(gpu):
    with pytest.raises(ValueError, match="from 5 to 31"):
        cupti.pcSamplingEnable(4)
    cupti.pcSamplingEnable()
    try:
        gpu.fill(20 * MILLISECOND)
        gpu.synchronize()
        first = cupti.pcSamplingGetData()
        gpu.fill(20 * MILLISECOND, name="f")
        gpu.synchronize()
        cupti.pcSamplingDisable()
    finally:
        cupti.finalize()
    first, rest = (by_kernel(r["names"], r["pc_samples"]) for r in (first, cupti.activityDrain()))
    assert list(first) == [SPIN]
    assert rest["f"] == pytest.approx(first[SPIN], rel=0.05)


JOB = "gpu = Gpu(); gpu.fill(50 * MILLISECOND); gpu.synchronize(); time.sleep(0.5)"


def test_of_the_ranks_on_a_gpu_one_samples_it(tmp_path, mpirun):
    code = f"""
        {JOB}
        open(f"done-{{os.getpid()}}", "w").close()
        while sum(name.startswith("done-") for name in os.listdir()) < 2:
            time.sleep(0.01)
    """
    words = jobs.record([*mpirun, "-n", "2", *jobs.python(code)], "--pc-sampling")
    jobs.run(words, tmp_path)
    assert "CUDA lines" in children.command("report", "run", "--all", cwd=tmp_path).stdout
    t = jobs.load(tmp_path / "run")
    assert len(set(t.pc_samples["process"])) == 1
    assert (jobs.losses(t), t._data.notes) == ({}, [])


@simulated
class TestOnTheSimulatedDriver:
    @pytest.fixture
    def source(self, tmp_path):
        path = tmp_path / "spin.cu"
        path.write_text("\n" * 6 + '=load("</script>", \x1b[2J);\n')
        return path

    def test_lines_have_their_reasons_and_shares(self, sim, gpu):
        sim.set({"pc.instructions_at_once": 1})
        with pynvmlx.trace(pc_sampling=True) as t:
            gpu.spin(30 * MILLISECOND)
            gpu.spin(10 * MILLISECOND, name="f")
        lines = t.summary("cuda-line")
        assert lines[["name", "count", "total_ns", "reason", "second_reason"]].tolist() == [
            ("/project/spin.cu:7", 27_000, 27 * MILLISECOND, "long_scoreboard", None),
            ("f", 10_000, 10 * MILLISECOND, "long_scoreboard", "selected"),
            ("/project/spin.cu:3", 3000, 3 * MILLISECOND, "selected", None),
        ]
        assert lines[["share", "kernel_share", "reason_share"]][0].tolist() == (67.5, 90, 100)
        with pytest.warns(UserWarning, match="No stacks were recorded"):
            t.summary("function")

    @pytest.mark.parametrize(
        ("file", "is_user"),
        [
            ("/usr/src/app/spin.cu", True),
            ("/home/ada/targets/spin.cu", True),
            ("/home/ada/kernels.py", True),
            ("/usr/local/cuda/include/cuda_fp16.hpp", False),
            ("/opt/conda/targets/x86_64-linux/include/sm_20_intrinsics.hpp", False),
            ("/sw/cuda/include/cub/block/block_reduce.cuh", False),
            ("/env/lib/python3.12/site-packages/triton/language/standard.py", False),
            ("/tmp/torchinductor_ada/ab/fused.py", False),
        ],
    )
    def test_lines_are_the_user_s_unless_a_library_has_them(self, sim, gpu, file, is_user):
        sim.set({"pc.file": file})
        with pynvmlx.trace(pc_sampling=True) as t:
            gpu.spin(MILLISECOND)
        assert set(t.frames[["file", "is_user"]].tolist()) == {(file, is_user)}

    def test_context_that_is_made_while_cupti_is_stuck_is_told_of(self, scripted):
        child = children.run(
            """
            from support.gpu import Gpu
            from support.simulation import Simulation
            from support.waiting import wait_until
            sim, first = Simulation(), Gpu(0)
            with pynvmlx.trace(pc_sampling=True):
                call = "cuptiPCSamplingGetData"  # Only its next call is delayed.
                sim.set({f"{call}.delay_us": "8000000\\t0", f"calls.{call}": 0})
                wait_until(lambda: sim.calls(call))
                Gpu(1)
            """,
            **scripted(),
        )
        assert "A GPU has no PC samples. CUPTI stayed busy" in child.stderr

    def test_context_that_is_destroyed_while_cupti_is_stuck_is_not_used_again(self, scripted):
        child = children.run(
            """
            from support.gpu import Gpu
            from support.simulation import Simulation
            from support.waiting import wait_until
            sim, gpu = Simulation(), Gpu(0)
            with pynvmlx.trace(pc_sampling=True):
                call = "cuptiPCSamplingGetData"  # Only its next call is delayed.
                sim.set({f"{call}.delay_us": "6500000\\t0", f"calls.{call}": 0})
                wait_until(lambda: sim.calls(call))
                gpu.call("cuDevicePrimaryCtxReset_v2", 0)
                before = sim.calls(call)
            assert sim.calls(call) == before
            assert sim.calls("cuptiPCSamplingDisable") == 0
            """,
            **scripted(),
        )
        assert "CUPTI was busy when it was destroyed" in child.stderr

    def test_lines_go_beside_python_stacks_and_through_a_file(self, gpu, tmp_path):
        with pynvmlx.trace(pc_sampling=True, stacks=True) as t:
            gpu.spin(MILLISECOND)
        assert not {"/project/spin.cu", SPIN} & set(t.summary("file")["name"])
        t.save(tmp_path / "t.pnx")
        t.export(tmp_path / "t.pftrace")
        again = jobs.load(tmp_path / "t.pnx")
        assert again.to_pandas("pc_samples")[["name", "reason", "offset", "count"]].equals(
            t.to_pandas("pc_samples")[["name", "reason", "offset", "count"]]
        )
        assert list(again.summary("cuda-line")["name"]) == list(t.summary("cuda-line")["name"])

    def test_report_lists_the_hottest_lines_in_plain_words(self, tmp_path, scripted, source):
        jobs.run(jobs.record(JOB, "--pc-sampling"), tmp_path, **scripted({"pc.file": source}))

        def report(*flags):
            return children.command("report", "run", "--by", "cuda-line", *flags, cwd=tmp_path)

        text = report().stdout
        assert (
            "long_scoreboard (100%)  spin.cu:7 in spin(long long)  =load(" in text.splitlines()[2]
        )
        assert "long_scoreboard: waiting for a load from global or local memory" in text
        assert "\x1b" not in text
        first = next(csv.DictReader(io.StringIO(report("--csv").stdout)))
        assert (first["line"], first["source"][:7]) == ("7", "'=load(")
        assert json.loads(report("--json").stdout)["cuda_lines"][0]["file"] == str(source)

    def test_no_source_keeps_cuda_lines_out_too(self, tmp_path, scripted, source):
        words = jobs.record(JOB, "--pc-sampling", "--no-source", "--no-command-line")
        jobs.run(words, tmp_path, **scripted({"pc.file": source}))
        assert b"spin.cu" in jobs.bodies(tmp_path / "run")
        assert b"=load(" not in jobs.bodies(tmp_path / "run")

    def test_report_without_them_says_how_to_get_them(self):
        path = str(children.TESTS / "data/format-1/demo-h100.pnx")
        assert (
            "record --pc-sampling" in children.command("report", path, "--by", "cuda-line").stdout
        )

    def test_samples_reach_the_file_while_the_job_runs(self, tmp_path):
        jobs.start(
            jobs.record(f"{JOB}; say('ready'); time.sleep(60)", "--pc-sampling"), tmp_path
        ).stdout.readline()
        wait_until(lambda: len(jobs.load(tmp_path / "run").pc_samples))

    def test_dropped_samples_and_an_overflow_are_told(self, sim, gpu):
        sim.set({"pc.dropped": 5})
        with pynvmlx.Tracer(pc_sampling=True) as tracer:
            with pytest.warns(pynvmlx.LossWarning, match="5 PC samples were dropped"):
                assert tracer.read().losses["pc_samples_dropped"] == 5
            sim.set({"pc.overflows": 1})
            for _ in range(2):
                with pytest.warns(pynvmlx.LossWarning, match="overflowed"):
                    pynvmlx.Tracer(pc_sampling=True).start().stop()
        with pytest.warns(pynvmlx.LossWarning, match="CUPTI's buffer overflowed"):
            tracer.read()

    def test_inner_trace_has_no_samples_of_earlier_work(self, gpu):
        with pynvmlx.trace(pc_sampling=True):
            gpu.spin(10 * MILLISECOND, name="f")
            gpu.synchronize()
            with pynvmlx.trace(pc_sampling=True) as inner:
                gpu.spin(MILLISECOND)
        assert samples(inner) == {SPIN: 1000}

    def test_refusal_leaves_nothing_on_even_while_another_thread_launches(self, gpu):
        holder = children.start(
            "with pynvmlx.Sampler(0, 10, 'sm_active'): print(flush=True); time.sleep(60)"
        )
        holder.stdout.readline()
        with gpu.another_thread_launching(), pytest.raises(pynvmlx.ProfilerBusyError):
            pynvmlx.Tracer(pc_sampling=True).start()
        holder.kill()
        holder.communicate()
        assert len(pynvmlx.sample(0, 1000, "sm_active", duration=0.01)) == 10
        with pynvmlx.trace(pc_sampling=True) as t:
            gpu.spin(MILLISECOND)
        assert samples(t) == {SPIN: 1000}

    def test_staying_on_is_told_even_without_detach_and_under_record(self, gpu, tmp_path):
        """It tries again, because on a loaded machine the other thread may not get to run."""

        def warns():
            pynvmlx.Tracer(pc_sampling=True, detach=False).start().stop()
            return len(caught)

        expected = pytest.warns(RuntimeWarning, match="another thread")
        with expected as caught, gpu.another_thread_launching():
            wait_until(warns)
        cupti.finalize()
        code = "with Gpu().another_thread_launching(): time.sleep(2.5)"
        words = jobs.record(code, "-q", "--pc-sampling", "--duration", "1.5")
        wait_until(lambda: "PC sampling stayed on" in jobs.run(words, tmp_path).stderr)

    def test_launch_that_comes_while_it_is_being_disabled_waits(self, sim, gpu):
        def launch():
            gpu.make_current()
            wait_until(lambda: sim.calls("cuptiPCSamplingDisable"))
            gpu.spin()
            waited.append(time.monotonic())

        waited, thread = [], threading.Thread(target=launch)
        sim.set({"cuptiPCSamplingDisable.delay_us": 300_000})
        with pynvmlx.trace(pc_sampling=True, detach=False):
            thread.start()
            start = time.monotonic()
        thread.join()
        cupti.finalize()
        assert waited[0] - start >= 0.3

    def test_kernel_that_outlasts_the_timeout_is_not_waited_for(self, sim, gpu):
        with pytest.warns(RuntimeWarning), pynvmlx.trace(pc_sampling=True, timeout=0.01):
            gpu.spin(LONG_NS)
        assert sim.calls("cuptiPCSamplingDisable") == 0
        cupti.finalize()
        assert sim.calls("cuptiPCSamplingDisable") == 1

    @pytest.mark.parametrize("call", ["Enable", "SetConfigurationAttribute"])
    def test_no_permission_is_an_error_and_leaves_nothing_on(self, sim, gpu, call):
        sim.set({f"cuptiPCSampling{call}.status": 35})
        with pytest.raises(pynvmlx.CUPTIError, match="RestrictProfilingToAdminUsers"):
            pynvmlx.Tracer(pc_sampling=True).start()
        assert sim.enabled_kinds() == set()
        assert len(pynvmlx.sample(0, 1000, "sm_active", duration=0.01)) == 10

    @pytest.mark.parametrize(
        ("fault", "flags", "message"),
        [
            ({"cuptiPCSamplingEnable.status": 35}, [], "RestrictProfilingToAdminUsers"),
            ({"cuptiGetVersion": 24}, [], "needs CUPTI 12.8.1"),
            ({}, ["--metrics", "sm_active"], "beside hardware counters"),
        ],
    )
    def test_record_goes_on_after_one_warning(self, tmp_path, scripted, fault, flags, message):
        words = jobs.record(JOB, "-q", "--pc-sampling", *flags)
        assert jobs.run(words, tmp_path, **scripted(fault)).stderr.count(message) == 1
        t = jobs.load(tmp_path / "run")
        assert (jobs.count(t), len(t.pc_samples)) == (1, 0)
