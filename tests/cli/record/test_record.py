"""What `pynvmlx record` records."""

import os
import time

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND, SPIN, durations, names
from support.jobs import WARM_UP, count, load, losses, record
from support.stacks import functions
from support.stalls import LONG_NS

import pynvmlx


def test_plain_executable_that_ends_without_waiting(spin, tmp_path):
    before = time.time_ns()
    job = jobs.run(record([*spin, 200]), tmp_path)
    t = load(tmp_path / "run")
    assert names(t) == [SPIN] * 200
    assert durations(t.kernels).min() >= MILLISECOND * 0.99
    assert losses(t) == {}
    (process,) = t.processes
    assert process["command"] == f"{spin[0]} {spin[1]} 200"
    assert (process["host"], process["rank"], process["ended_cleanly"]) == (os.uname()[1], -1, True)
    assert before < process["created_ns"] < process["cuda_ns"] <= process["start_ns"]
    assert process["start_ns"] < t.kernels["launch_ns"][0] < process["end_ns"] < time.time_ns()
    assert set(t.kernels["thread"]) == {process["pid"]}
    assert t.devices[["uuid", "name", "nvml_index"]].tolist() == [
        (gpu.uuid, gpu.name, gpu.nvml_index) for gpu in pynvmlx.devices()
    ]
    assert job.stdout == ""
    assert "It is bound by" in job.stderr
    assert f"Recorded {len(t.kernels)} launches in" in job.stderr
    assert len(job.stderr.splitlines()) <= 15
    assert job.stderr.endswith("pynvmlx report run\n")


def test_recording_has_the_rows_of_a_trace_that_the_program_takes_itself(tmp_path):
    code = """
        gpu = Gpu()
        with pynvmlx.trace(api=True, allocations=True, stacks=True) as t:
            with pynvmlx.annotate('a "name"\\n\\\\ é\\0'):
                memory, stream = gpu.allocate(4096), gpu.stream()
                gpu.upload(memory, bytes(4096))
                gpu.clear(memory, 100)
                graph = gpu.graph(stream)
                for step in range(20_000):
                    gpu.spin(grid=(step % 7 + 1, 2, 3), block=(32, 1, 1), shared=step % 3)
                gpu.replay(graph, stream)
                gpu.free(memory)
        t.save("own.pnx")
        gpu.spin(name="f")
        """
    jobs.run(record(code, "--api", "--allocations", "-q"), tmp_path)
    own, t = load(tmp_path / "own.pnx"), load(tmp_path / "run")
    assert (len(own.kernels), len(t.kernels)) == (20_003, WARM_UP + 20_003 + 1)
    assert names(t, "ranges") == ['a "name"\n\\ é\0']
    assert set(t.api["thread"]) == set(t.processes["pid"])
    assert losses(t) == {}
    for table in "kernels", "memcpys", "memsets", "api", "allocations", "ranges":
        theirs, ours = getattr(own, table), getattr(t, table)
        key = "id" if table == "ranges" else "correlation"
        ours = ours[np.isin(ours[key], theirs[key])]
        assert len(theirs) > 0
        for column in theirs.dtype.names:
            if column == "name_id":
                assert list(t.names[ours[column]]) == list(own.names[theirs[column]])
            elif column == "stack_id":
                for our, their in set(zip(ours[column], theirs[column], strict=True)):
                    assert functions(t, our) == functions(own, their)
                    assert our >= 0 or table in ("api", "allocations")
            else:
                assert np.array_equal(ours[column], theirs[column]), (table, column)


def test_trace_that_begins_before_cuda_leaves_the_recording_its_graph_nodes(tmp_path):
    code = """
        with pynvmlx.trace(graphs="whole") as t:
            gpu = Gpu()
            stream = gpu.stream()
            gpu.replay(gpu.graph(stream, kernels=5), stream)
        assert len(t.kernels) == 3 + 1
        """
    jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), losses(t)) == (5, {})
    assert t.processes["cuda_ns"][0] > t.processes["start_ns"][0]


def test_ranges_that_are_open_when_cuda_starts_own_its_work(tmp_path):
    code = """
        with pynvmlx.annotate("main"):
            with pynvmlx.annotate("loading"):
                if os.fork() == 0:
                    with pynvmlx.annotate("child"):
                        Gpu()
                    sys.exit()
                os.wait()
            Gpu().spin()
        """
    jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    assert sorted(t.summary("range")[["name", "launches"]].tolist()) == [
        ("child", WARM_UP),
        ("main", WARM_UP + 1),
    ]
    assert np.array_equal(t.ranges["thread"], t.processes["pid"][t.ranges["process"]])


def test_whole_graphs(tmp_path):
    code = """
        gpu = Gpu()
        stream = gpu.stream()
        graph = gpu.graph(stream, kernels=5)
        for _ in range(7):
            gpu.replay(graph, stream)
        gpu.synchronize()
        """
    jobs.run(record(code, "--graphs", "whole"), tmp_path)
    t = load(tmp_path / "run")
    assert [name[:10] for name in names(t)[WARM_UP:]] == ["CUDA graph"] * 7


def test_samples_come_at_10_hz_or_as_asked(tmp_path):
    code = "Gpu(); sys.stdin.read()"
    flags = [[], ["--hz", "100", "--metrics", "memory.used,energy"], ["--hz", "0"]]
    running = [jobs.start(record(code, *f, "-o", f"r{n}"), tmp_path) for n, f in enumerate(flags)]
    for folder in "r0", "r1":
        jobs.wait_for(tmp_path / folder, lambda t: (t.samples["device"] == 0).sum() > 12)
    for job in running:
        children.finish(job)
    usual, chosen, none = (load(tmp_path / f"r{n}") for n in range(3))
    defaults = pynvmlx.sample(duration=0.001).dtype.descr
    assert usual.samples.dtype.descr == [
        *defaults,
        ("energy", "<f8"),
        ("clocks_event_reasons_active", "<f8"),
    ]
    assert "throttling" not in usual.findings().unchecked
    assert chosen.samples.dtype.names == ("time_ns", "device", "memory_used", "energy")
    for t, period_ns in (usual, 100 * MILLISECOND), (chosen, 10 * MILLISECOND):
        # A loaded machine misses ticks. Each GPU also has a row at either end.
        gpus = [t.samples["time_ns"][t.samples["device"] == n] for n in set(t.samples["device"])]
        periods = sum(np.ptp(times) // period_ns for times in gpus)
        assert len(t.samples) + t.losses["samples_missed"] >= periods
        (process,) = t.processes
        assert max(map(len, gpus)) <= (process["end_ns"] - process["start_ns"]) / period_ns + 2
        assert np.isfinite(t.samples["memory_used"]).all()
    assert len(none.samples) == 0


def test_children_are_followed_and_forks_add_nothing(spin, tmp_path):
    code = f"""
        import subprocess
        if os.fork() == 0:  # Before CUDA, so it can use CUDA itself.
            Gpu().spin()
            sys.exit()
        os.wait()
        gpu = Gpu()
        for _ in range(10):
            gpu.spin()
        for ending in sys.exit, lambda: os._exit(0), lambda: os.execlp("true", "true"):
            if os.fork() == 0:
                with pynvmlx.annotate("in a fork"):
                    ending()
            assert os.wait()[1] == 0
        subprocess.run({[*map(str, spin), "20"]}, check=True)
        gpu.spin()
        """
    jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    assert sorted(np.bincount(t.kernels["process"])) == [WARM_UP + 1, WARM_UP + 11, 20]
    assert (len(t.ranges), losses(t)) == (0, {})


@pytest.mark.exclusive
def test_delay_and_duration_pick_a_part_of_the_job(tmp_path):
    """The job goes on until it sees that the recording is closed."""
    code = """
        import warnings
        warnings.simplefilter("ignore")
        gpu = Gpu()
        def process():
            return pynvmlx.load("run").processes
        while not (len(process()) and process()["ended_cleanly"].all()):
            gpu.spin(name="f")
            gpu.synchronize()
            time.sleep(0.005)
        gpu.spin()
        """
    before = time.time_ns()
    jobs.run(record(code, "--delay", "3", "--duration", "3"), tmp_path)
    t = load(tmp_path / "run")
    assert names(t)[-1] == "f"
    assert t.kernels["launch_ns"].min() > before + 3000 * MILLISECOND
    assert np.ptp(t.kernels["launch_ns"]) < 3000 * MILLISECOND + LONG_NS
    assert losses(t) == {}


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("version", "flags", "expected"),
    [(130001, [], "False 0"), (130001, ["--detach"], "False 1"), (26, [], "True 0")],
)
def test_after_the_duration_cupti_is_let_go_only_as_far_as_is_safe(
    version, flags, expected, scripted, tmp_path
):
    code = """
        import warnings
        from support.simulation import Simulation
        warnings.simplefilter("ignore")
        gpu, sim = Gpu(), Simulation()
        while not pynvmlx.load("run").processes["ended_cleanly"].any():
            time.sleep(0.25)
        say(bool(sim.enabled_kinds()), sim.calls("cuptiFinalize"))
        with pynvmlx.trace() as t:
            gpu.spin()
        assert len(t.kernels) == 1
        """
    words = record(code, "--duration", "6", *flags)  # CUDA must have started by then.
    assert (
        jobs.run(words, tmp_path, **scripted({"cuptiGetVersion": version})).stdout.strip()
        == expected
    )


def test_job_that_ends_before_the_delay_is_not_held_up(spin, tmp_path):
    job = jobs.run(record([*spin, 5], "--delay", "inf"), tmp_path)
    t = load(tmp_path / "run")
    assert (len(t.kernels), len(t.processes), losses(t)) == (0, 1, {})
    assert "--delay" in job.stderr


def test_job_that_starts_cuda_after_the_duration_is_told_so(spin, tmp_path):
    job = jobs.run(record([*spin, 5], "--duration", "1e-6", "-q"), tmp_path)
    assert "only after --delay and --duration had passed" in job.stderr
    assert len(load(tmp_path / "run").kernels) == 0


def test_program_that_never_touches_a_gpu(tmp_path):
    job = jobs.run(record(["true"]), tmp_path)
    assert "never touched a GPU" in job.stderr
    t = pynvmlx.load(tmp_path / "run")
    assert (len(t.processes), len(t.kernels), len(t.summary())) == (0, 0, 0)


def test_recording_keeps_no_secrets(spin, tmp_path):
    variables = {"API_TOKEN": "hunter2", "SLURM_JOB_ID": "4711"}
    jobs.run(record([*spin, 1, "--password=hunter2"], "--no-command-line"), tmp_path, **variables)
    bodies = jobs.bodies(tmp_path / "run")
    assert b"4711" in bodies
    assert b"hunter2" not in bodies
    assert load(tmp_path / "run").processes["command"].tolist() == [None]


@pytest.mark.simulated
def test_without_zlib_the_job_runs_and_is_told_why_it_is_not_recorded(spin, tmp_path):
    children.compile_c("int nothing;", tmp_path / "libz.so.1")
    job = jobs.run(record(["env", f"LD_LIBRARY_PATH={tmp_path}", *spin, 50]), tmp_path)
    assert "this process is not recorded: Recording needs zlib" in job.stderr


_NVTX = """
#include <nvtx3/nvToolsExt.h>
void push(const char* name) { nvtxRangePushA(name); }
void pop(void) { nvtxRangePop(); }
"""


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("flags", "expected"), [([], {"layer": 1, "main": WARM_UP + 1}), (["--no-nvtx"], {})]
)
def test_nvtx_ranges_of_a_library_that_made_one_before_cuda(flags, expected, tmp_path):
    library = children.compile_with_nvidia_headers(_NVTX, tmp_path / "nvtx.so")
    code = f"""
        import ctypes
        nvtx = ctypes.CDLL({str(library)!r})
        nvtx.push(b"main"), nvtx.push(b"importing"), nvtx.pop()
        gpu = Gpu()
        nvtx.push(b"layer"), gpu.spin(), nvtx.pop(), nvtx.pop()
        gpu.spin()
        """
    jobs.run(record(code, *flags), tmp_path)
    summary = load(tmp_path / "run").summary("range")
    assert dict(summary[["name", "launches"]].tolist()) == expected


@pytest.mark.simulated
def test_cupti_12(spin, scripted, tmp_path):
    jobs.run(record([*spin, 50]), tmp_path, **scripted({"cuptiGetVersion": 22}))
    t = load(tmp_path / "run")
    assert (len(t.kernels), losses(t)) == (50, {})


def test_each_gpus_size_is_recorded_and_traced(gpu, tmp_path):
    jobs.run(record("Gpu()"), tmp_path)
    with pynvmlx.trace() as traced:
        gpu.spin()
    columns = ["sm_count", "compute_major", "compute_minor"]
    expected = tuple(gpu.attribute(number) for number in (16, 75, 76))
    assert load(tmp_path / "run").devices[columns][0].tolist() == expected
    assert traced.devices[columns][0].tolist() == expected
