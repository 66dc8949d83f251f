"""What is left of a recording when the job, the GPU or the file system fails."""

import collections
import os
import signal
import time

import numpy as np
import pytest
from support import children, jobs, low_memory
from support.gpu import MILLISECOND, durations, names
from support.jobs import WARM_UP, count, load, losses, record, wait_for
from support.stalls import LONG_NS

import pynvmlx


def kill(job):
    os.killpg(job.pid, signal.SIGKILL)
    children.finish(job, status=-signal.SIGKILL)


def test_job_that_crashes_keeps_its_rows_and_its_open_ranges(tmp_path):
    code = """
        import resource
        from support.jobs import count, wait_for
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gpu = Gpu()
        with pynvmlx.annotate("epoch"):
            with pynvmlx.annotate("step"):
                for _ in range(50):
                    gpu.spin()
            gpu.synchronize()
            wait_for("run", lambda t: (count(t), len(t.ranges)) == (50, 2))
            wait_for("run", lambda t: t.ranges["end_ns"].max() > 0)
            os.abort()
        """
    job = jobs.run(record(code), tmp_path, status=-signal.SIGABRT)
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


def test_killed_job_keeps_what_was_written_while_it_ran(tmp_path):
    """The benchmark record_lag measures how long rows take to reach the disk."""
    code = """
        gpu = Gpu()
        say()
        for number in range(1, 10**6):
            gpu.spin(MILLISECOND, grid=(number, 1, 1), block=(32, 1, 1))
            gpu.synchronize()
        """
    job = jobs.start(record(code), tmp_path)
    job.stdout.readline()
    wait_for(tmp_path / "run", lambda t: count(t) > 0)
    seen_ns = time.time_ns()

    def has_later_rows(t):
        return (t.kernels["end_ns"] > seen_ns).any() and (t.samples["time_ns"] > seen_ns).any()

    wait_for(tmp_path / "run", has_later_rows)
    kill(job)
    t = load(tmp_path / "run")
    assert has_later_rows(t)
    assert t.kernels["grid_x"][WARM_UP:].tolist() == [*range(1, count(t) + 1)]
    assert losses(t) == {"cut_short": 1}


_HANG = """
    gpu = Gpu()
    free = gpu.stream()
    for _ in range(100):
        gpu.spin()
    with pynvmlx.annotate("all_reduce"):
        gpu.spin(60_000 * MILLISECOND, name="nccl")
    gpu.spin(name="f")
    for _ in range(20):
        gpu.spin(stream=free)
    say()
    """


def test_kernel_that_never_ends_is_listed_and_what_it_holds_back_is_counted(tmp_path):
    job = jobs.start(record(_HANG + "gpu.synchronize()"), tmp_path)
    job.stdout.readline()
    try:
        wait_for(tmp_path / "run", lambda t: len(t.unfinished) and t.losses["held_back"])
    finally:
        kill(job)
    t = load(tmp_path / "run")
    assert count(t) == 100
    assert [name[:4] for name in names(t, "unfinished")] == ["nccl", "f"]
    assert t.unfinished["range_id"].tolist() == [t.ranges["id"][0], -1]
    assert losses(t) == {"cut_short": 1, "unfinished": 2, "held_back": 20}


_PILE_UP = """
    for _ in range(20_000):
        gpu.spin(stream=free)
    """


@pytest.mark.parametrize("limit", low_memory.LIMITS)
def test_records_behind_a_kernel_that_never_ends_do_not_use_up_the_memory(limit, tmp_path):
    words = record(_HANG + _PILE_UP + "gpu.synchronize()", "--max-bytes", "3e6")
    job = jobs.start([*low_memory.prefix(limit, tmp_path), *words], tmp_path)
    job.stdout.readline()
    try:
        wait_for(tmp_path / "run", lambda t: "held back" in str(t._data.notes))
    finally:
        kill(job)
    t = load(tmp_path / "run")
    assert "the host's memory allows" in t._data.notes[0]
    assert [name[:4] for name in names(t, "unfinished")][:2] == ["nccl", "f"]
    assert count(t) > 10_000


def test_sigterm_saves_more_than_max_bytes_from_behind_a_kernel_that_never_ends(tmp_path):
    job = jobs.start(record(_HANG + _PILE_UP + "gpu.synchronize()", "--max-bytes", "1e6"), tmp_path)
    job.stdout.readline()
    wait_for(tmp_path / "run", lambda t: t.losses["held_back"] == 20_020)
    job.terminate()
    job.wait()
    t = load(tmp_path / "run")
    assert (count(t), losses(t), t._data.notes) == (20_120, {"unfinished": 2}, [])


def test_long_kernel_beside_another_stream_keeps_its_time_as_does_all_behind_it(tmp_path, request):
    code = """
        gpu = Gpu()
        first, second = gpu.stream(), gpu.stream()
        gpu.spin(9000 * MILLISECOND, name="nccl", stream=first)
        for _ in range(500):
            gpu.spin(MILLISECOND, name="f", stream=first)
        for _ in range(20):
            gpu.spin(MILLISECOND, stream=second)
        gpu.synchronize()
        """
    jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    assert (len(t.kernels), losses(t), t._data.notes) == (WARM_UP + 521, {}, [])
    *short, long = np.sort(durations(t.kernels[WARM_UP:]))
    assert (min(short), long) == pytest.approx((MILLISECOND, 9000 * MILLISECOND), rel=0.05)
    if not request.config.getoption("--gpu"):  # There, other processes' time slices add to it.
        assert sum(short) + long == 9520 * MILLISECOND


@pytest.mark.exclusive
def test_long_queue_is_written_as_it_runs_and_each_kernel_once(tmp_path):
    """All of it is in one buffer, which CUPTI holds until the last kernel has ended."""
    code = """
        from support.jobs import wait_for
        gpu = Gpu()
        for number in range(100):
            gpu.spin(10 * MILLISECOND, grid=(number + 1, 1, 1))
        gpu.spin(6000 * MILLISECOND, name="f")
        say(time.time_ns())
        wait_for("run", lambda t: len(t.kernels) >= 3 + 100)
        say(time.time_ns())
        gpu.synchronize()
        """
    job = jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    queue = t.kernels[WARM_UP:]
    launched_ns, written_ns = map(int, job.stdout.split())
    assert written_ns < queue["end_ns"][-1]
    assert queue["grid_x"].tolist() == [*range(1, 101), 1]
    assert durations(queue) == pytest.approx([1e7] * 100 + [6e9], rel=0.01)
    gaps = queue["start_ns"][1:] - queue["end_ns"][:-1]
    is_queued = queue["end_ns"][:-1] > launched_ns
    assert gaps.min() > -MILLISECOND
    assert gaps[is_queued].max(initial=0) < MILLISECOND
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
    wait_for(tmp_path / "run", lambda t: len(t.samples) > 5)  # By then it is inside the launch.
    job.terminate()
    children.finish(job, status=3, timeout=60)
    assert len(load(tmp_path / "run").processes) == 1


def test_names_that_never_repeat_do_not_fill_the_budget(tmp_path):
    code = """
        from support.jobs import count, wait_for
        gpu = Gpu()
        for number in range(1500):
            if number in range(300, 1500, 300):  # The recorder is given the time to keep up.
                wait_for("run", lambda t: count(t) == number)
            with pynvmlx.annotate(f"{number:32000}"):
                gpu.spin()
        """
    jobs.run(record(code, "-q", "--max-bytes", "64e6"), tmp_path)  # Ranges' names get half.
    t = load(tmp_path / "run")
    assert ([int(name) for name in names(t, "ranges")], count(t)) == ([*range(1500)], 1500)
    assert losses(t) == {}


def test_exit_waits_for_work_only_until_the_timeout(tmp_path):
    code = "gpu = Gpu(); gpu.spin(); gpu.spin(100_000 * MILLISECOND, name='f')"
    jobs.run(record(code, "--timeout", "0.2"), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), names(t, "unfinished"), losses(t)) == (1, ["f"], {"unfinished": 1})


_FILL_THE_DISK = """
    import glob, resource
    from support.jobs import WARM_UP, wait_for
    gpu = Gpu()
    wait_for("run", lambda t: len(t.kernels) == WARM_UP)
    (size,) = [os.path.getsize(f) for f in glob.glob("run/*.pnx") if "launcher" not in f]
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 1000, resource.RLIM_INFINITY))
    for _ in range(5000):
        gpu.spin()
    sys.stdin.read()
    """


def fill_the_disk(folder, then):
    """The job goes on to run the code `then` once it has warned that it cannot write."""
    job = jobs.start(record(_FILL_THE_DISK + then, "-q"), folder)
    assert "cannot write" in job.stderr.readline()
    return children.finish(job)


def test_full_disk_gives_one_warning_and_the_job_goes_on(tmp_path):
    job = fill_the_disk(tmp_path, "say('done')")
    assert (job.stdout, job.stderr) == ("done\n", "")
    t = load(tmp_path / "run")
    assert WARM_UP <= len(t.kernels) < 5000
    assert losses(t)["cut_short"] == 1


def test_disk_that_gets_room_again_loses_nothing(tmp_path):
    freed = "resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)"
    fill_the_disk(tmp_path, freed)
    t = load(tmp_path / "run")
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
    flags = "--max-bytes", "4096", "--hz", "0", "--no-stacks"
    jobs.run(record(code, *flags), tmp_path, LD_PRELOAD=preload)
    t = load(tmp_path / "run")
    assert t.losses["unwritten"] > 0
    assert len(t.kernels) + sum(t.losses.values()) == WARM_UP + 5000


@pytest.mark.parametrize(
    ("clearing", "ending", "kernels"),
    [
        ("shutil.rmtree('run'); os.mkdir('run')", "written(2); os._exit(0)", 2),
        ("[os.remove(entry) for entry in os.scandir('run')]; time.sleep(1); left()", "", 2),
        ("shutil.rmtree('run')", "", None),
    ],
)
def test_job_that_deletes_its_recording_gets_it_back_if_the_folder_is_there(
    clearing, ending, kernels, tmp_path
):
    code = f"""
        import shutil
        from support.jobs import count, wait_for
        def written(kernels): wait_for("run", lambda t: count(t) == kernels)
        def left(): assert os.listdir("run") == []  # So an rmdir would succeed.
        gpu = Gpu()
        gpu.spin()
        written(1)
        {clearing}
        gpu.spin()
        {ending}
        """
    job = jobs.run(record(code), tmp_path)
    assert job.stderr.count(".pnx was deleted") == 1
    assert "failed" not in job.stderr
    assert (count(load(tmp_path / "run")) if os.listdir(tmp_path) else None) == kernels


_FAILING_MALLOC = r"""
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
void* __libc_malloc(size_t);
void* malloc(size_t size) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  int fails = !strcmp(thread, "pynvmlx-record") && unlink("fail") == 0;
  return fails ? 0 : __libc_malloc(size);
}
"""


@pytest.mark.simulated
def test_recorder_that_fails_says_why_and_switches_tracing_off(tmp_path):
    preload = children.compile_c(_FAILING_MALLOC, tmp_path / "malloc.so")
    code = """
        from support.simulation import Simulation
        from support.waiting import wait_until
        gpu, sim = Gpu(), Simulation()
        wait_until(lambda: sim.calls("cuptiActivityFlushAll") > 10)
        def has_stopped():  # Some allocations may fail without harm.
            open("fail", "w").close()
            return not sim.enabled_kinds()
        wait_until(has_stopped, pause=0.5)
        os.path.exists("fail") and os.remove("fail")
        """
    job = jobs.run(record(code, "-q", "--hz", "0"), tmp_path, LD_PRELOAD=preload)
    assert "ended early, and the job went on. The cause: no memory was left" in job.stderr
    assert losses(load(tmp_path / "run"))["cut_short"] == 1


def test_program_that_closes_our_files_and_reuses_their_numbers(tmp_path):
    code = """
        import contextlib
        from support.jobs import wait_for
        gpu = Gpu()
        wait_for("run", lambda t: len(t.kernels))
        mine, files = os.open("mine", os.O_WRONLY | os.O_CREAT), {}
        for number in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(FileNotFoundError):  # It was closed after the listing.
                files[number] = os.readlink(f"/proc/self/fd/{number}")
        # The recorder then opens its file anew, perhaps with another of the listed numbers.
        [ours] = [number for number, file in files.items() if file.endswith(".pnx")]
        os.dup2(mine, ours)
        gpu.spin()
        """
    jobs.run(record(code), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), losses(t)) == (1, {})
    assert (tmp_path / "mine").read_bytes() == b""


@pytest.mark.simulated
def test_process_in_which_cupti_is_taken_runs_on_and_is_counted(spin, scripted, tmp_path):
    job = jobs.run(record([*spin, 5], "-q"), tmp_path, **scripted({"cuptiSubscribe.status": 39}))
    assert "Another profiler holds CUPTI" in job.stderr
    t = load(tmp_path / "run")
    assert (len(t.kernels), losses(t)) == (0, {"untraced": 1})
    assert "Another profiler holds CUPTI" in t._data.notes[0]


@pytest.mark.simulated
def test_without_nvml_the_kernels_are_recorded_and_the_lack_of_samples_is_told(spin, tmp_path):
    kernels = LONG_NS // MILLISECOND  # The recorder starts sampling while they run.
    job = jobs.run(record([*spin, kernels], "-q"), tmp_path, PYNVMLX_NVML_LIBRARY="/no/such.so")
    t = load(tmp_path / "run")
    assert (len(t.kernels), len(t.samples), t.devices["nvml_index"][0]) == (kernels, 0, -1)
    assert collections.Counter(job.stderr.split())["sampled."] == 1
