import pickle
import shutil

import numpy as np
import pytest
from support import children
from support.simulation import FOLDER, GPU_IS_LOST, NOT_SUPPORTED, uuid

import pynvmlx
from pynvmlx import nvml

pytestmark = pytest.mark.simulated

H100_MEMORY = 85520809984


@pytest.fixture
def handle(sim):
    nvml.init()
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


TAKE_A_HANDLE = [
    function
    for name, function in vars(nvml).items()
    if name.startswith("device") and function.__code__.co_varnames[:1] == ("device",)
]


@pytest.mark.parametrize("wrong", [None, 0, 0x1000, "0", object()], ids=repr)
def test_anything_else_in_place_of_a_handle_raises(handle, wrong):
    assert len(TAKE_A_HANDLE) > 15
    for function in TAKE_A_HANDLE:
        with pytest.raises(TypeError, match="device"):
            function(wrong, *[0] * (function.__code__.co_argcount - 1))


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


def driver_without(folder, *symbols):
    """A copy of the simulated NVML in which those symbols have other names."""
    path = shutil.copy(FOLDER / "libnvidia-ml.so.1", folder)
    with open(path, "r+b") as library:
        data = library.read()
        for symbol in symbols:
            assert f"\0nvml{symbol}\0".encode() in data
            data = data.replace(f"\0nvml{symbol}\0".encode(), f"\0gone{symbol}\0".encode(), 1)
        library.seek(0)
        library.write(data)
    return {"PYNVMLX_NVML_LIBRARY": path}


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
assert [metric.name for metric in pynvmlx.metrics() if not metric.supported] == ["power_draw"]
""",
        **driver_without(tmp_path, *(f"DeviceGet{name}" for name in missing)),
    )
