"""What the adapters share, driven by a plain loop. test_trainers.py has the real trainers."""

import pickle
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import adapted, children, jobs, pages
from support.simulation import NOT_SUPPORTED

from pynvmlx._integrations.adapter import TrainerAdapter
from pynvmlx._integrations.usage import UsageLog

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("sim")]

CPU = SimpleNamespace(type="cpu")
LOOP = """
        from pynvmlx._integrations.adapter import TrainerAdapter
        from support.gpu import Gpu
        gpu, adapter = Gpu(), TrainerAdapter(skip=2, steps=4, device=0)
        adapter._begin(None, "out", 0)
        def train(steps):
            for step in range(steps):
                adapter._training.begin_batch(step)
                gpu.spin()
"""


@pytest.fixture
def train(gpu, tmp_path, monkeypatch):
    """Step n launches n kernels. It returns the row that is logged after each step."""
    monkeypatch.chdir(tmp_path)

    def run(length, *, rank=0, output="out", during=lambda adapter: None, **options):
        adapter, rows = TrainerAdapter(**{"device": 0} | options), []
        adapter._begin(CPU, output, rank)
        for step in range(length):
            adapter._training.begin_batch(step)
            for _ in range(step + 1):
                gpu.spin()
            during(adapter)
            rows.append(adapter._training.figures())
        adapter._end()
        assert not adapted.is_tracing()
        assert "pynvmlx-usage" not in [thread.name for thread in threading.enumerate()]
        return rows

    return run


def files():
    return sorted(str(path) for path in Path().rglob("*.*"))


def test_defaults_skip_the_warm_up_and_leave_a_report_a_page_and_a_recording(train, capsys):
    train(18)
    folder = Path("out/pynvmlx/step-6")
    assert adapted.launches_by_step(folder) == list(range(6, 16))
    assert pages.data_of((folder / "rank-0.html").read_bytes())["title"] == "Steps 6 to 15"
    assert "gpu.spin()" in jobs.load(folder).summary("line")["source"]
    said = capsys.readouterr().err
    assert "steady steps" in said
    assert "Findings" in said
    assert said.endswith(f"pynvmlx report {folder.absolute()}\n")


@pytest.mark.parametrize(("skip", "launches"), [(0, [1, 2, 3, 4, 5, 6]), (2, [3, 4, 5, 6])])
def test_training_that_ends_early_keeps_the_steps_so_far(train, skip, launches):
    train(6, skip=skip, folder="mine")
    assert adapted.launches_by_step(f"mine/step-{skip + 1}") == launches


def test_training_that_ends_in_the_warm_up_says_so(train, capsys):
    train(5)
    assert "ended after 5 steps, so none was traced" in capsys.readouterr().err
    assert files() == []


def test_other_ranks_write_their_own_recording_and_nothing_else(train, capsys):
    assert train(9, rank=3, output="s3://bucket/logs") == [{}] * 9
    assert files() == ["pynvmlx/step-6/rank-3.pnx"]
    assert capsys.readouterr().err == ""


def test_figures_have_the_keys_of_gpureport_without_those_that_are_missing(train, sim):
    sim.set(adapted.BUSY)
    assert train(2, steps=0)[-1] == adapted.FIGURES
    sim.set({f"{n}.nvmlDeviceGetPowerUsage.status": NOT_SUPPORTED for n in (0, 1)})
    row = train(2, steps=0, device="all")[-1]
    assert set(row) == {f"gpu{n}/{key}" for n in (0, 1) for key in ("utilization", "memory_peak")}
    assert files() == []


def test_trainer_on_the_cpu_is_told_once_and_left_alone(train, capsys):
    assert train(9, device=None) == [{}] * 9
    assert capsys.readouterr().err.count("there is no GPU to profile") == 1
    assert files() == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trace_options": {"stack": True}}, "unexpected keyword argument 'stack'"),
        ({"output": "/dev/null"}, "Not a directory"),
    ],
)
def test_trace_that_fails_leaves_the_training_and_the_log_running(train, capsys, options, cause):
    assert all(train(18, **options))
    said = capsys.readouterr().err
    assert said.count(cause) == 1
    assert ("Findings" in said) == ("output" in options)


def test_tracer_that_cannot_start_does_too(train, capsys, sim):
    multiple_subscribers = 39
    sim.set({"cuptiSubscribe.status": multiple_subscribers})
    assert all(train(9))
    assert capsys.readouterr().err.count("ProfilerBusyError") == 1


def test_log_that_fails_is_dropped_and_the_trace_goes_on(train, capsys, monkeypatch):
    monkeypatch.setattr(UsageLog, "take", lambda self: 1 / 0)
    assert train(9) == [{}] * 9
    assert capsys.readouterr().err.count("no longer logged. ZeroDivisionError") == 1
    assert adapted.launches_by_step("out/pynvmlx/step-6") == [6, 7, 8, 9]


def test_adapter_can_be_pickled_while_it_traces(train):
    copies = []
    train(9, during=lambda adapter: copies.append(pickle.loads(pickle.dumps(adapter))))
    copies[-1]._end()
    assert adapted.launches_by_step("out/pynvmlx/step-6") == [6, 7, 8, 9]


def test_exception_that_the_adapter_is_not_told_of_leaves_the_page_at_exit(tmp_path):
    child = children.run(LOOP + "        train(5); 1 / 0", cwd=tmp_path, status=1)
    assert child.stderr.count("Traceback") == 1
    assert adapted.launches_by_step(tmp_path / "out/pynvmlx/step-3") == [1, 1, 1]
    assert (tmp_path / "out/pynvmlx/step-3/rank-0.html").exists()


def test_forked_child_that_exits_writes_nothing(tmp_path):
    code = """
        train(5)
        if os.fork():
            assert os.wait()[1] == 0
            os._exit(0)
        """
    children.run(LOOP + code, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_record_finds_every_step_and_nothing_is_traced_twice(tmp_path):
    job = jobs.run(jobs.record(LOOP + "        train(9); adapter._end()", "-q"), tmp_path)
    assert "`pynvmlx record` has the steps" in job.stderr
    assert jobs.load(tmp_path / "run").summary("range")[["name", "count"]].tolist() == [("step", 9)]
    assert not (tmp_path / "out").exists()


def test_install_with_no_compiled_code_trains_on(tmp_path):
    code = """
        from pynvmlx.lightning import GPUProfiler
        profiler = GPUProfiler(device=0)
        profiler._begin(None, None, 0)
        profiler._training.begin_batch(0)
        profiler.describe()
        """
    child = children.run(code, cwd=children.stripped(tmp_path))
    assert "Nothing is profiled. NotCompiledError" in child.stderr


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"skip": -1}, ValueError),
        ({"steps": 2.5}, TypeError),
        ({"trace_options": "api"}, TypeError),
    ],
)
def test_wrong_argument_is_named_before_training(wrong, error):
    with pytest.raises(error, match=f"{next(iter(wrong))} must be"):
        TrainerAdapter(**wrong)
