"""The core's tracer."""

from collections import namedtuple

from libc.stdint cimport int32_t, int64_t
from libcpp cimport bool
from libcpp.string cimport string
from libcpp.vector cimport vector

from pynvmlx._native.discovery cimport share_import_path
from pynvmlx._native.errors cimport raise_python_error
from pynvmlx._native.memory cimport adopt


cdef extern from "tracing/session/tracer.h" namespace "pynvmlx::tracing" nogil:
    cdef cppclass TraceOptions:
        bool api
        bool default_calls
        bool allocations
        bool memory
        bool small_arrays
        bool whole_graphs
        bool stacks
        bool native_stacks
        bool operators
        bool pc_sampling
        size_t max_bytes

    cdef enum class DetachOutcome:
        kFinalized
        kDeclined
        kWorkInFlight
        kOtherThreads
        kWholeGraphs
        kUntracedReplays
        kOldCupti
        kCounters
        kCapturing

    cdef cppclass CoreTracer "pynvmlx::tracing::Tracer":
        CoreTracer(TraceOptions options) except +raise_python_error
        void close() except +raise_python_error
        bool wait(int64_t timeout_ns) except +raise_python_error
        DetachOutcome finish(bool detach, const vector[int32_t]& threads) except +raise_python_error
        TraceData read() except +raise_python_error
        bool is_inherited()


cdef extern from "hooks/cupy_pools.h" namespace "pynvmlx::hooks::cupy_pools" nogil:
    void follow_now()


cdef extern from "recording/injection.h" namespace "pynvmlx::recording" nogil:
    void start_early()


cdef extern from "recording/source_lines.h" namespace "pynvmlx::recording" nogil:
    cdef cppclass SourceLines:
        string text(const Frame& frame) except +raise_python_error


Batch = namedtuple(
    "Batch",
    "start_ns end_ns has_work_in_flight tables new_names new_frames new_stacks notes losses",
)


cdef dict describe(Frame& frame, SourceLines& lines):
    cdef string source
    kind = frame.kind_name().decode()
    if kind == "native":
        return {
            "kind": kind,
            "module": frame.module.decode("utf-8", "replace"),
            "build_id": frame.build_id.decode(),
            "address": frame.address,
        }
    with nogil:
        source = lines.text(frame)
    return {
        "kind": kind,
        "function": frame.function.decode("utf-8", "replace"),
        "file": frame.file.decode("utf-8", "replace"),
        "line": frame.line,
        "first_line": frame.first_line,
        "is_user": int(frame.is_user),
        "module": frame.module.decode("utf-8", "replace") or None,
        "source": source.decode("utf-8", "replace") or None,
    }


cdef object unpack(TraceData& data):
    cdef SourceLines lines
    cdef vector[NamedTable] named = data.release_tables()
    tables = {named[i].name.decode(): adopt(named[i].rows) for i in range(named.size())}
    losses = {kind.decode(): count for kind, count in dict(data.losses.by_name()).items()}
    losses["held_back"] = data.held_back.value_or(<int64_t>0)
    return Batch(
        data.start_ns,
        data.end_ns,
        data.has_work_in_flight,
        tables,
        [name.decode("utf-8", "replace") for name in data.new_names],
        [describe(frame, lines) for frame in data.new_frames],
        [(stack.parent, stack.frame) for stack in data.new_stacks],
        [note.decode("utf-8", "replace") for note in data.notes],
        losses,
    )


cdef class Tracer:
    cdef CoreTracer* core
    cdef object __weakref__

    def __cinit__(
        self, *, api, allocations, memory, whole_graphs, stacks, native_stacks, operators,
        pc_sampling, max_bytes, default_calls=False, small_arrays=True
    ):
        cdef TraceOptions options
        options.api = api
        options.default_calls = default_calls
        options.allocations = allocations
        options.memory = memory
        options.small_arrays = memory and small_arrays
        options.whole_graphs = whole_graphs
        options.stacks = stacks
        options.native_stacks = native_stacks
        options.operators = operators
        options.pc_sampling = pc_sampling
        options.max_bytes = max_bytes
        share_import_path()
        with nogil:
            start_early()
            self.core = new CoreTracer(options)
            follow_now()

    def __dealloc__(self):
        with nogil:
            del self.core

    @property
    def is_inherited(self):
        return self.core.is_inherited()

    def close(self):
        with nogil:
            self.core.close()

    def wait(self, int64_t timeout_ns):
        with nogil:
            is_complete = self.core.wait(timeout_ns)
        return is_complete

    def finish(self, bool detach, vector[int32_t] other_threads):
        """What became of CUPTI, or why it could not be finalized; None if a trace goes on."""
        cdef DetachOutcome outcome
        with nogil:
            outcome = self.core.finish(detach, other_threads)
        if outcome == DetachOutcome.kFinalized:
            return "finalized"
        if outcome == DetachOutcome.kDeclined:
            return "declined"
        if outcome == DetachOutcome.kWorkInFlight:
            return "work_in_flight"
        if outcome == DetachOutcome.kOtherThreads:
            return "other_threads"
        if outcome == DetachOutcome.kWholeGraphs:
            return "whole_graphs"
        if outcome == DetachOutcome.kUntracedReplays:
            return "untraced_replays"
        if outcome == DetachOutcome.kOldCupti:
            return "old_cupti"
        if outcome == DetachOutcome.kCounters:
            return "counters"
        if outcome == DetachOutcome.kCapturing:
            return "capturing"
        return None

    def read(self):
        cdef TraceData data
        with nogil:
            data = self.core.read()
        return unpack(data)
