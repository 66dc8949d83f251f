"""In an event loop a range belongs to its task, not to the thread that all tasks share."""

import asyncio
import contextvars

import pytest
from support import jobs
from support.gpu import names, on_thread, owners

import pynvmlx
from pynvmlx import annotate


def traced(main):
    with pynvmlx.trace() as t:
        asyncio.run(main())
    return t


def parents(trace):
    name_of = dict(zip(trace.ranges["id"], names(trace, "ranges"), strict=True))
    return {name_of[row["id"]]: name_of.get(row["parent"]) for row in trace.ranges}


@pytest.mark.parametrize("other_variables", [0, 100])
def test_each_task_owns_its_work_across_an_await(other_variables, gpu):
    async def task(name, turns):
        for number in range(other_variables):
            contextvars.ContextVar("other").set((number, name))
        with annotate(name):
            for _ in range(turns):
                await asyncio.sleep(0)
            gpu.spin()
            await asyncio.sleep(0.01)

    async def bare():
        for _ in range(3):
            await asyncio.sleep(0)
        gpu.spin()

    async def main():
        await asyncio.gather(task("first", 1), task("second", 2), bare())

    t = traced(main)
    assert owners(t) == ["first", "second", None]
    assert parents(t) == {"first": None, "second": None}


def test_range_owns_the_work_of_the_tasks_and_threads_that_it_starts_until_it_ends(gpu):
    def in_thread():
        gpu.make_current()
        gpu.spin()

    async def child(event=None):
        await (event.wait() if event else asyncio.sleep(0))
        gpu.spin()

    async def main():
        ended = asyncio.Event()
        with annotate("server"):
            with annotate("request"):
                await asyncio.gather(child())
                await asyncio.to_thread(in_thread)
                late = asyncio.create_task(child(ended))
            ended.set()
            await late

    assert owners(traced(main)) == ["request", "request", "server"]


def test_ranges_of_the_thread_nest_around_and_inside_a_tasks(gpu):
    async def main():
        gpu.spin()
        with annotate("task"):
            await asyncio.sleep(0)
            annotate("call")(gpu.spin)()
            gpu.spin()

    with pynvmlx.trace() as t, annotate("loop"):
        asyncio.run(main())
    assert owners(t) == ["loop", "call", "task"]
    assert parents(t) == {"loop": None, "task": "loop", "call": "task"}


def test_one_object_serves_tasks_that_end_in_any_order(gpu):
    request = annotate("request")

    async def task(turns):
        with request:
            for _ in range(turns):
                await asyncio.sleep(0)
            gpu.spin(grid=(turns, 1, 1))

    async def main():
        await asyncio.gather(task(2), task(1), task(3))

    t = traced(main)
    assert t.kernels["grid_x"].tolist() == [1, 2, 3]
    assert t.kernels["range_id"].tolist() == t.ranges["id"][[1, 0, 2]].tolist()
    assert t.ranges["end_ns"].argsort().tolist() == [1, 0, 2]


def test_backward_pass_goes_to_the_range_of_the_task_that_waits_for_it(gpu):
    """A notebook runs every cell in a task."""

    async def main():
        with annotate("step"):
            with annotate("backward"):
                on_thread(gpu, gpu.spin, b"pt_autograd_0")
            on_thread(gpu, gpu.spin, b"pt_autograd_0")
        on_thread(gpu, gpu.spin, b"pt_autograd_0")

    assert owners(traced(main)) == ["backward", "step", None]


def test_range_that_a_task_opened_before_cuda_started_is_recorded(tmp_path):
    code = """
        import asyncio
        async def main():
            with pynvmlx.annotate("start"):
                await asyncio.sleep(0)
                Gpu()
        asyncio.run(main())
        """
    jobs.run(jobs.record(code), tmp_path)
    assert owners(jobs.load(tmp_path / "run")) == ["start"] * jobs.WARM_UP


def test_decorated_coroutine_is_one_range_around_those_inside_it(gpu):
    @annotate("outer")
    async def main():
        with annotate("inner"):
            await asyncio.sleep(0)
            gpu.spin()

    t = traced(main)
    assert (owners(t), names(t, "ranges")) == (["inner"], ["outer", "inner"])
    assert parents(t) == {"outer": None, "inner": "outer"}


def test_one_object_serves_a_task_and_the_thread_that_it_calls(gpu):
    step = annotate("step")

    def work():
        with step:
            pass

    async def main():
        with step:
            await asyncio.to_thread(work)
            gpu.spin()

    t = traced(main)
    assert t.kernels["range_id"].tolist() == [t.ranges["id"][0]]
    assert t.ranges["end_ns"][1] < t.ranges["end_ns"][0]
