"""What `pynvmlx record` records, however the job ends."""

import collections
import os
import signal
import time

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND, SPIN, durations, names
from support.jobs import load, losses, record
from support.waiting import wait_until

import pynvmlx

#: A `Gpu` launches each of its kernels once as it starts.
WARM_UP = 3


def count(trace, name=SPIN):
    return names(trace).count(name) - 1


def kill(job):
    """Returns when, by the clock of recordings."""
    killed_ns = time.time_ns()
    os.killpg(job.pid, signal.SIGKILL)
    children.finish(job, status=-signal.SIGKILL)
    return killed_ns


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
    assert "spin" in job.stderr
    assert job.stderr.endswith("pynvmlx report run\n")


def test_recording_has_the_rows_of_a_trace_that_the_program_takes_itself(tmp_path):
    code = """
        gpu = Gpu()
        with pynvmlx.trace(api=True, allocations=True) as t:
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
    code = "Gpu(); time.sleep(1.2)"
    flags = [[], ["--hz", "100", "--metrics", "memory.used,energy"], ["--hz", "0"]]
    running = [jobs.start(record(code, *f, "-o", f"r{n}"), tmp_path) for n, f in enumerate(flags)]
    for job in running:
        children.finish(job)
    usual, chosen, none = (load(tmp_path / f"r{n}").samples for n in range(3))
    assert usual.dtype == pynvmlx.sample(duration=0.001).dtype
    assert chosen.dtype.names == ("time_ns", "device", "memory_used", "energy")
    for rows, period in (usual, 100), (chosen, 10):
        steps = np.diff(rows["time_ns"][rows["device"] == 0])
        assert np.median(steps) == pytest.approx(period * MILLISECOND, rel=0.1)
        assert np.isfinite(rows["memory_used"]).all()
    assert len(none) == 0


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
    assert np.ptp(t.kernels["launch_ns"]) < 3500 * MILLISECOND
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
            time.sleep(0.05)
        say(bool(sim.enabled_kinds()), sim.calls("cuptiFinalize"))
        with pynvmlx.trace() as t:
            gpu.spin()
        assert len(t.kernels) == 1
        """
    words = record(code, "--duration", "3", *flags)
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


@pytest.mark.parametrize("ending", ["os._exit(3)", "os.abort()", "os.kill(os.getpid(), 15)"])
def test_job_that_ends_abruptly_keeps_its_rows_and_its_open_ranges(ending, tmp_path):
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gpu = Gpu()
        with pynvmlx.annotate("epoch"):
            with pynvmlx.annotate("step"):
                for _ in range(50):
                    gpu.spin()
            gpu.synchronize()
            time.sleep(2)
            {ending}
        """
    status = 3 if "_exit" in ending else -signal.SIGABRT if "abort" in ending else -signal.SIGTERM
    job = jobs.run(record(code), tmp_path, status=status)
    assert "cut short" in job.stderr
    with pytest.warns(pynvmlx.LossWarning) as warned:
        t = pynvmlx.load(tmp_path / "run")
    assert any("cut short" in str(warning.message) for warning in warned)
    assert (count(t), losses(t), t.processes["ended_cleanly"][0]) == (50, {"cut_short": 1}, False)
    assert list(zip(names(t, "ranges"), t.ranges["end_ns"] < 0, strict=True)) == [
        ("epoch", True),
        ("step", False),
    ]
    assert t.summary("range")["launches"].tolist() == [50, 50]


def test_kill_loses_at_most_two_seconds(tmp_path):
    code = """
        gpu = Gpu()
        say()
        for number in range(1, 10**6):
            gpu.spin(MILLISECOND, grid=(number, 1, 1), block=(32, 1, 1))
            gpu.synchronize()
        """
    job = jobs.start(record(code), tmp_path)
    job.stdout.readline()
    time.sleep(2.3)
    killed_ns = kill(job)
    t = load(tmp_path / "run")
    assert t.kernels["end_ns"].max() > killed_ns - 2000 * MILLISECOND
    assert t.samples["time_ns"].max() > killed_ns - 2000 * MILLISECOND
    assert t.kernels["grid_x"][WARM_UP:].tolist() == [*range(1, count(t) + 1)]
    assert losses(t) == {"cut_short": 1}


def test_kernel_that_never_ends_holds_nothing_back_and_is_listed(tmp_path):
    code = """
        gpu = Gpu()
        for _ in range(100):
            gpu.spin()
        with pynvmlx.annotate("all_reduce"):
            gpu.spin(30_000 * MILLISECOND, name="nccl")
        gpu.spin(name="f")
        say()
        gpu.synchronize()
        """
    job = jobs.start(record(code), tmp_path)
    job.stdout.readline()
    try:
        wait_until(lambda: len(load(tmp_path / "run").unfinished), seconds=10, pause=0.2)
    finally:
        kill(job)
    t = load(tmp_path / "run")
    assert count(t) == 100
    assert [name[:4] for name in names(t, "unfinished")] == ["nccl", "f"]
    assert t.unfinished["range_id"].tolist() == [t.ranges["id"][0], -1]
    assert losses(t) == {"cut_short": 1, "unfinished": 2}


def test_long_queue_is_written_as_it_runs_and_each_kernel_once(tmp_path):
    """All of it is in one buffer, which CUPTI holds until the last kernel has ended."""
    code = """
        from support.jobs import load
        gpu = Gpu()
        for number in range(100):
            gpu.spin(10 * MILLISECOND, grid=(number + 1, 1, 1))
        gpu.spin(6000 * MILLISECOND, name="f")
        while len(load("run").kernels) < 3 + 100:
            time.sleep(0.1)
        say(time.time_ns())
        gpu.synchronize()
        """
    job = jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    queue = t.kernels[WARM_UP:]
    assert int(job.stdout) < queue["end_ns"][-1]
    assert queue["grid_x"].tolist() == [*range(1, 101), 1]
    assert durations(queue) == pytest.approx([1e7] * 100 + [6e9], rel=0.01)
    assert np.abs(queue["start_ns"][1:] - queue["end_ns"][:-1]).max() < MILLISECOND
    assert (len(t.unfinished), losses(t), t._data.notes) == (0, {}, [])


@pytest.mark.simulated
def test_cupti_that_changes_times_after_they_were_read_early_is_found_out(scripted, tmp_path):
    code = """
        gpu = Gpu()
        for _ in range(50):
            gpu.spin()
        gpu.spin(3000 * MILLISECOND, name="f")
        gpu.synchronize()
        """
    jobs.run(record(code), tmp_path, **scripted({"late_shift_ns": 500}))
    t = load(tmp_path / "run")
    assert len(t.kernels) == WARM_UP + 51
    assert "it changed their times afterwards" in t._data.notes[0]


@pytest.mark.simulated
def test_exit_in_a_signal_handler_that_interrupts_a_launch_is_not_held_up(spin, scripted, tmp_path):
    """The thread keeps a lock of CUPTI's for good, so no flush can end."""
    machine = scripted({"record.delay_us": 100_000_000})
    job = jobs.start(record([*spin, 1], "-q", "--timeout", "1000"), tmp_path, **machine)
    wait_until(lambda: any(tmp_path.glob("run/*-????????????????.pnx")))
    time.sleep(0.5)
    job.terminate()
    children.finish(job, status=3, timeout=60)
    assert losses(load(tmp_path / "run"))["cut_short"] == 1


def test_names_that_never_repeat_do_not_fill_the_budget(tmp_path):
    code = """
        gpu = Gpu()
        for number in range(1500):
            with pynvmlx.annotate(f"{number:32000}"):
                gpu.spin()
            time.sleep(0.002)
        """
    jobs.run(record(code, "-q", "--max-bytes", "64e6"), tmp_path)  # Ranges' names get half.
    t = load(tmp_path / "run")
    assert ([int(name) for name in names(t, "ranges")], count(t)) == ([*range(1500)], 1500)
    assert losses(t) == {}


def test_exit_waits_for_work_only_until_the_timeout(tmp_path):
    code = "gpu = Gpu(); gpu.spin(); gpu.spin(5000 * MILLISECOND, name='f')"
    jobs.run(record(code, "--timeout", "0.2"), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), names(t, "unfinished"), losses(t)) == (1, ["f"], {"unfinished": 1})


_FILL_THE_DISK = """
    import glob, resource
    gpu = Gpu()
    time.sleep(1.5)
    (size,) = [os.path.getsize(f) for f in glob.glob("run/*.pnx") if "launcher" not in f]
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 1000, resource.RLIM_INFINITY))
    for _ in range(5000):
        gpu.spin()
    time.sleep(2.5)
    """


def test_full_disk_gives_one_warning_and_the_job_goes_on(tmp_path):
    job = jobs.run(record(_FILL_THE_DISK + "say('done')", "-q"), tmp_path)
    assert job.stdout == "done\n"
    assert job.stderr.count("cannot write") == len(job.stderr.splitlines()) == 1
    t = load(tmp_path / "run")
    assert WARM_UP <= len(t.kernels) < 5000
    assert losses(t)["cut_short"] == 1


def test_disk_that_gets_room_again_loses_nothing(tmp_path):
    freed = "resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)"
    job = jobs.run(record(_FILL_THE_DISK + freed, "-q"), tmp_path)
    t = load(tmp_path / "run")
    assert "cannot write" in job.stderr
    assert (count(t), losses(t)) == (5000, {})


_STALLING_WRITE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
ssize_t write(int file, const void* data, size_t size) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  while (!strcmp(thread, "pynvmlx-write") && access("stalled", F_OK) == 0) usleep(10000);
  return ((ssize_t(*)(int, const void*, size_t))dlsym(RTLD_NEXT, "write"))(file, data, size);
}
"""


def test_stalled_file_system_holds_no_launch_up_and_what_is_dropped_is_counted(tmp_path):
    preload = children.compile_c(_STALLING_WRITE, tmp_path / "stall.so", "-ldl")
    (tmp_path / "stalled").touch()
    code = """
        gpu = Gpu()
        for _ in range(200):
            for _ in range(25):
                gpu.spin()
            time.sleep(0.025)
        os.remove("stalled")
        """
    jobs.run(record(code, "--max-bytes", "4096", "--hz", "0"), tmp_path, LD_PRELOAD=preload)
    t = load(tmp_path / "run")
    assert t.losses["unwritten"] > 0
    assert len(t.kernels) + sum(t.losses.values()) == WARM_UP + 5000


def test_program_that_closes_our_files_and_reuses_their_numbers(tmp_path):
    code = """
        gpu = Gpu()
        time.sleep(0.7)
        mine = os.open("mine", os.O_WRONLY | os.O_CREAT)
        for number in map(int, os.listdir("/proc/self/fd")):
            link = f"/proc/self/fd/{number}"
            if os.path.exists(link) and os.readlink(link).endswith(".pnx"):
                os.dup2(mine, number)
                say("replaced")
        gpu.spin()
        """
    assert jobs.run(record(code), tmp_path).stdout == "replaced\n"
    t = load(tmp_path / "run")
    assert (count(t), losses(t)) == (1, {})
    assert (tmp_path / "mine").read_bytes() == b""


def test_recording_keeps_no_secrets(spin, tmp_path):
    variables = {"API_TOKEN": "hunter2", "SLURM_JOB_ID": "4711"}
    jobs.run(record([*spin, 1, "--password=hunter2"], "--no-command-line"), tmp_path, **variables)
    bodies = jobs.bodies(tmp_path / "run")
    assert b"4711" in bodies
    assert b"hunter2" not in bodies
    assert load(tmp_path / "run").processes["command"].tolist() == [None]


@pytest.mark.simulated
def test_without_zlib_the_chunks_are_stored_as_they_are(spin, tmp_path):
    children.compile_c("int nothing;", tmp_path / "libz.so.1")
    jobs.run(record(["env", f"LD_LIBRARY_PATH={tmp_path}", *spin, 50]), tmp_path)
    assert len(load(tmp_path / "run").kernels) == 50
    assert any(b'{"columns":' in path.read_bytes() for path in (tmp_path / "run").iterdir())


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
def test_process_in_which_cupti_is_taken_runs_on_and_is_counted(spin, scripted, tmp_path):
    job = jobs.run(record([*spin, 5], "-q"), tmp_path, **scripted({"cuptiSubscribe.status": 39}))
    assert "Another profiler holds CUPTI" in job.stderr
    t = load(tmp_path / "run")
    assert (len(t.kernels), losses(t)) == (0, {"untraced": 1})
    assert "Another profiler holds CUPTI" in t._data.notes[0]


@pytest.mark.simulated
def test_without_nvml_the_kernels_are_recorded_and_the_lack_of_samples_is_told(spin, tmp_path):
    job = jobs.run(record([*spin, 300], "-q"), tmp_path, PYNVMLX_NVML_LIBRARY="/no/such.so")
    t = load(tmp_path / "run")
    assert (len(t.kernels), len(t.samples), t.devices["nvml_index"][0]) == (300, 0, -1)
    assert collections.Counter(job.stderr.split())["sampled."] == 1


@pytest.mark.simulated
def test_cupti_12(spin, scripted, tmp_path):
    jobs.run(record([*spin, 50]), tmp_path, **scripted({"cuptiGetVersion": 22}))
    t = load(tmp_path / "run")
    assert (len(t.kernels), losses(t)) == (50, {})
