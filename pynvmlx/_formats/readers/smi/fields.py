"""Recognize nvidia-smi's fields by their names in a header or on a command line."""

import re
from typing import Literal, NamedTuple

Role = Literal["time", "identity", "metric", "other"]

_IDENTITY = {
    **{name: name for name in ("index", "uuid", "name", "serial", "hostname", "compute_cap")},
    "pid": "pid",
    **{f"gpu_{name}": name for name in ("uuid", "name", "serial")},
    **dict.fromkeys(["pci_bus_id", "gpu_bus_id"], "bus"),
}
_METRIC = re.compile(
    r"used_(gpu_)?memory|pstate|fan_speed|(protected_)?memory_(total|reserved|used|free)|utilization_\w+"
    r"|temperature_\w+|(gpu_|module_)?(enforced_)?power_(draw\w*|\w*limit)|clocks_\w+"
    r"|ecc_errors_\w+|pcie_link_\w+|encoder_stats_\w+|retired_pages_\w+|remapped_rows_\w+"
)
# Settings and versions, which are no measurements.
_OTHER = re.compile(
    r"count|process_name|\w+_(version|mode)|gpu_recovery_action|power_management"
    r"|(pci|display|accounting|driver_model|inforom|gom|gpu_operation_mode|ecc_mode|mig|gsp|c2c"
    r"|dramencryption|fabric|platform|vgpu|power_smoothing|reset_status)_\w+"
)
# These map nvidia-smi's names and aliases to the column names of `Sampler`.
_RENAMED = (
    ("^clocks_throttle_", "clocks_event_"),
    ("^clocks_current_", "clocks_"),
    ("^(clocks_.*)memory$", r"\1mem"),
    ("^(clocks_.*)(?<=_)gr$", r"\1graphics"),
    ("^gpu_(?=power)", ""),
    ("^used_(gpu_)?memory$", "process_memory"),
)
_HEADING = re.compile(r"#? ?([a-z][a-z0-9_. -]{1,80}?) ?(?:[\[(]([^])]{0,9})[])])?", re.IGNORECASE)

#: For each unit: the factor that converts it to our unit, and the quantity that it measures.
UNITS: dict[str, tuple[float, str]] = {
    **{f"{p}ib": (1024**power, "bytes") for power, p in enumerate("kmgt", 1)},
    "b": (1, "bytes"),
    "w": (1, "watts"),
    "mw": (1e-3, "watts"),
    "mhz": (1, "hertz"),
    "ghz": (1e3, "hertz"),
    "%": (1, "percent"),
    **dict.fromkeys(["c", "°c"], (1, "degrees")),
    "us": (1, "time"),
    "": (1, ""),
}
_USUAL_UNITS = (
    ("(protected_)?memory_|process_memory", "mib"),
    (r"(module_)?(enforced_)?power_", "w"),
    ("clocks_event_reasons_counters", "us"),
    ("clocks_(?!event)", "mhz"),
    ("utilization_|fan_", "%"),
    ("temperature_", "c"),
)


class Field(NamedTuple):
    role: Role
    name: str
    #: A key of `UNITS`. It applies to values that have no unit of their own.
    unit: str = ""


def find(heading: str) -> Field | None:
    """Return None if the heading is not a field of nvidia-smi."""
    if not (match := _HEADING.fullmatch(" ".join(heading.split()).strip('"'))):
        return None
    name = re.sub("[. -]", "_", match[1].lower())
    if name == "timestamp":
        return Field("time", name)
    if name in _IDENTITY:
        return Field("identity", _IDENTITY[name])
    if not _METRIC.fullmatch(name):
        return Field("other", name) if _OTHER.fullmatch(name) else None
    for pattern, ours in _RENAMED:
        name = re.sub(pattern, ours, name)
    usual = next((unit for start, unit in _USUAL_UNITS if re.match(start, name)), "")
    unit = (match[2] or usual).strip().lower()
    return Field("metric", name, unit) if unit in UNITS else None
