"""Call every NVML function with values that it was not meant for."""

import ctypes
import inspect
import random

import numpy as np

import pynvmlx
from pynvmlx import nvml, pynvml
from support import nvml_calls, simulation


class Unruly:
    def __index__(self):
        raise ValueError("no number")

    def __iter__(self):
        return iter([None, -1, "x"])

    def __len__(self):
        return 10**6


def _freed(make, free):
    handle = make()
    free(handle)
    return handle


def _wrong_values():
    """Makers, since a call may free or fill what it is given."""
    plain = [None, True, -1, 255, 256, 2**31, 2**32, 2**64, -(2**63) - 1, 10**5000, 1.5]
    plain += [float("nan"), 1j, "", "x" * 5000, "a\0b", "\udcff", b"", b"\xff" * 5000, (), (1,)]
    plain += [[None], [(1, 2, 3)], [2**40], {"a": 1}, range(600), object(), int, Unruly()]
    plain += [np.int64(-5), np.zeros(3), bytearray(3), nvml]
    return [lambda value=value: value for value in plain] + [
        lambda: nvml.deviceGetHandleByIndex(0),
        lambda: nvml.Device.__new__(nvml.Device),
        lambda: nvml.PciInfo(),
        lambda: nvml.EventSet.__new__(nvml.EventSet),
        lambda: _freed(nvml.gpmSampleAlloc, nvml.gpmSampleFree),
        nvml.eventSetCreate,
        lambda: pynvml.nvmlDeviceGetHandleByIndex(0),
        lambda: _freed(pynvml.nvmlEventSetCreate, pynvml.nvmlEventSetFree),
        pynvml.nvmlGpmSampleAlloc,
        pynvml.c_nvmlDevice_t,
        pynvml.c_nvmlUtilization_t,
        pynvml.c_nvmlNvLinkInfo_v1_t,
        pynvml.c_nvmlGpuFabricInfo_v3_t,
        pynvml.c_nvmlGpmMetricsGet_t,
        lambda: pynvml.c_nvmlGpmMetricsGet_t(1, 10**6),
        lambda: pynvml.c_nvmlPRMCounterList_v1_t(1000),
        lambda: ctypes.c_void_p(8),
        lambda: ctypes.c_char_p(b"x"),
        lambda: ctypes.py_object([]),
        lambda: ctypes.byref(ctypes.c_char()),
        lambda: ctypes.byref(ctypes.c_uint(10**6)),
        lambda: ctypes.byref(pynvml.c_nvmlMemory_v2_t(), 39),
        lambda: ctypes.pointer(ctypes.c_uint()),
        ctypes.POINTER(ctypes.c_uint),
        ctypes.c_uint * 0,
        lambda: (ctypes.c_ubyte * 200_000)(*b"\xff" * 300),
    ]


def _right_arguments(binding, name):
    """The function, and a value for each of its parameters."""
    if binding == "nvml":
        function, given = getattr(nvml, nvml_calls.own_name(name)), nvml_calls.own_arguments(name)
    else:
        function = getattr(pynvml, name)
        names = inspect.signature(function).parameters
        given = dict(zip(names, nvml_calls.arguments(pynvml, name), strict=False))
    parameters = inspect.signature(function).parameters.items()
    return function, [given.get(name, one.default) for name, one in parameters]


def try_all(binding):
    """Prints how many calls there were, and how many were refused."""
    simulation.Simulation().set({"distinct": 1, "field.length": 2, "field.nvmlReturn": 0})
    pynvml.nvmlInit()
    nvml_calls.require_simulated_driver()
    wrong, shuffler = _wrong_values(), random.Random(0)
    calls = refused = 0
    for name in nvml_calls.FUNCTIONS:
        function, right = _right_arguments(binding, name)
        places = range(len(right))
        changes = [{place: make} for place in places for make in wrong]
        if len(right) > 1:
            changes += [{place: shuffler.choice(wrong) for place in places} for _ in range(10)]
        for change in changes:
            calls += 1
            try:
                function(*(change[n]() if n in change else right[n] for n in places))
            except (TypeError, ValueError, OverflowError, pynvmlx.Error):
                refused += 1
            except Exception as error:
                raise AssertionError(f"{name}, with {list(change)} wrong") from error
    print(calls, refused)
