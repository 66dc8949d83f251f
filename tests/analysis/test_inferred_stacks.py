"""Which line gets the work of a thread that Python did not start."""

import ctypes

import numpy as np
import pytest
from support import children
from support.stacks import frames, functions, own_line, this_line

import pynvmlx
from pynvmlx._native import discovery

ENGINE = """
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <semaphore.h>
    #include <unistd.h>
    typedef int Launch(void*, int, int, int, int, int, int, int, void*, void*, void*);
    static struct { int (*set)(void*); Launch* launch; void* context; void* kernel; } cuda;
    static sem_t asked, done;
    static int count, grid;
    static void* serve(void* unused) {
        long long ns = 1000; void* arguments[] = {&ns};
        pthread_setname_np(pthread_self(), "pt_autograd_0");
        cuda.set(cuda.context);
        for (; sem_wait(&asked) == 0 && count > 0; sem_post(&done)) {
            usleep(50);
            while (count-- > 0) cuda.launch(cuda.kernel, grid, 1, 1, 1, 1, 1, 0, 0, arguments, 0);
        }
        return 0;
    }
    void start(void* set, void* launch, void* context, void* kernel) {
        pthread_t thread;
        cuda = (typeof(cuda)){set, launch, context, kernel};
        sem_init(&asked, 0, 0), sem_init(&done, 0, 0);
        pthread_create(&thread, 0, serve, 0);
        pthread_detach(thread);
    }
    void run(int launches, int mark) {
        count = launches, grid = mark;
        sem_post(&asked);
        if (launches > 0) sem_wait(&done);
    }
"""


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """Runs `count` launches, or else a callback, on a thread that Python did not start."""
    source = """
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <unistd.h>
        typedef int Launch(void*, int, int, int, int, int, int, int, void*, void*, void*);
        static struct { const char* name; int (*set)(void*); Launch* launch; void* context;
                        void* kernel; void (*callback)(void); } job;
        static void* work(void* unused) {
            long long ns = 1000; void* arguments[] = {&ns};
            pthread_setname_np(pthread_self(), job.name);
            job.set(job.context);
            usleep(20000);
            if (job.callback) job.callback();
            for (int i = 0; i < 50 && !job.callback; ++i) {
                job.launch(job.kernel, 7, 1, 1, 1, 1, 1, 0, 0, arguments, 0);
            }
            return 0;
        }
        int run(const char* name, void* set, void* launch, void* context, void* kernel,
                void* callback, int waits) {
            pthread_t thread;
            job = (typeof(job)){name, set, launch, context, kernel, callback};
            pthread_create(&thread, 0, work, 0);
            while (!waits && pthread_tryjoin_np(thread, 0) != 0) {}
            return waits ? pthread_join(thread, 0) : 0;
        }
        """
    path = tmp_path_factory.mktemp("worker") / "worker.so"
    library = ctypes.CDLL(str(children.compile_c(source, path, "-pthread")))

    def arguments(gpu, name, callback=None, waits=True):
        cuda = ctypes.CDLL(discovery.report("cuda")[0])
        calls = cuda.cuCtxSetCurrent, cuda.cuLaunchKernel
        return name.encode(), *calls, gpu._context, gpu._kernels["f"], callback, waits

    return library.run, arguments


def as_pytorch_waits(run):
    scope = {"run": run}
    source = "def _engine_run_backward(arguments): run(*arguments)"
    exec(compile(source, "/lib/site-packages/torch/autograd/graph.py", "exec"), scope)
    return scope["_engine_run_backward"]


def test_thread_without_frames_works_for_the_line_that_waits(gpu, worker):
    run, arguments = worker
    with pynvmlx.trace(stacks=True, detach=False) as t:
        first = this_line() + 1
        run(*arguments(gpu, "pool"))
        run(*arguments(gpu, "pool"))
    assert [own_line(t, row)["line"] for row in t.kernels] == [first] * 50 + [first + 1] * 50
    assert {frames(t, stack)["kind"][-1] for stack in t.kernels["stack_id"]} == {"inferred"}


def test_work_that_nobody_waits_for_has_no_stack(gpu, worker):
    run, arguments = worker
    with pynvmlx.trace(stacks=True, detach=False) as t:
        gpu.spin()
        run(*arguments(gpu, "pool", waits=False))
    assert set(t.kernels["stack_id"][1:]) == {-1}


def test_backward_pass_goes_to_its_caller_though_another_thread_launches(gpu, worker):
    run, arguments = worker
    backward = as_pytorch_waits(run)

    @ctypes.CFUNCTYPE(None)
    def hook():
        gpu.spin(grid=(9, 1, 1))

    with pynvmlx.trace(stacks=True, detach=False) as t, gpu.another_thread_launching():
        first = this_line() + 1
        backward(arguments(gpu, "pt_autograd_0", waits=False))
        backward(arguments(gpu, "pt_autograd_0", hook))
    native = t.kernels[t.kernels["grid_x"] == 7]
    assert [own_line(t, row)["line"] for row in native] == [first] * 50
    (hooked,) = t.kernels["stack_id"][t.kernels["grid_x"] == 9]
    names = functions(t, hooked)
    at = names.index("(inferred)")
    assert names[at - 1 : at + 3] == ["_engine_run_backward", "(inferred)", "hook", "spin"]
    assert frames(t, hooked)["line"][at - 2] == first + 1


@pytest.fixture
def backward(gpu, tmp_path):
    """One thread serves every pass, as in PyTorch. It takes the launches' number and their grid."""
    engine = ctypes.CDLL(str(children.compile_c(ENGINE, tmp_path / "engine.so", "-pthread")))
    cuda = ctypes.CDLL(discovery.report("cuda")[0])
    engine.start(cuda.cuCtxSetCurrent, cuda.cuLaunchKernel, gpu._context, gpu._kernels["f"])
    yield as_pytorch_waits(engine.run)
    engine.run(0, 0)


@pytest.mark.parametrize("second_pass", [3, 7, 30])
def test_pass_that_changes_its_routine_is_misplaced_at_most_once(gpu, backward, second_pass):
    with pynvmlx.trace(stacks=True, detach=False) as t:
        for step in range(20):
            gpu.spin()
            backward((10 if step < 10 else 3, this_line()))
            if step >= 10:
                backward((second_pass, this_line()))
    is_forward = t.kernels["grid_x"] == 1
    steps, rows = np.cumsum(is_forward)[~is_forward] - 1, t.kernels[~is_forward]
    assert len(rows) == 100 + 10 * (3 + second_pass)
    is_misplaced = [own_line(t, row)["line"] != row["grid_x"] for row in rows]
    assert set(steps[is_misplaced]) <= {10}


def test_passes_that_follow_each_other_unannounced_each_keep_their_line(gpu, backward):
    with pynvmlx.trace(stacks=True, detach=False) as t:
        for step in range(30):
            gpu.spin()
            backward((10 - step % 4, this_line()))
            backward((5 + step % 4, this_line()))
    rows = t.kernels[t.kernels["grid_x"] != 1]
    assert len(rows) == 30 * 15
    assert [own_line(t, row)["line"] for row in rows] == list(rows["grid_x"])
