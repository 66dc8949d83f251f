"""Hardware counters as a source of samples."""

import json
import math
import os
import signal
import time

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND, SPIN, durations
from support.stalls import LONG_NS
from support.waiting import wait_until

import pynvmlx
from pynvmlx import cupti
from pynvmlx._model.samples import COUNTER_UNITS

pytestmark = pytest.mark.usefixtures("monitors")
simulated = pytest.mark.simulated

RAW_SHARE = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"
NO_PERMISSION, BUSY, UNKNOWN = 35, 26, 999


def busy_ns(rows):
    return float(np.sum(rows["sm_active"][1:] / 100 * np.diff(rows["time_ns"])))


def wait_for_rows(sampler, count):
    wait_until(lambda: sampler.stats.ticks >= count, pause=0.02)


def test_counters_and_nvml_share_one_table_and_one_clock():
    names = ["sm_active", "power_draw", RAW_SHARE, "memory_total", "dram_read"]
    before = time.time_ns()
    rows = pynvmlx.sample(0, 1000, names, duration=0.3)
    assert rows.dtype.names == ("time_ns", "device", *names)
    assert len(rows) == 300
    assert before < rows["time_ns"][0] < rows["time_ns"][-1] < time.time_ns()
    assert np.abs(np.diff(rows["time_ns"]) - MILLISECOND).max() < 1000
    assert (rows["power_draw"] > 0).all()
    assert set(rows["memory_total"]) == {pynvmlx.sample(0, 10, "memory_total", duration=0.1)[0][2]}
    assert (rows["sm_active"] == rows[RAW_SHARE]).all()


@pytest.mark.parametrize("hz", [1000, 10_000])
def test_every_burst_is_seen_with_its_edges_within_one_sample_of_the_kernels(gpu, hz):
    with pynvmlx.trace(hz=hz, metrics="sm_active") as t:
        gpu.bursts(40)
    rows = t.samples[t.samples["device"] == 0]
    is_busy = rows["sm_active"] > 50
    edges = rows["time_ns"][np.flatnonzero(is_busy[1:] != is_busy[:-1])].reshape(-1, 2)
    assert len(edges) == len(t.kernels) == 40
    assert np.abs(edges[:, 0] - t.kernels["start_ns"]).max() <= 1e9 / hz
    assert np.abs(edges[:, 1] - t.kernels["end_ns"]).max() <= 1e9 / hz
    assert busy_ns(rows) == pytest.approx(durations(t.kernels).sum(), rel=0.02)
    assert not any(t.losses.values())


def test_latest_and_window_serve_while_it_runs_and_keep_bounds_the_rows(gpu):
    with pynvmlx.Sampler(0, 1000, "sm_active", keep=0.4) as sampler:
        assert len(sampler.latest()) == 1
        gpu.fill(LONG_NS)
        busy_from_ns, windows = time.time_ns() + 100 * MILLISECOND, []

        def has_a_busy_window():
            """A window is empty while its rows are overdue, and longer while a batch arrives."""
            windows.append(window := sampler.window(0.02))
            return len(window) in (20, 21) and window["time_ns"][0] > busy_from_ns

        wait_until(has_a_busy_window)
        assert windows[-1]["sm_active"].min() > 99
        assert sampler.latest()["time_ns"][0] >= windows[-1]["time_ns"][-1]
        wait_until(lambda: sampler.stats.overwritten > 100)
    assert len(sampler.read()) in (400, 401)
    assert (sampler.stats.missed, sampler.stats.errors) == (0, 0)


def test_it_starts_and_stops_many_times_around_traces_that_finalize_cupti(gpu):
    for round_ in range(4):
        with pynvmlx.Sampler(0, 2000, "sm_active") as sampler:
            gpu.fill(10 * MILLISECOND)
            gpu.synchronize()
        assert busy_ns(sampler.read()) == pytest.approx(10 * MILLISECOND, rel=0.02)
        with pynvmlx.trace(metrics="sm_active" if round_ % 2 else None) as t:
            gpu.fill(10 * MILLISECOND)
        assert len(t.kernels) == 1
        if round_ % 2:
            assert t.summary()["sm_active"][0] > 99


def test_trace_that_ends_beside_a_sampler_leaves_its_counters_running(gpu):
    with pynvmlx.Sampler(0, 1000, "sm_active") as sampler:
        with pytest.warns(RuntimeWarning, match="counters are being sampled"), pynvmlx.trace():
            gpu.fill(10 * MILLISECOND)
        with pytest.raises(pynvmlx.ProfilerBusyError, match="Stop that first"):
            cupti.finalize()
        gpu.fill(10 * MILLISECOND)
        gpu.synchronize()
    cupti.finalize()
    assert busy_ns(sampler.read()) == pytest.approx(20 * MILLISECOND, rel=0.02)


def test_burst_at_100_khz_is_whole(gpu):
    gpu.fill(1000)
    rows = pynvmlx.sample(0, 100_000, "sm_active", duration=0.5)
    assert len(rows) == 50_000
    assert np.abs(np.diff(rows["time_ns"]) - 10_000).max() < 100


def test_each_sample_of_a_long_burst_has_its_own_value(gpu):
    """Several threads work the values out."""
    gpu.fill(1000)
    with pynvmlx.trace() as t, pynvmlx.Sampler(0, 100_000, "sm_active") as sampler:
        for _ in range(5):
            gpu.fill(50 * MILLISECOND)
            gpu.synchronize()
            time.sleep(0.03)
    rows = sampler.read()
    assert len(rows) > 33_000
    changes = rows["time_ns"][1:][np.diff(rows["sm_active"] > 50)]
    edges = np.sort(np.append(t.kernels["start_ns"], t.kernels["end_ns"]))
    assert changes - edges[0] == pytest.approx(edges - edges[0], abs=MILLISECOND)


def test_slow_rows_are_summed_from_samples_and_the_first_comes_soon(gpu):
    amount = "gpu__time_duration.sum"
    with pynvmlx.Sampler(0, 2, ["sm_active", amount]) as sampler:
        gpu.fill(300 * MILLISECOND)
        gpu.synchronize()
        ended_ns = time.time_ns()
        wait_until(lambda: sampler.stats.ticks >= 3 and sampler.latest()["time_ns"][0] > ended_ns)
        rows = sampler.read()
    assert np.diff(rows["time_ns"]) == pytest.approx(500 * MILLISECOND, rel=1e-4)
    assert busy_ns(rows) == pytest.approx(300 * MILLISECOND, rel=0.02)
    assert rows[amount].sum() > 2.9 * rows[amount][0]
    assert sampler.stats.missed == 0


def test_second_sampler_is_refused_here_and_in_another_process():
    with pynvmlx.Sampler(0, 100, "sm_active") as sampler:
        with pytest.raises(pynvmlx.ProfilerBusyError, match="one sampler at a time"):
            pynvmlx.sample(0, 100, "dram_read")
        child = children.run("pynvmlx.sample(0, 100, 'dram_read')", status=1)
        assert "ProfilerBusyError" in child.stderr
        assert pynvmlx.metrics(source="counters")[0].supported
    assert (sampler.stats.missed, sampler.stats.errors) == (0, 0)


def test_counters_are_those_that_the_chip_has_and_are_listed_only_when_asked_for():
    listed = pynvmlx.metrics(source="counters")
    assert {metric.name: metric.unit for metric in listed} == COUNTER_UNITS
    assert pynvmlx.metrics(source="all")[-len(listed) :] == listed
    assert {metric.source for metric in pynvmlx.metrics()} == {"nvml"}
    rows = pynvmlx.sample(0, 1000, "counters", duration=0.01)
    assert rows.dtype.names[2:] == tuple(metric.name for metric in listed if metric.supported)
    assert not any(np.isnan(rows[name]).any() for name in rows.dtype.names)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("sm_actve", "Did you mean 'sm_active'"),
        ("no__such.sum", "Unknown metric 'no__such.sum' on the chip .*GetBaseMetrics"),
        ("sm__cycles_active", "need a suffix"),
        ("sm__a+b.sum", "Unknown metric"),
        ("sm_active,sm__throughput.avg.pct_of_peak_sustained_elapsed", "passes by itself.*Drop it"),
    ],
)
def test_metric_that_cannot_be_sampled_is_a_clear_error(metrics, message):
    with pytest.raises(ValueError, match=message):
        pynvmlx.sample(0, 1000, metrics)


def test_only_counters_go_faster_than_10_khz():
    with pytest.raises(ValueError, match="to 100000"):
        pynvmlx.Sampler(0, 100_001, "sm_active")
    with pytest.raises(ValueError, match="to 10000,"):
        pynvmlx.Sampler(0, 10_001, "power_draw")


def test_exit_and_fork_while_sampling_end_cleanly():
    children.run(
        """
        warnings.simplefilter("ignore", DeprecationWarning)
        sampler = pynvmlx.Sampler(0, 10_000, ["sm_active", "power_draw"]).start()
        if (child := os.fork()) == 0:
            try:
                pynvmlx.sample(0, 100, "sm_active")
            except pynvmlx.Error as error:
                del sampler
                os._exit("fork" not in str(error))
        assert os.waitpid(child, 0)[1] == 0
        from support.waiting import wait_until
        ticks = sampler.stats.ticks
        wait_until(lambda: sampler.stats.ticks > ticks + 500)
        import ctypes
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sampler))  # It runs on into exit().
        """,
        timeout=30,
    )


@pytest.mark.parametrize("cycles", [False, True])
def test_low_level_calls_give_cuptis_samples(gpu, cycles):
    chip = cupti.deviceGetChipName(0)
    assert "sm__cycles_active" in cupti.profilerHostGetBaseMetrics(chip)
    assert cupti.profilerHostConfigAddMetrics(chip, "sm_active") == {"sm_active": RAW_SHARE}
    sampling = cupti.pmSamplingEnable(0, "sm_active", 500_000, cycles=cycles)
    assert len(cupti.pmSamplingDecodeData(sampling)) == 0
    cupti.pmSamplingStart(sampling)
    before = cupti.getTimestamp()
    time.sleep(0.005)
    gpu.fill(20 * MILLISECOND)
    gpu.synchronize()
    first = cupti.pmSamplingDecodeData(sampling)
    time.sleep(0.005)
    cupti.pmSamplingStop(sampling)
    rows = np.concatenate([first, cupti.pmSamplingDecodeData(sampling)])
    cupti.pmSamplingDisable(sampling)
    assert rows.dtype.names == ("start_ns", "end_ns", "sm_active")
    assert before < rows["end_ns"][-1] < cupti.getTimestamp()
    assert (rows["start_ns"][1:] == rows["end_ns"][:-1]).all()
    assert rows["sm_active"] @ durations(rows) / 100 == pytest.approx(20 * MILLISECOND, rel=0.02)
    with pytest.raises(pynvmlx.Error, match="has been disabled"):
        cupti.pmSamplingStart(sampling)


@simulated
@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: cupti.pmSamplingEnable(0, "power_draw", 10**6), ValueError),
        (lambda: cupti.pmSamplingEnable(0, "sm_active", 0), ValueError),
        (lambda: cupti.pmSamplingEnable(9, "sm_active", 10**6), ValueError),
        (lambda: cupti.pmSamplingEnable(0, None, 10**6), TypeError),
        (lambda: cupti.deviceGetChipName(-1), ValueError),
        (lambda: cupti.profilerHostGetBaseMetrics("no such chip"), pynvmlx.CUPTIError),
        (lambda: cupti.pmSamplingStart(None), TypeError),
        (lambda: cupti.pmSamplingStop(cupti.PmSampling()), pynvmlx.Error),
    ],
)
def test_low_level_calls_refuse_wrong_arguments(call, error):
    with pytest.raises(error):
        call()


WORK = """
    from support.jobs import wait_for
    gpu = Gpu()
    wait_for("run", lambda t: len(t.samples) and (t.samples["sm_active"] >= 0).any())
    with pynvmlx.annotate("step"):
        gpu.fill(100 * MILLISECOND)
        gpu.fill(1000, name="f")
    gpu.synchronize()
"""


def test_record_reports_counters_by_kernel_and_range(tmp_path):
    flags = "--hz", "1000", "--metrics", "counters,power_draw"
    jobs.run(jobs.record(WORK, *flags, "-q"), tmp_path)
    text = children.command("report", "run", "--all", cwd=tmp_path).stdout
    for expected in "Counters by kernel", "Counters by range", "SM active":
        assert expected in text
    report = json.loads(children.command("report", "run", "--json", cwd=tmp_path).stdout)
    kernels = {row["name"]: row for row in report["kernels"]}
    assert kernels[SPIN]["sm_active"] > 99
    assert (kernels["f"]["sm_active"], kernels["f"]["sampled_ns"]) == (None, 0)
    assert report["ranges"][0]["sm_active"] > 99
    t = jobs.load(tmp_path / "run")
    assert t.summary()["sm_active"][0] == pytest.approx(kernels[SPIN]["sm_active"])
    assert (t.samples["time_ns"].max() > t.kernels["end_ns"].max(), jobs.losses(t)) == (True, {})


def test_of_the_ranks_on_a_gpu_one_samples_it_and_another_takes_over(tmp_path, mpirun, scripted):
    code = """
        from contextlib import suppress
        from pathlib import Path
        gpu = Gpu()
        def samples():
            names = [task / "comm" for task in Path("/proc/self/task").iterdir()]
            with suppress(OSError):  # A thread has ended meanwhile.
                return any(name.read_text().startswith("pynvmlx-counter") for name in names)
        while not samples():
            time.sleep(0.05)
        time.sleep(0.05)
        gpu.fill(100 * MILLISECOND)
        gpu.synchronize()
    """
    flags = "--hz", "500", "--metrics", "sm_active"
    words = jobs.record([*mpirun, "-n", "2", *jobs.python(code)], *flags)
    jobs.run(words, tmp_path, CUDA_VISIBLE_DEVICES="0", **scripted(gpus=1))
    t = jobs.load(tmp_path / "run")
    assert t._data.notes == []
    assert np.diff(t.samples["time_ns"]).min() > 1.9 * MILLISECOND
    assert t.summary()["sampled_ns"][0] > 180 * MILLISECOND


@simulated
class TestFaults:
    @pytest.mark.parametrize(
        ("fault", "error", "message"),
        [
            ("GetCounterAvailability", NO_PERMISSION, "RestrictProfilingToAdminUsers.*busy()"),
            ("SetConfig", NO_PERMISSION, "RestrictProfilingToAdminUsers.*busy()"),
            ("GetCounterAvailability", BUSY, "Another process holds"),
            ("SetConfig", BUSY, "Another process holds"),
            ("SetConfig", 43, "MIG"),
        ],
    )
    def test_refusal_is_an_error_and_leaves_nothing_held(self, sim, gpu, fault, error, message):
        sim.set({f"cuptiPmSampling{fault}.status": error})
        kind = pynvmlx.ProfilerBusyError if error == BUSY else pynvmlx.CUPTIError
        with pytest.raises(kind, match=message):
            pynvmlx.sample(0, 1000, ["sm_active", "power_draw"])
        with pytest.raises(kind, match=message), pynvmlx.trace(metrics="sm_active"):
            pass
        assert sim.enabled_kinds() == set()
        sim.reset()
        assert len(pynvmlx.sample(0, 1000, "sm_active", duration=0.01)) == 10

    def test_old_cupti_is_named(self, scripted):
        code = "pynvmlx.sample(metrics='sm_active')"
        child = children.run(code, status=1, **scripted({"cuptiGetVersion": 23}))
        assert "CUPTIError: Hardware counters need CUPTI 12.6" in child.stderr

    def test_set_that_needs_two_passes_says_which_to_drop(self, sim):
        sim.set({"counters.second_pass": "lts__t_bytes,dram__bytes_write,dram__bytes_op_write"})
        with pytest.raises(ValueError, match=r"Drop dram_write, lts__t_bytes\.sum, and the rest"):
            pynvmlx.sample(0, 1000, "sm_active,dram_write,dram_read,lts__t_bytes.sum")

    def test_another_spelling_is_taken_where_the_first_does_not_fit(self, sim):
        sim.set({"counters.second_pass": "sm__pipe_tensor_cycles_active_realtime"})
        spelled = cupti.profilerHostConfigAddMetrics("GB202", "sm_active,tensor_active")
        assert spelled["tensor_active"].startswith("sm__pipe_tensor_cycles_active.")

    def test_counter_that_the_gpu_lacks_is_nan(self, sim):
        sim.set({"counters.lacking": "nvlrx__bytes,nvltx__bytes"})
        rows = pynvmlx.sample(0, 1000, "counters,nvlink_tx", duration=0.01)
        assert rows.dtype.names[-2:] == ("pcie_write", "nvlink_tx")
        assert np.isnan(rows["nvlink_tx"]).all()
        assert np.isnan(pynvmlx.sample(0, 1000, "nvlink_rx", duration=0.01)["nvlink_rx"]).all()
        sim.reset()
        pynvmlx.sample(0, 1000, "sm_active", duration=0.001)  # The chip is remembered.

    @pytest.mark.parametrize("hz", [3, 1000, 10_000])
    def test_chip_with_no_time_trigger_is_sampled_by_cycles(self, sim, gpu, hz):
        sim.set({"chip": "GA100"})
        with pynvmlx.Sampler(0, hz, "sm_active") as sampler:
            gpu.fill(50 * MILLISECOND)
            gpu.synchronize()
            count = max(hz // 2, 3)
            time.sleep(count / hz)  # At 10 kHz the rows come only at the end of a burst.
        rows = sampler.read()
        assert len(rows) >= count
        # At 10 kHz it pauses after a second, which a loaded machine may reach before it stops.
        periods = np.diff(rows["time_ns"][:count])
        assert periods.mean() == pytest.approx(1e9 / hz, rel=0.05 if hz < 9 else 1e-3)
        assert busy_ns(rows) == pytest.approx(50 * MILLISECOND, rel=1e-3)
        assert sampler.stats.missed == 0 or len(rows) > 10_000

    def test_each_gpu_has_its_own_counters(self, sim, gpu):
        sim.set({"counter.dram__bytes_read": 2 * 10**12})
        with pynvmlx.Sampler("all", 1000, "dram_read") as sampler:
            gpu.fill(10 * MILLISECOND)
            gpu.synchronize()
        rows = sampler.read()
        assert [rows["dram_read"][rows["device"] == n].max() for n in (0, 1)] == [2e12, 0]

    @pytest.mark.parametrize(
        "fault", [{"counters.overflows": 1}, {"cuptiPmSamplingDecodeData.status": UNKNOWN}]
    )
    @pytest.mark.filterwarnings("ignore::pynvmlx.LossWarning")
    def test_what_a_fault_loses_is_counted_and_sampling_goes_on(self, sim, fault):
        with pynvmlx.Sampler(0, 1000, "sm_active") as sampler:
            sim.set(fault)
            wait_until(lambda: sim.calls("cuptiPmSamplingDisable") > 0)
            sim.set(dict.fromkeys(fault, 0))
            wait_for_rows(sampler, sampler.stats.ticks + 200)
        times, stats = sampler.read()["time_ns"], sampler.stats
        assert stats.missed >= 90
        assert stats.ticks + stats.missed - 1 == pytest.approx((times[-1] - times[0]) / 1e6, abs=2)
        assert (stats.errors > 0) == ("counters.overflows" not in fault)

    def test_counters_that_never_come_back_are_missed_to_the_end(self, sim):
        sampler = pynvmlx.Sampler(0, 1000, "sm_active").start()
        sim.set({"cuptiPmSamplingDecodeData.status": UNKNOWN})
        time.sleep(0.3)
        with pytest.warns(pynvmlx.LossWarning) as caught:
            sampler.stop()
        assert "cuptiPmSamplingDecodeData failed" in str(caught[0].message)
        assert sampler.stats.missed >= 290

    def test_fault_before_the_first_row_is_raised(self, sim):
        sim.set({"cuptiPmSamplingDecodeData.status": UNKNOWN})
        with pytest.raises(pynvmlx.CUPTIError, match="cuptiPmSamplingDecodeData failed"):
            pynvmlx.sample(0, 1000, "sm_active")

    def test_trace_takes_the_counters_of_the_gpus_in_use_only(self):
        children.run(
            """
            from support.gpu import Gpu
            with pynvmlx.Sampler(0, 100, "sm_active"):
                try:
                    pynvmlx.Tracer(metrics="sm_active").start()
                except pynvmlx.ProfilerBusyError as error:
                    refusal = str(error)
                assert refusal.startswith("GPU 0: ")
                Gpu(1)
                with pynvmlx.trace(metrics="sm_active", detach=False) as t:
                    pass
            assert set(t.samples["device"]) == {1}
            """
        )

    def test_slow_row_that_was_begun_is_not_lost(self, gpu):
        with pynvmlx.trace(hz=0.1, metrics="sm_active") as t:
            gpu.fill(300 * MILLISECOND)
        assert busy_ns(t.samples) == pytest.approx(300 * MILLISECOND)

    def test_short_job_on_many_gpus_is_recorded_whole(self, tmp_path, scripted):
        machine = scripted({"cuptiPmSamplingSetConfig.delay_us": 500_000}, gpus=8)
        words = jobs.record("Gpu().spin(); time.sleep(0.3)", "--metrics", "sm_active")
        jobs.run(words, tmp_path, **machine)
        t = jobs.load(tmp_path / "run")
        assert (jobs.count(t), jobs.losses(t)) == (1, {})

    def test_pause_between_bursts_is_counted(self, sim):
        sim.set({"cuptiPmSamplingDecodeData.delay_us": 50_000})
        with pynvmlx.Sampler(0, 20_000, "sm_active") as sampler:
            wait_for_rows(sampler, 1.5 * 20_000)  # A burst lasts a second.
            missed, times = sampler.stats.missed, sampler.read()["time_ns"]
        assert missed >= 1000
        assert len(times) + missed - 1 == pytest.approx((times[-1] - times[0]) / 5e4, abs=2)

    def test_process_that_was_suspended_loses_nothing(self):
        child = children.start(
            """
            import signal
            from support.waiting import wait_until
            with pynvmlx.Sampler(0, 1000, "sm_active") as sampler:
                os.kill(os.getpid(), signal.SIGSTOP)
                resumed_ns = time.time_ns()
                wait_until(lambda: sampler.latest()["time_ns"][0] > resumed_ns)
            assert sampler.stats.ticks >= 1500 and sampler.stats.missed == 0, sampler.stats
            """
        )
        wait_until(lambda: jobs.state(child.pid) == "T")
        time.sleep(1.5)  # This is the suspension under test.
        os.kill(child.pid, signal.SIGCONT)
        children.finish(child)

    @pytest.mark.parametrize("step_s", [-3600, 3600])
    def test_step_of_cuptis_clock_does_not_move_the_rows(self, sim, step_s):
        with pynvmlx.Sampler(0, 1000, "sm_active") as sampler:
            sim.set({"counters.step_ns": step_s * 10**9})
            wait_until(lambda: sampler.stats.ticks > 200)
        assert set(np.diff(sampler.read()["time_ns"]).tolist()) == {MILLISECOND}

    @pytest.mark.parametrize("ppm", [-10_000, 10_000])
    def test_drift_of_the_gpus_timer_is_bounded(self, sim, ppm):
        sim.set({"counters.drift_ppm": ppm})
        with pynvmlx.Sampler(0, 10_000, "sm_active") as sampler:
            wait_until(lambda: sim.calls("cuptiPmSamplingDecodeData") > 50, pause=0.02)
        times = sampler.read()["time_ns"]
        assert (np.diff(times) > 0).all()
        # The clock is corrected between batches of 50 ms, so it drifts on while one is late.
        true_ns = (len(times) - 1) * 100_000
        late_ns = max(true_ns - 50 * 50 * MILLISECOND, 0)
        assert abs(np.ptp(times) - true_ns) < 15 * MILLISECOND + late_ns * abs(ppm) / 1e6

    def test_nvml_that_falls_silent_is_nan_beside_the_counters(self, sim):
        sampler = pynvmlx.Sampler(0, 1000, "sm_active,power_draw").start()
        sim.set({"0.status": 15})
        wait_until(lambda: math.isnan(sampler.latest()["power_draw"][0]))
        with pytest.warns(pynvmlx.LossWarning, match="queries failed|GPU is lost") as caught:
            sampler.stop()
        assert "GPU is lost" in str(caught[0].message)
        assert sampler.latest()["sm_active"][0] == 0

    @pytest.mark.parametrize("call", ["GetCounterAvailability", "DecodeData"])
    def test_record_goes_on_without_them_after_one_warning(self, tmp_path, scripted, mpirun, call):
        machine = scripted({f"cuptiPmSampling{call}.status": NO_PERMISSION}, gpus=1)
        code = """
            from support.jobs import wait_for
            Gpu().spin()
            wait_for("run", lambda t: "RestrictProfiling" in str(t._data.notes) and len(t.samples))
            """
        ranks = [*mpirun, "-n", "2", *jobs.python(code)]
        words = jobs.record(ranks, "-q", "--metrics", "sm_active,power_draw")
        job = jobs.run(words, tmp_path, **machine)
        assert job.stderr.count("RestrictProfilingToAdminUsers") == 1
        t = jobs.load(tmp_path / "run")
        assert len(t.kernels) == 2 * (jobs.WARM_UP + 1)
        assert np.isnan(t.samples["sm_active"]).all()
        assert t.samples["power_draw"].min() > 0
        assert len(t._data.notes) == 1

    @pytest.mark.parametrize(
        ("metrics", "message", "columns"),
        [
            ("sm_actve,energy", "Did you mean 'sm_active'", ("energy",)),
            ("powr_draw", "Did you mean 'power_draw'", ()),
            ("no__such.sum,energy", "Unknown metric 'no__such.sum'", ("no__such.sum", "energy")),
        ],
    )
    def test_record_goes_on_without_an_unknown_metric(self, tmp_path, metrics, message, columns):
        code = "from support.jobs import wait_for; Gpu().spin()"
        code += "; wait_for('run', lambda t: len(t.samples))" if columns else ""
        words = jobs.record(code, "-q", "--metrics", metrics)
        assert jobs.run(words, tmp_path).stderr.count(message) == 1
        t = jobs.load(tmp_path / "run")
        assert (jobs.count(t), t.samples.dtype.names[2:]) == (1, columns)

    def test_doctor_says_that_they_are_not_permitted(self, scripted):
        machine = scripted({"cuptiPmSamplingGetCounterAvailability.status": NO_PERMISSION})
        checks = json.loads(children.command("doctor", "--json", **machine).stdout)["checks"]
        for name in "counters", "pc_sampling":
            assert not checks[name]["works"]
            assert "NVreg_RestrictProfilingToAdminUsers=0" in checks[name]["detail"]
        code = "assert not any(m.supported for m in pynvmlx.metrics(source='counters'))"
        children.run(code, **machine)


@pytest.mark.simulated
def test_counters_are_not_taken_when_their_lock_cannot_be():
    children.run(
        """
        import pytest, resource
        from support.gpu import Gpu
        Gpu()
        pynvmlx.sample(metrics="sm_active", duration=0.01)
        sampler = pynvmlx.Sampler(metrics="sm_active")
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        with pytest.raises(pynvmlx.Error, match=r"Too many open files.*ulimit -n"):
            sampler.start()
        """
    )
