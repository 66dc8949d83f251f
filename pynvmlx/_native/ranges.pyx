"""Open and close ranges, of a thread or of an asyncio task."""

import atexit
from contextvars import ContextVar

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t
from libc.string cimport strncmp
from libcpp.string cimport string


cdef extern from "tracing/host/host_events.h" namespace "pynvmlx::tracing::host_events" nogil:
    cdef enum Kind "pynvmlx::tracing::HostEvent::Kind":
        kStart "pynvmlx::tracing::HostEvent::kStart"
        kStartInTask "pynvmlx::tracing::HostEvent::kStartInTask"

    bint wants_ranges()
    int64_t note_range(Kind kind, const void* domain, string name)
    void note_end(int64_t id)
    void set_task_lookup(int64_t (*lookup)() noexcept nogil)


# None of these touches a reference count, so they need no GIL.
cdef extern from "Python.h" nogil:
    ctypedef struct ThreadState "PyThreadState":
        PyObject* context

    ctypedef int (*visitproc)(PyObject*, void*) noexcept nogil

    ctypedef struct Type "PyTypeObject":
        const char* tp_name
        int (*tp_traverse)(PyObject*, visitproc, void*) noexcept nogil

    ThreadState* PyGILState_GetThisThreadState()
    Type* type_of "Py_TYPE"(PyObject*)
    bint PyTuple_CheckExact(PyObject*)
    Py_ssize_t PyTuple_GET_SIZE(PyObject*)
    PyObject* PyTuple_GET_ITEM(PyObject*, Py_ssize_t)


cdef class _TaskRange:
    cdef int64_t id
    cdef bint is_open


cdef Type* task_range_type = <Type*><PyTypeObject*>_TaskRange

# A task's ranges, outermost first. The tasks that it starts inherit them with its context.
cdef object of_task = ContextVar("pynvmlx_ranges", default=())
cdef dict open_of_tasks = {}
cdef bint is_exiting = False


cdef int search(PyObject* item, void* found) noexcept nogil:
    """Look through a context's variables, a tree of immutable nodes, for the value of `of_task`."""
    cdef Py_ssize_t index
    cdef PyObject* member
    if strncmp(type_of(item).tp_name, "hamt", 4) == 0:
        return type_of(item).tp_traverse(item, search, found)
    for index in range(PyTuple_GET_SIZE(item) if PyTuple_CheckExact(item) else 0):
        member = PyTuple_GET_ITEM(item, index)
        if type_of(member) != task_range_type:
            break
        if (<_TaskRange>member).is_open:
            (<int64_t*>found)[0] = (<_TaskRange>member).id
    return (<int64_t*>found)[0] != 0


cdef int64_t current_task_range() noexcept nogil:
    """A launch calls this without the GIL. Only its own thread can change its context."""
    cdef int64_t found = 0
    cdef ThreadState* thread = PyGILState_GetThisThreadState()
    if thread != NULL and thread.context != NULL:
        type_of(thread.context).tp_traverse(thread.context, search, &found)
    return found


@atexit.register
def _stop_looking():
    """Python is about to free the state of threads that may still launch."""
    global is_exiting
    is_exiting = True
    set_task_lookup(NULL)


cdef int64_t start(Kind kind, str name) except -1:
    if not wants_ranges():
        return 0
    return note_range(kind, NULL, <string>name.encode("utf-8", "backslashreplace"))


def start_range(str name not None):
    """The id to end it with; 0 if nothing is being traced."""
    return start(kStart, name)


def end_range(int64_t id):
    note_end(id)


def start_task_range(str name not None):
    """The same, for a range that owns the work of the running task."""
    cdef int64_t id = start(kStartInTask, name)
    if id == 0:
        return 0
    cdef _TaskRange opened = _TaskRange()
    opened.id, opened.is_open = id, True
    open_of_tasks[id] = opened
    of_task.set((*[each for each in of_task.get() if (<_TaskRange>each).is_open], opened))
    if not is_exiting:
        set_task_lookup(current_task_range)
    return id


def end_task_range(int64_t id):
    (<_TaskRange>open_of_tasks.pop(id)).is_open = False
    note_end(id)
    if not open_of_tasks:
        set_task_lookup(NULL)


def ranges_of_task():
    return [(<_TaskRange>each).id for each in of_task.get()]
