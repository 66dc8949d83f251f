"""Zeus, CodeCarbon and Dask, unmodified, read scripted GPUs through `python -m pynvmlx.pynvml`.

Each has parts that use the network, and none of those runs here. CodeCarbon's usual tracker asks
for the host's location and cloud, so this is the offline one. A Dask cluster finds its address by
connecting a socket to a public one, so only a worker's monitor runs. The environment and the home
folder are empty, so that no setting turns on an upload or Zeus's daemon.
"""

import json
import os
import subprocess
import textwrap

import pytest
from support import children, judges

from pynvmlx import nvml
from pynvmlx.testing import simulated_gpus

pytestmark = pytest.mark.simulated

GIB = 2**30
#: These tools call the first version of nvmlDeviceGetMemoryInfo, which counts this as used.
RESERVED = 480 * 2**20
ENERGY = "nvmlDeviceGetTotalEnergyConsumption"
PRELUDE = """
import json, os, sys, time

def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("It tried to use the network:", event, arguments, file=sys.stderr, flush=True)
        os._exit(1)  # The tool might swallow an exception.

sys.addaudithook(refuse_the_network)
import pynvml
assert pynvml.__name__ == "pynvmlx.pynvml"

def tell(value):
    '''Send the test a value, and wait while it changes the GPUs.'''
    print("TOLD", json.dumps(value), flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def gpus():
    with simulated_gpus(2, name="Scripted GPU") as gpus:
        gpus[0].set(utilization_gpu=87, memory_used=16 * GIB, power_draw=412, temperature_gpu=71)
        gpus[1].set(utilization_gpu=13, memory_used=2 * GIB, power_draw=95, temperature_gpu=44)
        set_joules(gpus, 1000, 5000)
        yield gpus


def set_joules(gpus, *joules):
    for gpu, value in zip(gpus, joules, strict=True):
        gpu.answer(ENERGY, 1000 * value)


@pytest.fixture
def client(gpus, tmp_path):
    """Runs a script, and yields each value that it tells. The script waits in between."""

    def run(code, **variables):
        python = judges.program_of("PYNVMLX_CLIENTS_PYTHON")
        # Zeus spawns processes, which import the script.
        body = textwrap.indent(textwrap.dedent(code), "    ")
        (tmp_path / "tool.py").write_text(f"{PRELUDE}\nif __name__ == '__main__':{body}")
        variables |= {name: os.environ[name] for name in os.environ if name.startswith("PYNVMLX_")}
        variables |= {"HOME": tmp_path, "TMPDIR": tmp_path, "PYTHONPATH": children.PACKAGE.parent}
        child = subprocess.Popen(
            [python, "-m", "pynvmlx.pynvml", "tool.py"],
            cwd=tmp_path,
            env=variables | {"PATH": f"{tmp_path}:{os.defpath}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        with child:
            for line in child.stdout:
                if line.startswith("TOLD "):
                    yield json.loads(line.removeprefix("TOLD "))
                    print(file=child.stdin, flush=True)
        assert child.returncode == 0

    return run


def test_zeus_measures_the_energy_of_a_window(client, gpus):
    told = client(
        """
        from zeus.monitor import ZeusMonitor
        monitor = ZeusMonitor(cpu_indices=[])
        monitor.begin_window("work", sync_execution=False)
        tell([monitor.gpus.get_name(1), monitor.gpus.get_power_management_limit(1)])
        tell(monitor.end_window("work", sync_execution=False).gpu_energy)
        """
    )
    assert next(told) == ["Scripted GPU", 700_000]
    set_joules(gpus, 1250, 5040)
    assert list(told) == [{"0": 250, "1": 40}]


def test_zeus_polls_power_and_temperature_in_its_own_processes(client, gpus):
    for gpu, milliwatts in zip(gpus, (412_000, 95_000), strict=True):
        gpu.answer("nvmlDeviceGetFieldValues", {nvml.FI_DEV_POWER_INSTANT: milliwatts})
    code = """
        from zeus.monitor import PowerMonitor, TemperatureMonitor
        power = PowerMonitor(update_period=0.05, power_domains=["device_instant"])
        temperature = TemperatureMonitor(update_period=0.05)
        for read in power.get_power, temperature.get_temperature:
            deadline = time.monotonic() + 60
            while len(values := read() or ()) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)
            tell(values)
        power.stop()
        temperature.stop()
        """
    assert list(client(code)) == [{"0": 412, "1": 95}, {"0": 71, "1": 44}]


def test_codecarbon_totals_the_energy_of_the_gpus(client, gpus, tmp_path):
    # It looks for GPUs only if `nvidia-smi --help` succeeds.
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    told = client(
        """
        from codecarbon import OfflineEmissionsTracker, OutputMethod
        from codecarbon.core.gpu import AllGPUDevices
        tracker = OfflineEmissionsTracker(
            country_iso_code="FRA", output_methods=[OutputMethod.CSV], force_mode_constant=True
        )
        tracker.start()
        keys = "power_usage", "temperature", "used_memory", "gpu_utilization"
        tell([[gpu[key] for key in keys] for gpu in AllGPUDevices().get_gpu_details()])
        time.sleep(0.05)  # Any sooner after a reading, stop() takes no other.
        tracker.stop()
        data = tracker.final_emissions_data
        tell([data.gpu_model, data.gpu_energy * 3.6e6])
        """
    )
    assert next(told) == [[412, 71, 16 * GIB + RESERVED, 87], [95, 44, 2 * GIB + RESERVED, 13]]
    set_joules(gpus, 1250, 5040)
    assert list(told) == [["2 x Scripted GPU", pytest.approx(290, rel=1e-4)]]


def test_dask_monitors_its_visible_gpu_and_finds_its_own_context(client, gpus):
    code = """
        from distributed.diagnostics import nvml
        from distributed.system_monitor import SystemMonitor
        monitor = SystemMonitor()
        def look():
            row = monitor.update()
            return [row["gpu_utilization"], row["gpu_memory_used"], nvml.has_cuda_context()]
        tell([os.getpid(), monitor.gpu_name, *look()])
        tell(look())
        """
    told = client(code, CUDA_VISIBLE_DEVICES=gpus[1].uuid)
    pid, *first = next(told)
    assert first == ["Scripted GPU", 13, 2 * GIB + RESERVED, [False, None]]
    gpus[1].set(utilization_gpu=None, memory_used=3 * GIB, processes={pid: GIB})
    assert list(told) == [[None, 3 * GIB + RESERVED, [True, [gpus[1].uuid, 1, None]]]]
