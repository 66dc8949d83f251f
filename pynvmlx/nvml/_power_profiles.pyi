from collections.abc import Iterable
from typing import Any

from pynvmlx.nvml._base import Device, Result

class WorkloadPowerProfileInfo(Result):
    profileId: int
    priority: int
    conflicting: list[int]

class WorkloadPowerProfiles(Result):
    supported: list[int]
    requested: list[int]
    enforced: list[int]

def deviceWorkloadPowerProfileGetProfilesInfo(device: Device) -> list[WorkloadPowerProfileInfo]: ...
def deviceWorkloadPowerProfileGetCurrentProfiles(device: Device) -> WorkloadPowerProfiles: ...
def deviceWorkloadPowerProfileSetRequestedProfiles(
    device: Device, profileIds: Iterable[int]
) -> None: ...
def deviceWorkloadPowerProfileClearRequestedProfiles(
    device: Device, profileIds: Iterable[int]
) -> None: ...
def deviceWorkloadPowerProfileUpdateProfiles(
    device: Device, operation: int, profileIds: Iterable[int]
) -> None: ...
def devicePerfMetricsGetSamples(device: Device) -> list[list[dict[str, Any]]]: ...
