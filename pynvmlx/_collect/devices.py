"""The GPUs, numbered as the user's own CUDA code numbers them."""

import contextlib
import dataclasses
import functools
import os
import uuid
from collections.abc import Iterator

from pynvmlx import nvml
from pynvmlx._base.errors import Error, LibraryNotFoundError, NVMLError
from pynvmlx._collect import cuda_order, visible_devices
from pynvmlx._model.losses import warn_at_caller
from pynvmlx._native import discovery


@dataclasses.dataclass(frozen=True)
class Device:
    """A GPU or a MIG instance that CUDA can see."""

    index: int
    """CUDA's number for it in this process."""
    nvml_index: int
    """NVML's and nvidia-smi's number for it, or for the GPU that holds the MIG instance."""
    uuid: str
    name: str
    pci_bus_id: str


@dataclasses.dataclass(frozen=True)
class Inventory:
    """What NVML lists. The `index` of its devices is -1."""

    gpus: tuple[Device, ...]
    instances: tuple[Device, ...]
    has_unreadable_gpu: bool


def _mig_instances(handle: nvml.Device, gpu: Device) -> Iterator[Device]:
    with contextlib.suppress(NVMLError):
        for slot in range(nvml.deviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(NVMLError):  # An empty slot, or another job's instance.
                instance = nvml.deviceGetMigDeviceHandleByIndex(handle, slot)
                yield dataclasses.replace(
                    gpu, uuid=nvml.deviceGetUUID(instance), name=nvml.deviceGetName(instance)
                )


def _bus_id(handle: nvml.Device) -> str:
    try:
        return nvml.deviceGetPciInfo(handle).busId
    except NVMLError:
        return ""  # A GPU on the same chip as the CPU has none.


def inventory() -> Inventory:
    discovery.load_nvml()
    gpus: list[Device] = []
    instances: list[Device] = []
    count = nvml.deviceGetCount()
    for number in range(count):
        with contextlib.suppress(NVMLError):  # Lost, or kept from this job by the scheduler.
            handle = nvml.deviceGetHandleByIndex(number)
            name = nvml.deviceGetName(handle)
            gpus.append(Device(-1, number, nvml.deviceGetUUID(handle), name, _bus_id(handle)))
            instances += _mig_instances(handle, gpus[-1])
    return Inventory(tuple(gpus), tuple(instances), len(gpus) < count)


def _numbered(gpus: list[Device]) -> list[Device]:
    return [dataclasses.replace(gpu, index=index) for index, gpu in enumerate(gpus)]


def _matched(known: Inventory, seen_by_cuda: list[tuple[bytes, str, str]]) -> list[Device]:
    by_digits = {visible_devices.uuid_digits(gpu.uuid): gpu for gpu in known.gpus + known.instances}
    return _numbered(
        [
            by_digits.get(raw.hex()) or Device(-1, -1, f"GPU-{uuid.UUID(bytes=raw)}", name, bus_id)
            for raw, name, bus_id in seen_by_cuda
        ]
    )


def _only_cuda_knows(known: Inventory, variable: str | None, order: str | None) -> bool:
    if known.instances or known.has_unreadable_gpu or "MIG-" in (variable or ""):
        return True
    # CUDA puts the fastest model first, by a measure of its own, and equals in bus order.
    is_by_uuid = (variable or "").startswith("GPU-")
    return len({gpu.name for gpu in known.gpus}) > 1 and order != "PCI_BUS_ID" and not is_by_uuid


def _ask_cuda(known: Inventory) -> list[Device] | None:
    try:
        discovery.load_cuda()
    except LibraryNotFoundError:
        return None  # A container that only monitors; no CUDA code runs here to disagree with.
    uuids = cuda_order.ask_a_child(discovery.report("cuda")[0] or "")
    if uuids is None:
        warn_at_caller(
            "CUDA did not start, so the GPUs are numbered in bus order, which may not be CUDA's. "
            "Choose them by UUID to be sure.",
            RuntimeWarning,
        )
        return None
    return _matched(known, [(raw, "", "") for raw in uuids])


@functools.lru_cache(maxsize=8)
def _foreseen(known: Inventory, variable: str | None, order: str | None) -> list[Device]:
    """What CUDA will see once it is initialised."""
    answer = _ask_cuda(known) if _only_cuda_knows(known, variable, order) else None
    if answer is not None:
        return answer
    if variable and variable.startswith("MIG-"):
        start = visible_devices.uuid_digits(variable)
        named = [
            mig
            for mig in known.instances
            if visible_devices.uuid_digits(mig.uuid).startswith(start)
        ]
        return _numbered(named if len(named) == 1 else [])
    gpus = sorted(known.gpus, key=lambda gpu: gpu.pci_bus_id)
    return _numbered(
        [gpus[i] for i in visible_devices.select(variable, [gpu.uuid for gpu in gpus])]
    )


def devices() -> list[Device]:
    """The GPUs that CUDA sees, in its order. This does not initialise CUDA."""
    known = inventory()
    if seen := discovery.cuda_devices():
        return _matched(known, seen)
    variables = (os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"))
    return list(_foreseen(known, *variables))


def devices_even_without_nvml() -> list[Device]:
    try:
        return devices()
    except Error:
        return _matched(Inventory((), (), False), discovery.cuda_devices())
