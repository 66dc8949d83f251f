"""A process that is told to end, or leaves without exit handlers, keeps all that had finished."""

import os
import signal
import sys
import time

import pytest
from support import children, jobs
from support.gpu import names
from support.jobs import WARM_UP, count, load, losses, record, wait_for

# After the pause the recorder flushes less often, so it has not saved the work by itself.
_WORK = """
    gpu = Gpu()
    time.sleep(0.3)
    for _ in range(500):
        gpu.spin()
    gpu.synchronize()
    """


def signalled(code, folder, number, status):
    """The code is run, and then the job's own process gets the signal."""
    job = jobs.start(record(code + "say(os.getpid()); time.sleep(100)", "-q"), folder)
    os.kill(int(job.stdout.readline()), number)
    return children.finish(job, status=status, timeout=50), load(folder / "run")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_saves_what_has_finished_and_still_ends_the_process(number, tmp_path):
    job, t = signalled(_WORK, tmp_path, number, -number)
    assert (count(t), losses(t), job.stderr) == (500, {}, "")


def test_ctrl_c_saves_what_has_finished(tmp_path):
    code = _WORK.replace("gpu =", "signal.signal(2, signal.default_int_handler); gpu =")
    job, t = signalled(code, tmp_path, signal.SIGINT, -signal.SIGINT)
    assert (count(t), job.stderr.splitlines()[-1]) == (500, "KeyboardInterrupt")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("number", "is_request"), [(signal.SIGTERM, True), (signal.SIGUSR1, False)]
)
def test_request_to_end_is_recorded_though_the_job_catches_it(send, number, is_request, tmp_path):
    code = f"signal.signal({int(number)}, lambda *_: sys.exit(1)); Gpu(); say(); time.sleep(100)"
    job = jobs.start(record(code, "-q"), tmp_path)
    job.stdout.readline()
    send(job.pid, number)
    children.finish(job, status=1, timeout=50)
    assert load(tmp_path / "run")._data.job.was_interrupted == is_request


def test_hangup_under_nohup_is_no_request_to_end(tmp_path):
    job = jobs.start(["nohup", *record("Gpu(); say(); input(); sys.exit(1)", "-q")], tmp_path)
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGHUP)
    print(file=job.stdin, flush=True)
    children.finish(job, status=1, timeout=50)
    assert not load(tmp_path / "run")._data.job.was_interrupted


def test_signal_does_not_wait_for_a_gpu_that_hangs(tmp_path):
    hang = """
    free = gpu.stream()
    gpu.spin(100_000 * MILLISECOND, name="f")
    for _ in range(20):
        gpu.spin(stream=free)
    gpu.synchronize(free)
    say(os.getpid())
    gpu.synchronize()
    """
    job = jobs.start(record(_WORK + hang, "-q", "--timeout", 1000), tmp_path)
    os.kill(int(job.stdout.readline()), signal.SIGTERM)
    children.finish(job, status=-signal.SIGTERM, timeout=50)
    t = load(tmp_path / "run")
    assert (count(t), names(t, "unfinished"), losses(t)) == (520, ["f"], {"unfinished": 1})


def test_recording_goes_on_and_ends_when_cupti_answers_no_flush_behind_a_hung_kernel(tmp_path):
    """It does not while memory is being freed. What it had not yet reported is then counted."""
    hang = """
    address = gpu.allocate(1 << 24)
    gpu.spin(100_000 * MILLISECOND, name="f")
    say(os.getpid())
    with pynvmlx.annotate("freeing"):
        gpu.free(address)
    """
    job = jobs.start(record(_WORK + hang, "-q"), tmp_path)
    pid, hung_ns = int(job.stdout.readline()), time.time_ns()
    wait_for(tmp_path / "run", lambda t: (t.samples["time_ns"] > hung_ns + 2e9).any())
    os.kill(pid, signal.SIGTERM)
    children.finish(job, status=-signal.SIGTERM, timeout=50)
    t = load(tmp_path / "run")
    assert (list(losses(t)), names(t, "ranges")) == (["held_back"], ["freeing"])
    assert len(t.kernels) + t.losses["held_back"] == WARM_UP + 501


def test_signal_in_the_midst_of_launching_loses_nothing(tmp_path):
    code = """
        gpu = Gpu()
        for number in range(1, 10**9):
            gpu.spin(100, grid=(number, 1, 1))
            if number == 5000:
                gpu.synchronize()
                say(os.getpid())
        """
    job = jobs.start(record(code, "-q"), tmp_path)
    os.kill(int(job.stdout.readline()), signal.SIGTERM)
    children.finish(job, status=-signal.SIGTERM)
    t = load(tmp_path / "run")
    assert t.kernels["grid_x"][WARM_UP:].tolist() == [*range(1, max(count(t), 5000) + 1)]
    assert t.processes["ended_cleanly"].all()


@pytest.mark.simulated
@pytest.mark.parametrize("lets_go", [True, False])
def test_signal_that_interrupts_a_thread_with_cuptis_lock(lets_go, tmp_path):
    """The thread is let go on, so that it frees the lock; if it never does, the process ends."""
    code = f"""
    from support.simulation import Simulation
    import threading
    Simulation().set({{"record.delay_us": {600_000 if lets_go else 10**9}}})
    threading.Timer(0.2, say, [os.getpid()]).start()
    gpu.spin(name="f")
    time.sleep(100)
    """
    job = jobs.start(record(_WORK + code, "-q"), tmp_path)
    os.kill(int(job.stdout.readline()), signal.SIGTERM)
    children.finish(job, status=-signal.SIGTERM, timeout=50)
    t = load(tmp_path / "run")
    assert t.processes["ended_cleanly"].all()
    assert (count(t), losses(t)) == (500, {}) or not lets_go
    assert len(t.kernels) + t.losses["held_back"] >= WARM_UP + 500


def test_process_that_signals_itself_goes_no_further(tmp_path):
    job = jobs.run(
        record(_WORK + "os.kill(os.getpid(), 15); say('on')", "-q"), tmp_path, status=-15
    )
    assert (count(load(tmp_path / "run")), job.stdout) == (500, "")


_HANDLERS = {
    "sys.exit(7)": 7,
    "os._exit(8)": 8,
    "(signal.signal(15, signal.SIG_DFL), os.kill(os.getpid(), 15))": -signal.SIGTERM,
    "os.kill(os.getpid(), 9)": -signal.SIGKILL,
}
# The recorder wraps the handlers from time to time. It leaves Python's own on other signals.
_UNTIL_WRAPPED = """
    from ctypes import pythonapi
    from support.waiting import wait_until
    signal.signal(signal.SIGUSR1, print)
    wait_until(lambda: pythonapi.PyOS_getsig(15) != pythonapi.PyOS_getsig(signal.SIGUSR1))"""


@pytest.mark.parametrize("is_set_late", [False, True])
@pytest.mark.parametrize("ending", _HANDLERS)
def test_programs_own_handler_runs_once_and_chooses_the_status(ending, is_set_late, tmp_path):
    setting = f"assert not signal.signal(15, lambda *_: (say('handled'), {ending}))"
    start = f"gpu = Gpu(); {setting}" if is_set_late else f"{setting}; gpu = Gpu()"
    code = _WORK.replace("gpu = Gpu()", start + _UNTIL_WRAPPED)
    job, t = signalled(code, tmp_path, 15, _HANDLERS[ending])
    assert (count(t), job.stdout) == (500, "handled\n")


def test_process_that_handles_the_signal_and_goes_on_loses_no_running_kernel(tmp_path):
    code = f"""
    signal.signal(15, lambda *_: say("handled")){_UNTIL_WRAPPED}
    gpu.spin(1000 * MILLISECOND)
    os.kill(os.getpid(), 15)
    signal.signal(15, signal.SIG_IGN)
    time.sleep(0.2)
    os.kill(os.getpid(), 15)
    gpu.spin()
    """
    job = jobs.run(record(_WORK + code, "-q"), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), losses(t), job.stdout) == (502, {}, "handled\n")


_CHAINING = r"""
#include <signal.h>
static struct sigaction before;
int calls;
static void handle(int number, siginfo_t* info, void* context) {
  calls += info->si_signo == SIGTERM;
  if (before.sa_handler != SIG_DFL) before.sa_sigaction(number, info, context);
}
static struct sigaction own = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
void set(void) { sigaction(SIGTERM, &own, &before); }
void put_back(void) { sigaction(SIGTERM, &before, 0); }
"""


def test_handler_in_c_that_calls_the_one_before_and_later_puts_it_back(tmp_path):
    children.compile_c(_CHAINING, tmp_path / "chain.so")
    code = """
    import ctypes
    library = ctypes.CDLL("./chain.so")
    library.set()
    for _ in range(2):
        signal.raise_signal(15)
        time.sleep(0.2)
    say(ctypes.c_int.in_dll(library, "calls").value)
    library.put_back()
    gpu.spin()
    gpu.synchronize()
    signal.raise_signal(15)
    """
    job = jobs.run(record(_WORK + code, "-q"), tmp_path, status=-signal.SIGTERM)
    assert (count(load(tmp_path / "run")), job.stdout) == (501, "2\n")


def test_forked_child_dies_of_the_signal_and_leaves_the_recording_alone(tmp_path):
    code = """
    if (child := os.fork()) == 0:
        time.sleep(100)
    os.kill(child, 15)
    assert os.wait()[1] == 15
    gpu.spin()
    """
    jobs.run(record(_WORK + code, "-q"), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), losses(t)) == (501, {})


@pytest.mark.parametrize(
    "leaving",
    [
        "os._exit(3)",
        "os.execlp('sh', 'sh', '-c', 'exit 3')",
        "os.execve('/bin/sh', ['sh', '-c', 'exit 3'], {})",
    ],
)
def test_leaving_without_exit_handlers_saves_all_and_waits_for_nothing(leaving, tmp_path):
    code = f"gpu.spin(100_000 * MILLISECOND, name='f'); {leaving}"
    job = jobs.start(record(_WORK + code, "-q", "--timeout", 1000), tmp_path)
    children.finish(job, status=3, timeout=50)
    t = load(tmp_path / "run")
    assert (count(t), losses(t), len(t.processes)) == (500, {"unfinished": 1}, 1)


def test_recording_goes_on_after_an_exec_that_fails(tmp_path):
    code = """
    import pickle, pytest
    assert pickle.loads(pickle.dumps(os._exit)) is os._exit and os.execve in os.supports_fd
    pytest.raises(FileNotFoundError, os.execvp, "no-such-program", ["none"])
    open("text", "w").close()
    pytest.raises(PermissionError, os.execv, "text", ["text"])
    gpu.spin()
    """
    jobs.run(record(_WORK + code, "-q"), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), losses(t)) == (501, {})


_POOL = """\
import multiprocessing, sys
from support.gpu import Gpu
gpu = None
def work(_):
    global gpu
    gpu = gpu or Gpu()
    for _ in range(100):
        gpu.spin(grid=(2, 1, 1))
    gpu.synchronize()
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        pool.map(work, range(30))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pool_that_is_left_by_its_with_block_is_whole(method, tmp_path):
    (tmp_path / "job.py").write_text(_POOL)
    jobs.run(record([sys.executable, "job.py", method], "-q"), tmp_path)
    t = load(tmp_path / "run")
    assert ((t.kernels["grid_x"] == 2).sum(), losses(t)) == (3000, {})


_WORKER = """\
import atexit, multiprocessing, os, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from support.gpu import Gpu
method, work = sys.argv[1:]
early = Gpu() if __name__ != "__main__" and work == "early.spin()" else None
def run(method, work):
    worker = multiprocessing.get_context(method).Process(target=do, args=[work])
    worker.start()
    worker.join()
def do(work): exec(work, globals())
def late(gpu):
    time.sleep(0.1)
    gpu.make_current()
    gpu.spin()
if __name__ == "__main__":
    multiprocessing.set_forkserver_preload([])
    starter = threading.Thread(target=run, args=[method, work], daemon=True)  # As a pool has.
    starter.start()
    starter.join()
"""


@pytest.mark.parametrize(
    ("method", "work"),
    [
        *((method, "late(Gpu())") for method in ("fork", "forkserver", "spawn")),
        ("fork", "threading.Thread(target=late, args=[Gpu()], daemon=False).start()"),
        ("fork", "pool = ThreadPoolExecutor(); pool.submit(late, Gpu())"),
        ("forkserver", "early.spin()"),
        ("spawn", "atexit.register(late, Gpu())"),
        ("spawn", "run('fork', 'late(Gpu())')"),
    ],
)
def test_worker_of_multiprocessing_is_whole(method, work, tmp_path):
    (tmp_path / "job.py").write_text(_WORKER)
    job = jobs.run(record([sys.executable, "job.py", method, work], "-q", "--no-stacks"), tmp_path)
    t = load(tmp_path / "run")
    assert (count(t), losses(t), "Traceback" in job.stderr) == (1, {}, False)
