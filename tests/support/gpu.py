"""A known workload that runs the same on a real GPU and on the simulated one."""

import contextlib
import ctypes
import threading
import time

from pynvmlx._cli.demo.driver import Driver

MILLISECOND = 1_000_000
SPIN = "spin(long long)"

# Each kernel lasts as many nanoseconds as its argument says.
_KERNEL = """
.visible .entry %s(.param .s64 duration) {
    .reg .pred %%early;
    .reg .s64 %%end, %%now;
    ld.param.s64 %%end, [duration];
    mov.u64 %%now, %%globaltimer;
    add.s64 %%end, %%end, %%now;
WAIT:
    mov.u64 %%now, %%globaltimer;
    setp.lt.s64 %%early, %%now, %%end;
    @%%early bra WAIT;
    ret;
}"""
_NAMES = {"spin": "_Z4spinx", "f": "f", "nccl": "ncclDevKernel_AllReduce_Sum_f32_RING_LL"}
PTX = ".version 7.0\n.target sm_50\n.address_size 64\n"
PTX += "".join(_KERNEL % name for name in _NAMES.values())

_GLOBAL_CAPTURE, _THREAD_LOCAL_CAPTURE = 0, 1


class Gpu(Driver):
    def __init__(self, index=0):
        super().__init__(index)
        self._index = index
        self._capture_mode = _GLOBAL_CAPTURE
        self._kernels = dict(zip(_NAMES, self.load(PTX.encode(), *_NAMES.values()), strict=True))
        # A kernel's first launch loads it, which waits for whatever is running.
        for name in _NAMES:
            self.spin(name=name)
        self.synchronize()

    def spin(self, ns=1000, *, name="spin", grid=(1, 1, 1), block=(1, 1, 1), shared=0, stream=None):
        self.launch(self._kernels[name], grid, block, [ctypes.c_longlong(ns)], shared, stream)

    def fill(self, ns, name="spin"):
        """A kernel with sixteen warps on every multiprocessor."""
        sm_count = 16
        self.spin(ns, name=name, grid=(2 * self.attribute(sm_count), 1, 1), block=(256, 1, 1))

    def attribute(self, number):
        value = ctypes.c_int()
        self.call("cuDeviceGetAttribute", ctypes.byref(value), number, self._index)
        return value.value

    def bursts(self, count):
        """Busy for 2 ms of every 5."""
        start = time.perf_counter()
        for burst in range(count):
            self.fill(2 * MILLISECOND)
            self.synchronize()
            due = max(start + 0.005 * (burst + 1), time.perf_counter() + 0.0025)
            while time.perf_counter() < due:
                pass

    def synchronize(self, stream=None):
        if stream:
            self.call("cuStreamSynchronize", stream)
        else:
            self.call("cuCtxSynchronize")

    def stream(self):
        non_blocking = 1
        return self.create("cuStreamCreate", non_blocking)

    def free(self, address):
        self.call("cuMemFree_v2", address)

    def begin_capture(self, stream):
        self.call("cuStreamBeginCapture_v2", stream, self._capture_mode)

    def end_capture(self, stream):
        graph = ctypes.c_void_p()
        self.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        return self.create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))

    def graph(self, stream, kernels=3, ns=1000):
        """Node n has a grid of n + 1."""
        self.begin_capture(stream)
        for node in range(kernels):
            self.spin(ns, grid=(node + 1, 1, 1), stream=stream)
        return self.end_capture(stream)

    def replay(self, graph, stream):
        self.call("cuGraphLaunch", graph, stream)

    @contextlib.contextmanager
    def another_thread_launching(self):
        started, stop = threading.Event(), threading.Event()

        def launch():
            self.make_current()
            stream = self.stream()
            while not stop.is_set():
                for _ in range(5):
                    self.spin(name="f", stream=stream)
                self.synchronize(stream)
                started.set()

        thread = threading.Thread(target=launch)
        self._capture_mode = _THREAD_LOCAL_CAPTURE  # Its waits could spoil a global one.
        thread.start()
        started.wait()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._capture_mode = _GLOBAL_CAPTURE


def names(trace, table="kernels"):
    return list(trace.names[getattr(trace, table)["name_id"]])


def durations(rows):
    return rows["end_ns"] - rows["start_ns"]


def owners(trace):
    name_of = dict(zip(trace.ranges["id"], names(trace, "ranges"), strict=True))
    return [name_of.get(range_id) for range_id in trace.kernels["range_id"]]


def on_thread(gpu, work, name=b"worker"):
    def run():
        set_name = 15
        ctypes.CDLL(None).prctl(set_name, name)
        gpu.make_current()
        work()

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
