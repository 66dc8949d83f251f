"""The rows that say where a trace was taken."""

import functools
import os
import shlex
import sys

import numpy as np

from pynvmlx import _devices, _tables
from pynvmlx._native import discovery

# A launcher that runs inside another comes first.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def _rank() -> int:
    values = (os.environ.get(variable, "") for variable in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), -1)


def process_table() -> _tables.Table:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    row = (os.uname().nodename, os.getpid(), _rank(), shlex.join(sys.orig_argv), visible, True)
    return np.array([row], _tables.DTYPES["processes"])


def _list_devices() -> _tables.Table:
    host = os.uname().nodename
    rows = [(host, g.uuid, g.name, g.nvml_index) for g in _devices.devices_even_without_nvml()]
    return np.array(rows, _tables.DTYPES["devices"])


_settled_devices = functools.cache(_list_devices)


def device_table() -> _tables.Table:
    """Once CUDA runs its GPUs cannot change, so the drivers are not asked again."""
    return _settled_devices().copy() if discovery.cuda_is_initialised() else _list_devices()


def prepare() -> None:
    """Ask now, if possible, what would otherwise hold up the end of a trace."""
    if discovery.cuda_is_initialised():
        _settled_devices()
