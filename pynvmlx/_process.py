"""The rows that say where a trace was taken."""

import functools
import os
import shlex
import sys

import numpy as np

from pynvmlx import _devices, _launchers, _tables
from pynvmlx._native import discovery
from pynvmlx._secrets import mask_command


def _rank() -> int:
    """Lightning and mp.spawn tell only torch.distributed. The rank in the larger world counts."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        is_larger = distributed.get_world_size() > max(_launchers.size(os.environ), 1)
        if is_larger:
            return int(distributed.get_rank())
    return _launchers.rank(os.environ)


def process_table(start_ns: int, end_ns: int) -> _tables.Table:
    command = mask_command(shlex.join(sys.orig_argv))
    who = os.uname().nodename, os.getpid(), _rank(), command
    row = (*who, os.environ.get("CUDA_VISIBLE_DEVICES"), True, -1, -1, start_ns, end_ns)
    return np.array([row], _tables.DTYPES["processes"])


def _list_devices() -> _tables.Table:
    host = os.uname().nodename
    sizes = dict(enumerate(discovery.cuda_device_sizes()))
    return _tables.device_table(
        _tables.DeviceRow(host, gpu.uuid, gpu.name, gpu.nvml_index, *sizes.get(gpu.index, ()))
        for gpu in _devices.devices_even_without_nvml()
    )


_settled_devices = functools.cache(_list_devices)


def device_table() -> _tables.Table:
    """Once CUDA runs its GPUs cannot change, so the drivers are not asked again."""
    return _settled_devices().copy() if discovery.cuda_is_initialised() else _list_devices()


def prepare() -> None:
    """Ask now, if possible, what would otherwise hold up the end of a trace."""
    if discovery.cuda_is_initialised():
        _settled_devices()
