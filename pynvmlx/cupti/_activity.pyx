"""Activity records."""

import threading

from libc.stdint cimport uint64_t
from libcpp cimport bool

from pynvmlx._native.discovery cimport share_import_path
from pynvmlx._native.errors cimport raise_python_error
from pynvmlx._native.tracing cimport TraceData, unpack

from pynvmlx._batches import BatchReader
from pynvmlx._native.discovery import load_cupti


cdef extern from "tracing/manual.h" namespace "pynvmlx::tracing::manual" nogil:
    void enable(int kind) except +raise_python_error
    void disable(int kind) except +raise_python_error
    void flush(bool forced) except +raise_python_error
    TraceData drain() except +raise_python_error
    uint64_t timestamp() except +raise_python_error
    uint64_t get_attribute(int attribute) except +raise_python_error
    void set_attribute(int attribute, uint64_t value) except +raise_python_error
    void c_finalize "pynvmlx::tracing::manual::finalize"() except +raise_python_error


cdef extern from "recording/injection.h" namespace "pynvmlx::recording" nogil:
    void start_early()


cdef extern from "drivers/cupti_api.h":
    enum:
        CUPTI_ACTIVITY_FLAG_FLUSH_FORCED

__all__ = [
    "activityDisable",
    "activityDrain",
    "activityEnable",
    "activityFlushAll",
    "activityGetAttribute",
    "activitySetAttribute",
    "finalize",
    "getTimestamp",
    "getVersion",
]

cdef object batches = BatchReader()
cdef object draining = threading.Lock()
cdef tuple TABLES = ("kernels", "memcpys", "memsets", "api", "allocations", "unfinished")


def getVersion() -> int:
    """18 to 28 for CUPTI 12, and 13yyzz from 13.0 on (cuptiGetVersion)."""
    return load_cupti()


def getTimestamp() -> int:
    """CUPTI's own clock, in nanoseconds (cuptiGetTimestamp)."""
    share_import_path()
    with nogil:
        time = timestamp()
    return time


def activityEnable(int kind) -> None:
    """Start collecting an ACTIVITY_KIND_* (cuptiActivityEnable)."""
    share_import_path()
    with nogil:
        start_early()
        enable(kind)


def activityDisable(int kind) -> None:
    """Stop collecting an ACTIVITY_KIND_* (cuptiActivityDisable).

    CUPTI 12 waits for the GPU here, and may hang or crash if another thread is launching.
    """
    with nogil:
        disable(kind)


def activityFlushAll(unsigned int flag=0) -> None:
    """Have CUPTI deliver its records. It does not wait for the GPU (cuptiActivityFlushAll).

    Records that share a buffer with unfinished work are held back, unless the flag is
    ACTIVITY_FLAG_FLUSH_FORCED, which gives that work up.
    """
    if flag & ~CUPTI_ACTIVITY_FLAG_FLUSH_FORCED:
        raise ValueError(f"flag must be 0 or ACTIVITY_FLAG_FLUSH_FORCED, not {flag}")
    with nogil:
        flush(flag != 0)


def activityDrain():
    """The records delivered since the last call (cuptiActivityGetNextRecord).

    A dict of the tables kernels, memcpys, memsets, api, allocations and unfinished, with names and
    losses, all as in a `pynvmlx.Trace`. Losses include cuptiActivityGetNumDroppedRecords.
    """
    cdef TraceData data
    with draining:
        with nogil:
            data = drain()
        tables = batches.read(unpack(data))
    records = {name: tables.rows[name] for name in TABLES}
    return {**records, "names": tables.names, "losses": tables.losses}


def activityGetAttribute(int attribute) -> int:
    """The value of an ACTIVITY_ATTR_* (cuptiActivityGetAttribute)."""
    share_import_path()
    with nogil:
        value = get_attribute(attribute)
    return value


def activitySetAttribute(int attribute, uint64_t value) -> None:
    """Set an ACTIVITY_ATTR_*, also for later traces (cuptiActivitySetAttribute)."""
    share_import_path()
    with nogil:
        set_attribute(attribute, value)


def finalize() -> None:
    """Flush by force and detach CUPTI, so that the program regains its speed (cuptiFinalize).

    It waits for the GPU. Call it only while no other thread is launching work. The records that
    were not drained can still be.
    """
    share_import_path()
    with nogil:
        c_finalize()
