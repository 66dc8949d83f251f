"""Activity records."""

import threading
import warnings

from libc.stdint cimport uint64_t
from libcpp cimport bool

from pynvmlx._native.discovery cimport share_import_path
from pynvmlx._native.errors cimport raise_python_error
from pynvmlx._native.tracing cimport TraceData, unpack

from pynvmlx._formats.readers.core import BatchReader
from pynvmlx._model.losses import LossReporter
from pynvmlx._native.discovery import load_cupti


cdef extern from "tracing/session/low_level.h" namespace "pynvmlx::tracing::low_level" nogil:
    void enable(int kind) except +raise_python_error
    void disable(int kind) except +raise_python_error
    void flush(bool forced) except +raise_python_error
    TraceData drain() except +raise_python_error
    void enable_pc_sampling(unsigned int period) except +raise_python_error
    void collect_pc_samples(bool disables) except +raise_python_error
    uint64_t timestamp() except +raise_python_error
    uint64_t get_attribute(int attribute) except +raise_python_error
    void set_attribute(int attribute, uint64_t value) except +raise_python_error
    bool c_finalize "pynvmlx::tracing::low_level::finalize"() except +raise_python_error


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
    "pcSamplingDisable",
    "pcSamplingEnable",
    "pcSamplingGetData",
]

cdef object batches = BatchReader()
cdef object reporter = LossReporter()
cdef object draining = threading.Lock()
cdef tuple TABLES = (
    "kernels", "memcpys", "memsets", "api", "allocations", "unfinished", "pc_samples", "stacks",
    "frames",
)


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

    A dict of the tables kernels, memcpys, memsets, api, allocations, unfinished, pc_samples, stacks
    and frames, with names and losses, all as in a `pynvmlx.Trace`. Losses include
    cuptiActivityGetNumDroppedRecords.
    """
    cdef TraceData data
    with draining:
        with nogil:
            data = drain()
        tables = batches.read(unpack(data))
    records = {name: tables.rows[name] for name in TABLES}
    reporter.report({}, tables.notes)
    return {**records, "names": tables.names, "losses": tables.losses}


def pcSamplingEnable(int period=17) -> None:
    """Sample each SM once in 2**period cycles (cuptiPCSamplingEnable).

    It holds for every context. The period is from 5 to 31, but below about 13 CUPTI's buffer
    overflows on a large GPU.
    """
    if not 5 <= period <= 31:
        raise ValueError(f"period must be from 5 to 31, not {period}")
    share_import_path()
    with nogil:
        start_early()
        enable_pc_sampling(period)


def pcSamplingGetData():
    """`activityDrain()`, with the PC samples of the work that has ended (cuptiPCSamplingGetData).

    It waits up to a quarter of a second for CUPTI's workers, but not for the GPU.
    """
    with nogil:
        collect_pc_samples(False)
    return activityDrain()


def pcSamplingDisable() -> None:
    """End PC sampling. The last samples can still be drained (cuptiPCSamplingDisable).

    It waits for the GPU, and hangs if another thread launches work meanwhile.
    """
    with nogil:
        collect_pc_samples(True)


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
    cdef bint is_finalized
    with nogil:
        is_finalized = c_finalize()
    if not is_finalized:
        warnings.warn(
            "CUPTI stays attached, because finalizing would break a CUDA graph that was traced, "
            "and may have been replayed untraced since. A trace that replays it can finalize.",
            RuntimeWarning,
        )
