"""The rows that say where a trace was taken."""

import functools
import os
import shlex
import sys

import numpy as np

from pynvmlx import _devices, _launchers, _tables
from pynvmlx._native import discovery


def process_table(start_ns: int, end_ns: int) -> _tables.Table:
    who = os.uname().nodename, os.getpid(), _launchers.rank(os.environ), shlex.join(sys.orig_argv)
    row = (*who, os.environ.get("CUDA_VISIBLE_DEVICES"), True, -1, -1, start_ns, end_ns)
    return np.array([row], _tables.DTYPES["processes"])


def _list_devices() -> _tables.Table:
    host = os.uname().nodename
    gpus = _devices.devices_even_without_nvml()
    return _tables.device_table(_tables.DeviceRow(host, g.uuid, g.name, g.nvml_index) for g in gpus)


_settled_devices = functools.cache(_list_devices)


def device_table() -> _tables.Table:
    """Once CUDA runs its GPUs cannot change, so the drivers are not asked again."""
    return _settled_devices().copy() if discovery.cuda_is_initialised() else _list_devices()


def prepare() -> None:
    """Ask now, if possible, what would otherwise hold up the end of a trace."""
    if discovery.cuda_is_initialised():
        _settled_devices()
