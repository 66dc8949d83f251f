"""The rows that say where a trace was taken."""

import functools
import os
import shlex
import sys

import numpy as np

from pynvmlx._base import launchers
from pynvmlx._base.secrets import mask_command
from pynvmlx._collect import devices
from pynvmlx._model import tables
from pynvmlx._native import discovery


def _rank() -> int:
    """Lightning and mp.spawn tell only torch.distributed. The rank in the larger world counts."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        is_larger = distributed.get_world_size() > max(launchers.size(os.environ), 1)
        if is_larger:
            return int(distributed.get_rank())
    return launchers.rank(os.environ)


def process_table(start_ns: int, end_ns: int) -> tables.Table:
    command = mask_command(shlex.join(sys.orig_argv))
    who = os.uname().nodename, os.getpid(), _rank(), command
    row = (*who, os.environ.get("CUDA_VISIBLE_DEVICES"), True, -1, -1, start_ns, end_ns)
    return np.array([row], tables.DTYPES["processes"])


def _list_devices() -> tables.Table:
    host = os.uname().nodename
    sizes = dict(enumerate(discovery.cuda_device_sizes()))
    return tables.device_table(
        tables.DeviceRow(host, gpu.uuid, gpu.name, gpu.nvml_index, *sizes.get(gpu.index, ()))
        for gpu in devices.devices_even_without_nvml()
    )


_settled_devices = functools.cache(_list_devices)


def device_table() -> tables.Table:
    """Once CUDA runs its GPUs cannot change, so the drivers are not asked again."""
    return _settled_devices().copy() if discovery.cuda_is_initialised() else _list_devices()


def prepare() -> None:
    """Ask now, if possible, what would otherwise hold up the end of a trace."""
    if discovery.cuda_is_initialised():
        _settled_devices()
