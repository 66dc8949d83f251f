"""Tests run on the simulated driver, or with --gpu on the real one.

A test that uses the driver and is marked neither `gpu` nor `simulated` runs on both, which checks
the simulation against the real driver. An install with no compiled code has no driver, so it skips
the tests whose fixtures need one.
"""

import itertools
import os
import re
import shutil
import subprocess

import pytest
from support import children

import pynvmlx
from pynvmlx._base import installed

IS_PURE = installed.is_pure(pynvmlx.__path__[0])
if not IS_PURE:
    from support import jobs, simulation
    from support.gpu import PTX, Gpu

    from pynvmlx import cupti
    from pynvmlx._collect import tracer

_NEED_A_DRIVER = {"sim", "scripted", "_gpu", "spin"}
_DRIVER_FOLDERS = {"bindings", "collect", "record"}


def pytest_configure():
    os.environ.pop("COLUMNS", None)  # pytest-xdist sets it, and reports would follow it.
    # In each of the thousands of interpreters, BLAS's threads would spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use the real driver and GPU 0")


def _why_no_gpu():
    try:
        return None if pynvmlx.devices() else "CUDA sees no GPU"
    except pynvmlx.Error as error:
        return str(error).partition(". ")[0]


def _runs_on_the_gpu(item):
    """True if the test uses the real driver, through a fixture, a job or the code that it tests."""
    return not item.get_closest_marker("simulated") and bool(
        item.get_closest_marker("gpu")
        or _NEED_A_DRIVER.intersection(item.fixturenames)
        or "jobs" in item.function.__code__.co_names
        or item.path.parent.name in _DRIVER_FOLDERS
    )


@pytest.hookimpl(tryfirst=True)  # The markers must be there before -m selects by them.
def pytest_collection_modifyitems(config, items):
    on_gpu = config.getoption("--gpu")
    for item in items:
        if "monitors" in item.fixturenames:
            item.add_marker(pytest.mark.exclusive)
        if IS_PURE and _NEED_A_DRIVER.intersection(item.fixturenames):
            item.add_marker(pytest.mark.skip(reason="needs the compiled install"))
        if item.get_closest_marker("gpu") and not on_gpu:
            item.add_marker(pytest.mark.skip(reason="needs a GPU: make test-gpu"))
    if on_gpu:
        config.hook.pytest_deselected(items=[*itertools.filterfalse(_runs_on_the_gpu, items)])
        items[:] = filter(_runs_on_the_gpu, items)


def pytest_sessionstart(session):
    needs_gpu = session.config.getoption("--gpu") and not session.config.option.collectonly
    if needs_gpu and (reason := _why_no_gpu()):
        raise pytest.UsageError(f"--gpu needs a GPU: {reason}")


@pytest.fixture(scope="session", autouse=True)
def _driver(request, tmp_path_factory):
    os.environ["PYNVMLX_LOCK_SCOPE"] = str(os.getpid())  # Workers must not share host locks.
    if IS_PURE or request.config.getoption("--gpu"):
        return
    script = tmp_path_factory.mktemp("simulation") / "machine"
    script.write_bytes(simulation.render(simulation.machine()))
    os.environ.update(simulation.variables(), PYNVMLX_SIMULATION=str(script))
    for name in "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVTX_INJECTION64_PATH":
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _forget_warnings():
    if not IS_PURE:
        tracer._reasons_given.clear()
        tracer._finalizations = 0


@pytest.fixture(autouse=True)
def _end_jobs():
    yield
    if not IS_PURE:
        jobs.end_all()


@pytest.fixture
def sim(request):
    assert request.node.get_closest_marker("simulated"), "mark the test as simulated"
    libraries = simulation.Simulation()
    libraries.reset()
    yield libraries
    libraries.reset()


@pytest.fixture
def scripted(tmp_path):
    """The variables that give a child a simulated machine of its own."""
    numbers = itertools.count()

    def write(changes=(), gpus=2):
        path = tmp_path / f"machine-{next(numbers)}"
        path.write_bytes(simulation.render(simulation.machine(gpus) | dict(changes)))
        return {"PYNVMLX_SIMULATION": path}

    return write


@pytest.fixture(scope="session")
def _gpu(_driver):
    return Gpu()


@pytest.fixture
def gpu(_gpu):
    _gpu.make_current()
    yield _gpu
    _gpu.synchronize()


@pytest.fixture
def second_gpu(gpu):
    """Its context is destroyed afterwards, since later tests would find it and count it."""
    yield Gpu(1)
    gpu.call("cuDevicePrimaryCtxReset_v2", 1)
    gpu.make_current()


@pytest.fixture(scope="session")
def monitors(_gpu):
    """Skips where the user may not read the performance counters."""
    try:
        cupti.pmSamplingDisable(cupti.pmSamplingEnable(0, "sm_active", 10**6))
    except pynvmlx.CUPTIError as error:
        if error.status != 35:
            raise
        pytest.skip(str(error))


@pytest.fixture
def distinct(sim):
    """NVML is initialised, answers everything with values that all differ, and logs its inputs."""
    from support import nvml_calls

    identity = re.compile(
        r"[01]\.|\*\.nvmlDeviceGet(Count|AccountingBufferSize|SupportedPerformanceStates)"
    )
    counts = (
        "length count bridgeCount clkMonListSize numValidEntries totalBwModes numCliques "
        "numSamples numControllerData numVfPoints numEstimatedMetrics certChainSize "
        "attestationCertChainSize attestationReportSize cecAttestationReportSize"
    )
    sim.set({key: None for key in simulation.machine() if not identity.match(key)})
    sim.set({"distinct": 1, "logs": 1, "1.instances": 2})
    for n in range(3):  # The two versions of this function list the same pages.
        sim.set({f"*.nvmlDeviceGetRetiredPages{part}.{n}": 2**40 + n for part in ("", "_v2.0")})
    sim.set({f"field.{name}": 3 for name in counts.split()})
    sim.set({"field.nvmlReturn": 0, "field.status": 0, "field.bIsPresent": 1})
    sim.set({"field.valueType": 3, "field.sampleValType": 1, "field.outputType": 4})
    sim.set({"field.controllerType": "\t".join("01" * 500)})
    apis = nvml_calls.reference, pynvmlx.pynvml
    for api in apis:
        api.nvmlInit()
    nvml_calls.require_simulated_driver()
    yield sim
    for api in apis:
        api.nvmlShutdown()


@pytest.fixture(scope="session")
def spin(tmp_path_factory):
    """The words of a plain executable, to which the number of its kernels is to be added."""
    folder = tmp_path_factory.mktemp("spin")
    (folder / "spin.ptx").write_text(PTX)
    program = jobs.compile_program(children.TESTS / "native/spin.cpp", folder / "spin")
    return [program, folder / "spin.ptx"]


@pytest.fixture
def mpirun(monkeypatch):
    for name in "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM":
        monkeypatch.setenv(name, "1")
    if not shutil.which("mpirun"):
        assert not os.environ.get("PYNVMLX_REQUIRE_MPI"), "mpirun is missing"
        pytest.skip("needs Open MPI")
    words = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    # Version 5 refuses to be kept to the loopback interface in this way.
    is_version_4 = "(Open MPI) 4." in subprocess.check_output(["mpirun", "--version"], text=True)
    return [*words, "--mca", "oob_tcp_if_include", "lo"] if is_version_4 else words
