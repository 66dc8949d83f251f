"""Call the core's NVML functions by name, on ctypes objects that are checked against the header."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.number cimport PyNumber_Index
from libc.stdint cimport uint64_t, uintptr_t
from libcpp.string cimport string

from pynvmlx._native.errors cimport raise_python_error
from pynvmlx.nvml cimport _api, _call

import ctypes
import os

from pynvmlx._base.errors import LibraryNotFoundError
from pynvmlx._base.errors import NVMLError as CoreError
from pynvmlx.pynvml._errors import NVMLError
from pynvmlx.pynvml._structure import HANDLES
from pynvmlx.pynvml._structure import c_nvmlUtilization_t
from pynvmlx.pynvml._structure import referent


cdef extern from "pynvmlx/pynvml/_signatures.h" namespace "pynvmlx::nvml" nogil:
    enum:
        kUnsigned
        kSigned
        kChar
        kStruct
        kFirstHandle
        kMostParameters

    cdef struct Parameter:
        int kind
        size_t size
        bint is_pointer, is_const, is_versioned

    cdef struct Signature:
        const char* name
        int count
        Parameter* parameters
        const void* function
        int (*invoke)(const void* function, const uint64_t* words) noexcept nogil
        bint (*exists)(const void* function) noexcept nogil

    const Signature* kSignatures
    size_t kSignatureCount


cdef extern from "drivers/nvml_api.h":
    enum:
        NVML_ERROR_INVALID_ARGUMENT
        NVML_ERROR_LIBRARY_NOT_FOUND

    ctypedef struct nvmlUtilization_t:
        pass

    cdef cppclass Report "pynvmlx::discovery::Report":
        string path

    Report nvml_report "pynvmlx::nvml::report"() except +raise_python_error

NO_BUFFER = object()

cdef dict _numbers = {kSignatures[n].name.decode(): n for n in range(kSignatureCount)}
cdef tuple _handles = HANDLES
cdef object _device = HANDLES[0], _utilization = c_nvmlUtilization_t
cdef dict _integers = {
    (kUnsigned, 4): ctypes.c_uint, (kUnsigned, 8): ctypes.c_ulonglong, (kSigned, 4): ctypes.c_int
}

# The package's globals, which clients patch, and the unpatched values of two of them.
cdef dict _package = {}
cdef object _own_lookup = None, _own_library = None


def attach(dict package not None):
    global _package, _own_lookup
    _package, _own_lookup = package, package["_nvmlGetFunctionPointer"]


def start(flags):
    """The first nvmlInitWithFlags, which finds the library."""
    global _own_library
    cdef unsigned int bits = _integer(flags, 4)
    try:
        _package["_nvmlGetFunctionPointer"]("nvmlInitWithFlags")
    except NVMLError:
        pass  # Only a client's own look-up has an answer with no library.
    else:
        call("nvmlInitWithFlags", flags)
        return
    try:
        with nogil:
            _api.init(bits)
    except LibraryNotFoundError as error:
        raise NVMLError(NVML_ERROR_LIBRARY_NOT_FOUND) from error
    except CoreError as error:
        raise NVMLError(error.status) from error
    library = _own_library or ctypes.CDLL(os.fsdecode(nvml_report().path))
    _package["nvmlLib"] = _own_library = library


def is_held():
    """Whether the core keeps NVML on for the life of the process."""
    return _api.is_held()


def exists(str name not None):
    cdef const Signature* signature = &kSignatures[<size_t>_numbers[name]]
    return signature.exists(signature.function)


cdef inline bint _is_unpatched(str name) except -1:
    return (
        _package["_nvmlGetFunctionPointer"] is _own_lookup
        and _package["nvmlLib"] is _own_library
        and name not in _package["_nvmlGetFunctionPointer_cache"]
    )


cdef inline void* _address(thing) except? NULL:
    """Return the address of a ctypes object's memory, which lives as long as the object."""
    cdef Py_buffer view
    PyObject_GetBuffer(thing, &view, PyBUF_SIMPLE)
    cdef void* address = view.buf
    PyBuffer_Release(&view)
    return address


cdef uint64_t _integer(value, size_t size) except? 0:
    """Like ctypes, accept a negative number as unsigned. Unlike it, never truncate."""
    number = PyNumber_Index(value.value if isinstance(value, ctypes._SimpleCData) else value)
    limit = 0x10000000000000000 if size == 8 else 0x100000000
    if not -limit // 2 <= number < limit:
        raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
    return number % limit


def fitted(value, size_t size=4):
    """Check that an integer fits a field of `size` bytes. ctypes would silently truncate it."""
    return _integer(value, size)


cdef inline void* _handle(value, kind) except NULL:
    if type(value) is not kind and value is not None and not isinstance(value, kind):
        raise TypeError(f"Expected a {kind._type_.__name__[7:]} from NVML, not {value!r}")
    cdef void* handle = NULL if value is None else (<void**>_address(value))[0]
    if handle == NULL:
        raise NVMLError(NVML_ERROR_INVALID_ARGUMENT)
    return handle


cdef void* _buffer(value, const Parameter* wanted) except NULL:
    target = referent(value)
    item = target._type_ if isinstance(target, ctypes.Array) else type(target)
    if wanted.kind >= kFirstHandle:
        fits = item is _handles[wanted.kind - kFirstHandle]
    elif wanted.kind == kStruct:
        fits = issubclass(item, ctypes.Structure)
    else:
        fits = issubclass(item, ctypes._SimpleCData) and item._type_ in "cbBiIlLqQ"
    if not fits:
        raise TypeError(f"NVML cannot be given a {type(target).__name__} here")
    cdef void* address = _address(target)
    cdef size_t size = ctypes.sizeof(target)
    # An older version of a struct is shorter, and begins with its size.
    if size < wanted.size and not (
        wanted.is_versioned and size >= 4 and (<unsigned int*>address)[0] & 0xFFFFFF == size
    ):
        raise TypeError(f"NVML needs {wanted.size} bytes; a {type(target).__name__} has {size}")
    return address


cdef uint64_t _word(value, const Parameter* wanted) except? 0:
    if not wanted.is_pointer and wanted.kind >= kFirstHandle:
        return <uintptr_t>_handle(value, _handles[wanted.kind - kFirstHandle])
    if not wanted.is_pointer:
        return _integer(value, wanted.size)
    if value is NO_BUFFER:
        return 0
    if wanted.kind == kChar and wanted.is_const and isinstance(value, bytes):
        return <uintptr_t><const char*>value
    if wanted.kind == kChar and wanted.is_const and value is not None:
        raise TypeError(f"Expected a string, not {value!r}")
    return <uintptr_t>_buffer(value, wanted)


cdef object _for_ctypes(value, const Parameter* wanted):
    if value is NO_BUFFER:
        return None
    if wanted.is_pointer:
        is_referable = isinstance(value, (ctypes.Structure, ctypes._SimpleCData, *_handles))
        return ctypes.byref(value) if is_referable else value
    is_number = type(value) is int and wanted.kind < kChar
    return _integers[wanted.kind, wanted.size](value) if is_number else value


cdef object _attempt(str name, const Signature* signature, tuple arguments):
    cdef uint64_t[kMostParameters] words
    cdef int n
    if len(arguments) != signature.count:
        raise TypeError(f"{name} takes {signature.count} arguments")
    given = [value.encode() if isinstance(value, str) else value for value in arguments]
    if not _is_unpatched(name):
        function = _package["_nvmlGetFunctionPointer"](name)
        if function is not getattr(_own_library, name, None):
            return function(
                *[_for_ctypes(given[n], &signature.parameters[n]) for n in range(signature.count)]
            )
    for n in range(signature.count):
        words[n] = _word(given[n], &signature.parameters[n])
    cdef int status
    with nogil:
        status = signature.invoke(signature.function, words)
    return status


def attempt(str name not None, *arguments):
    """Return the function's status. Raise only if the driver lacks it or is not loaded."""
    cdef const Signature* signature = &kSignatures[<size_t>_numbers[name]]
    status = _attempt(name, signature, arguments)
    if status and not signature.exists(signature.function) and _is_unpatched(name):
        raise NVMLError(status)
    return status


def call(str name not None, *arguments):
    """Returns NVML_SUCCESS, and raises any other status."""
    status = _attempt(name, &kSignatures[<size_t>_numbers[name]], arguments)
    if status:
        raise NVMLError(status)
    return status


def fill(str name not None, *arguments):
    """Returns the last argument."""
    call(name, *arguments)
    return arguments[-1]


def read(str name not None, *arguments):
    """The parameters after the given ones are outputs: returns the one, or a list of them."""
    cdef const Signature* signature = &kSignatures[<size_t>_numbers[name]]
    cdef const Parameter* wanted
    cdef int n
    outputs = []
    for n in range(len(arguments), signature.count):
        wanted = &signature.parameters[n]
        if wanted.kind == kChar:
            text = (ctypes.c_char * 1024)()
            call(name, *arguments, text, 1024)
            return text.value.decode("utf-8", "replace")
        if wanted.kind >= kFirstHandle:
            return fill(name, *arguments, _handles[wanted.kind - kFirstHandle]())
        outputs.append(_integers[wanted.kind, wanted.size]())
    call(name, *arguments, *outputs)
    return outputs[0].value if len(outputs) == 1 else [output.value for output in outputs]


# Monitoring tools call these two in loops, so they skip the look-up and the size checks.

def nvmlDeviceGetUtilizationRates(handle):
    if not _is_unpatched("nvmlDeviceGetUtilizationRates"):
        return fill("nvmlDeviceGetUtilizationRates", handle, _utilization())
    cdef void* device = _handle(handle, _device)
    rates = _utilization()
    cdef nvmlUtilization_t* address = <nvmlUtilization_t*>_address(rates)
    status = _call.attempt_quick(_api.api.DeviceGetUtilizationRates, device, address)
    if status:
        raise NVMLError(status)
    return rates


def nvmlDeviceGetPowerUsage(handle):
    if not _is_unpatched("nvmlDeviceGetPowerUsage"):
        return read("nvmlDeviceGetPowerUsage", handle)
    cdef void* device = _handle(handle, _device)
    cdef unsigned int milliwatts = 0
    status = _call.attempt_quick(_api.api.DeviceGetPowerUsage, device, &milliwatts)
    if status:
        raise NVMLError(status)
    return milliwatts
