from pynvmlx._model.tables import Table
from pynvmlx.nvml._base import Device, Result

class EccErrorCounts(Result):
    l1Cache: int
    l2Cache: int
    deviceMemory: int
    registerFile: int

class EccSramErrorStatus(Result):
    aggregateUncParity: int
    aggregateUncSecDed: int
    aggregateCor: int
    volatileUncParity: int
    volatileUncSecDed: int
    volatileCor: int
    aggregateUncBucketL2: int
    aggregateUncBucketSm: int
    aggregateUncBucketPcie: int
    aggregateUncBucketMcu: int
    aggregateUncBucketOther: int
    bThresholdExceeded: int

class RemappedRowsInfo(Result):
    corrActiveRemaps: int
    corrInactiveRemaps: int
    uncActiveRemaps: int
    uncInactiveRemaps: int
    bPending: int
    bFailureOccurred: int

class RowRemapperHistogram(Result):
    max: int
    high: int
    partial: int
    low: int
    none: int

class BankRemapperStatus(Result):
    activeRemappings: int
    inactiveRemappings: int
    bPending: int
    maxSpareGroupCount: int
    noSpareGroupCount: int

def deviceGetEccMode(device: Device) -> tuple[int, int]: ...
def deviceGetCurrentEccMode(device: Device) -> int: ...
def deviceGetPendingEccMode(device: Device) -> int: ...
def deviceGetDefaultEccMode(device: Device) -> int: ...
def deviceSetEccMode(device: Device, ecc: int) -> None: ...
def deviceGetTotalEccErrors(device: Device, errorType: int, counterType: int) -> int: ...
def deviceGetMemoryErrorCounter(
    device: Device, errorType: int, counterType: int, locationType: int
) -> int: ...
def deviceGetDetailedEccErrors(
    device: Device, errorType: int, counterType: int
) -> EccErrorCounts: ...
def deviceClearEccErrorCounts(device: Device, counterType: int) -> None: ...
def deviceGetSramEccErrorStatus(device: Device) -> EccSramErrorStatus: ...
def deviceGetSramUniqueUncorrectedEccErrorCounts(device: Device) -> Table: ...
def deviceGetRetiredPages(device: Device, cause: int) -> Table: ...
def deviceGetRetiredPagesPendingStatus(device: Device) -> int: ...
def deviceGetRemappedRows(device: Device) -> tuple[int, int, int, int]: ...
def deviceGetRemappedRowsInfo(device: Device) -> RemappedRowsInfo: ...
def deviceGetRowRemapperHistogram(device: Device) -> RowRemapperHistogram: ...
def deviceGetBankRemapperStatus(device: Device) -> BankRemapperStatus: ...
def deviceGetRepairStatus(device: Device) -> tuple[int, int]: ...
def deviceGetUnrepairableMemoryFlag(device: Device) -> bool: ...
