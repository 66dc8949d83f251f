import asyncio
import os
from pathlib import Path

import pytest
from support import children
from support.gpu import MILLISECOND, durations, names, on_thread, owners
from support.stalls import LONG_NS

import pynvmlx
from pynvmlx import annotate


@pytest.mark.exclusive
def test_range_owns_the_work_launched_in_it_whenever_that_runs(gpu):
    with pynvmlx.trace() as t:
        gpu.spin(LONG_NS)
        with annotate("outer"):
            gpu.spin(2 * MILLISECOND)
            with annotate("inner"):
                gpu.spin(3 * MILLISECOND)
        with annotate("waiting"):
            gpu.synchronize()
    assert owners(t) == [None, "outer", "inner"]
    outer, inner, waiting = t.ranges
    assert t.kernels["start_ns"][1] > outer["end_ns"]
    assert (outer["parent"], inner["parent"], waiting["parent"]) == (-1, outer["id"], -1)
    _, second, third = durations(t.kernels)
    assert t.summary("range")[["name", "count", "total_ns", "self_ns", "launches"]].tolist() == [
        ("outer", 1, second + third, second, 2),
        ("inner", 1, third, third, 1),
        ("waiting", 1, 0, 0, 0),
    ]


def test_decorator_keeps_the_function_and_closes_on_errors(gpu):
    @annotate("step")
    def step(value):
        """Documented."""
        gpu.spin()
        return 1 / value

    @annotate("task")
    async def task():
        await asyncio.sleep(0)
        gpu.spin()

    assert (step(2), step.__name__, step.__doc__) == (0.5, "step", "Documented.")
    with pynvmlx.trace() as t:
        with pytest.raises(ZeroDivisionError):
            step(0)
        gpu.spin()
        asyncio.run(task())
    assert owners(t) == ["step", None, "task"]


def test_interleaved_coroutines_and_generators_each_own_their_work(gpu):
    async def task():
        await asyncio.sleep(0)
        gpu.spin()
        return 5

    async def both():
        return await asyncio.gather(annotate("a")(task)(), annotate("b")(task)())

    @annotate("batches")
    def batches():
        try:
            gpu.spin()
            yield (yield 1)
        finally:
            gpu.spin()

    with pynvmlx.trace() as t:
        assert asyncio.run(both()) == [5, 5]
        loader = batches()
        assert (next(loader), loader.send(2)) == (1, 2)
        gpu.spin()
        loader.close()
    assert owners(t) == ["a", "b", "batches", None, "batches"]


def test_range_of_a_thread_that_launches_nothing_does_not_take_the_backward_pass(gpu):
    with pynvmlx.trace() as t, annotate("backward"):
        gpu.spin()
        on_thread(gpu, annotate("load").__enter__)
        on_thread(gpu, gpu.spin, b"pt_autograd_0")
    assert owners(t) == ["backward"] * 2


def test_decorator_without_a_name_is_refused():
    with pytest.raises(TypeError, match="takes a name"):
        annotate(print)


def test_one_object_serves_nesting_and_threads(gpu):
    step = annotate("step")
    with pynvmlx.trace() as t, step:
        on_thread(gpu, step.__enter__)
        with step:
            pass
    assert [end > 0 for end in t.ranges["end_ns"]] == [True, False, True]
    assert t.ranges["end_ns"][0] > t.ranges["end_ns"][2]


def test_ranges_that_overlap_own_only_what_was_launched_while_they_were_open(gpu):
    first, second = annotate("first"), annotate("second")
    with pynvmlx.trace() as t:
        first.__enter__()
        with second:
            gpu.spin()
            first.__exit__()
            gpu.spin()
    assert dict(t.summary("range")[["name", "launches"]].tolist()) == {"first": 1, "second": 2}


def test_another_threads_work_is_not_the_ranges(gpu):
    with pynvmlx.trace() as t, annotate("main"):
        on_thread(gpu, gpu.spin)
    assert owners(t) == [None]
    assert t.kernels["thread"][0] != t.ranges["thread"][0]


def test_autograd_threads_work_belongs_to_the_range_that_waits_for_it(gpu):
    def backward():
        gpu.spin()
        with annotate("hook"):
            gpu.spin()

    with pynvmlx.trace() as t:
        with annotate("backward"):
            on_thread(gpu, backward, b"pt_autograd_0")
        on_thread(gpu, gpu.spin, b"pt_autograd_0")
    assert owners(t) == ["backward", "hook", None]
    assert t.ranges["parent"][1] == t.ranges["id"][0]


def test_ranges_cut_by_the_ends_of_the_trace(gpu):
    early, late = annotate("early"), annotate("late")
    early.__enter__()
    with pynvmlx.trace() as t:
        gpu.spin()
        early.__exit__()
        late.__enter__()
        gpu.spin()
    late.__exit__()
    assert owners(t) == [None, "late"]
    assert list(t.ranges["end_ns"]) == [-1]
    assert t.summary("range")[["name", "launches", "wall_ns"]].tolist() == [("late", 1, -1)]


def test_each_read_names_the_ranges_that_own_its_work(gpu):
    with pynvmlx.Tracer() as tracer, annotate("epoch"):
        with annotate("step"):
            gpu.spin(LONG_NS)
        first = tracer.read()
        gpu.synchronize()
        second = tracer.read()
    assert (names(first, "ranges"), names(second, "ranges")) == (["step"], [])
    assert second.kernels["range_id"][0] == first.ranges["id"][0]
    rows = second.summary("range")[["name", "count", "launches"]].tolist()
    assert sorted(rows) == [("epoch", 0, 1), ("step", 0, 1)]
    assert names(tracer.read(), "ranges") == ["epoch"]


def test_any_name_stays_text(gpu):
    odd = ['</script>"a,b"', "=1+1", "\x1b[31mred", "größe 🚀", "", "null\0byte"]
    with pynvmlx.trace() as t:
        for name in [*odd, "lone \udc80"]:
            with annotate(name):
                pass
    assert names(t, "ranges") == [*odd, "lone \\udc80"]


def test_countless_names_count_toward_max_bytes_and_leave_room_for_kernels(gpu):
    with pytest.warns(pynvmlx.LossWarning), pynvmlx.trace(max_bytes=2**20) as t:
        for index in range(100_000):
            with annotate(f"request {index:0>100}"):
                pass
        gpu.spin()
    assert len(t.ranges) + t.losses["over_max_bytes"] == 100_000
    assert sum(map(len, t.names)) + t.ranges.nbytes < 2**20
    assert len(t.kernels) == 1


def test_ranges_that_are_never_closed_do_not_pile_up(gpu):
    with pytest.warns(pynvmlx.LossWarning, match="unclosed ranges"), pynvmlx.trace() as t:
        for _ in range(20_000):
            annotate("leak").__enter__()
        gpu.spin()
    assert (len(t.ranges), t.losses["host_events"]) == (20_000, 20_000 - 4096)
    assert t.kernels["range_id"][0] == t.ranges["id"][-1]


NVTX_CLIENT = r"""
#include <nvtx3/nvToolsExt.h>
static nvtxEventAttributes_t event(nvtxStringHandle_t name) {
  nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  attributes.message.registered = name;
  return attributes;
}
static nvtxDomainHandle_t domain;
static nvtxStringHandle_t name;
void prepare(void) {
  domain = nvtxDomainCreateA("library");
  name = nvtxDomainRegisterStringA(domain, "registered");
}
void work(void (*launch)(void)) {
  nvtxEventAttributes_t attributes = event(name);
  nvtxRangePop();
  nvtxRangePushA("plain");
  launch();
  nvtxDomainRangePushEx(domain, &attributes);
  nvtxRangePop();
  launch();
  nvtxDomainRangePop(domain);
  nvtxRangeId_t id = nvtxRangeStartW(L"wide \u00e9\u20ac\U0001F680");
  nvtxMarkA("mark");
  launch();
  nvtxRangeEnd(id);
  nvtxMarkA(0);
  launch();
}
"""


@pytest.mark.simulated
def test_nvtx_ranges_are_seen_in_trace_after_trace(tmp_path):
    client = children.compile_with_nvidia_headers(NVTX_CLIENT, tmp_path / "client.so")
    children.run(
        f"""
        import ctypes
        from support.gpu import Gpu, names
        from support.gpu import owners
        assert pynvmlx.enable_nvtx()
        gpu, client = Gpu(), ctypes.CDLL({str(client)!r})
        launch = ctypes.CFUNCTYPE(None)(gpu.spin)
        client.prepare()
        for _ in range(2):
            client.work(launch)
            with pynvmlx.trace() as t:
                client.work(launch)
            assert names(t, "ranges") == ["plain", "registered", "wide é€🚀", "mark", ""]
            assert owners(t) == ["plain", "registered", "wide é€🚀", None]
            assert t.ranges["parent"][3] == t.ranges["id"][2]
            assert (t.ranges["end_ns"] >= t.ranges["start_ns"]).all()
        """
    )


def test_another_tools_nvtx_hook_is_left_alone(gpu, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "/opt/other/tool.so")
    assert not pynvmlx.enable_nvtx()
    with pynvmlx.trace() as t, annotate("ours"):
        gpu.spin()
    assert owners(t) == ["ours"]
    assert os.environ["NVTX_INJECTION64_PATH"] == "/opt/other/tool.so"
    monkeypatch.delenv("NVTX_INJECTION64_PATH")
    assert pynvmlx.enable_nvtx()
    assert Path(os.environ["NVTX_INJECTION64_PATH"]).is_file()
