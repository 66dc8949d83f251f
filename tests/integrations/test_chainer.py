"""GPUReport on the simulated driver: by itself, and in the real trainers on the CPU."""

import math
import sys
import threading
from types import SimpleNamespace

import pytest
from support import children, cupy_stand_in, trainers
from support.simulation import GPU_IS_LOST, NOT_SUPPORTED
from support.waiting import wait_until

import pynvmlx
from pynvmlx._integrations import usage as _usage
from pynvmlx.chainer import GPUReport
from pynvmlx.cupy import memory

pytestmark = pytest.mark.simulated

UTILIZATION = "0.nvmlDeviceGetUtilizationRates.gpu"
POWER = "0.nvmlDeviceGetPowerUsage"
MEMORY = "0.nvmlDeviceGetMemoryInfo_v2.used"


@pytest.fixture
def cupy(monkeypatch):
    for name, module in cupy_stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return sys.modules["cupy"]


@pytest.fixture
def started(sim):
    reports = []

    def start(device=0, hz=500, **options):
        reports.append(GPUReport(device, hz, **options))
        reports[-1].initialize(None)
        return reports[-1]

    yield start
    for report in reports:
        report.finalize()


def call(report):
    trainer = SimpleNamespace(observation={})
    report(trainer)
    return trainer.observation


def sampler_of(report):
    return report._meters[0]._sampler


def hold(report, sim, script, ticks=5):
    """Change the GPU's answers, and wait until some rows have them."""
    sim.set(script)
    sampler = sampler_of(report)
    column = {MEMORY: "memory_used", UTILIZATION: "utilization_gpu", POWER: "power_draw"}
    wanted = {column[key]: value / (1000 if key == POWER else 1) for key, value in script.items()}
    wait_until(lambda: all(sampler.latest()[name][0] == wanted[name] for name in wanted))
    enough = sampler.stats.ticks + ticks
    wait_until(lambda: sampler.stats.ticks >= enough)


class TestDeviceFigures:
    def test_means_and_the_peak_cover_the_time_since_the_last_call(self, sim, started):
        sim.set({UTILIZATION: 20, POWER: 100_000, MEMORY: 1000})
        report = started()
        hold(report, sim, {}, ticks=10)
        hold(report, sim, {UTILIZATION: 80, POWER: 400_000, MEMORY: 9000}, ticks=30)
        hold(report, sim, {UTILIZATION: 50, POWER: 250_000, MEMORY: 2000})
        before = sampler_of(report).window(math.inf)
        first = call(report)
        rows = sampler_of(report).window(math.inf)
        for key, column in ("utilization", "utilization_gpu"), ("power", "power_draw"):
            means = [rows[column][:end].mean() for end in range(len(before), len(rows) + 1)]
            assert pytest.approx(first[f"gpu/{key}"]) in means
        assert first["gpu/memory_peak"] == 9000
        hold(report, sim, {})
        second = call(report)
        assert math.isnan(second.pop("gpu/pool_peak"))
        assert second == {"gpu/utilization": 50, "gpu/power": 250, "gpu/memory_peak": 2000}

    def test_calls_within_one_tick_repeat_it_but_see_new_memory(self, sim, started):
        sim.set({UTILIZATION: 33, MEMORY: 1000})
        report = started(hz=1 / 60)
        call(report)
        sim.set({MEMORY: 5000})
        figures = call(report)
        assert (figures["gpu/utilization"], figures["gpu/memory_peak"]) == (33, 5000)

    def test_rows_are_let_go_in_a_long_epoch_and_still_count(self, sim, started, monkeypatch):
        monkeypatch.setattr(_usage, "_DRAIN_EVERY_S", 0.01)
        monkeypatch.setattr(_usage, "_KEEP_S", 1.0)
        report = started()
        hold(report, sim, {MEMORY: 9000})
        hold(report, sim, {MEMORY: 1000})
        wait_until(lambda: sampler_of(report).window(math.inf)["memory_used"].max() == 1000)
        assert call(report)["gpu/memory_peak"] == 9000

    def test_rows_that_were_let_go_unread_are_warned_of(self, sim, started, monkeypatch):
        monkeypatch.setattr(_usage, "_KEEP_S", 0.01)
        report = started()
        wait_until(lambda: sampler_of(report).stats.overwritten)
        with pytest.warns(pynvmlx.LossWarning, match="overwritten unread"):
            call(report)

    def test_unsupported_metric_is_nan(self, sim, started):
        sim.set({f"{POWER}.status": NOT_SUPPORTED, UTILIZATION: 12})
        figures = call(started())
        assert math.isnan(figures["gpu/power"])
        assert figures["gpu/utilization"] == 12

    def test_lost_gpu_turns_nan_with_one_warning_and_the_other_goes_on(self, sim, started):
        sim.set({UTILIZATION: 70, "1.nvmlDeviceGetUtilizationRates.gpu": 15})
        report = started([1, 0])
        sim.set({"0.status": GPU_IS_LOST})
        wait_until(lambda: all(map(math.isnan, sampler_of(report).latest()[1].tolist()[2:])))
        with pytest.warns(pynvmlx.LossWarning, match="queries failed"):
            assert call(report)["gpu0/utilization"] == 70
        figures = call(report)
        lost = [math.isnan(value) for key, value in figures.items() if key.startswith("gpu0/")]
        assert (lost, figures["gpu1/utilization"]) == ([True] * 4, 15)

    @pytest.mark.parametrize(
        ("options", "prefixes"),
        [
            ({"device": 1}, {"gpu"}),
            ({"device": [1]}, {"gpu1"}),
            ({"device": "all", "prefix": "card"}, {"card0", "card1"}),
        ],
    )
    def test_keys_are_numbered_for_a_list(self, started, options, prefixes):
        names = "utilization", "power", "memory_peak", "pool_peak"
        keys = {f"{prefix}/{name}" for prefix in prefixes for name in names}
        assert call(started(**options)).keys() == keys

    @pytest.mark.parametrize(
        ("wrong", "error", "words"),
        [
            ({"device": -1}, ValueError, "the CPU"),
            ({"device": 2}, ValueError, "no GPU 2"),
            ({"hz": 0}, ValueError, "hz must be"),
            ({"prefix": None}, TypeError, "prefix must"),
            ({"prefix": ""}, ValueError, "prefix must"),
        ],
    )
    def test_wrong_argument_raises_before_training(self, wrong, error, words):
        with pytest.raises(error, match=words):
            GPUReport(**wrong)


class TestPoolPeak:
    def test_it_counts_arrays_that_are_gone_by_the_call(self, cupy, started):
        _weights = cupy.empty(1000)
        report = started()
        activations = [cupy.empty(300), cupy.empty(400)]
        del activations
        cupy.empty(500)
        assert [call(report)["gpu/pool_peak"] for _ in range(2)] == [1700, 1000]

    def test_it_counts_the_level_at_the_previous_call(self, cupy, started):
        array = cupy.empty(1000)
        report = started()
        del array
        assert [call(report)["gpu/pool_peak"] for _ in range(2)] == [1000, 0]

    def test_it_counts_other_threads(self, cupy, started):
        report = started()
        thread = threading.Thread(target=cupy.empty, args=(4096,))
        thread.start()
        thread.join()
        assert call(report)["gpu/pool_peak"] == 4096

    def test_gpu_that_cupy_has_not_used_is_nan_and_gets_no_context(self, cupy, started):
        cupy.empty(100)
        report = started("all")
        assert math.isnan(call(report)["gpu1/pool_peak"])
        assert cupy.contexts == set()
        with cupy.cuda.Device(1):
            _kept = cupy.empty(700)
        for figures in call(report), call(report):
            assert (figures["gpu0/pool_peak"], figures["gpu1/pool_peak"]) == (0, 700)

    def test_two_reports_have_their_own_peaks_and_the_last_restores_cupy(self, cupy, started):
        allocator = cupy.cuda.get_allocator()
        first = started()
        cupy.empty(900)
        second = started()
        cupy.empty(200)
        assert [call(report)["gpu/pool_peak"] for report in (second, first)] == [200, 900]
        first.finalize()
        cupy.empty(300)
        assert call(second)["gpu/pool_peak"] == 300
        assert memory()["pool_held"].tolist() == [900]
        second.finalize()
        assert cupy.cuda.get_allocator() is allocator

    def test_pool_set_during_training_is_followed_from_the_next_call(self, cupy, started):
        report, other = started(), cupy.cuda.MemoryPool()
        cupy.cuda.set_allocator(other.malloc)
        cupy.empty(900)
        assert math.isnan(call(report)["gpu/pool_peak"])
        cupy.empty(200)
        assert call(report)["gpu/pool_peak"] == 200
        report.finalize()
        assert cupy.cuda.get_allocator() == other.malloc

    @pytest.mark.parametrize("end", ["abandoned", "inside using_allocator", "put back later"])
    def test_allocator_that_could_not_be_restored_goes_at_its_next_use(self, cupy, sim, end):
        allocator, other = cupy.cuda.get_allocator(), cupy.cuda.MemoryPool().malloc
        report = GPUReport(0)
        report.initialize(None)
        if end == "abandoned":
            del report
        elif end == "inside using_allocator":
            with cupy.cuda.using_allocator(other):
                report.finalize()
        else:
            saved = cupy.cuda.get_allocator()
            cupy.cuda.set_allocator(other)
            report.finalize()
            cupy.cuda.set_allocator(saved)
        assert cupy.empty(100).data.size == 100
        assert cupy.cuda.get_allocator() is allocator

    def test_pool_that_cannot_be_followed_is_nan(self, cupy, started):
        with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            report = started()
            cupy.empty(900)
            assert math.isnan(call(report)["gpu/pool_peak"])
        cupy.cuda.set_allocator(None)
        report = started()
        cupy.empty(900)
        assert math.isnan(call(report)["gpu/pool_peak"])


def test_report_leaves_cuda_uninitialised_and_ends_its_threads_if_abandoned():
    children.run(
        """
        from types import SimpleNamespace
        from pynvmlx.chainer import GPUReport
        from support import cupy_stand_in
        from support.waiting import wait_until
        sys.modules.update(cupy_stand_in.modules())
        pynvmlx._integrations.usage._DRAIN_EVERY_S = 0.01
        threads = lambda: len(os.listdir("/proc/self/task"))
        report, before = GPUReport(0), threads()
        report.initialize(None)
        report(SimpleNamespace(observation={}))
        assert not pynvmlx._native.discovery.cuda_devices()
        assert threads() > before
        del report
        wait_until(lambda: threads() == before)
        unfinished = GPUReport(0)
        unfinished.initialize(None)  # The interpreter still exits.
        """
    )


def test_after_an_error_the_unmeasured_window_is_nan_and_then_it_goes_on(sim, started):
    sim.set({UTILIZATION: 40})
    report = started()
    sampler = sampler_of(report)
    report.on_error(None, MemoryError(), None)
    ticks = sampler.stats.ticks
    hold(started(), sim, {})  # Another sampler, at the same rate, ticks meanwhile.
    assert sampler.stats.ticks == ticks
    assert list(map(math.isnan, call(report).values())) == [True] * 4
    assert call(report)["gpu/utilization"] == 40


IN_A_TRAINER = f"""
import io, threading, pytest
from pynvmlx.chainer import GPUReport
from support import cupy_stand_in, simulation, trainers
warnings.filterwarnings("error", "pynvmlx")
warnings.filterwarnings("ignore", ".*ticks were missed")
def make(epochs, **log_options):
    trainer = trainers.BY_PACKAGE[PACKAGE](OUT, epochs)
    trainer.extend(trainer.extensions.LogReport(**log_options))
    sys.modules.update(cupy_stand_in.modules())
    return trainer
def allocate(iteration):
    sys.modules["cupy"].empty(1000 * iteration)
def logged(trainer, key="gpu/pool_peak"):
    return [row.get(key) for row in trainer.get_extension("LogReport").log]
def is_measuring():
    return "pynvmlx-usage" in [thread.name for thread in threading.enumerate()]
simulation.Simulation().set({{{UTILIZATION!r}: 61, {POWER!r}: 312500, {MEMORY!r}: 777216}})
"""


LOG_AND_PRINT_SHOW_THE_FIGURES = """
trainer, printed = make(2), io.StringIO()
keys = ["gpu/utilization", "gpu/power", "gpu/memory_peak", "gpu/pool_peak"]
trainer.extend(trainer.extensions.PrintReport(["epoch", *keys], out=printed))
trainer.extend(GPUReport())
trainer.run(allocate)
lines = printed.getvalue().replace("\\033[J", "").splitlines()
assert [line.split() for line in lines] == [
    ["epoch", *keys],
    ["1", "61", "312.5", "777216", "4000"],
    ["2", "61", "312.5", "777216", "8000"],
], lines
assert logged(trainer, "main/loss")[1] < logged(trainer, "main/loss")[0]
assert not is_measuring()

def fail(iteration):
    assert is_measuring()
    raise ZeroDivisionError
trainer = make(2)
trainer.extend(GPUReport())
with pytest.raises(ZeroDivisionError):
    trainer.run(fail)
assert not is_measuring()
"""

PEAKS_ARE_NEVER_AVERAGED_SILENTLY = """
def peaks(log_trigger, **options):
    trainer = make(3, trigger=log_trigger)
    trainer.extend(GPUReport(), **options)
    trainer.run(allocate)
    return logged(trainer)
assert peaks((5, "iteration")) == [5000, 10000]
assert peaks((3, "epoch")) == [12000]
triggers = sys.modules[PACKAGE].training.triggers
assert peaks(triggers.ManualScheduleTrigger([2, 11], "iteration")) == [2000, 11000]
assert peaks((6, "iteration"), trigger=(6, "iteration")) == [6000, 12000]
with pytest.warns(RuntimeWarning, match="mean of several peaks"):
    assert peaks((1, "epoch"), trigger=(1, "iteration")) == [2500, 6500, 10500]
fires = iter([False, False, False, True] * 3)
with pytest.warns(RuntimeWarning, match="cannot predict"):
    assert peaks(lambda trainer: next(fires)) == [4000, 8000, 12000]

trainer, seen = trainers.BY_PACKAGE[PACKAGE](OUT, 2), []  # It has no LogReport.
trainer.extend(GPUReport())
trainer.extend(lambda t: seen.append(t.observation.get("gpu/pool_peak")), name="reader")
trainer.run(allocate)
assert seen == [None, None, None, 4000, None, None, None, 8000], seen
"""

RESUMED_TRAINING_STAYS_IN_STEP = """
def prepared(epochs):
    trainer = make(epochs, trigger=(5, "iteration"))
    trainer.extend(GPUReport())
    trainer.extend(trainer.extensions.snapshot(filename="saved"), trigger=(7, "iteration"))
    return trainer
prepared(2).run(allocate)
resumed = prepared(4)
resumed.load(OUT + "/saved")
resumed.run(allocate)
assert logged(resumed, "iteration") == [5, 10, 15]
assert logged(resumed) == [5000, 10000, 15000]
"""


@pytest.mark.parametrize("package", trainers.BY_PACKAGE)
def test_report_works_in_the_real_trainer(package, tmp_path):
    """One child runs every scenario, because importing PyTorch takes seconds."""
    trainers.need(package)
    code = f"PACKAGE = {package!r}" + IN_A_TRAINER
    for number, scenario in enumerate(
        [
            LOG_AND_PRINT_SHOW_THE_FIGURES,
            PEAKS_ARE_NEVER_AVERAGED_SILENTLY,
            RESUMED_TRAINING_STAYS_IN_STEP,
        ]
    ):
        code += f"OUT = {str(tmp_path / str(number))!r}" + scenario
    children.run(code)


SMALL = "--cpu --points 512 --width 32"


@pytest.mark.parametrize(
    ("script", "final_size"),
    [
        ({UTILIZATION: 30}, 128),
        ({UTILIZATION: 95}, 32),
        ({UTILIZATION: 30, MEMORY: 60 * 2**30}, 32),
        ({"0.nvmlDeviceGetUtilizationRates.status": NOT_SUPPORTED}, 32),
    ],
    ids=["idle", "busy", "full", "unknown"],
)
def test_tuning_example_grows_the_batch_only_for_an_idle_gpu_with_room(
    scripted, tmp_path, script, final_size
):
    trainers.need("chainer")
    children.run(
        f"""
        import itertools
        from support import trainers
        time.monotonic = itertools.count(step=0.2).__next__  # A verdict every few iterations.
        arguments = "{SMALL} --epochs 6 --largest 128"
        log = trainers.run_example("tune_batch_size.py", {str(tmp_path)!r}, arguments)
        assert log[-1]["batch_size"] == {final_size}, log
        assert log[-1]["iteration"] - log[-2]["iteration"] == 512 // {final_size}, log
        assert log[-1]["main/loss"] < log[0]["main/loss"], log
        """,
        **scripted(script),
    )


def test_nvml_example_logs_what_cupy_cuda_nvml_answers(scripted, tmp_path):
    trainers.need("chainer")
    children.run(
        f"""
        from support import cupy_stand_in, trainers
        sys.modules.update(cupy_stand_in.modules())
        arguments = "{SMALL} --gpu 1 --epochs 2 --batch-size 64"
        row = trainers.run_example("chainer_nvml.py", {str(tmp_path)!r}, arguments)[-1]
        assert row["nvml/utilization"] == row["gpu/utilization"] == 44, row
        assert row["nvml/celsius"] == 71, row
        """,
        **scripted({"1.nvmlDeviceGetUtilizationRates.gpu": 44, "1.nvmlDeviceGetTemperature": 71}),
    )
