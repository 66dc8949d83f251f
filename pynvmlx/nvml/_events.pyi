from typing_extensions import disjoint_base

from pynvmlx._model.tables import Table
from pynvmlx.nvml._base import Device, Handle, Result

@disjoint_base
class _Waitable(Handle): ...

class EventSet(_Waitable): ...
class SystemEventSet(_Waitable): ...

class EventData(Result):
    eventType: int
    eventData: int
    gpuInstanceId: int
    computeInstanceId: int
    device: Device

class OperationalEvent(Result):
    dataType: int
    uuid: str
    sourceModule: str
    eventType: int
    eventData: int
    groupCursor: int
    instanceId: int
    timestampUsec: int
    traceId: int
    gpuInstanceId: int
    computeInstanceId: int
    severity: int
    categoryId: int
    moduleEventCode: int
    scope: int
    originator: int
    moduleInstance: int
    chipletId: int
    logLevel: int
    attributes: int
    groupCperSize: int
    groupAttributes: int
    groupSize: int
    groupIndex: int

class EventContextInfo(Result):
    index: int
    nvmlGpuOperationalEventContextType: int
    sourceEventContextType: int
    dataSize: int
    dataFormatVersion: int

def deviceGetSupportedEventTypes(device: Device) -> int: ...
def eventSetCreate() -> EventSet: ...
def eventSetFree(eventSet: EventSet) -> None: ...
def deviceRegisterEvents(device: Device, eventTypes: int, eventSet: EventSet) -> None: ...
def eventSetWait(eventSet: EventSet, timeoutms: int) -> EventData: ...
def eventSetRegisterGpuOperationalEvents(
    eventSet: EventSet, uuid: str, minLogLevel: int = 0, minSeverity: int = 0
) -> None: ...
def eventSetWaitOperational(eventSet: EventSet, timeoutms: int) -> OperationalEvent: ...
def eventSetGetContextCount(eventSet: EventSet) -> int: ...
def eventSetGetContextInfo(eventSet: EventSet, index: int) -> EventContextInfo: ...
def eventSetGetContextData(eventSet: EventSet, index: int) -> bytes: ...
def eventSetGetGpuOperationalEventContextLegacyXid(eventSet: EventSet, index: int) -> int: ...
def systemEventSetCreate() -> SystemEventSet: ...
def systemEventSetFree(eventSet: SystemEventSet) -> None: ...
def systemRegisterEvents(eventTypes: int, eventSet: SystemEventSet) -> None: ...
def systemEventSetWait(eventSet: SystemEventSet, timeoutms: int) -> Table: ...
