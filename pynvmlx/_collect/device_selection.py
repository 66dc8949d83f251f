"""Turn whatever a user passes as `device` into GPUs."""

import operator
import os
import re
import sys
from typing import Any

from pynvmlx._collect import devices, visible_devices
from pynvmlx._collect.devices import Device

_BUS_ID = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.[0-7])?", re.I)
_NUMBER = re.compile(r"(?:cuda:|gpu:|@cupy:)?(-?[0-9]+)")
_FORMS = 'a number, a UUID, a PCI bus id, "cuda:N", a framework\'s device, a list of these or "all"'


def _current_torch_index() -> int:
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def _plain(device: Any) -> int | str:
    """A number or a string for a framework's device. No framework is imported to tell."""
    if isinstance(device, str):
        return device
    if isinstance(device, Device):
        return device.uuid
    if not isinstance(device, bool) and hasattr(device, "__index__"):
        return operator.index(device)
    if hasattr(device, "platform") and hasattr(device, "local_hardware_id"):  # JAX
        if device.platform not in ("gpu", "cuda") or device.local_hardware_id is None:
            raise ValueError(f"{device!r} is not an NVIDIA GPU of this host")
        return int(device.local_hardware_id)
    family = type(device).__module__.partition(".")[0]
    if family == "torch" and isinstance(getattr(device, "type", None), str):
        return str(device)
    if family in ("cupy", "chainer") and hasattr(device, "id"):
        return int(device.id)
    if family in ("chainer", "chainerx") and hasattr(device, "name"):
        return str(device.name)
    raise TypeError(f"device must be {_FORMS}, not {device!r}")


def _bus_address(text: str) -> tuple[int, ...] | None:
    address = _BUS_ID.fullmatch(text)
    return tuple(int(part or "0", 16) for part in address.groups()) if address else None


def _matching(wanted: int | str, gpus: list[Device]) -> list[Device]:
    if wanted == "cuda":
        wanted = _current_torch_index()
    elif isinstance(wanted, str) and (number := _NUMBER.fullmatch(wanted)):
        wanted = int(number[1])
    if isinstance(wanted, int):
        if wanted < 0:
            raise ValueError(f"device {wanted} is not a GPU: a negative number means the CPU")
        return [gpu for gpu in gpus if gpu.index == wanted]
    if address := _bus_address(wanted):
        return [gpu for gpu in gpus if _bus_address(gpu.pci_bus_id) == address]
    if re.fullmatch(r"(GPU|MIG)-[0-9a-fA-F][0-9a-fA-F-]*|[0-9a-fA-F-]{32,36}", wanted):
        start = visible_devices.uuid_digits(wanted)
        return [gpu for gpu in gpus if visible_devices.uuid_digits(gpu.uuid).startswith(start)]
    raise ValueError(f"{wanted!r} is not a GPU: device must be {_FORMS}")


def _listing(gpus: list[Device]) -> str:
    lines = [f"\n  {gpu.index}: {gpu.name}, {gpu.uuid}, {gpu.pci_bus_id}" for gpu in gpus]
    variable = os.environ.get("CUDA_VISIBLE_DEVICES")
    under = "" if variable is None else f"With CUDA_VISIBLE_DEVICES={variable!r}, "
    if devices.inventory().has_unreadable_gpu:
        under = f"A GPU of this host is lost or denied to this job; see `pynvmlx doctor`. {under}"
    return f"{under}CUDA sees" + (":" + "".join(lines) if lines else " no GPU.")


def _find(wanted: int | str, gpus: list[Device]) -> list[Device]:
    found = gpus if wanted == "all" else _matching(wanted, gpus)
    if not found:
        raise ValueError(f"There is no GPU {wanted!r}. {_listing(gpus)}")
    if len(found) > 1 and wanted != "all":
        raise ValueError(f"{wanted!r} fits more than one GPU. {_listing(gpus)}")
    return found


def resolve(device: Any) -> list[Device]:
    """The GPUs that `device` names, each once, in the order given."""
    is_many = isinstance(device, list | tuple | range) or getattr(device, "ndim", 0) == 1
    wanted = [_plain(one) for one in (device if is_many else [device])]
    if not wanted:
        raise ValueError("device is an empty list; name at least one GPU")
    gpus = devices.devices()
    return list(dict.fromkeys(gpu for one in wanted for gpu in _find(one, gpus)))
