"""Sampling where Python's threads are. The sampled times are compared with measured ones."""

import collections
import ctypes
import json
import queue
import threading
import time

import numpy as np
import pytest
from support import children, jobs
from support.stacks import functions, wall_ns
from support.stalls import LONG_S
from support.waiting import wait_until

import pynvmlx

pytestmark = pytest.mark.filterwarnings("ignore:.*changed while they were read")


def compute(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def sleep(seconds):
    time.sleep(seconds)


def hold_the_gil(seconds):
    assert ctypes.PyDLL(None).usleep(int(seconds * 1e6)) == 0  # A signal would interrupt it.


def call_much(seconds):
    def nest(depth):
        return sum(nest(depth - 1) for _ in range(2)) if depth else 1

    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        nest(4)


def test_time_comes_back_whether_or_not_the_gil_is_released():
    """Load adds noise, which averages out over more rounds. A wrong attribution does not."""
    parts = {compute: 0.2, sleep: 0.1, hold_the_gil: 0.15, call_much: 0.15}
    taken, sampled = collections.Counter(), collections.Counter()

    def agrees_after_another_round():
        with pynvmlx.trace(stacks=True) as t:
            for part, seconds in parts.items():
                start = time.perf_counter_ns()
                part(seconds)
                taken[part.__name__] += time.perf_counter_ns() - start
        sampled.update({name: wall_ns(t, name) for name in (*taken, "nest")})
        return all(abs(sampled[name] - ns) < 0.05 * taken.total() for name, ns in taken.items())

    wait_until(agrees_after_another_round)
    assert sampled["nest"] < 1.08 * sampled["call_much"]  # No stack has lost its callers.


def test_samples_of_a_thread_follow_each_other_within_the_trace():
    entered, stop = queue.SimpleQueue(), queue.SimpleQueue()
    # It is one line that calls no Python, so its stack cannot change once it has been entered.
    thread = threading.Thread(target=lambda: (entered.put(None), stop.get()), daemon=True)
    thread.start()
    entered.get()
    with pynvmlx.trace(stacks=True) as t:
        compute(0.2)
        sleep(LONG_S)
    stop.put(None)
    thread.join()
    rows = t.stack_samples
    (idle,) = rows[rows["thread"] == thread.native_id]
    assert functions(t, idle["stack_id"])[-2:] == ["run", "<lambda>"]
    own = rows[rows["thread"] == threading.get_native_id()]
    assert np.array_equal(own["start_ns"][1:], own["end_ns"][:-1])
    assert t._data.start_ns <= own["start_ns"][0] < own["end_ns"][-1] <= t._data.end_ns


def test_thread_that_keeps_calling_through_c_has_no_gaps():
    class Layer:
        def __call__(self, depth):
            return self(depth - 1) if depth else json.dumps({"a": [1.5]})

    with pynvmlx.trace(stacks=True) as t:
        end = time.monotonic() + 1
        while time.monotonic() < end:
            Layer()(6)
    own = t.stack_samples[t.stack_samples["thread"] == threading.get_native_id()]
    assert np.array_equal(own["start_ns"][1:], own["end_ns"][:-1])


def test_exit_handlers_are_sampled(tmp_path):
    code = f"""
        import atexit
        def save(): time.sleep({LONG_S})
        atexit.register(save)
        Gpu()
        """
    jobs.run(jobs.record(code), tmp_path)
    assert wall_ns(jobs.load(tmp_path / "run"), "save") > 0.25e9


def test_reads_share_out_all_the_wall_time():
    with pynvmlx.Tracer(stacks=True) as tracer:
        reads = []
        while sum(len(t.stack_samples) > 0 for t in reads) < 10:
            sleep(0.015)
            reads.append(tracer.read())
    reads = [t for t in (*reads, tracer.read()) if len(t.stack_samples)]
    for t in reads:
        sampled = t.stack_samples["end_ns"] - t.stack_samples["start_ns"]
        assert t.summary("function")["self_wall_ns"].sum() == sampled.sum()


def test_traces_share_one_sampler_which_ends_with_them_and_lets_a_child_exit():
    children.run("""
        from support.stacks import wall_ns
        from support.stalls import LONG_S
        from support.waiting import wait_until
        def samplers():
            with os.popen(f"cat /proc/{os.getpid()}/task/*/comm") as names:
                return names.read().count("pynvmlx-stacks")
        def rest():
            time.sleep(LONG_S)
        with pynvmlx.trace(stacks=True), pynvmlx.trace(stacks=True) as t:
            rest()
            assert samplers() == 1
            if (child := os.fork()) == 0:
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        assert wall_ns(t, "rest") > 0
        wait_until(lambda: samplers() == 0)
        """)


def test_system_that_refuses_the_copies_has_stacks_and_no_wall_time(tmp_path):
    source = """
        #include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        int refuse(void) {
            struct sock_filter steps[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
            struct sock_fprog filter = {4, steps};
            return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter);
        }
        """
    library = children.compile_c(source, tmp_path / "refuse.so")
    children.run(f"""
        import ctypes
        from support.gpu import Gpu
        from support.stacks import by_name
        assert ctypes.CDLL({str(library)!r}).refuse() == 0
        def work():
            gpu.spin()
            time.sleep(0.1)
        gpu = Gpu()
        with warnings.catch_warnings(record=True) as caught, pynvmlx.trace(stacks=True) as t:
            work()
        (warning,) = caught
        assert "Wall time is not available" in str(warning.message)
        assert by_name(t)["work"][["count", "wall_ns"]].tolist() == (1, -1)
        """)
