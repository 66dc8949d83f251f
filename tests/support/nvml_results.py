"""Results of NVML calls as plain data, to compare one binding with another."""

import ctypes
import math
import re

import numpy as np
import pynvml as reference

import pynvmlx
from pynvmlx import nvml, pynvml
from pynvmlx.nvml._base import Handle, Result
from support import nvml_calls, nvml_stubs

_Reference = type(ctypes.byref(ctypes.c_uint()))


def _address(pointer):
    return ctypes.cast(pointer, ctypes.c_void_p).value


def _field(struct, name, kind):
    """Bytes stay whole: nvidia-ml-py declares some binary fields as text."""
    if kind is ctypes.c_void_p:
        return list(ctypes.string_at(getattr(struct, name), struct.dataSize))
    if name in ("ibGuid", "chassisSerialNumber"):
        return bytes(struct)[getattr(type(struct), name).offset :][:16]
    return getattr(type(struct), name).__get__(struct)


_LENGTHS = {"entries": "entryCount", "counters": "numCounters", "buffer": "bufferSize"}
_LENGTHS |= {"telemetrySamples": "telemetryCount", "samples": "sampleCount"}


def plain(value, typed=False):
    """With `typed`, each part comes with the name of its class, and a struct with its text."""
    if isinstance(value, _Reference):
        return plain(value._obj, typed)
    if isinstance(value, Handle | ctypes._Pointer):
        data = value.ptr if isinstance(value, Handle) else _address(value)
    elif isinstance(value, ctypes.Structure | ctypes.Union):
        data = {}
        for name, kind, *_ in value._fields_:
            part = _field(value, name, kind)
            if isinstance(part, ctypes._Pointer) and name in _LENGTHS:
                part = part[: getattr(value, _LENGTHS[name])]
            data[name] = plain(part, typed)
        if typed and hasattr(value, "_fmt_") and "PlatformInfo" not in type(value).__name__:
            data["str"] = re.sub("<.*?>|data: [0-9]+", "", str(value)), data.get("str")
    elif isinstance(value, ctypes._SimpleCData):
        data = value.value
    elif isinstance(value, np.ndarray):
        data = [plain(dict(zip(value.dtype.names, row, strict=True))) for row in value.tolist()]
    elif isinstance(value, Result | reference.nvmlFriendlyObject | pynvml.nvmlFriendlyObject):
        data = plain(value._asdict() if isinstance(value, Result) else vars(value), typed)
    elif isinstance(value, dict):
        data = {name: plain(part, typed) for name, part in value.items()}
    elif isinstance(value, list | tuple | ctypes.Array):
        data = [plain(part, typed) for part in value]
    else:
        data = "nan" if isinstance(value, float) and math.isnan(value) else value
    return (type(value).__name__, data) if typed else data


def outcome(api, name, arguments):
    """All that a caller of nvidia-ml-py's interface can see of a call."""
    try:
        result = getattr(api, name)(*arguments)
    except (api.NVMLError, api.NVMLLibraryMismatchError) as error:
        status = getattr(error, "value", None)
        return "raises", type(error).__name__, status, status and (str(error), error.args)
    if name == "nvmlDeviceGetSamples" and result[0] == nvml.VALUE_TYPE_UNSIGNED_INT:
        for sample in result[1]:  # The driver leaves junk in the rest of the union.
            sample.sampleValue.ullVal = sample.sampleValue.uiVal
    filled = [one for one in arguments if not isinstance(one, ctypes._Pointer)]
    return "returns", plain(result, typed=True), plain(filled, typed=True)


def _value(union, kind):
    return float(union[["dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal"][kind]])


def _bits(words, width):
    return [n for n in range(len(words) * width) if words[n // width] >> n % width & 1]


def _ids(mask):
    return [n for n in _bits(mask["mask"], 32) if n < 255]


def _only(struct, names):
    return {name: struct[name] for name in names.split()}


def _signed(rows):
    """In arrays, the ids of instances have 32 bits and a sign, and what is missing is -1."""
    for row in rows:
        for name in {"gpuInstanceId", "computeInstanceId"} & set(row):
            row[name] = ctypes.c_int(row[name]).value
        row |= {name: -1 for name, value in row.items() if value is None}
    return rows


def _fields(rows):
    names = "fieldId scopeId timestamp latencyUsec nvmlReturn"
    return [
        _only(row, names)
        | {"value": "nan" if row["nvmlReturn"] else _value(row["value"], row["valueType"])}
        for row in rows
    ]


def _fabric(info):
    return info | {"clusterUuid": bytes(info["clusterUuid"])}


def _link_info(info):
    firmware = info.pop("firmwareInfo")
    return info | {"firmwareVersion": firmware["firmwareVersion"][: firmware["numValidEntries"]]}


def _controller(sample):
    if sample["controllerType"] == nvml.PERF_METRICS_CONTROLLER_TYPE_PFPP_1X:
        fields = sample["data"]["pfpp1x"]["estimatedMetrics"]
        del fields["estimatedMetrics"][fields.pop("numVfPoints") :]
    else:
        fields = sample["data"]["dlppc2x"]["observedMetrics"]
        for estimate in fields["initialDramclkEst"]:
            del estimate["estimatedMetrics"][estimate.pop("numEstimatedMetrics") :]
    return _only(sample, "controllerType") | fields


def _cut(struct, name, size):
    return {name: bytes(struct[name][: struct[size]])}


def _placed(info):
    return info | {"placement": list(info["placement"].values())}


def _platform(info):
    return {
        name: part[0] if isinstance(part, bytes) and len(part) == 1 else part
        for name, part in info.items()
    }


def _gpm(request):
    metric = request["metrics"][0]
    names = {name: text.decode() for name, text in metric.pop("metricInfo").items()}
    return [metric | names]


def _prm(request):
    counter = request["counters"][0]
    output = counter["outputValue"]
    value = _value(output["outputValue"], output["outputType"])
    return [
        _only(counter, "counterId")
        | counter["inputValue"]
        | _only(output, "status")
        | {"value": value}
    ]


# How pynvmlx.nvml reshapes what nvidia-ml-py returns or fills, by the start of its own name.
_RESHAPED = {
    "computeInstanceGetInfo": _placed,
    "deviceClearFieldValues": _fields,
    "deviceGetBankRemapperStatus": lambda r: r.pop("histogram") | r,
    "deviceGetBridgeChipInfo": lambda r: r["bridgeChipInfo"][: r["bridgeCount"]],
    "deviceGetClkMonStatus": lambda r: (
        _only(r, "bGlobalStatus") | {"clkMonList": r["clkMonList"][: r["clkMonListSize"]]}
    ),
    "deviceGetComputeRunningProcesses": _signed,
    "deviceGetConfComputeGpuAttestationReport": lambda r: (
        _cut(r, "attestationReport", "attestationReportSize")
        | _cut(r, "cecAttestationReport", "cecAttestationReportSize")
    ),
    "deviceGetConfComputeGpuCertificate": lambda r: (
        _cut(r, "certChain", "certChainSize")
        | _cut(r, "attestationCertChain", "attestationCertChainSize")
    ),
    "deviceGetCpuAffinity": lambda r: _bits(r, 64),
    "deviceGetDefaultEccMode": lambda r: r[0],
    "deviceGetEncoderSessions": lambda r: [
        {"averageLatency": one.pop("encodeLatency")} | one for one in r
    ],
    "deviceGetFieldValues": _fields,
    "deviceGetGpuFabricCliques": lambda r: r["cliques"][: r["numCliques"]],
    "deviceGetGpuFabricInfo": _fabric,
    "deviceGetGraphicsRunningProcesses": _signed,
    "deviceGetGspFirmwareVersion": bytes.decode,
    "deviceGetMemoryAffinity": lambda r: _bits(r, 64),
    "deviceGetMPSComputeRunningProcesses": _signed,
    "deviceGetNumaNodeId": lambda r: r % 2**32,
    "deviceGetNvlinkBwMode": lambda r: [r["bwMode"], bool(r["bIsBest"])],
    "deviceGetNvLinkInfo": _link_info,
    "deviceGetNvlinkSupportedBwModes": lambda r: r["bwModes"][: r["totalBwModes"]],
    "deviceGetNvLinkTelemetrySamples": lambda r: [
        {"value": one} for one in r["telemetrySamples"][0]["samples"]
    ],
    "deviceGetNvLinkUtilizationControl": lambda r: list(r.values()),
    "deviceGetPgpuMetadataString": lambda r: r[0].decode(),
    "deviceGetPlatformInfo": _platform,
    "deviceGetPowerMizerMode": lambda r: [r["currentMode"], r["supportedPowerMizerModes"]],
    "deviceGetRemappedRowsInfo": lambda r: {"bFailureOccurred": r.pop("bfailureOccurred")} | r,
    "deviceGetRetiredPages": lambda r: (
        [one if isinstance(one, dict) else {"address": one} for one in r]
        if isinstance(r, list)
        else r
    ),
    "deviceGetRunningProcessDetailList": _signed,
    "deviceGetSamples": lambda r: [
        {"timeStamp": one["timeStamp"], "value": _value(one["sampleValue"], r[0])} for one in r[1]
    ],
    "deviceGetSramUniqueUncorrectedEccErrorCounts": lambda r: r["entries"],
    "devicePerfMetricsGetSamples": lambda r: [
        [_controller(one) for one in sample["controllerData"][: sample["numControllerData"]]]
        for sample in r["samples"][: r["numSamples"]]
    ],
    "deviceReadPRMCounters": _prm,
    "deviceReadWritePRM": lambda r: [r["status"], bytes(r["data"])],
    "deviceSetNvlinkBwModeAsync": lambda r: r["asyncPollTimeoutMs"],
    "deviceWorkloadPowerProfileGetCurrentProfiles": lambda r: {
        "supported": _ids(r["perfProfilesMask"]),
        "requested": _ids(r["requestedProfilesMask"]),
        "enforced": _ids(r["enforcedProfilesMask"]),
    },
    "deviceWorkloadPowerProfileGetProfilesInfo": lambda r: [
        _only(one, "profileId priority") | {"conflicting": _ids(one["conflictingmask"])}
        for one in (r["perfProfile"][n] for n in _ids(r["perfProfilesMask"]))
    ],
    "eventSetGetContextData": lambda r: bytes(r["data"]),
    "eventSetGetGpuOperationalEventContextLegacyXid": lambda r: r["xidCode"],
    "eventSetWait": lambda r: _signed([{name: r[name] for name in r if name != "timeoutMs"}])[0],
    "getExcludedDeviceInfoByIndex": lambda r: {"pciInfo": r["pci"], "uuid": r["uuid"]},
    "gpmMetricsGet": _gpm,
    "gpuInstanceGetInfo": _placed,
    "systemGetCPER": lambda r: [bytes(r["buffer"]), r["cursor"]["handle"]],
    "systemGetHicVersion": lambda r: [list(card.values()) for card in r],
}


def expected(name, arguments):
    """What pynvmlx.nvml should give, going by nvidia-ml-py: a value, or ("raises", status)."""
    try:
        if name.endswith("ClockOffsets"):  # It drops their status.
            function = reference._nvmlGetFunctionPointer(name)
            result = reference._nvmlCheckReturn(function(*arguments))
        elif name == "nvmlDeviceGetMemoryInfo":
            result = reference.nvmlDeviceGetMemoryInfo(*arguments, reference.nvmlMemory_v2)
        else:
            result = getattr(reference, name)(*arguments)
    except reference.NVMLError as error:
        return "raises", error.value
    if re.search("GetCapabilities|PowerMizer|SetVirtualization", name) and result:
        return "raises", result  # It returns their status.
    own = nvml_calls.own_name(name)
    if nvml_stubs.returns(own) == "None":
        return None
    if own == "deviceGetThermalSettings":
        return [plain(result[arguments[1]])]
    fills = arguments and isinstance(arguments[-1], _Reference | ctypes.Structure)
    fills = fills and own != "deviceQueryDrainState"
    data = plain(arguments[-1] if fills and result in (None, 0) else result)
    if fills and isinstance(data, int) and result == 0:
        data = plain(arguments[-2])[:data]
    reshape = next((_RESHAPED[start] for start in _RESHAPED if own.startswith(start)), None)
    return reshape(data) if reshape else data


def actual(name, keywords):
    try:
        return plain(getattr(nvml, nvml_calls.own_name(name))(**keywords))
    except pynvmlx.NVMLError as error:
        return "raises", error.status


def agrees(ours, theirs, *, may_add=False):
    """Whether they hold the same values; a struct of one field stands for that field."""
    if isinstance(theirs, dict):
        skipped = {"version", "reserved"} - set(ours if isinstance(ours, dict) else ())
        theirs = {name: value for name, value in theirs.items() if name not in skipped}
        if not isinstance(ours, dict):
            return len(theirs) == 1 and agrees(ours, *theirs.values())
        added = {name for name in ours if name not in theirs and ours[name] is not None}
        return (may_add or not added) and all(
            name in ours and agrees(ours[name], value) for name, value in theirs.items()
        )
    if isinstance(theirs, list):
        return (
            isinstance(ours, list)
            and len(ours) == len(theirs)
            and all(agrees(*pair, may_add=may_add) for pair in zip(ours, theirs, strict=True))
        )
    if isinstance(ours, str) and isinstance(theirs, bytes):
        return ours == theirs.decode()
    return ours == (bool(theirs) if isinstance(ours, bool) else theirs)
