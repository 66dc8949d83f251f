"""Find the GPUs that `-i` names. They have NVML's numbers, whatever CUDA_VISIBLE_DEVICES says."""

import contextlib
import re
from collections.abc import Iterator

from pynvmlx import nvml
from pynvmlx._base.errors import NVMLError
from pynvmlx._cli.query.problems import NOT_FOUND, QueryError, remark

_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])", re.I)


def _with_serial(serial: str, count: int) -> list[int]:
    """A board may hold several GPUs, which nvmlDeviceGetHandleBySerial refuses."""
    found = []
    for index in range(count):
        with contextlib.suppress(NVMLError):
            if nvml.deviceGetSerial(nvml.deviceGetHandleByIndex(index)) == serial:
                found.append(index)
    return found


def _named(name: str, count: int) -> list[int]:
    if re.fullmatch("[0-9]{1,4}", name):
        return [int(name)] if int(name) < count else []
    try:
        if address := _BUS_ID.fullmatch(name):
            numbers = (int(digits, 16) for digits in address.groups("0"))
            device = nvml.deviceGetHandleByPciBusId("{:08X}:{:02X}:{:02X}.{}".format(*numbers))
        elif re.fullmatch("GPU-[0-9a-fA-F-]+", name):
            device = nvml.deviceGetHandleByUUID(name)
        else:
            return _with_serial(name, count)
    except NVMLError as error:
        if error.status in (nvml.ERROR_NOT_FOUND, nvml.ERROR_INVALID_ARGUMENT):
            return []
        raise
    return [nvml.deviceGetIndex(device)]


def _instances(device: nvml.Device) -> Iterator[str]:
    with contextlib.suppress(NVMLError):
        for slot in range(nvml.deviceGetMaxMigDeviceCount(device)):
            with contextlib.suppress(NVMLError):  # The slot is empty.
                instance = nvml.deviceGetMigDeviceHandleByIndex(device, slot)
                profile = nvml.deviceGetName(instance).rpartition("MIG ")[2]
                yield f"  MIG {profile:<11} Device {slot:2}: (UUID: {nvml.deviceGetUUID(instance)})"


def listing() -> str:
    """What -L prints."""
    nvml.init()
    lines: list[str] = []
    indices = choose(None)
    for index in indices:
        try:
            device = nvml.deviceGetHandleByIndex(index)
            name, uuid = nvml.deviceGetName(device), nvml.deviceGetUUID(device)
        except NVMLError as error:
            if not lines and index == indices[-1]:
                raise  # Scripts take a status of 0 to mean that there is a GPU.
            remark(f"GPU {index} is left out. {error}")
        else:
            lines += [f"GPU {index}: {name} (UUID: {uuid})", *_instances(device)]
    return "".join(f"{line}\n" for line in lines)


def choose(names: list[str] | None) -> list[int]:
    """Return the sorted, unique indices of the named GPUs, or of all GPUs for None."""
    count = nvml.deviceGetCount()
    if count == 0:
        raise QueryError("No devices were found. Run `pynvmlx doctor` for details.", NOT_FOUND)
    if names is None:
        return list(range(count))
    chosen = set()
    for name in names:
        if not (found := _named(name, count)):
            raise QueryError(
                f"No devices were found for {name!r}. -i takes an index under {count}, or a whole "
                "GPU's UUID, PCI bus id or serial number.",
                NOT_FOUND,
            )
        chosen.update(found)
    return sorted(chosen)
