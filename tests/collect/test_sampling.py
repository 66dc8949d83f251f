import gc
import math
import os
import re
import signal
import time
from subprocess import getoutput

import numpy as np
import pandas
import pytest
from support import children, jobs
from support.simulation import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, uuid
from support.stalls import LONG_NS, LONG_S, LONG_US
from support.waiting import wait_until

import pynvmlx

DEFAULTS = [
    "utilization_gpu",
    "utilization_memory",
    "memory_used",
    "memory_free",
    "power_draw",
    "power_draw_instant",
    "temperature_gpu",
    "clocks_sm",
]


def more_ticks(sampler, count):
    goal = sampler.stats.ticks + count
    wait_until(lambda: sampler.stats.ticks >= goal)


def test_rows_are_a_plain_table_on_the_wall_clock():
    before = time.time_ns()
    rows = pynvmlx.sample(device=0, hz=1000, duration=0.1)
    assert type(rows) is np.ndarray
    assert rows.dtype == np.dtype(
        [("time_ns", "i8"), ("device", "i8"), *((name, "f8") for name in DEFAULTS)]
    )
    assert before < rows["time_ns"][0] < rows["time_ns"][-1] < time.time_ns()
    assert np.all(np.diff(rows["time_ns"]) > 0)
    assert 0 < len(rows) <= 100
    assert list(pandas.DataFrame(rows)["device"].unique()) == [0]


def test_rows_outlive_their_sampler_and_can_be_changed():
    with pynvmlx.Sampler(hz=1000) as sampler:
        more_ticks(sampler, 10)
    rows = sampler.read()
    copy = rows.copy()
    del sampler
    gc.collect()
    pynvmlx.sample(duration=0.02)
    assert rows.tobytes() == copy.tobytes()
    rows["device"] = 5
    assert rows["device"][0] == 5


@pytest.mark.simulated
def test_every_metric_has_the_drivers_value_in_its_unit(sim, gpu):
    sim.set(
        {
            "*.nvmlDeviceGetUtilizationRates.gpu": 87,
            "*.nvmlDeviceGetUtilizationRates.memory": 21,
            "*.nvmlDeviceGetMemoryInfo_v2.used": 2**35 + 1,
            "*.nvmlDeviceGetPerformanceState": 2,
            "*.nvmlDeviceGetFanSpeed": 31,
            "*.nvmlDeviceGetEncoderUtilization.0": 5,
            "*.nvmlDeviceGetDecoderUtilization.0": 6,
            "*.nvmlDeviceGetTotalEccErrors.0.0": 7,
            "*.nvmlDeviceGetTotalEccErrors.1.0": 8,
            "*.nvmlDeviceGetComputeRunningProcesses.length": 2,
            "*.nvmlDeviceGetComputeRunningProcesses.1.pid": os.getpid(),
        }
    )
    expected = {
        "utilization_gpu": 87,
        "utilization_memory": 21,
        "memory_used": 2**35 + 1,
        "memory_free": 85017493504,
        "memory_total": 85520809984,
        "power_draw": 77.181,
        "power_draw_instant": 76.62,
        "energy": 0,
        "temperature_gpu": 53,
        "clocks_sm": 345,
        "clocks_mem": 2619,
        "pstate": 2,
        "clocks_event_reasons_active": 1,
        "pcie_rx": 500 * 1024,
        "pcie_tx": 300 * 1024,
        "process_memory": 2 * 2**20,
        "power_limit": 700,
        "temperature_memory": 42,
        "fan_speed": 31,
        "utilization_encoder": 5,
        "utilization_decoder": 6,
        "ecc_errors_corrected": 7,
        "ecc_errors_uncorrected": 8,
    }
    assert [metric.name for metric in pynvmlx.metrics()] == list(expected)
    with pynvmlx.Sampler(metrics=expected) as sampler:
        row = sampler.read()[0]
    assert {name: row[name] for name in expected} == expected


def test_dotted_names_and_nvidia_smis_aliases_are_accepted():
    rows = pynvmlx.sample(metrics="power.draw, clocks.current.sm,power_draw", duration=0.01)
    assert rows.dtype.names == ("time_ns", "device", "power_draw", "clocks_sm")


def test_there_is_a_row_as_soon_as_start_returns_even_at_one_a_minute():
    with pynvmlx.Sampler(hz=1 / 60) as sampler:
        assert len(sampler.latest()) == 1
    assert sampler.stats == pynvmlx.SamplerStats(ticks=1)


def test_read_moves_a_cursor_and_window_consumes_nothing():
    with pynvmlx.Sampler(hz=1000) as sampler:
        batches = []
        for _ in range(3):
            more_ticks(sampler, 500)
            assert len(sampler.window(60)) >= 500
            batches.append(sampler.read())
    stopped_ns = time.time_ns()
    rows = np.concatenate([*batches, sampler.read()])
    assert len(rows) == sampler.stats.ticks
    assert len(sampler.read()) == 0
    assert sampler.window(math.inf).tobytes() == rows.tobytes()
    assert sampler.latest().tobytes() == rows[-1:].tobytes()
    # A window counts back from the stop, which may have come long after the last row.
    window_ns = stopped_ns - rows["time_ns"][-100]
    recent = sampler.window(window_ns / 1e9)
    assert 99 <= len(recent) < len(rows)
    assert recent.tobytes() == rows[-len(recent) :].tobytes()
    assert np.ptp(recent["time_ns"]) <= window_ns


def test_sampling_goes_on_while_python_holds_the_gil():
    import ctypes

    with pynvmlx.Sampler(hz=1000) as sampler:
        start = time.time_ns()
        ctypes.PyDLL(None).usleep(LONG_US)  # PyDLL keeps the GIL during the call.
    times = sampler.read()["time_ns"] - start
    assert np.any((times > 0.1e9) & (times < LONG_NS - 0.1e9))


@pytest.mark.simulated
def test_several_gpus_share_one_table_in_order_of_time(sim):
    sim.set({"1.nvmlDeviceGetPowerUsage": 300_000})
    with pynvmlx.Sampler([1, 0], metrics="power_draw") as sampler:
        more_ticks(sampler, 100)
    assert sampler.latest()[["device", "power_draw"]].tolist() == [(1, 300.0), (0, 77.181)]
    rows = sampler.read()
    assert np.all(np.diff(rows["time_ns"]) >= 0)
    assert set(rows[["device", "power_draw"]].tolist()) == {(1, 300.0), (0, 77.181)}


def test_keep_holds_only_the_last_seconds_and_does_not_warn():
    with pynvmlx.Sampler(hz=1000, keep=0.05) as sampler:
        more_ticks(sampler, 200)
    rows = sampler.read()
    assert np.ptp(rows["time_ns"]) <= 0.05e9
    assert len(rows) + sampler.stats.overwritten == sampler.stats.ticks


def test_past_max_bytes_the_oldest_rows_are_overwritten_counted_and_warned_of_once():
    sampler = pynvmlx.Sampler(hz=5000, max_bytes=8000).start()
    more_ticks(sampler, 300)
    with pytest.warns(pynvmlx.LossWarning, match="overwritten") as caught:
        sampler.stop()
    assert {warning.filename for warning in caught} == {__file__}
    rows = sampler.read()
    assert rows.nbytes == 8000
    assert rows[-1:].tobytes() == sampler.latest().tobytes()
    assert sampler.stats.overwritten == sampler.stats.ticks - 100


def test_rows_that_were_read_do_not_count_as_overwritten():
    rows = []
    with pynvmlx.Sampler(hz=1000 / LONG_S, max_bytes=1000 * 80) as sampler:
        wait_until(lambda: rows.extend(sampler.read()) or len(rows) >= 1200)
    assert sampler.stats.overwritten == 0


def test_a_warning_that_raises_loses_no_rows():
    with pytest.raises(pynvmlx.LossWarning) as raised:
        pynvmlx.sample(hz=1000, duration=LONG_S, max_bytes=4096)
    assert len(raised.value.rows) == 4096 // 80


def test_missed_ticks_are_counted_and_not_filled_in():
    child = children.start(
        """
        import numpy as np, signal
        start = time.monotonic()
        with pynvmlx.Sampler(hz=100) as sampler:
            os.kill(os.getpid(), signal.SIGSTOP)
            while np.diff(sampler.window(3600)["time_ns"]).max(initial=0) < 0.3e9:
                time.sleep(0.01)
        times, stats = sampler.read()["time_ns"], sampler.stats
        assert len(times) == stats.ticks
        assert stats.missed >= 28
        assert np.ptp(times) / 1e7 - 1 <= stats.ticks + stats.missed
        assert stats.ticks + stats.missed <= (time.monotonic() - start) * 100 + 1
        """
    )
    wait_until(lambda: jobs.state(child.pid) == "T")
    time.sleep(0.5)  # This is the suspension under test.
    child.send_signal(signal.SIGCONT)
    assert children.finish(child).stderr.count("ticks were missed") == 1


@pytest.mark.simulated
class TestFaults:
    @pytest.fixture(autouse=True)
    def _outlast_slow_calls(self, sim):
        """A thread that a stop left behind in a call would go on to call in the next test."""
        yield
        sim.reset()
        threads = f"cat /proc/{os.getpid()}/task/*/comm"
        wait_until(lambda: not re.search("pynvmlx-(tick|query)", getoutput(threads)), pause=0.1)

    def test_unsupported_query_is_nan_and_is_not_asked_again(self, sim):
        sim.set({"0.nvmlDeviceGetMemoryInfo_v2.status": NOT_SUPPORTED})
        sim.set({"*.nvmlDeviceGetFanSpeed": 30})
        with pynvmlx.Sampler() as sampler:
            more_ticks(sampler, 50)
        rows = sampler.read()
        assert np.isnan(rows["memory_used"]).all()
        assert (rows["power_draw"] == 77.181).all()
        assert sim.calls("0.nvmlDeviceGetMemoryInfo_v2") == 1
        assert sampler.stats.errors == 0
        lacking = [metric.name for metric in pynvmlx.metrics("all") if not metric.supported]
        assert lacking == ["memory_used", "memory_free", "memory_total"]
        assert all(metric.supported for metric in pynvmlx.metrics(1))

    def test_metric_that_is_nan_for_lack_of_permission_is_told_of(self, sim):
        sim.set({"0.nvmlDeviceGetMemoryInfo_v2.status": NO_PERMISSION})
        message = r"GPU 0 .* NaN for memory_used, memory_free\. .*Insufficient Permissions"
        with pytest.warns(pynvmlx.LossWarning, match=message):
            rows = pynvmlx.sample(duration=0.01)
        assert np.isnan(rows["memory_used"]).all()

    def test_unknown_performance_state_is_nan(self, sim):
        sim.set({"*.nvmlDeviceGetPerformanceState": 32})
        assert np.isnan(pynvmlx.sample(metrics="pstate", duration=0.01)["pstate"]).all()

    def test_lost_gpu_turns_its_rows_nan_and_the_others_go_on(self, sim):
        sampler = pynvmlx.Sampler("all").start()
        sim.set({"1.status": GPU_IS_LOST})
        wait_until(lambda: np.isnan(sampler.latest()[1][DEFAULTS].tolist()).all())
        more_ticks(sampler, 20)
        with pytest.warns(pynvmlx.LossWarning) as caught:
            sampler.stop()
        (cause,) = [str(each.message) for each in caught if "NVML answered" in str(each.message)]
        assert f"GPU 1 ({uuid(1)}) has NaN for its samples. NVML answered: GPU is lost" in cause
        assert any("queries failed" in str(each.message) for each in caught)
        rows = sampler.read()
        assert not np.isnan(rows[rows["device"] == 0][DEFAULTS].tolist()).any()
        assert rows[rows["device"] == 1]["power_draw"][0] == 77.181
        assert sampler.stats.errors > 0

    def test_query_that_is_slow_from_the_start_has_a_thread_of_its_own(self, sim):
        call = "0.nvmlDeviceGetTemperature"
        sim.set({f"{call}.delay_us": 100_000})
        with pynvmlx.Sampler(hz=1000) as sampler:
            # On the tick's thread there would be a call for each tick.
            wait_until(lambda: 5 <= sim.calls(call) < sampler.stats.ticks / 10)
        assert (sampler.read()["temperature_gpu"] == 53).all()

    def test_query_that_turns_slow_leaves_the_tick_and_later_rejoins_it(self, sim):
        def calls_a_tick():
            calls, ticks = sim.calls("0.nvmlDeviceGetPowerUsage"), sampler.stats.ticks
            more_ticks(sampler, 100)
            return (sim.calls("0.nvmlDeviceGetPowerUsage") - calls) / (sampler.stats.ticks - ticks)

        with pynvmlx.Sampler(hz=1000) as sampler:
            sim.set({"*.nvmlDeviceGetPowerUsage.delay_us": 50_000})
            assert calls_a_tick() < 0.2
            sim.set({"*.nvmlDeviceGetPowerUsage.delay_us": 0})
            wait_until(lambda: calls_a_tick() > 0.9)

    def test_query_that_stops_answering_turns_nan_instead_of_repeating(self, sim):
        warns = pytest.warns(pynvmlx.LossWarning, match="queries failed")
        with warns, pynvmlx.Sampler(hz=100, metrics=["energy", "power_draw"]) as sampler:
            sim.set({"*.nvmlDeviceGetTotalEnergyConsumption.delay_us": 3_000_000})
            wait_until(lambda: np.isnan(sampler.latest()["energy"][0]))
        assert (sampler.latest()["power_draw"][0], sampler.stats.errors) == (77.181, 1)

    def test_gpu_that_never_gives_a_first_row_is_named(self, sim, monkeypatch):
        monkeypatch.setattr("pynvmlx._collect.sampler._FIRST_ROW_NS", LONG_NS)
        sim.set({"1.nvmlDeviceGetPowerUsage.delay_us": LONG_US})  # It is called three times.
        with pytest.raises(pynvmlx.Error, match=r"does not answer for GPU 1\."):
            pynvmlx.Sampler("all").start()

    def test_costly_queries_are_rationed_whatever_the_rate(self, sim):
        with pynvmlx.Sampler(hz=10_000, metrics=["energy", "pcie_rx", "memory_used"]) as sampler:
            more_ticks(sampler, 2000)
        periods = sampler.stats.ticks + sampler.stats.missed
        assert sim.calls("0.nvmlDeviceGetTotalEnergyConsumption") <= periods / 1000 + 3
        assert sim.calls("0.nvmlDeviceGetPcieThroughput") <= periods / 1000 + 3
        assert sim.calls("0.nvmlDeviceGetMemoryInfo_v2") <= periods / 10 + 30

    def test_costly_query_is_not_repeated_when_it_answers_sooner_than_before(self, sim):
        query = "nvmlDeviceGetTotalEnergyConsumption"
        with pynvmlx.Sampler(hz=1000, metrics=["energy"]) as sampler:
            for calls in range(1, 21):
                wait_until(lambda calls=calls: sim.calls(f"0.{query}") >= calls)
                time.sleep(0.001)  # A call is counted before it reads its delay.
                sim.set({f"*.{query}.delay_us": 15_000 * (calls % 2)})
        periods = sampler.stats.ticks + sampler.stats.missed
        assert sim.calls(f"0.{query}") <= periods / 100 + 3

    def test_hung_gpu_holds_up_neither_another_nor_stop_nor_exit(self):
        children.run(
            """
            from support.simulation import Simulation
            from support.waiting import wait_until
            with pynvmlx.Sampler("all") as sampler:
                Simulation().set({"1.nvmlDeviceGetPowerUsage.delay_us": 10**9})
                ahead = lambda times: times[0] - times[1] > 0.2e9
                wait_until(lambda: ahead(sampler.latest()["time_ns"]))
            assert sampler.stats.missed >= 198
            """
        )


@pytest.mark.parametrize(
    "calls",
    [
        "other.nvmlInit(); other.nvmlShutdown()",
        "nvml.shutdown()",
        "nvml.init(); nvml.shutdown()",
        "nvml.init(); nvml.shutdown(); nvml.shutdown()",
        "pynvml.nvmlInit(); pynvml.nvmlShutdown(); pynvml.nvmlShutdown()",
        "pynvml.nvmlInit(); nvml.shutdown(); pynvml.nvmlShutdown()",
    ],
)
def test_sampling_goes_on_when_a_binding_shuts_nvml_down(calls):
    children.run(
        f"""
        import numpy as np
        import pynvml as other
        from pynvmlx import nvml
        from pynvmlx import pynvml
        from support.waiting import wait_until
        with pynvmlx.Sampler() as sampler:
            {calls}
            goal = sampler.stats.ticks + 20
            wait_until(lambda: sampler.stats.ticks >= goal)
        assert sampler.stats.errors == 0
        rows = sampler.read()
        assert not np.isnan(rows["memory_used"]).any()
        assert not np.isnan(rows["power_draw"]).any()
        """
    )


def test_nvml_starts_again_after_another_library_shut_it_down_once_too_often():
    children.run(
        """
        import pynvml as other
        import pytest
        count = len(pynvmlx.devices())
        other.nvmlInit()
        other.nvmlShutdown()
        other.nvmlShutdown()
        pytest.raises(other.NVMLError_Uninitialized, other.nvmlDeviceGetCount)
        assert len(pynvmlx.devices()) == count
        """
    )


def test_forked_children_neither_hang_nor_disturb_and_can_sample():
    children.run(
        """
        import numpy as np, pytest
        with pynvmlx.Sampler(hz=10_000, metrics=["power_draw", "memory_used", "energy"]) as sampler:
            for attempt in range(12):
                if os.fork() == 0:
                    with pytest.raises(pynvmlx.Error, match="forked"):
                        sampler.read()
                    if attempt % 6 == 0:
                        assert pynvmlx.sample(duration=0.02)["power_draw"][0] > 0
                    sys.exit()  # Through the with block, and all of Python's clean-up.
                assert os.wait()[1] == 0
            ticks = sampler.stats.ticks
            while sampler.stats.ticks < ticks + 10:
                time.sleep(0.01)
        assert sampler.stats.errors == 0 and not np.isnan(sampler.read()["power_draw"][-1])
        """
    )


def test_interpreter_exits_cleanly_while_sampling():
    code = "sampler = pynvmlx.Sampler(hz=10_000, metrics='energy,pcie_rx,memory_used').start()"
    leak = "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(sampler))"
    assert children.run(f"{code}; {leak}; sys.exit(3)", status=3).stderr == ""


def test_ctrl_c_ends_sample_and_keeps_its_rows():
    children.run(
        """
        import signal, threading, pytest
        import numpy  # Its import changes the environment, which can fail another thread's popen.
        from support.stalls import LONG_S
        def interrupt():
            while "pynvmlx-tick" not in os.popen(f"cat /proc/{os.getpid()}/task/*/comm").read():
                time.sleep(0.01)
            time.sleep(LONG_S)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt) as raised:
            pynvmlx.sample(duration=3600)
        assert len(raised.value.rows) > 0
        """
    )


@pytest.mark.parametrize("hz", [0, -1, math.nan, math.inf, 10_001, 1 / 61])
def test_rate_out_of_range_is_refused(hz):
    with pytest.raises(ValueError, match=r"hz must be from 1/60 .* to 10000"):
        pynvmlx.sample(hz=hz)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"hz": "fast"}, TypeError, "hz must be a number"),
        ({"hz": True}, TypeError, "hz must be a number"),
        ({"metrics": ["memory_use"]}, ValueError, "Did you mean 'memory_used'"),
        ({"metrics": "Power_Draw"}, ValueError, "Did you mean 'power_draw'"),
        ({"metrics": []}, ValueError, "empty"),
        ({"metrics": 3}, TypeError, "a name or a list"),
        ({"metrics": [3]}, TypeError, "must be a string"),
        ({"keep": 0}, ValueError, "keep must be more than 0"),
        ({"keep": math.nan}, ValueError, "keep must be more than 0"),
        ({"max_bytes": 10}, ValueError, "at least 4096"),
        ({"max_bytes": "1G"}, TypeError, "whole number"),
        ({"device": 99}, ValueError, r"no GPU 99\. .*CUDA sees:\n  0: NVIDIA"),
    ],
)
def test_bad_arguments_are_refused_before_starting(options, error, message):
    with pytest.raises(error, match=message):
        pynvmlx.Sampler(**options)


@pytest.mark.parametrize("duration", [0, -1, math.nan])
def test_bad_duration_is_refused(duration):
    with pytest.raises(ValueError, match="duration must be more than 0"):
        pynvmlx.sample(duration=duration)


def test_starting_twice_is_refused_and_loses_nothing():
    sampler = pynvmlx.Sampler()
    with pytest.raises(pynvmlx.Error, match="not been started"):
        sampler.read()
    with sampler:
        first = sampler.window(60)[0]
        with pytest.raises(pynvmlx.Error, match="already started"):
            sampler.start()
        more_ticks(sampler, 5)
    with pytest.raises(pynvmlx.Error, match="already started"):
        sampler.start()
    assert sampler.read()[0]["time_ns"] == first["time_ns"]
