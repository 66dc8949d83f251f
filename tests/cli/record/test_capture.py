"""`record --standby`, and `pynvmlx capture`."""

import json
import os
import signal
import time

import numpy as np
import pytest
from support import children, jobs, live
from support.gpu import names
from support.jobs import load, losses, record
from support.waiting import wait_until

_BUSY = {"0.nvmlDeviceGetUtilizationRates.gpu": 100}


def test_standby_writes_samples_and_stacks_but_no_kernels(tmp_path):
    job = live.start(tmp_path, "--standby")
    t = live.finish(job, tmp_path)
    assert len(t.samples) > 0
    assert (len(t.kernels), losses(t)) == (0, {})
    assert (t.intervals["start_ns"] == t.intervals["end_ns"]).all()
    assert np.isnan(t.summary("device")["busy_percent"]).all()
    report = live.command(tmp_path, "report", "run").stdout
    assert "`pynvmlx capture` traces some" in report
    assert "idle" not in report


def test_captures_hold_every_kernel_and_can_be_listed_chosen_and_compared(tmp_path):
    job = live.start(tmp_path, "--standby")
    first = live.capture(tmp_path)
    live.tell(job, "backward_ns = 5 * MILLISECOND")
    assert live.capture(tmp_path, "-q").stdout == "2\n"
    t = live.finish(job, tmp_path)
    assert "steady steps" in first.stdout
    assert live.FORWARD in first.stdout
    assert first.stderr.endswith("pynvmlx report run --capture 1\n")
    assert (t.intervals["capture"].tolist(), losses(t)) == ([1, 2], {})
    assert not (tmp_path / "run/capture-request").exists()
    live.check_that_intervals_are_whole(t, tmp_path)

    listed = t.summary("interval")
    assert listed["top_line"].tolist() == [live.FORWARD, live.BACKWARD]
    assert listed["count"].tolist() == [
        len(load(tmp_path / "run", capture=n).kernels) for n in (1, 2)
    ]
    assert t.summary("device")["covered_ns"].max() == listed["wall_ns"].sum()
    words = "diff", "run", "run", "--capture", 1, "--capture", 2, "--by", "kernel", "--json"
    changes = json.loads(live.command(tmp_path, *words).stdout)["kernels"]
    assert max(changes, key=lambda row: row["change_percent"])["name"] == "f"
    refusal = live.command(tmp_path, "report", "run", "--capture", 3, status=1).stderr
    assert refusal == "pynvmlx: The recording has no capture 3. Its captures are 1-2.\n"


def test_some_ranks_are_asked_and_one_that_does_not_answer_is_named(tmp_path):
    flags = "--standby", "--run-id", "one"
    ranks = [live.start(tmp_path, *flags, RANK=rank, WORLD_SIZE=2) for rank in range(2)]
    live.capture(tmp_path, "--ranks", 1, "-q")
    absent = live.capture(tmp_path, "--ranks", "1-3", status=1).stderr
    os.kill(ranks[1].own_pid, signal.SIGSTOP)
    silent = live.capture(tmp_path, "--timeout", 3, "-q").stderr
    os.kill(ranks[1].own_pid, signal.SIGCONT)
    children.finish(ranks[0])
    t = live.finish(ranks[1], tmp_path)
    assert "not running in the job: 2-3. Its running ranks are 0-1." in absent
    assert silent.startswith("pynvmlx: Rank 1 did not answer")
    assert t.processes["rank"].tolist() == [0, 1]
    assert t.intervals[["process", "capture"]].tolist() == [(0, 2), (1, 1)]
    live.check_that_intervals_are_whole(t, tmp_path)


def test_second_capture_is_refused_and_an_interrupted_one_ends_early(tmp_path):
    job = live.start(tmp_path, "--standby")
    long = jobs.start([*jobs.PYNVMLX, "capture", "run", "--duration", "1h"], tmp_path)
    jobs.wait_for(tmp_path / "run", lambda t: len(t.kernels) > 0)
    assert "Another capture of run is under way" in live.capture(tmp_path, status=1).stderr
    long.terminate()
    children.finish(long, status=128 + signal.SIGTERM)
    assert live.capture(tmp_path, "-q").stdout == "2\n"
    live.check_that_intervals_are_whole(live.finish(job, tmp_path), tmp_path)


def test_requests_that_do_not_count_leave_a_note_and_the_job_goes_on(tmp_path):
    job, path = live.start(tmp_path, "--standby"), tmp_path / "run/capture-request"
    sound = f"capture:1,duration_ns:1000,expires_ns:{time.time_ns() + 10**11},ranks:\n"
    for text, mode, why in [
        (sound, 0o666, "only the job's user can write"),
        ("capture:1,duration_ns:1000,expires_ns:5,ranks:\n", 0o644, "is stale"),
        ("capture:1,duration_ns:$(reboot)\0\n", 0o644, "is malformed"),
    ]:
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").chmod(mode)
        os.utime(tmp_path / "new", (0, 0))
        (tmp_path / "new").rename(path)
        assert why in job.stderr.readline()
    assert live.capture(tmp_path, "-q").stdout == "1\n"
    t = live.finish(job, tmp_path)
    assert (len(t.intervals), sum("was ignored" in note for note in t._data.notes)) == (1, 3)


def test_capture_says_why_it_cannot_be_taken(tmp_path):
    def refusal():
        (line,) = live.capture(tmp_path, status=1).stderr.splitlines()
        return line

    assert "run is not a folder" in refusal()
    (tmp_path / "run").mkdir()
    assert "run holds no recording" in refusal()
    job = live.start(tmp_path)
    assert "was not started with `record --standby`" in refusal()
    children.finish(job)
    assert "The job has ended" in refusal()


def test_capture_of_a_hung_gpu_says_so_and_the_job_still_ends_promptly(tmp_path):
    job = live.start(tmp_path, "--standby")
    long = jobs.start([*jobs.PYNVMLX, "capture", "run", "--duration", 3, "--timeout", 1], tmp_path)
    jobs.wait_for(tmp_path / "run", lambda t: len(t.kernels) > 0)
    live.tell(job, "backward_ns = 100_000 * MILLISECOND")
    assert "did not finish: work on the GPU may hang" in children.finish(long).stderr
    assert 'gpu.call("cuStreamSynchronize"' in live.command(tmp_path, "top", "run").stdout
    os.kill(job.own_pid, signal.SIGTERM)
    job.wait(50)
    t = load(tmp_path / "run")
    assert (job.returncode, names(t, "unfinished")) == (-signal.SIGTERM, ["f"])


@pytest.mark.simulated
def test_capture_of_a_gpu_that_already_hangs_says_so(tmp_path):
    job = live.start(tmp_path, "--standby")
    live.tell(job, "backward_ns = 100_000 * MILLISECOND; print(flush=True)")
    job.stdout.readline()
    wait_until(lambda: "cuStreamSynchronize" in live.command(tmp_path, "top", "run").stdout)
    assert "earlier work, which may hang" in " ".join(live.capture(tmp_path).stdout.split())


@pytest.mark.simulated
@pytest.mark.parametrize(
    "flags", [["--standby"], ["--delay", "6"], ["--standby", "--delay", "6", "--duration", "3600"]]
)
def test_wait_for_work_from_before_tracing_is_not_taken_for_an_idle_gpu(flags, scripted, tmp_path):
    """Another kernel never ends, and tracing must begin beside it. CUDA must start in 6 s."""
    code = """
        import select
        gpu = Gpu()
        gpu.spin(100_000_000_000, stream=gpu.stream())
        print(flush=True)
        while not select.select([0], [], [], 0)[0]:
            gpu.spin(900_000_000)
            gpu.call("cuStreamSynchronize", None)
        """
    job = jobs.start(jobs.record(code, "-q", *flags), tmp_path, **scripted(_BUSY))
    job.stdout.readline()
    if "--delay" not in flags:
        jobs.wait_for(tmp_path / "run", lambda t: len(t.stack_samples) > 0)
        live.command(tmp_path, "capture", "run", "--duration", 2)
    jobs.wait_for(tmp_path / "run", lambda t: len(t.kernels) > 0)
    t = live.finish(job, tmp_path)
    seen = t.intervals if "--standby" in flags else t.processes
    assert t.kernels["launch_ns"].min() <= seen["start_ns"].item() <= t.kernels["start_ns"].min()


@pytest.mark.exclusive
@pytest.mark.parametrize(
    "flags", [["--standby"], pytest.param(["--delay", "6"], marks=pytest.mark.simulated)]
)
def test_idle_time_before_the_first_work_counts(flags, tmp_path):
    code = "gpu = Gpu(); print(flush=True); input(); gpu.spin(); input()"
    job = jobs.start(jobs.record(code, "-q", *flags), tmp_path)
    job.stdout.readline()
    jobs.wait_for(tmp_path / "run", lambda t: len(t.samples) > 0)
    if "--standby" in flags:
        jobs.start([*jobs.PYNVMLX, "capture", "run", "--duration", "1h"], tmp_path)
        jobs.wait_for(tmp_path / "run", lambda t: 1 in t.intervals["capture"])
    later_ns = time.time_ns() + 2 * 10**9
    jobs.wait_for(tmp_path / "run", lambda t: t.samples["time_ns"].max() > later_ns)
    live.tell(job, "\n")
    t = live.finish(job, tmp_path)
    seen = t.intervals if "--standby" in flags else t.processes
    assert seen["start_ns"].item() < later_ns < t.kernels["start_ns"].item()


@pytest.mark.simulated
def test_delayed_recording_starts_with_a_kernel_that_never_ends(scripted, tmp_path):
    code = """
        gpu = Gpu()
        input()
        gpu.spin(100_000_000_000, stream=gpu.stream())
        time.sleep(0.2)
        gpu.spin()
        """
    job = jobs.start(
        jobs.record(code, "-q", "--delay", 2, "--timeout", 0.2), tmp_path, **scripted(_BUSY)
    )
    jobs.wait_for(tmp_path / "run", lambda t: len(t.stack_samples) > 0)
    live.tell(job, "")
    t = live.finish(job, tmp_path)
    assert t.processes["start_ns"].tolist() == t.unfinished["launch_ns"].tolist()


def test_graph_has_its_origins_only_if_the_start_was_traced(tmp_path):
    def replayed(folder, *flags):
        folder.mkdir()
        job = live.start(folder, "--standby", *flags)
        live.tell(job, "s = gpu.stream(); g = gpu.graph(s); print(flush=True)")
        job.stdout.readline()
        live.tell(job, "backward = lambda: gpu.replay(g, s)")
        if flags:
            wait_until(lambda: load(folder / "run").intervals["cost_ns"][0] >= 0, pause=0.2)
        live.capture(folder, "-q")
        children.finish(job)
        t = load(folder / "run", capture=1)
        assert (t.kernels["graph"] >= 0).any()
        return "Gpu.graph" in t.summary("function")["name"], " ".join(t._data.notes)

    has_origins, notes = replayed(tmp_path / "late")
    assert not has_origins
    assert "--duration" in notes
    assert replayed(tmp_path / "early", "--duration", 6)[0]


def test_capture_range_records_exactly_what_is_between_the_calls(tmp_path):
    code = """
        gpu = Gpu()
        gpu.call("cuProfilerStop")
        for count in 3, 5:
            gpu.spin(name="f")
            gpu.call("cuProfilerStart")
            gpu.call("cuProfilerStart")
            for _ in range(count):
                gpu.spin(MILLISECOND)
            gpu.call("cuProfilerStop")
            gpu.spin(name="f")
            gpu.synchronize()
        gpu.call("cuProfilerStart")
        gpu.spin()
        """
    jobs.run(record(code, "--capture-range", "cudaProfilerApi"), tmp_path)
    t = load(tmp_path / "run")
    assert (set(names(t)), losses(t)) == ({"spin(long long)"}, {})
    assert t.summary("interval")[["capture", "count"]].tolist() == [(1, 3), (2, 5), (3, 1)]


def test_capture_range_says_so_if_the_job_never_calls_it(tmp_path):
    job = jobs.run(record("Gpu().spin()", "--capture-range", "cudaProfilerApi"), tmp_path)
    assert "did not call cudaProfilerStart" in job.stderr


def test_programs_own_trace_works_in_standby_and_is_not_recorded(tmp_path):
    code = """
        gpu = Gpu()
        for _ in range(2):
            with pynvmlx.trace() as t:
                gpu.spin()
            assert len(t.kernels) == 1
        """
    jobs.run(record(code, "--standby"), tmp_path)
    t = load(tmp_path / "run")
    assert (len(t.kernels), losses(t)) == (0, {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-overhead", "2"], "--continuous, which is not given"),
        (["--continuous", "--max-overhead", "0"], "must be from 0.01 to 50"),
        (["--keep", "1h"], "--keep needs --standby"),
        (["--standby", "--pc-sampling"], "--pc-sampling cannot be used with --standby"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, message, tmp_path):
    assert message in jobs.run(record(["true"], *flags), tmp_path, status=125).stderr


def test_long_kernel_beside_the_loop_does_not_stretch_a_capture(tmp_path):
    job = live.start(tmp_path, "--standby")
    capture = jobs.start([*jobs.PYNVMLX, "capture", "run", "--duration", 3, "-q"], tmp_path)
    live.tell(job, "side = gpu.stream()")
    jobs.wait_for(tmp_path / "run", lambda t: len(t.kernels) > 0)
    live.tell(job, "gpu.spin(4000 * MILLISECOND, name='nccl', stream=side)")
    children.finish(capture)
    t = live.finish(job, tmp_path)
    assert t.intervals["end_ns"][0] < t.kernels["end_ns"].max()
    assert t.summary("device")["communication_percent"][0] <= 100


def test_capture_of_ranks_that_are_far_apart_has_only_their_own_part(tmp_path):
    code = """
        gpu = Gpu()
        for number in range(3):
            time.sleep(0.5 * int(os.environ["RANK"]) * (number == 0))
            gpu.call("cuProfilerStart")
            gpu.spin(shared=number)
            gpu.call("cuProfilerStop")
        """
    words = record(code, "--capture-range", "cudaProfilerApi", "--run-id", "one", "-q")
    for rank in range(2):
        jobs.run(words, tmp_path, RANK=rank, WORLD_SIZE=2)
    t = load(tmp_path / "run", capture=2)
    assert t.kernels[["process", "dynamic_shared"]].tolist() == [(0, 1), (1, 1)]
    assert t.intervals["capture"].tolist() == [2, 2]


def test_rank_whose_first_file_is_lost_does_not_keep_the_others_from_opening(tmp_path):
    for rank in range(2):
        words = record("Gpu()", "--standby", "--run-id", "one", "-q")
        jobs.run(words, tmp_path, RANK=rank, WORLD_SIZE=2)
    next(tmp_path.glob("run/*-????????????????.pnx")).write_bytes(b"")
    t = load(tmp_path / "run")
    assert (len(t.processes), losses(t)) == (1, {"damaged": 1})
