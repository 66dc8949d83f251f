"""The simulated NVML's script. csrc/simulated/nvml/call.h describes its keys."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent.parent / "_simulated"

Script = dict[str, Any]
"""A value of None removes its key, and those under it."""


def uuid(gpu: int) -> str:
    return f"GPU-{(gpu + 10) % 16:x}0c0ffee-1234-5678-9abc-{gpu:012x}"


def pci_bus_id(gpu: int) -> str:
    return f"00000000:{gpu + 1:02X}:00.0"


def _identity(gpu: int) -> Iterator[tuple[str, Any]]:
    yield "UUID", uuid(gpu)
    yield "Serial", f"{gpu + 1:013}"
    yield "MinorNumber", gpu
    yield "PciInfo.busIdLegacy", pci_bus_id(gpu)[4:]
    for function in "PciInfo", "PciInfoExt":
        yield f"{function}.busId", pci_bus_id(gpu)
        yield f"{function}.bus", gpu + 1


def machine(gpus: int) -> Script:
    """Return the script of a machine with that many idle H100s."""
    lines = (Path(__file__).parent / "h100.script").read_text().splitlines()
    script: Script = dict(line.split("=", 1) for line in lines)
    script["*.nvmlDeviceGetCount"] = gpus
    for gpu in range(gpus):
        script |= {f"{gpu}.nvmlDeviceGet{key}": value for key, value in _identity(gpu)}
    return script


def render(script: Mapping[str, Any]) -> bytes:
    lines = (key if value is None else f"{key}={value}" for key, value in script.items())
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
