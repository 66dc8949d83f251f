"""The list of fields, with the names and output of driver 580's nvidia-smi."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pynvmlx import nvml
from pynvmlx._cli.query import formatting
from pynvmlx._cli.query.field import Call, Field, FieldValue, Show
from pynvmlx._cli.query.formatting import (
    enabled,
    fabric,
    hexadecimal,
    mebibytes,
    part,
    watts,
    words,
    yes,
)

# Fields of nvidia-smi that are not in NVML's public API, or that are not implemented here.
LACKING = (
    "pcie.link.gen.hostmax",
    "vgpu_driver_capability.*",
    "vgpu_device_capability.*",
    "power_smoothing.*",
    "fabric.health.*",
    "platform.gpu_fabric_guid",
)


def _live(function: Callable[..., Any], *arguments: int) -> Call:
    return Call(function, arguments)


def _fixed(function: Callable[..., Any], *arguments: int) -> Call:
    return Call(function, arguments, is_fixed=True)


def _now_and_next(names: str, what: str, query: Call, show: Show = enabled) -> Iterator[Field]:
    for position, (suffix, when) in enumerate([("current", "now"), ("pending", "after a reset")]):
        suffixed = " ".join(f"{name}.{suffix}" for name in names.split())
        yield Field(suffixed, f"{what}, {when}", query, part(position, show))


def _identity() -> Iterator[Field]:
    clock, driver = _live(lambda _: time.time_ns()), _fixed(lambda _: nvml.systemGetDriverVersion())
    yield Field("timestamp", "Local time at which the row was read", clock, formatting.local_time)
    yield Field("driver_version", "Version of the driver", driver)
    yield Field("count", "How many GPUs NVML sees", _fixed(lambda _: nvml.deviceGetCount()))
    yield Field("name gpu_name", "Product name", _fixed(nvml.deviceGetName))
    yield Field("serial gpu_serial", "Serial number of the board", _fixed(nvml.deviceGetSerial))
    yield Field("uuid gpu_uuid", "The GPU's UUID", _fixed(nvml.deviceGetUUID))
    yield Field(
        "index", "NVML's number for it, which may not be CUDA's", _fixed(nvml.deviceGetIndex)
    )
    capability = _fixed(nvml.deviceGetCudaComputeCapability)
    yield Field("compute_cap", "CUDA compute capability", capability, "{0[0]}.{0[1]}".format)
    yield Field("hostname", "The host name kept on the GPU", _live(nvml.deviceGetHostname))


def _pci() -> Iterator[Field]:
    pci, more = _fixed(nvml.deviceGetPciInfo), _fixed(nvml.deviceGetPciInfoExt)
    yield Field("pci.bus_id gpu_bus_id", "Address on the bus", pci, part("busId"))
    for name, what, query, member, digits in (
        ("domain", "The domain in that address", pci, "domain", 4),
        ("bus", "The bus in that address", pci, "bus", 2),
        ("device", "The device in that address", pci, "device", 2),
        ("baseClass", "PCI class", more, "baseClass", 1),
        ("subClass", "PCI subclass", more, "subClass", 1),
        ("device_id", "Ids of the chip and of its vendor", pci, "pciDeviceId", 8),
        ("sub_device_id", "Ids of the board and of its vendor", pci, "pciSubSystemId", 8),
    ):
        yield Field(f"pci.{name}", what, query, part(member, hexadecimal(digits)))
    for name, what, function in (
        ("gen.current", "PCIe generation in use", nvml.deviceGetCurrPcieLinkGeneration),
        ("gen.gpucurrent", "The same, by its newer name", nvml.deviceGetCurrPcieLinkGeneration),
        ("gen.max", "Highest generation of both GPU and host", nvml.deviceGetMaxPcieLinkGeneration),
        ("gen.gpumax", "Highest generation of the GPU", nvml.deviceGetGpuMaxPcieLinkGeneration),
        ("width.current", "PCIe lanes in use", nvml.deviceGetCurrPcieLinkWidth),
        ("width.max", "Max lanes of both GPU and host", nvml.deviceGetMaxPcieLinkWidth),
    ):
        yield Field(f"pcie.link.{name}", what, _live(function))


def _modes() -> Iterator[Field]:
    retired = "[Requested functionality has been deprecated]"
    yield Field("display_mode", "Retired; use display_attached", [], lambda: None, absent=retired)
    addressing = words("None", "HMM", "ATS")
    sharing = words("Default", "Exclusive_Thread", "Prohibited", "Exclusive_Process")
    for name, what, function, show in (
        ("display_attached", "Whether a screen is plugged in", nvml.deviceGetDisplayMode, yes),
        ("display_active", "Whether it drives a display", nvml.deviceGetDisplayActive, enabled),
        (
            "persistence_mode",
            "Whether the driver stays loaded",
            nvml.deviceGetPersistenceMode,
            enabled,
        ),
        ("addressing_mode", "How it reaches host memory", nvml.deviceGetAddressingMode, addressing),
        ("compute_mode", "Who may share it", nvml.deviceGetComputeMode, sharing),
        ("accounting.mode", "Whether usage is recorded", nvml.deviceGetAccountingMode, enabled),
        ("accounting.buffer_size", "For how many pids", nvml.deviceGetAccountingBufferSize, str),
        ("c2c.mode", "The chip-to-chip link to the CPU", nvml.deviceGetC2cModeInfo, enabled),
    ):
        yield Field(name, what, _live(function), show)
    model, models = _live(nvml.deviceGetDriverModel), words("WDDM", "TCC", "MCDM")
    yield from _now_and_next("driver_model", "Kind of Windows driver", model, models)
    gom = _live(nvml.deviceGetGpuOperationMode)
    goms = words("All On", "Compute", "Low Double Precision")
    yield from _now_and_next("gom gpu_operation_mode", "Which units are powered", gom, goms)
    yield from _now_and_next("mig.mode", "Multi-Instance GPU", _live(nvml.deviceGetMigMode))
    encryption = _live(nvml.deviceGetDramEncryptionMode)
    yield from _now_and_next("dramEncryption.mode", "Encryption of memory", encryption)
    actions = words(
        *("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"),
        *("Recover IMEX Domain", "Bus Reset", "System Reboot"),
    )
    action = FieldValue(nvml.FI_DEV_GET_GPU_RECOVERY_ACTION)
    yield Field("gpu_recovery_action", "What it needs to recover from a fault", action, actions)


def _firmware() -> Iterator[Field]:
    yield Field("vbios_version", "Version of the video BIOS", _fixed(nvml.deviceGetVbiosVersion))
    image = _fixed(nvml.deviceGetInforomImageVersion)
    yield Field("inforom.img inforom.image", "Version of the whole infoROM", image)
    for names, what, which in (
        ("inforom.oem", "maker's", nvml.INFOROM_OEM),
        ("inforom.ecc", "ECC", nvml.INFOROM_ECC),
        ("inforom.pwr inforom.power", "power", nvml.INFOROM_POWER),
    ):
        version = _fixed(nvml.deviceGetInforomVersion, which)
        yield Field(names, f"Version of its {what} part", version)
    validation = _live(nvml.deviceValidateInforom)  # It fails if the checksum is wrong.
    yield Field(
        "inforom.checksum_validation", "Whether it is intact", validation, lambda _: "valid"
    )
    gsp = _fixed(nvml.deviceGetGspFirmwareMode)
    yield Field("gsp.mode.current", "Whether GSP firmware runs", gsp, part(0, enabled))
    yield Field("gsp.mode.default", "Whether it does by default", gsp, part(1, enabled))


def _memory() -> Iterator[Field]:
    memory = _live(nvml.deviceGetMemoryInfo)
    for name, what in (
        ("total", "All device memory"),
        ("reserved", "What the driver keeps for itself"),
        ("used", "What processes hold, frameworks' pools included"),
        ("free", "What can still be allocated"),
    ):
        yield Field(f"memory.{name}", what, memory, part(name, mebibytes), "MiB")
    protected = _live(nvml.deviceGetConfComputeProtectedMemoryUsage)
    for name in "total", "used", "free":
        what = f"Memory for confidential computing: {name}"
        yield Field(f"protected_memory.{name}", what, protected, part(name, mebibytes), "MiB")


def _utilization() -> Iterator[Field]:
    members: list[tuple[str, str, Callable[..., Any], int | str]] = [
        ("gpu", "any kernel ran", nvml.deviceGetUtilizationRates, "gpu"),
        ("memory", "memory was read or written", nvml.deviceGetUtilizationRates, "memory"),
        ("encoder", "video was encoded", nvml.deviceGetEncoderUtilization, 0),
        ("decoder", "video was decoded", nvml.deviceGetDecoderUtilization, 0),
        ("jpeg", "the JPEG engine worked", nvml.deviceGetJpgUtilization, 0),
        ("ofa", "the optical flow engine worked", nvml.deviceGetOfaUtilization, 0),
    ]
    for name, busy, function, member in members:
        what = f"Share of recent time in which {busy}"
        yield Field(f"utilization.{name}", what, _live(function), part(member), "%")
    stats = _live(nvml.deviceGetEncoderStats)
    yield Field("encoder.stats.sessionCount", "Videos being encoded", stats, part(0))
    yield Field("encoder.stats.averageFps", "Their mean frames a second", stats, part(1))
    yield Field("encoder.stats.averageLatency", "Their mean delay in microseconds", stats, part(2))


def _temperature() -> Iterator[Field]:
    chip = _live(nvml.deviceGetTemperature, nvml.TEMPERATURE_GPU)
    margin, memory = _live(nvml.deviceGetMarginTemperature), FieldValue(nvml.FI_DEV_MEMORY_TEMP)
    yield Field("temperature.gpu", "Degrees Celsius of the chip", chip)
    yield Field("temperature.gpu.tlimit", "Degrees left before throttling", margin)
    yield Field("temperature.memory", "Degrees Celsius of the memory", memory, absent="N/A")
    yield Field("fan.speed", "Target fan speed", _live(nvml.deviceGetFanSpeed), str, "%")


def _power() -> Iterator[Field]:
    managed = _live(nvml.deviceGetPowerManagementMode)
    yield Field("power.management", "Whether the driver limits power", managed, enabled)
    draw = _live(nvml.deviceGetPowerUsage)
    yield Field("power.draw", "Board power; on recent GPUs a second's mean", draw, watts, "W")
    # Use functions for the board's limits, because older drivers lack the field values.
    span = _live(nvml.deviceGetPowerManagementLimitConstraints)
    board = {
        "REQUESTED_LIMIT": (_live(nvml.deviceGetPowerManagementLimit), watts),
        "CURRENT_LIMIT": (_live(nvml.deviceGetEnforcedPowerLimit), watts),
        "DEFAULT_LIMIT": (_live(nvml.deviceGetPowerManagementDefaultLimit), watts),
        "MIN_LIMIT": (span, part(0, watts)),
        "MAX_LIMIT": (span, part(1, watts)),
    }
    for names, what, key in (
        ("power.draw.average", "Mean power of the last second", "AVERAGE"),
        ("power.draw.instant", "Power at the last reading", "INSTANT"),
        ("power.limit power.requested_limit", "The limit that was set", "REQUESTED_LIMIT"),
        ("enforced.power.limit power.current_limit", "The limit in force", "CURRENT_LIMIT"),
        ("power.default_limit", "The limit by default", "DEFAULT_LIMIT"),
        ("power.min_limit", "The lowest limit that can be set", "MIN_LIMIT"),
        ("power.max_limit", "The highest limit that can be set", "MAX_LIMIT"),
    ):
        aliases, number = names.split(), getattr(nvml, f"FI_DEV_POWER_{key}")
        query, show = board.get(key, (FieldValue(number), watts))
        yield Field(f"{aliases[0]} gpu.{aliases[-1]}", what, query, show, "W")
        names = " ".join(f"module.{name}" for name in aliases)
        module = FieldValue(number, nvml.POWER_SCOPE_MODULE)
        yield Field(names, f"{what}, for a module of GPU and CPU", module, watts, "W")


def _clocks() -> Iterator[Field]:
    state = _live(nvml.deviceGetPerformanceState)
    yield Field("pstate", "Performance state; P0 is fastest", state, formatting.performance_state)
    clocks = {
        "graphics": ("gr", nvml.CLOCK_GRAPHICS),
        "sm": ("", nvml.CLOCK_SM),
        "memory": ("mem", nvml.CLOCK_MEM),
        "video": ("", nvml.CLOCK_VIDEO),
    }
    for name, (short, clock) in clocks.items():
        names = f"clocks.current.{name} clocks.{short or name}"
        yield Field(
            names, f"The {name} clock now", _live(nvml.deviceGetClockInfo, clock), str, "MHz"
        )
    for kind, what, function in (
        ("applications", "asked for", nvml.deviceGetApplicationsClock),
        ("default_applications", "by default", nvml.deviceGetDefaultApplicationsClock),
        ("max", "at most", nvml.deviceGetMaxClockInfo),
    ):
        for name in ("graphics", "sm", "memory") if kind == "max" else ("graphics", "memory"):
            short, clock = clocks[name]
            names = " ".join(f"clocks.{kind}.{word}" for word in (name, short) if word)
            yield Field(names, f"The {name} clock {what}", _live(function, clock), str, "MHz")


def _event_reasons() -> Iterator[Field]:
    both = "clocks_event_reasons.{0} clocks_throttle_reasons.{0}".format
    active = _live(nvml.deviceGetCurrentClocksEventReasons)
    supported = _fixed(nvml.deviceGetSupportedClocksEventReasons)
    yield Field(both("supported"), "Mask of the supported reasons", supported, hexadecimal(16))
    yield Field(both("active"), "Mask of the active throttle reasons", active, hexadecimal(16))
    causes = {
        "gpu_idle": "having no work",
        "applications_clocks_setting": "the clocks asked for",
        "sw_power_cap": "the power limit",
        "hw_slowdown": "the hardware, for any reason",
        "hw_thermal_slowdown": "the hardware, for heat",
        "hw_power_brake_slowdown": "the power supply's brake",
        "sw_thermal_slowdown": "the driver, for heat",
        "sync_boost": "a slower GPU of its group",
        "board_limit": "the board's operating limit",
        "reliability": "the reliability policy",
    }
    for name, cause in causes.items():
        show = formatting.event_reason(getattr(nvml, f"CLOCKS_EVENT_REASON_{name.upper()}"))
        yield Field(both(name), f"Whether throttled by {cause}", [active, supported], show)
    for name, counter in (
        ("sw_power_cap", nvml.FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP),
        ("sync_boost", nvml.FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST),
        ("sw_thermal_slowdown", nvml.FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN),
        ("hw_thermal_slowdown", nvml.FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN),
        ("hw_power_brake_slowdown", nvml.FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN),
    ):
        names, what = f"clocks_event_reasons_counters.{name}", f"Time throttled by {causes[name]}"
        yield Field(names, what, FieldValue(counter), formatting.microseconds, "us")


def _ecc() -> Iterator[Field]:
    yield from _now_and_next("ecc.mode", "Error correction", _live(nvml.deviceGetEccMode))
    locations = "device_memory dram register_file l1_cache l2_cache texture_memory cbu sram"
    spans = {"volatile": "since the driver was loaded", "aggregate": "in the GPU's life"}
    for kind in "corrected", "uncorrected":
        for span, since in spans.items():
            which = [getattr(nvml, n.upper()) for n in (f"MEMORY_ERROR_TYPE_{kind}", f"{span}_ECC")]
            stem, what = f"ecc.errors.{kind}.{span}", f"{kind.capitalize()} errors {since}"
            for location_name in locations.split():
                location = getattr(nvml, f"MEMORY_LOCATION_{location_name.upper()}")
                counter = _live(nvml.deviceGetMemoryErrorCounter, *which, location)
                yield Field(f"{stem}.{location_name}", f"{what}, in that memory", counter)
            total = _live(nvml.deviceGetTotalEccErrors, *which)
            yield Field(f"{stem}.total", f"{what}, anywhere", total)
    sram = _live(nvml.deviceGetSramEccErrorStatus)
    for span, name, what, member in (
        ("volatile", "parity", "found by parity", "volatileUncParity"),
        ("volatile", "secded", "found by SEC-DED", "volatileUncSecDed"),
        ("aggregate", "parity", "found by parity", "aggregateUncParity"),
        ("aggregate", "secded", "found by SEC-DED", "aggregateUncSecDed"),
        ("aggregate", "l2", "in the L2 cache", "aggregateUncBucketL2"),
        ("aggregate", "sm", "in SMs", "aggregateUncBucketSm"),
        ("aggregate", "mcu", "in microcontrollers", "aggregateUncBucketMcu"),
        ("aggregate", "pcie", "in the PCIe unit", "aggregateUncBucketPcie"),
        ("aggregate", "other", "elsewhere", "aggregateUncBucketOther"),
    ):
        names = f"ecc.errors.uncorrected.{span}.sram.{name}"
        yield Field(names, f"Distinct SRAM errors {spans[span]}, {what}", sram, part(member))
    names = "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded"
    yield Field(names, "Whether they are too many", sram, part("bThresholdExceeded", yes))


def _repairs() -> Iterator[Field]:
    for name, short, errors, counter in (
        ("single_bit_ecc", "sbe", "corrected", nvml.FI_DEV_RETIRED_SBE),
        ("double_bit", "dbe", "uncorrected", nvml.FI_DEV_RETIRED_DBE),
    ):
        names = f"retired_pages.{name}.count retired_pages.{short}"
        yield Field(names, f"Pages retired for {errors} errors", FieldValue(counter))
    pending = _live(nvml.deviceGetRetiredPagesPendingStatus)
    yield Field("retired_pages.pending", "Whether more pages wait for a reset", pending, yes)
    rows = _live(nvml.deviceGetRemappedRows)
    for position, kind, short, inactive in (
        (0, "correctable", "sbe", nvml.FI_DEV_REMAPPED_ROWS_COR_INACTIVE),
        (1, "uncorrectable", "dbe", nvml.FI_DEV_REMAPPED_ROWS_UNC_INACTIVE),
    ):
        name, what = f"remapped_rows.{kind}", f"Rows remapped for {kind} errors"
        yield Field(f"{name} remapped_rows.{short}", what, rows, part(position))
        yield Field(f"{name}_inactive", f"{what}, but not in effect", FieldValue(inactive))
    yield Field("remapped_rows.pending", "Whether more rows wait for a reset", rows, part(2, yes))
    yield Field("remapped_rows.failure", "Whether replacing one ever failed", rows, part(3, yes))
    banks = _live(nvml.deviceGetRowRemapperHistogram)
    spares = {"max": "all", "high": "most", "partial": "some", "low": "few", "none": "none"}
    for name, left in spares.items():
        what = f"Banks with {left} of their spare rows left"
        yield Field(f"remapped_rows.histogram.{name}", what, banks, part(name))


def _placement() -> Iterator[Field]:
    info = _live(nvml.deviceGetGpuFabricInfo)
    for name, what, show in (
        ("state", "Progress in joining", words("N/A", "Not Started", "In Progress", "Completed")),
        ("status", "Outcome of joining", nvml.errorString),
        ("cliqueId", "Its clique in", str),
        ("clusterUuid", "Its cluster in", formatting.uuid),
    ):
        what = f"{what} the NVLink fabric"
        yield Field(f"fabric.{name}", what, info, fabric(name, show), absent="N/A")
    platform = _fixed(nvml.deviceGetPlatformInfo)
    peers = words("Direct Connected", "Switch Connected")
    for name, what, member, show in (
        ("chassis_serial_number", "Its chassis", "chassisSerialNumber", formatting.padded_text),
        ("slot_number", "Its slot in the chassis", "slotNumber", str),
        ("tray_index", "Its tray, counting only those that compute", "trayIndex", str),
        ("host_id", "Its host in the slot", "hostId", str),
        ("peer_type", "How NVLink reaches its peers", "peerType", peers),
        ("module_id", "Its position in the host", "moduleId", str),
    ):
        yield Field(f"platform.{name}", what, platform, part(member, show))


FAMILIES = {
    "Identity": list(_identity()),
    "PCI": list(_pci()),
    "Memory": list(_memory()),
    "Utilization": list(_utilization()),
    "Power": list(_power()),
    "Temperature": list(_temperature()),
    "Clocks": list(_clocks()),
    "Event reasons": list(_event_reasons()),
    "ECC": list(_ecc()),
    "Memory repairs": list(_repairs()),
    "Modes": list(_modes()),
    "Firmware": list(_firmware()),
    "Placement": list(_placement()),
}
