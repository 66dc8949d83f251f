"""Capture a real CUPTI's activity buffer for test_decoder.py: python -m support.capture FILE.

It goes through ctypes and not through the core, so that the core has no say in what is captured.
PYNVMLX_CUPTI_LIBRARY chooses the CUPTI.
"""

import ctypes
import itertools
import json
import sys
import time
from ctypes import POINTER, byref, c_size_t, c_uint32, c_void_p
from pathlib import Path

import pynvmlx
from pynvmlx import cupti
from pynvmlx._native import discovery
from support.gpu import MILLISECOND, Gpu

NAME_OFFSET = 104  # Of the pointer to a kernel's name.


def workload(gpu, trace_graphs_whole):
    stream, address = gpu.stream(), gpu.allocate(1 << 20)
    gpu.upload(address, bytes(1 << 20))
    gpu.spin(2 * MILLISECOND, grid=(2, 3, 4), block=(8, 4, 2), shared=256)
    gpu.spin(MILLISECOND, name="f")
    gpu.clear(address, 4096)
    gpu.download(address, bytearray(12345))
    gpu.free(address)
    gpu.replay(gpu.graph(stream, kernels=2, ns=MILLISECOND), stream)
    gpu.synchronize()
    trace_graphs_whole()
    gpu.replay(gpu.graph(stream, kernels=3, ns=MILLISECOND), stream)
    gpu.synchronize()


def capture():
    gpu, version = Gpu(), discovery.load_cupti()
    library = ctypes.CDLL(discovery.report("cupti")[0])
    lent, records = [], []

    @ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
    def request(buffer, size, most_records):
        lent.append((ctypes.c_uint64 * 2**17)())
        buffer[0], size[0], most_records[0] = ctypes.addressof(lent[-1]), 2**20, 0

    @ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
    def complete(context, stream, buffer, size, used):
        record, starts = c_void_p(), []
        while not library.cuptiActivityGetNextRecord(
            c_void_p(buffer), c_size_t(used), byref(record)
        ):
            starts.append(record.value)
        for start, end in itertools.pairwise([*starts, buffer + used]):
            records.append({"bytes": ctypes.string_at(start, end - start).hex()})
            if c_uint32.from_address(start).value == cupti.ACTIVITY_KIND_CONCURRENT_KERNEL:
                name = ctypes.c_char_p.from_address(start + NAME_OFFSET).value
                records[-1]["name"] = name.decode()

    def enable(*kinds):
        for kind in kinds:
            assert library.cuptiActivityEnable(getattr(cupti, f"ACTIVITY_KIND_{kind}")) == 0

    assert library.cuptiActivityRegisterCallbacks(request, complete) == 0
    enable("CONCURRENT_KERNEL", "MEMCPY", "MEMSET", "DRIVER", "MEMORY2")
    start_ns = time.time_ns()
    workload(gpu, lambda: enable("GRAPH_TRACE"))
    end_ns = time.time_ns()
    assert library.cuptiActivityFlushAll(0) == 0
    about = {"gpu": pynvmlx.devices()[0].name, "version": version}
    return about | {"start_ns": start_ns, "end_ns": end_ns, "records": records}, (request, complete)


if __name__ == "__main__":
    captured, _callbacks = capture()
    Path(sys.argv[1]).write_text(json.dumps(captured, indent=1) + "\n")
