import inspect
import pickle
import threading
from unittest import mock

import numpy as np
import pytest
from support import children, nvml_calls
from support.simulation import GPU_IS_LOST, NOT_SUPPORTED, driver_without, uuid
from support.stalls import LONG_US
from support.waiting import wait_until

import pynvmlx
from pynvmlx import nvml

pytestmark = pytest.mark.simulated

H100_MEMORY = 85520809984


@pytest.fixture
def handle(sim):
    nvml.init()
    nvml_calls.require_simulated_driver()
    yield nvml.deviceGetHandleByIndex(1)
    nvml.shutdown()


def test_answers_are_the_h100s(handle):
    assert nvml.systemGetDriverVersion() == "580.178.04"
    assert nvml.systemGetNVMLVersion() == "13.580.178.04"
    assert nvml.systemGetCudaDriverVersion() == 13000
    assert nvml.deviceGetCount() == 2
    assert nvml.deviceGetIndex(handle) == 1
    assert nvml.deviceGetName(handle) == "NVIDIA H100 80GB HBM3"
    assert nvml.deviceGetUUID(handle) == uuid(1)
    assert nvml.deviceGetCudaComputeCapability(handle) == (9, 0)
    assert nvml.deviceGetPowerUsage(handle) == 77181
    assert nvml.deviceGetTotalEnergyConsumption(handle) == 19220909
    assert nvml.deviceGetTemperature(handle, nvml.TEMPERATURE_GPU) == 53
    assert nvml.deviceGetClockInfo(handle, nvml.CLOCK_MEM) == 2619
    assert nvml.deviceGetPerformanceState(handle) == 0
    assert nvml.deviceGetCurrentClocksEventReasons(handle) == nvml.CLOCKS_EVENT_REASON_GPU_IDLE
    assert nvml.deviceGetPcieThroughput(handle, nvml.PCIE_UTIL_RX_BYTES) == 500
    assert nvml.deviceGetMigMode(handle) == (nvml.DEVICE_MIG_DISABLE,) * 2
    assert repr(nvml.deviceGetMemoryInfo(handle)) == (
        f"Memory(total={H100_MEMORY}, free=85017493504, used=0, reserved=503316480)"
    )
    pci = nvml.deviceGetPciInfo(handle)
    assert (pci.busId, pci.bus, pci.pciDeviceId) == ("00000000:02:00.0", 2, 590352606)


def test_handles_of_one_gpu_are_equal_however_they_were_found(handle):
    by_uuid = nvml.deviceGetHandleByUUID(uuid(1))
    assert {handle, by_uuid, nvml.deviceGetHandleByPciBusId("00000000:02:00.0")} == {handle}
    assert handle != nvml.deviceGetHandleByIndex(0)
    with pytest.raises(TypeError, match="UUID"):
        pickle.dumps(handle)


def test_mig_instance_leads_back_to_its_gpu(handle, sim):
    sim.set({"1.instances": 1})
    instance = nvml.deviceGetMigDeviceHandleByIndex(handle, 0)
    assert [nvml.deviceIsMigDeviceHandle(one) for one in (handle, instance)] == [False, True]
    assert nvml.deviceGetDeviceHandleFromMigDeviceHandle(instance) == handle


def test_results_compare_and_pickle(handle, sim):
    idle = nvml.deviceGetUtilizationRates(handle)
    sim.set(
        {"*.nvmlDeviceGetUtilizationRates.gpu": 87, "*.nvmlDeviceGetUtilizationRates.memory": 9}
    )
    busy = nvml.deviceGetUtilizationRates(handle)
    assert (busy.gpu, busy.memory) == (87, 9)
    assert pickle.loads(pickle.dumps(busy)) == busy != idle


def test_field_that_fails_is_nan_with_its_status(handle):
    fields = nvml.deviceGetFieldValues(handle, [nvml.FI_DEV_POWER_INSTANT, (9999, 3)])
    assert fields[["fieldId", "scopeId", "nvmlReturn"]].tolist() == [(186, 0, 0), (9999, 3, 3)]
    np.testing.assert_equal(fields["value"], [76620, np.nan])
    assert len(nvml.deviceGetFieldValues(handle, [])) == 0


@pytest.mark.parametrize(
    ("status", "cure"), [(NOT_SUPPORTED, "not offer"), (GPU_IS_LOST, "restart")]
)
def test_error_has_the_status_the_function_and_a_cure(handle, sim, status, cure):
    sim.set({"1.status": status})
    with pytest.raises(pynvmlx.NVMLError, match=f"{nvml.errorString(status)}.*{cure}") as raised:
        nvml.deviceGetPowerUsage(handle)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.status, copy.function) == (status, "nvmlDeviceGetPowerUsage")
    assert str(copy) == str(raised.value)


def test_call_before_init_or_after_shutdown_says_to_init():
    children.run(
        """
        import pytest
        from pynvmlx import nvml
        for _ in range(2):
            with pytest.raises(pynvmlx.NVMLError, match=r"Uninitialized.*nvml.init\\(\\)"):
                nvml.deviceGetCount()
            nvml.init()
            nvml.shutdown()
        """
    )


def test_name_that_is_not_utf8_is_decoded_with_replacement(handle, sim):
    sim.set({"1.nvmlDeviceGetName": "H100 \udcff\udcfe"})
    assert nvml.deviceGetName(handle) == pynvmlx.devices()[1].name == "H100 ��"


TAKE_A_HANDLE = {
    function: len(parameters)
    for name, function in vars(nvml).items()
    if name.startswith("device")
    and (parameters := list(inspect.signature(function).parameters))[:1] == ["device"]
}


@pytest.mark.parametrize("wrong", [None, 0, 0x1000, "0", object()], ids=lambda x: type(x).__name__)
def test_anything_else_in_place_of_a_handle_raises(handle, wrong):
    assert len(TAKE_A_HANDLE) > 200
    for function, count in TAKE_A_HANDLE.items():
        with pytest.raises(TypeError, match="device"):
            function(wrong, *[0] * (count - 1))


def test_handle_cannot_be_made_up(handle):
    with pytest.raises(TypeError):
        nvml.Device(0x1000)
    with pytest.raises(pynvmlx.NVMLError, match="Invalid Argument"):
        nvml.deviceGetName(nvml.Device.__new__(nvml.Device))
    with pytest.raises(ValueError, match="null"):
        nvml.deviceGetHandleByUUID(uuid(1) + "\0more")


class TestProcesses:
    KEY = "*.nvmlDeviceGetComputeRunningProcesses"

    def test_list_that_grows_between_calls_is_read_again(self, handle, sim):
        sim.set({f"{self.KEY}.length": 0, f"{self.KEY}.grows_by": 50})
        assert list(nvml.deviceGetComputeRunningProcesses(handle)["pid"]) == list(range(100, 200))

    def test_list_that_never_stops_growing_ends_in_an_error(self, handle, sim):
        sim.set({f"{self.KEY}.length": 1, f"{self.KEY}.outgrows": 1})
        with pytest.raises(pynvmlx.NVMLError, match="Insufficient Size"):
            nvml.deviceGetComputeRunningProcesses(handle)
        assert sim.calls("1.nvmlDeviceGetComputeRunningProcesses") <= 10

    def test_memory_that_the_driver_withholds_is_minus_one(self, handle, sim):
        sim.set({f"{self.KEY}.length": 1, f"{self.KEY}.0.usedGpuMemory": -1})
        assert nvml.deviceGetComputeRunningProcesses(handle).tolist() == [(100, -1, -1, -1)]


OPEN = "import pytest; from pynvmlx import nvml; nvml.init(); h = nvml.deviceGetHandleByIndex(0)\n"
LIST = "DeviceGetComputeRunningProcesses"


@pytest.mark.parametrize(
    ("missing", "record_size"),
    [
        ([f"{LIST}_v3"], 24),
        ([f"{LIST}_v3", f"{LIST}_v2"], 24),
        (["DeviceGetRunningProcessDetailList"], 32),
    ],
    ids=["v2", "v1", "early 535"],
)
def test_old_drivers_process_records_give_the_right_values(
    tmp_path, scripted, missing, record_size
):
    children.run(
        OPEN + "rows = nvml.deviceGetComputeRunningProcesses(h).tolist()\n"
        "assert rows == [(100 + n, (n + 1) << 20, -1, -1) for n in range(20)], rows",
        **driver_without(tmp_path, *missing),
        **scripted({f"*.nvml{LIST}.length": 20, "process_record_size": record_size}),
    )


def test_other_version_of_a_function_is_used_and_a_missing_one_is_that_calls_error(tmp_path):
    missing = "MemoryInfo_v2", "CurrentClocksEventReasons", "Temperature", "PowerUsage"
    children.run(
        OPEN
        + f"""
memory = nvml.deviceGetMemoryInfo(h)
assert (memory.total, memory.used, memory.reserved) == ({H100_MEMORY}, 503316480, None)
assert nvml.deviceGetCurrentClocksEventReasons(h) == 1
assert nvml.deviceGetTemperature(h, nvml.TEMPERATURE_GPU) == 53
with pytest.raises(pynvmlx.NVMLError, match="too old") as raised:
    nvml.deviceGetPowerUsage(h)
assert raised.value.status == nvml.ERROR_FUNCTION_NOT_FOUND
assert [metric.name for metric in pynvmlx.metrics() if not metric.supported] == [
    "power_draw", "fan_speed"
]
""",
        **driver_without(tmp_path, *(f"DeviceGet{name}" for name in missing)),
    )


def test_older_versions_answer_where_the_newest_are_missing(tmp_path, scripted):
    missing = [
        "DeviceGetAccountingStats_v2",
        "DeviceGetDriverModel_v2",
        "DeviceGetGpuFabricInfoV",
        "DeviceGetNvLinkInfo_v3",
        "DeviceGetSupportedClocksEventReasons",
        "SystemGetConfComputeSettings_v2",
    ]
    answers = {
        "DeviceGetAccountingStats.time": 7,
        "DeviceGetAccountingStats.maxMemoryUsage": -1,
        "DeviceGetDriverModel.1": 2,
        "DeviceGetGpuFabricInfo.cliqueId": 5,
        "DeviceGetNvLinkInfo.isNvleEnabled": 1,
        "SystemGetConfComputeSettings.multiGpuMode": 1,
    }
    children.run(
        OPEN
        + """
stats = nvml.deviceGetAccountingStats(h, 42)
assert (stats.pid, stats.time, stats.maxMemoryUsage, stats.sampleCount) == (42, 7, None, None)
assert nvml.deviceGetDriverModel(h) == (0, 2)
fabric = nvml.deviceGetGpuFabricInfo(h)
assert (fabric.cliqueId, fabric.healthMask, fabric.healthSummary) == (5, None, None)
links = nvml.deviceGetNvLinkInfo(h)
assert (links.isNvleEnabled, links.isNvleReady) == (1, None)
assert nvml.deviceGetSupportedClocksEventReasons(h) == 511
settings = nvml.systemGetConfComputeSettings()
assert (settings.multiGpuMode, settings.tdispState) == (1, None)
""",
        **driver_without(tmp_path, *missing),
        **scripted({f"*.nvml{key}": value for key, value in answers.items()}),
    )


@pytest.mark.parametrize(
    ("function", "field", "absent"),
    [
        ("GpuFabricInfo", "cliqueId", "healthSummary"),
        ("NvLinkInfo", "isNvleEnabled", "isNvleReady"),
    ],
)
def test_older_struct_is_offered_to_a_driver_that_refuses_the_newer(
    tmp_path, scripted, function, field, absent
):
    key = f"*.nvmlDeviceGet{function}"
    children.run(
        OPEN + f"info = nvml.deviceGet{function}(h)\n"
        f"assert (info.{field}, info.{absent}) == (5, None), info",
        **driver_without(tmp_path, "DeviceGetNvLinkInfo_v3"),
        **scripted(
            {f"{key}.status": f"{nvml.ERROR_ARGUMENT_VERSION_MISMATCH}\t0", f"{key}.{field}": 5}
        ),
    )


def test_first_version_of_the_platforms_struct_is_offered_too(handle, sim):
    key = "*.nvmlDeviceGetPlatformInfo"
    sim.set({f"{key}.status": f"{nvml.ERROR_ARGUMENT_VERSION_MISMATCH}\t0", f"{key}.moduleId": 5})
    assert nvml.deviceGetPlatformInfo(handle).moduleId == 5


def test_one_thermal_sensor_is_read_from_its_own_slot_and_all_by_their_count(handle, sim):
    key = "*.nvmlDeviceGetThermalSettings"
    sim.set({f"{key}.count": 2} | {f"{key}.sensor.{n}.currentTemp": 40 + n for n in range(3)})
    assert list(nvml.deviceGetThermalSettings(handle, 1)["currentTemp"]) == [41]
    everything = nvml.deviceGetThermalSettings(handle, nvml.THERMAL_TARGET_ALL)
    assert list(everything["currentTemp"]) == [40, 41]


def test_count_beyond_its_array_is_not_followed(handle, sim):
    sim.set({"*.nvmlDeviceGetClkMonStatus.clkMonListSize": 2**31})
    assert len(nvml.deviceGetClkMonStatus(handle).clkMonList) == nvml.MAX_CLK_DOMAINS


@pytest.mark.parametrize(
    ("wrong", "error"),
    [(-1, ValueError), (2**32, ValueError), (1.5, TypeError), ("1", TypeError), (None, TypeError)],
)
def test_integer_that_does_not_fit_never_reaches_a_setter(handle, sim, wrong, error):
    with pytest.raises(error):
        nvml.deviceSetPowerManagementLimit(handle, wrong)
    assert sim.calls("1.nvmlDeviceSetPowerManagementLimit") == 0


def test_whole_numbers_of_any_type_are_integers(handle):
    assert {nvml.deviceGetHandleByIndex(one) for one in (np.int8(1), 1.0, True)} == {handle}
    with pytest.raises(OverflowError):
        nvml.deviceGetHandleByIndex(-1)


@pytest.mark.parametrize("kind", ["eventSet", "systemEventSet", "gpmSample"])
def test_freed_handle_never_reaches_the_driver_again(distinct, kind):
    made = getattr(nvml, kind + ("Alloc" if kind == "gpmSample" else "Create"))()
    getattr(nvml, f"{kind}Free")(made)
    distinct.log()
    with pytest.raises(ValueError, match="freed"):
        getattr(nvml, f"{kind}Free")(made)
    assert distinct.log() == []


def test_long_wait_for_an_event_hears_ctrl_c_and_holds_its_set():
    children.run(
        OPEN
        + """
import signal, threading
from support.simulation import Simulation
from support.waiting import wait_until
events, refusals = nvml.eventSetCreate(), []

def interfere():
    wait_until(lambda: Simulation().calls("0.nvmlEventSetWait") > 1)
    refusals.append(pytest.raises(ValueError, nvml.eventSetFree, events))
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interfere).start()
with pytest.raises(KeyboardInterrupt):
    nvml.eventSetWait(events, 2**32 - 1)
assert refusals[0].match("waits")
nvml.eventSetFree(events)
"""
    )


@pytest.mark.parametrize("name", ["PowerUsage", "UtilizationRates", "Name"])
def test_other_threads_run_during_a_slow_call(handle, sim, name):
    sim.set({f"*.nvmlDeviceGet{name}.delay_us": LONG_US})
    thread = threading.Thread(target=getattr(nvml, f"deviceGet{name}"), args=(handle,))
    thread.start()
    wait_until(lambda: sim.calls(f"1.nvmlDeviceGet{name}"))
    # The driver looks at the status after its delay, so only a change meanwhile can show.
    with mock.patch("threading.excepthook") as hook:
        sim.set({f"*.nvmlDeviceGet{name}.status": GPU_IS_LOST})
        thread.join()
    assert hook.call_args.args[0].exc_value.status == GPU_IS_LOST
