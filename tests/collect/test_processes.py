"""`processes()` and the metric `process_memory`, also where NVML gives the host's pids."""

import json

import numpy as np
import pytest
from support import children
from support.simulation import NO_PERMISSION, NOT_SUPPORTED

import pynvmlx

pytestmark = pytest.mark.simulated

MIB = 2**20
COMPUTE, USE = "nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetProcessUtilization"


def test_each_gpus_processes_have_their_memory_and_utilization(sim):
    sim.set(
        {
            f"0.{COMPUTE}.length": 2,
            f"0.{COMPUTE}.1.usedGpuMemory": 2**64 - 1,
            f"0.{USE}.status": 0,
            f"0.{USE}.length": 1,
            **{
                f"0.{USE}.0.{key}": n for key, n in {"pid": 100, "smUtil": 80, "memUtil": 9}.items()
            },
            "1.nvmlDeviceGetGraphicsRunningProcesses.length": 1,
            f"1.{USE}.status": NOT_SUPPORTED,
        }
    )
    sim.set({"*.nvmlSystemGetProcessName": "python"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pynvmlx._native.sampling.own_pid", lambda: 0)
        rows = pynvmlx.processes()
    np.testing.assert_equal(
        rows.tolist(),
        [
            (0, 100, "python", False, MIB, 80, 9),
            (0, 101, "python", False, np.nan, 0, 0),
            (1, 100, "python", False, MIB, np.nan, np.nan),
        ],
    )


def test_gpu_that_refuses_is_named_and_left_out(sim):
    sim.set({f"1.{COMPUTE}.status": NO_PERMISSION})
    with pytest.warns(RuntimeWarning, match="GPU 1's processes are left out.*Permissions"):
        assert len(pynvmlx.processes()) == 0


# With no /proc to look at, the core takes the process to be in a container.
_IN_CONTAINER = """
    import json, warnings
    from pynvmlx._native import discovery
    from support.gpu import Gpu
    from support.simulation import Simulation
    discovery.load_nvml()
    gpus = [Gpu(index) for index in {contexts}]
    discovery.set_system_root("/nonexistent")
    sim = Simulation()
    for gpu, pids in enumerate({listed}):
        sim.set({{f"{{gpu}}.{call}.length": len(pids)}})
        sim.set({{f"{{gpu}}.{call}.{{n}}.pid": pid or os.getpid() for n, pid in enumerate(pids)}})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        memory = pynvmlx.sample("all", 1, "process_memory", duration=0.01)
        own = [(gpu, pid % os.getpid()) for gpu, pid, is_self in
               pynvmlx.processes()[["device", "pid", "is_self"]].tolist() if is_self]
    memory.sort(order="device")
    told = sum("cannot be told" in str(each.message) for each in caught)
    print(json.dumps([(memory["process_memory"] / 2**20).tolist(), own, told]))
    """


@pytest.mark.parametrize(
    ("contexts", "listed", "expected"),
    [
        pytest.param([0], [[7, 0], [8]], [[2, 0], [[0, 0]], 0], id="own pids"),
        pytest.param([0], [[7], [8, 9]], [[1, 0], [[0, 7]], 0], id="alone on its GPU"),
        pytest.param([0, 1], [[7, 8], [8, 9]], [[2, 1], [[0, 8], [1, 8]], 0], id="alone on both"),
        pytest.param([0], [[7, 8], []], [[np.nan, 0], [], 2], id="one of two"),
        pytest.param([], [[7], []], [[0, 0], [], 0], id="without CUDA"),
    ],
)
def test_own_process_is_found_in_a_container_or_said_to_be_unknown(contexts, listed, expected):
    code = _IN_CONTAINER.format(contexts=contexts, listed=listed, call=COMPUTE)
    np.testing.assert_equal(json.loads(children.run(code).stdout), expected)
