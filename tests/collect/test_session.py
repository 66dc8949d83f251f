"""Sharing CUPTI, letting go of it, and doing no harm."""

import ctypes
import gc
import resource
import threading
import time
import warnings
from pathlib import Path

import pytest
from support import children
from support.gpu import MILLISECOND, SPIN, names, on_thread
from support.stalls import LONG_NS
from support.waiting import wait_until

import pynvmlx
from pynvmlx import cupti
from pynvmlx._native import discovery

STAYS_ATTACHED = "CUPTI stays attached"


class OtherProfiler:
    def __init__(self):
        discovery.load_cupti()
        self.library = ctypes.CDLL(discovery.report("cupti")[0])
        self.handle = ctypes.c_void_p()
        self.callback = ctypes.CFUNCTYPE(None)(lambda: None)

    def subscribe(self):
        return self.library.cuptiSubscribe(ctypes.byref(self.handle), self.callback, None)

    def unsubscribe(self):
        return self.library.cuptiUnsubscribe(self.handle)


def test_traces_nest_and_overlap_each_with_its_own_options(gpu):
    with pynvmlx.trace() as outer:
        gpu.spin(grid=(1, 1, 1))
        with pynvmlx.trace(api=True) as inner:
            gpu.spin(grid=(2, 1, 1))
        gpu.spin(grid=(3, 1, 1))
        later = pynvmlx.Tracer().start()
        gpu.spin(grid=(4, 1, 1))
    gpu.spin(grid=(5, 1, 1))
    grids = [list(t.kernels["grid_x"]) for t in (outer, inner, later.stop())]
    assert grids == [[1, 2, 3, 4], [2], [4, 5]]
    assert (names(outer, "api"), names(inner, "api")) == ([], ["cuLaunchKernel"])


def test_inner_trace_neither_waits_for_nor_gives_up_earlier_work(gpu):
    if cupti.getVersion() < 26:
        pytest.skip("before CUPTI 12.8 all threads' records share a buffer")
    stream = gpu.stream()
    with pynvmlx.trace() as outer:
        gpu.spin(500 * MILLISECOND, stream=stream)
        with pynvmlx.trace(timeout=0.01) as inner:
            pass
        pynvmlx.Tracer().start()
        gpu.spin(stream=stream)
    assert (len(inner.kernels), len(outer.kernels)) == (0, 2)


def test_buffers_that_pile_up_behind_a_long_kernel_take_little_memory(gpu):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    with pynvmlx.Tracer() as tracer:
        gpu.spin(1000 * MILLISECOND)
        before, count = resident_bytes(), 0
        for _ in range(150):
            gpu.spin()
            count += len(tracer.read().kernels)
            time.sleep(0.003)
        assert resident_bytes() - before < 64 << 20
    assert count + len(tracer.read().kernels) == 151


def test_hundreds_of_traces_back_to_back_lose_nothing_and_say_once_that_cupti_stays(gpu):
    with pytest.warns(RuntimeWarning, match="loses 0.6 MiB") as caught:
        for index in range(200):
            with pynvmlx.trace() as t:
                gpu.spin(grid=(index + 1, 1, 1))
            assert list(t.kernels["grid_x"]) == [index + 1]
    assert len(caught) == 1
    cupti.finalize()


@pytest.mark.filterwarnings(f"ignore:.*{STAYS_ATTACHED}")
def test_many_traces_while_other_threads_launch_lose_nothing(gpu):
    stream = gpu.stream()
    with gpu.another_thread_launching(), gpu.another_thread_launching():
        for _ in range(60):
            with pynvmlx.trace() as t:
                gpu.spin(stream=stream)
                gpu.spin(stream=stream)
            assert names(t).count(SPIN) == 2
            assert not any(t.losses.values())
    cupti.finalize()


def test_another_profiler_gets_a_clear_error_and_is_unharmed(gpu):
    other = OtherProfiler()
    assert other.subscribe() == 0
    try:
        for attempt in pynvmlx.Tracer().start, cupti.finalize:
            with pytest.raises(pynvmlx.ProfilerBusyError, match="Another profiler holds CUPTI"):
                attempt()
        assert OtherProfiler().subscribe() == 39
    finally:
        assert other.unsubscribe() == 0
    with pynvmlx.trace() as t:
        gpu.spin()
    assert names(t) == [SPIN]


@pytest.mark.parametrize("detach", [True, False])
def test_another_profiler_can_follow_and_finds_cuptis_defaults(gpu, detach):
    with pynvmlx.trace(detach=detach):
        gpu.spin()
    other = OtherProfiler()
    assert other.subscribe() == 0
    zeroed_buffers, value = 5, ctypes.c_uint8(9)
    size = ctypes.byref(ctypes.c_size_t(1))
    other.library.cuptiActivityGetAttribute(zeroed_buffers, size, ctypes.byref(value))
    other.unsubscribe()
    cupti.finalize()
    assert value.value == 0


def test_tracer_that_is_dropped_lets_go(gpu):
    pynvmlx.Tracer().start()
    gc.collect()
    other = OtherProfiler()
    assert other.subscribe() == 0
    other.unsubscribe()
    cupti.finalize()


def test_kernel_that_does_not_end_is_listed_and_holds_nothing_back():
    child = children.run(
        """
        from support.gpu import Gpu, SPIN, names
        gpu = Gpu()
        stuck, free = gpu.stream(), gpu.stream()
        for attempt in range(2):
            with pynvmlx.trace(timeout=0.3) as t, pynvmlx.annotate("collective"):
                if attempt == 0:
                    gpu.spin(100 * 10**9, name="nccl", stream=stuck)
                    gpu.spin(name="f", stream=stuck)
                gpu.spin(stream=free)
                gpu.synchronize(free)
            assert names(t) == [SPIN]
            assert [name[:4] for name in names(t, "unfinished")] == ["nccl", "f"][2 * attempt :]
            assert t.losses["unfinished"] == sum(t.losses.values()) == len(t.unfinished)
            assert (t.unfinished["end_ns"] == -1).all()
            assert (t.unfinished["range_id"] == t.ranges["id"][0]).all()
        sys.stderr.flush()
        os._exit(0)  # The driver's own clean-up would wait for the kernel.
        """,
        timeout=60,
    )
    assert "2 GPU operations had not finished" in child.stderr
    assert child.stderr.count(STAYS_ATTACHED) == 1


def test_ctrl_c_ends_the_wait_and_keeps_the_rows():
    children.run(
        """
        import signal, threading
        from support.gpu import Gpu, SPIN, names
        from support.waiting import wait_until
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(main):
            wait_until(lambda: sys._current_frames()[main].f_code.co_name == "_finish")
            os.kill(os.getpid(), signal.SIGINT)
        gpu = Gpu()
        try:
            with pynvmlx.trace(timeout=float("inf")) as t:
                gpu.spin()
                gpu.synchronize()
                gpu.spin(100 * 10**9, name="f")
                threading.Thread(target=interrupt, args=[threading.get_ident()]).start()
        except KeyboardInterrupt:
            assert (names(t), names(t, "unfinished")) == ([SPIN], ["f"])
            os._exit(7)
        """,
        status=7,
        timeout=60,
    )


def test_forking_while_tracing_neither_hangs_nor_duplicates():
    children.run(
        """
        import subprocess, pytest
        from support.gpu import Gpu
        gpu = Gpu()
        with pynvmlx.trace(hz=1000) as t, pynvmlx.annotate("step"):
            for _ in range(5):
                gpu.spin()
                if os.fork() == 0:
                    with pynvmlx.annotate("child"), pytest.raises(pynvmlx.Error, match="spawn"):
                        pynvmlx.Tracer().start()
                    sys.exit()  # Through the with block, and all of Python's clean-up.
                assert os.wait()[1] == 0
                subprocess.run(["true"], check=True, preexec_fn=lambda: None)
            gpu.spin()
        assert (len(t.kernels), len(t.ranges)) == (6, 1)
        """
    )


@pytest.mark.parametrize("ending", ["sys.exit(3)", "ctypes.CDLL(None).exit(3)"])
def test_program_that_exits_while_tracing_keeps_its_status(ending):
    child = children.run(
        f"""
        import ctypes
        from support.gpu import Gpu
        gpu, tracer = Gpu(), pynvmlx.Tracer(api=True, hz=1000).start()
        gpu.spin(10**8)
        {ending}
        """,
        status=3,
    )
    assert child.stderr == ""


@pytest.mark.simulated
def test_child_forked_before_cuda_started_can_use_it():
    children.run(
        """
        from support.gpu import Gpu
        with pynvmlx.trace() as t:
            if os.fork() == 0:
                Gpu()
                os._exit(0)
            assert os.wait()[1] == 0
        assert len(t.kernels) == 0
        """
    )


def test_trace_may_begin_before_cuda_and_need_not_use_it():
    children.run(
        """
        from support.gpu import Gpu
        with pynvmlx.trace() as t:
            pass
        assert len(t.kernels) == 0 and len(t.devices) > 0
        with pynvmlx.trace() as t:
            Gpu()
        assert len(t.kernels) == 3
        """
    )


@pytest.mark.simulated
class TestDetaching:
    @pytest.fixture(autouse=True)
    def _leave_cupti_clean(self, gpu):
        yield
        cupti.finalize()

    def test_cupti_is_finalized_once_when_the_last_trace_stops(self, gpu, sim):
        with pynvmlx.trace():
            with pynvmlx.trace(api=True, allocations=True):
                gpu.spin()
            assert sim.calls("cuptiFinalize") == 0
            assert not sim.enabled_kinds() & {
                cupti.ACTIVITY_KIND_DRIVER,
                cupti.ACTIVITY_KIND_MEMORY2,
            }
        assert sim.calls("cuptiFinalize") == 1

    def test_cupti_is_finalized_only_so_often_as_each_time_loses_gpu_memory(self, gpu, sim):
        with pytest.warns(RuntimeWarning, match=STAYS_ATTACHED):
            for _ in range(100):
                with pynvmlx.trace():
                    gpu.spin()
        assert (sim.calls("cuptiFinalize"), sim.enabled_kinds()) == (64, set())

    def test_allocations_are_watched_only_once_a_trace_wants_them(self, gpu, sim):
        with pynvmlx.trace():
            gpu.free(gpu.allocate(8))
            assert sim.calls("allocation_callback") == 0
            with pynvmlx.trace(allocations=True):
                gpu.free(gpu.allocate(8))
        assert sim.calls("allocation_callback") > 0

    def test_without_detach_the_kinds_are_only_switched_off(self, gpu, sim):
        with pynvmlx.trace(detach=False):
            gpu.spin()
        assert (sim.calls("cuptiFinalize"), sim.enabled_kinds()) == (0, set())

    def test_thread_that_has_fallen_silent_does_not_prevent_it(self, gpu, sim):
        with pynvmlx.trace(), gpu.another_thread_launching():
            pass
        assert sim.calls("cuptiFinalize") == 1

    def test_work_that_was_given_up_prevents_it_until_its_stream_moves_on(self, gpu, sim):
        with pytest.warns(RuntimeWarning), pynvmlx.trace(timeout=0):
            gpu.spin(LONG_NS)
        with pynvmlx.trace():
            pass
        assert sim.calls("cuptiFinalize") == 0
        with pynvmlx.trace():
            gpu.spin()
        assert sim.calls("cuptiFinalize") == 1

    @pytest.mark.parametrize("fault", ["flushing fails", "another tool finalizes"])
    def test_buffers_that_never_return_are_counted_and_spoil_no_later_trace(self, gpu, sim, fault):
        with pytest.warns(pynvmlx.LossWarning, match="dropped"), pynvmlx.trace(timeout=0.1) as t:
            for _ in range(10):
                gpu.spin()
            if fault == "flushing fails":
                sim.set({"cuptiActivityFlushAll.status": 15})
            else:
                sim.libraries["CUPTI"].cuptiFinalize()
        assert (len(t.kernels), t.losses["dropped"]) == (0, 10)
        sim.reset()
        with pynvmlx.trace(timeout=float("inf")) as t:
            gpu.spin()
        assert (names(t), sim.calls("cuptiFinalize")) == ([SPIN], 1)

    def test_failure_to_start_leaves_nothing_behind(self, gpu, sim):
        sim.set({f"cuptiActivityEnable.{cupti.ACTIVITY_KIND_MEMORY2}.status": 14})
        with pytest.raises(pynvmlx.CUPTIError, match="NOT_COMPATIBLE") as raised:
            pynvmlx.Tracer(allocations=True).start()
        assert (raised.value.status, raised.value.function) == (14, "cuptiActivityEnable")
        assert sim.enabled_kinds() == set()
        with pynvmlx.trace() as t:
            gpu.spin()
        assert names(t) == [SPIN]


@pytest.mark.simulated
@pytest.mark.parametrize(("version", "disables"), [(130001, True), (130000, False), (26, False)])
def test_launching_thread_prevents_what_is_unsafe_until_a_quiet_trace(scripted, version, disables):
    children.run(
        f"""
        from support.gpu import Gpu
        from support.simulation import Simulation
        gpu, sim = Gpu(), Simulation()
        with warnings.catch_warnings(record=True) as caught, gpu.another_thread_launching():
            # On a loaded machine the other thread may be kept from running, and seem silent.
            while not any("another thread was launching" in str(w.message) for w in caught):
                sim.reset()
                with pynvmlx.trace():
                    time.sleep(0.05)
            assert sim.calls("cuptiFinalize") == 0
            assert (sim.calls("cuptiActivityDisable") > 0) == {disables}
        with pynvmlx.trace() as t:
            gpu.spin()
        assert (len(t.kernels), sim.calls("cuptiFinalize"), sim.enabled_kinds()) == (1, 1, set())
        """,
        **scripted({"cuptiGetVersion": version}),
    )


@pytest.mark.simulated
@pytest.mark.parametrize("version", [26, 130000])
def test_old_cupti_is_not_made_to_wait_for_a_kernel_that_does_not_end(version, scripted):
    children.run(
        """
        from support.gpu import Gpu
        gpu = Gpu()
        with pynvmlx.trace(timeout=0.05) as t:
            gpu.spin(100 * 10**9)
        assert len(t.unfinished) == 1
        """,
        **scripted({"cuptiGetVersion": version}),
    )


@pytest.mark.simulated
def test_call_that_began_between_two_traces_takes_no_kernels_place_in_the_second(gpu, sim):
    with pynvmlx.trace():
        gpu.spin()
    stream = gpu.stream()
    gpu.begin_capture(stream)
    sim.set({"call.delay_us": 300_000})
    straggler = threading.Thread(target=lambda: (gpu.make_current(), gpu.spin(stream=stream)))
    straggler.start()
    wait_until(lambda: sim.calls("delayed"))
    sim.set({"call.delay_us": 0})
    with pynvmlx.trace() as t:
        straggler.join()
        for _ in range(20):
            gpu.spin()
    gpu.end_capture(stream)
    assert list(t.kernels["thread"]) == [threading.get_native_id()] * 20


@pytest.mark.simulated
def test_cupti_before_12_6_is_never_finalized(scripted):
    child = children.run(
        """
        from support.gpu import Gpu
        from support.simulation import Simulation
        gpu, sim = Gpu(), Simulation()
        with pynvmlx.trace() as t:
            gpu.spin()
        assert (len(t.kernels), sim.calls("cuptiFinalize"), sim.enabled_kinds()) == (1, 0, set())
        """,
        **scripted({"cuptiGetVersion": 22}),
    )
    assert "before 12.6" in child.stderr


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("library", "advice"),
    [("libtorch_cuda.so", "TEARDOWN_CUPTI=1"), ("libpynvmlx-9.9.so", "another version of pynvmlx")],
)
def test_busy_error_names_the_likely_holder(scripted, tmp_path, library, advice):
    path = children.compile_c("int nothing;", tmp_path / library)
    child = children.run(
        f"import ctypes; ctypes.CDLL({str(path)!r}); pynvmlx.Tracer().start()",
        status=1,
        **scripted({"cuptiSubscribe.status": 39}),
    )
    holders = child.stderr.partition("The likely holder:\n")[2].splitlines()
    assert len(holders) == 1
    assert advice in holders[0]


def test_timeout_holds_when_cupti_answers_no_flush_behind_a_running_kernel():
    """It does not while memory is being freed."""
    children.run(
        """
        import threading
        from support.gpu import Gpu
        from support.stalls import LONG_S
        gpu = Gpu()
        address = gpu.allocate(1 << 24)
        def free():
            gpu.make_current()
            gpu.free(address)
        with pynvmlx.trace(timeout=0.1) as t:
            gpu.spin()
            gpu.spin(100 * 10**9)
            threading.Thread(target=free, daemon=True).start()
            time.sleep(LONG_S)  # Nothing shows that the thread is inside the call.
        assert (len(t.kernels), t.losses["held_back"]) == (0, 2), t.losses
        os._exit(0)
        """,
        timeout=60,
    )


@pytest.mark.simulated
@pytest.mark.parametrize(("is_starved", "piled_up"), [(False, 0), (True, 0), (True, 30)])
def test_buffers_that_wait_for_the_decoder_count_toward_max_bytes(is_starved, piled_up, gpu, sim):
    """The rows alone would fit: they are less than half the size of CUPTI's records."""
    stream, replays, after_decoding = gpu.stream(), 200, "cuptiActivityGetNumDroppedRecords"
    graph = gpu.graph(stream, kernels=1000, ns=100)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pynvmlx.trace(max_bytes=24 << 20) as t:
            gpu.spin(piled_up * 20 * MILLISECOND, stream=stream)
            for _ in range(piled_up):  # Each thread takes a buffer, which the long kernel holds.
                on_thread(gpu, lambda: gpu.spin(stream=stream))
            sim.set({f"{after_decoding}.delay_us": 5_000_000 * is_starved})
            for replay in range(1, replays + 1):
                gpu.replay(graph, stream)
                gpu.synchronize()
                if not is_starved:  # The decoder is given the time for each buffer.
                    wait_until(lambda filled=replay // 25: sim.calls(after_decoding) >= filled)
            sim.set({f"{after_decoding}.delay_us": 0})
    assert len(t.kernels) + t.losses["over_max_bytes"] == 1000 * replays + piled_up + 1
    assert (t.losses["over_max_bytes"] > 0) == bool(caught) == is_starved


@pytest.mark.simulated
def test_buffers_that_come_back_together_after_a_long_kernel_are_all_kept(gpu):
    """They outgrow max_bytes, but were in memory already, and their rows fit."""
    first, second = gpu.stream(), gpu.stream()
    graph = gpu.graph(second, kernels=1000, ns=100)
    with pynvmlx.trace(max_bytes=24 << 20) as t:
        gpu.spin(1000 * MILLISECOND, stream=first)
        for _ in range(200):
            gpu.replay(graph, second)
        gpu.synchronize()
    assert (len(t.kernels), t.losses["over_max_bytes"]) == (200_001, 0)


@pytest.mark.simulated
def test_record_that_a_flush_took_a_buffer_from_under_is_counted_and_harms_no_other(gpu, sim):
    with pytest.warns(pynvmlx.LossWarning), pynvmlx.Tracer() as tracer:
        sim.set({"late_records": 1})
        parts = []
        for count in range(1, 12):
            for _ in range(count):
                gpu.spin()
            gpu.synchronize()
            parts.append(tracer.read())
    assert sum(len(part.kernels) for part in parts) == sum(range(12))
    assert sum(part.losses["dropped"] for part in parts) == 1


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("script", "other_thread"),
    [
        ({}, "copy(400_000_000)"),
        ({"cuptiActivityDisable.delay_us": 30_000}, "time.sleep(0.06), copy(90_000_000)"),
    ],
    ids=["in a long copy", "waking up"],
)
def test_trace_does_not_end_in_the_middle_of_another_threads_copy(script, other_thread, scripted):
    code = f"""
        import ctypes, threading
        from support.gpu import Gpu
        gpu, host = Gpu(), ctypes.create_string_buffer(64)
        address, is_over = gpu.allocate(64), threading.Event()
        def copy(after_ns):
            gpu.spin(after_ns)
            gpu.call("cuMemcpyDtoH_v2", host, address, 64)
        def work():
            gpu.make_current()
            while not is_over.is_set():
                {other_thread}
        warnings.simplefilter("ignore")
        for _ in range(3):
            with pynvmlx.trace() as t:
                is_over.clear()
                (thread := threading.Thread(target=work)).start()
                time.sleep(0.02)
            is_over.set()
            thread.join()
        """
    children.run(code, **scripted(script | {"crashes_beside_launches": 1}))


@pytest.mark.simulated
def test_cupti_stays_for_as_long_as_a_thread_that_has_launched_lives(scripted):
    code = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from support.gpu import Gpu
        from support.simulation import Simulation
        gpu, sim = Gpu(), Simulation()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(1) as pool:
            with pynvmlx.trace() as t:
                pool.submit(lambda: (gpu.make_current(), gpu.spin())).result()
                time.sleep(0.05)
            assert len(t.kernels) == 1
            for detach in True, False:
                with pynvmlx.trace(detach=detach):
                    gpu.spin()
            assert (sim.calls("cuptiFinalize"), sim.calls("cuptiUnsubscribe")) == (0, 0)
            assert sim.enabled_kinds() == set()
        assert ["another thread" in str(w.message) for w in caught] == [True]
        with pynvmlx.trace():
            gpu.spin()
        assert sim.calls("cuptiFinalize") == 1
        """
    children.run(code, **scripted({}))
