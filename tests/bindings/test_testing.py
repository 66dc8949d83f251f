"""pynvmlx.testing, as another project's tests would use it."""

import json
import os
import subprocess
import sys

import numpy as np
import pynvml as reference
import pytest
from support import children, nvml_calls, nvml_results
from support.simulation import DATA, driver_without

import pynvmlx
from pynvmlx import nvml
from pynvmlx.testing import simulated_gpus

pytestmark = pytest.mark.simulated

NOTHING_SIMULATED = dict.fromkeys(
    f"PYNVMLX_{name}" for name in ("SIMULATION", "NVML_LIBRARY", "CUDA_LIBRARY", "CUPTI_LIBRARY")
)


@pytest.fixture
def gpus():
    with simulated_gpus(3) as gpus:
        nvml.init()
        nvml_calls.require_simulated_driver()
        yield gpus
        nvml.shutdown()


def handle(gpu):
    return nvml.deviceGetHandleByUUID(gpu.uuid)


def status_of(function, *arguments):
    try:
        function(*arguments)
    except pynvmlx.NVMLError as error:
        return error.status
    return nvml.SUCCESS


def test_gpus_exist_only_within_the_block_for_us_and_for_nvidia_ml_py():
    children.run(
        """
        import pynvml, pytest
        from pynvmlx.testing import simulated_gpus
        before = dict(os.environ)
        for count in 4, 0, 255:
            with simulated_gpus(count, name="A100") as gpus:
                found = [(one.uuid, one.pci_bus_id, one.name) for one in pynvmlx.devices()]
                assert found == [(gpu.uuid, gpu.pci_bus_id, "A100") for gpu in gpus]
                assert len({gpu.uuid for gpu in gpus}) == count
                pynvml.nvmlInit()
                assert pynvml.nvmlDeviceGetCount() == count
            assert dict(os.environ) == before
            pytest.raises(pynvml.NVMLError_DriverNotLoaded, pynvml.nvmlDeviceGetCount)
            pytest.raises(pynvmlx.NVMLError, pynvmlx.devices).match("Driver Not Loaded")
        pytest.raises(pynvmlx.Error, gpus[0].set, power_draw=1).match("has ended")
        """,
        **NOTHING_SIMULATED,
    )


def test_visible_devices_count_even_among_different_models():
    children.run(
        """
        from pynvmlx.testing import simulated_gpus
        with simulated_gpus(3) as gpus:
            gpus[2].set(name="T4")
            assert [(one.nvml_index, one.name) for one in pynvmlx.devices()] == [(2, "T4")]
        """,
        CUDA_VISIBLE_DEVICES=2,
        **NOTHING_SIMULATED,
    )


def test_idle_gpu_answers_as_the_real_h100_did(gpus):
    recorded = json.loads((DATA / "h100-nvml-answers.json").read_text())
    own = ("Grid", "UUID", "PciInfo", "GetCount", "Hic", "DynamicPstates")
    reference.nvmlInit()
    arguments = [reference.nvmlDeviceGetHandleByIndex(0)]
    for name, answer in recorded.items():
        if any(word in name for word in own):
            continue
        try:
            ours = nvml_results.plain(getattr(reference, name)(*arguments * ("Device" in name)))
        except reference.NVMLError as error:
            ours = {"raises": type(error).__name__}
        if answer == {"raises": "NVMLError_FunctionNotFound"}:  # It has every function.
            answer = {"raises": "NVMLError_NotSupported"}
        assert json.loads(json.dumps(ours, default=bytes.decode)) == answer, name
    reference.nvmlShutdown()


def test_each_metric_is_sampled_as_it_was_set(gpus):
    derived = "memory_free", "energy", "process_memory"
    names = [one.name for one in pynvmlx.metrics() if one.name not in derived]
    values = {name: 3 + n for n, name in enumerate(names)} | {"pcie_rx": 2048, "pcie_tx": 4096}
    values |= {"memory_total": 2**34, "power_draw": 250.125}
    gpus[1].set(**values)
    with pynvmlx.Sampler([0, 1], metrics=[*names, "memory_free"]) as sampler:
        idle, busy = sampler.latest()
    assert {name: busy[name] for name in names} == values
    assert busy["memory_free"] == 2**34 - 503316480 - values["memory_used"]
    assert (idle["utilization_gpu"], idle["memory_used"]) == (0, 0)


def test_several_values_come_in_turn_and_the_last_stays(gpus):
    gpus[0].set(energy=np.arange(3), memory_used=[10, 20])
    gpu = handle(gpus[0])
    assert [nvml.deviceGetTotalEnergyConsumption(gpu) for _ in range(4)] == [0, 1000, 2000, 2000]
    readings = [nvml.deviceGetMemoryInfo(gpu) for _ in range(3)]
    assert [one.used for one in readings] == [10, 20, 20]
    assert all(one.used + one.free + one.reserved == one.total for one in readings)


@pytest.mark.parametrize("name", ["memory_used", "clocks_sm", "power_draw_instant", "power_draw"])
def test_none_makes_a_metric_unsupported_until_it_is_set_again(gpus, name):
    def unsupported():
        return {one.name for one in pynvmlx.metrics() if not one.supported}

    gpus[0].set(**{name: None})
    assert name in unsupported()
    assert "clocks_mem" not in unsupported()
    gpus[0].set(**{name: 0})
    assert unsupported() == {"fan_speed"}


def test_processes_come_and_go(gpus):
    gpus[0].set(processes={7: 2**30, 9: 0})
    found = nvml.deviceGetComputeRunningProcesses(handle(gpus[0]))
    assert found[["pid", "usedGpuMemory"]].tolist() == [(7, 2**30), (9, 0)]
    gpus[0].set(processes={})
    assert len(nvml.deviceGetComputeRunningProcesses(handle(gpus[0]))) == 0


def test_any_function_can_be_given_an_answer(gpus):
    gpu = handle(gpus[2])
    assert status_of(nvml.deviceGetFanSpeed, gpu) == nvml.ERROR_NOT_SUPPORTED
    gpus[2].answer("nvmlDeviceGetFanSpeed", 40)
    gpus[2].answer("nvmlDeviceGetFanSpeed", 55, inputs=[1])
    assert [nvml.deviceGetFanSpeed(gpu, fan) for fan in (None, 0, 1)] == [40, 40, 55]
    gpus[2].answer("nvmlDeviceGetMinMaxFanSpeed", [30, 100])
    assert nvml.deviceGetMinMaxFanSpeed(gpu) == (30, 100)
    gpus[2].answer("nvmlDeviceGetSupportedMemoryClocks", [1, 2, 3])
    assert nvml.deviceGetSupportedMemoryClocks(gpu) == [1, 2, 3]
    gpus[2].answer("nvmlDeviceGetEncoderSessions", [{"pid": 5}, {"pid": 6, "averageFps": 60}])
    assert nvml.deviceGetEncoderSessions(gpu)[["pid", "averageFps"]].tolist() == [(5, 0), (6, 60)]
    gpus[2].answer("nvmlDeviceGetGpuFabricInfo", {"status": nvml.ERROR_TIMEOUT, "cliqueId": 4})
    assert nvml.deviceGetGpuFabricInfo(gpu).status == nvml.ERROR_TIMEOUT
    gpus[2].answer("nvmlDeviceGetFieldValues", {nvml.FI_DEV_MEMORY_TEMP: 61})
    assert nvml.deviceGetFieldValues(gpu, [nvml.FI_DEV_MEMORY_TEMP])["value"] == [61]
    sample = {"timeStamp": 5, "sampleValue": {"uiVal": 70_000}}
    gpus[2].answer("nvmlDeviceGetSamples", [nvml.VALUE_TYPE_UNSIGNED_INT, [sample]])
    assert nvml.deviceGetSamples(gpu, nvml.TOTAL_POWER_SAMPLES).tolist() == [(5, 70_000)]
    with pytest.raises(ValueError, match="GPU 0"):
        gpus[2].answer("nvmlSystemGetDriverVersion", "535.54.03")
    gpus[0].answer("nvmlSystemGetDriverVersion", "535.54.03")
    assert nvml.systemGetDriverVersion() == "535.54.03"


def test_event_comes_once_from_a_gpu_that_is_registered_for_its_type(gpus):
    xid, events = nvml.EVENT_TYPE_XID_CRITICAL_ERROR, nvml.eventSetCreate()
    for gpu in gpus[1:]:
        nvml.deviceRegisterEvents(handle(gpu), xid, events)
    for gpu, kind in zip(gpus, (xid, nvml.EVENT_TYPE_CLOCK, xid), strict=True):
        gpu.answer("nvmlEventSetWait", {"eventType": kind, "eventData": 77 + gpu.index})
    event = nvml.eventSetWait(events, 1000)
    assert (event.device, event.eventData, event.gpuInstanceId) == (handle(gpus[2]), 79, -1)
    assert status_of(nvml.eventSetWait, events, 20) == nvml.ERROR_TIMEOUT
    nvml.eventSetFree(events)


def test_older_names_of_a_metric_follow_it(gpus):
    gpus[0].set(pstate=8, clocks_event_reasons_active=4)
    assert nvml.deviceGetPowerState(handle(gpus[0])) == 8
    assert nvml.deviceGetCurrentClocksThrottleReasons(handle(gpus[0])) == 4


def test_setter_is_counted_and_its_getter_follows(gpus):
    nvml.deviceSetPowerManagementLimit(handle(gpus[1]), 300_000)
    assert [nvml.deviceGetPowerManagementLimit(handle(gpu)) for gpu in gpus[:2]] == [
        700_000,
        300_000,
    ]
    assert [gpu.calls("nvmlDeviceSetPowerManagementLimit") for gpu in gpus] == [0, 1, 0]


def test_faults_hit_one_gpu_or_one_function_until_it_recovers(gpus):
    first, second, _ = map(handle, gpus)
    gpus[0].fail()
    gpus[1].fail("nvmlDeviceGetName", nvml.ERROR_TIMEOUT, times=2)
    assert status_of(nvml.deviceGetPowerUsage, first) == nvml.ERROR_GPU_IS_LOST
    assert [status_of(nvml.deviceGetName, second) for _ in range(3)] == [10, 10, 0]
    assert (nvml.deviceGetCount(), nvml.systemGetDriverVersion()) == (3, "580.178.04")
    gpus[0].recover()
    assert nvml.deviceGetPowerUsage(first) == 77181


def test_recovering_brings_back_what_was_set_before_the_fault(gpus):
    gpus[0].set(power_draw=None)
    gpus[0].fail("nvmlDeviceGetPowerUsage")
    gpus[0].recover()
    assert status_of(nvml.deviceGetPowerUsage, handle(gpus[0])) == nvml.ERROR_NOT_SUPPORTED


def test_delay_holds_a_call_up(gpus):
    gpus[0].delay("nvmlDeviceGetName", 600)
    code = "import pynvml as p; p.nvmlInit(); print(flush=True)\n"
    child = children.start(code + "p.nvmlDeviceGetName(p.nvmlDeviceGetHandleByIndex(0))")
    assert child.stdout.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(0.3)
    child.kill()
    child.communicate()


def test_running_child_on_nvidia_ml_py_sees_each_change(gpus):
    code = (
        "import sys, pynvml as p; p.nvmlInit(); h = p.nvmlDeviceGetHandleByIndex(2)\n"
        "for _ in sys.stdin: print(p.nvmlDeviceGetUtilizationRates(h).gpu, flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, bufsize=1, **pipes) as child:
        for percent in 10, 95:
            gpus[2].set(utilization_gpu=percent)
            print(file=child.stdin)
            assert int(child.stdout.readline()) == percent


def test_driver_can_fail_to_start_even_after_it_was_used():
    with simulated_gpus():
        pynvmlx.sample(duration=0.01)
    with simulated_gpus(init_status=nvml.ERROR_NO_PERMISSION):
        for call in nvml.init, pynvmlx.devices, pynvmlx.sample:
            assert status_of(call) == nvml.ERROR_NO_PERMISSION
    with simulated_gpus(2):
        assert len(pynvmlx.devices()) == 2


def test_inner_block_gives_the_outer_gpus_back(gpus):
    gpus[0].set(name="outer")
    path = os.environ["LD_LIBRARY_PATH"]
    with simulated_gpus(1, name="inner"):
        assert (nvml.deviceGetCount(), nvml.deviceGetName(handle(gpus[0]))) == (1, "inner")
    assert (nvml.deviceGetName(handle(gpus[0])), os.environ["LD_LIBRARY_PATH"]) == ("outer", path)


def test_it_refuses_a_process_that_has_loaded_another_nvml(tmp_path):
    children.run(
        """
        import pytest
        pynvmlx.devices()
        with pytest.raises(pynvmlx.Error, match="process of their own"):
            pynvmlx.testing.simulated_gpus().__enter__()
        """,
        **driver_without(tmp_path),
    )


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda gpu: gpu.set(power_draw=1, utilisation_gpu=5), ValueError, "'utilization_gpu'"),
        (lambda gpu: gpu.set(power_draw=-1), ValueError, "from 0 up"),
        (lambda gpu: gpu.set(power_draw=[]), ValueError, "from 0 up"),
        (lambda gpu: gpu.set(power_draw="5"), TypeError, "number"),
        (lambda gpu: gpu.set(utilization_gpu=2**32), ValueError, "too large"),
        (lambda gpu: gpu.set(power_draw=1, memory_used=2**40), ValueError, "memory_total"),
        (lambda gpu: gpu.set(name="a\n0.nvmlDeviceGetPowerUsage=1"), ValueError, "line break"),
        (lambda gpu: gpu.set(processes=[1]), TypeError, "dict"),
        (lambda gpu: gpu.answer("deviceGetName", "x"), ValueError, "no function"),
        (lambda gpu: gpu.answer("nvmlDeviceGetName", None), TypeError, "An answer"),
        (
            lambda gpu: gpu.answer("nvmlDeviceGetBAR1MemoryInfo", {"used": 1}),
            ValueError,
            "bar1Used",
        ),
        (lambda gpu: gpu.answer("nvmlDeviceGetUtilizationRates", 50), TypeError, "gpu, memory"),
        (lambda gpu: gpu.fail(status=0), ValueError, "ERROR_"),
        (lambda gpu: gpu.fail(times=0), ValueError, "times"),
        (lambda gpu: gpu.delay("nvmlDeviceGetName", -1), ValueError, "seconds"),
        (lambda gpu: simulated_gpus(256).__enter__(), ValueError, "count"),
        (lambda gpu: simulated_gpus(0, nme="x").__enter__(), ValueError, "'name'"),
    ],
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(gpus, change, error, words):
    with pytest.raises(error, match=words):
        change(gpus[0])
    assert nvml.deviceGetPowerUsage(handle(gpus[0])) == 77181
