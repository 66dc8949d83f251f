import itertools
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import children, cupy_stand_in
from support.gpu import MILLISECOND, SPIN
from support.simulation import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, uuid

import pynvmlx
from pynvmlx import nvml
from pynvmlx.cupy import benchmark, handle, install, memory

pytestmark = pytest.mark.simulated

WITH_CUPY = """
        import pynvmlx.cupy
        from support import cupy_stand_in
        sys.modules.update(cupy_stand_in.modules())
        import cupy
"""


@pytest.fixture
def cupy(monkeypatch):
    for name, module in cupy_stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    yield sys.modules["cupy"]
    sys.modules.pop("cupy.cuda.nvml", None)


def test_importing_the_integrations_imports_no_framework_and_loads_no_driver():
    children.run(
        """
        import pynvmlx.chainer, pynvmlx.cupy
        pynvmlx.chainer.GPUReport()
        assert not {"cupy", "chainer", "torch", "pytorch_pfn_extras"} & set(sys.modules)
        assert "libnvidia" not in open("/proc/self/maps").read()
        """
    )


@pytest.mark.parametrize("call", [install, handle, memory, lambda: benchmark(print)])
def test_without_cupy_the_error_says_what_to_install(monkeypatch, call):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy-cuda13x"):
        call()


class TestInstall:
    def test_every_spelling_works_without_init_and_cuda_is_left_alone(self, scripted):
        children.run(
            WITH_CUPY
            + """
        pynvmlx.cupy.install()
        h = cupy.cuda.nvml.deviceGetHandleByIndex(1)
        assert cupy.cuda.nvml.deviceGetUtilizationRates(h).gpu == 37
        from cupy.cuda import nvml
        pynvmlx.cupy.install()
        import cupy.cuda.nvml as by_path
        from cupy.cuda.nvml import *
        assert nvml is by_path is cupy.cuda.nvml
        assert deviceGetName is pynvmlx.nvml.deviceGetName and "CLOCK_SM" in dir(nvml)
        assert not hasattr(nvml, "deviceGetNonsense")
        assert not pynvmlx._native.discovery.cuda_devices()
        """,
            **scripted({"1.nvmlDeviceGetUtilizationRates.gpu": 37}),
        )

    @pytest.mark.parametrize(
        "first_use",
        ["nvml.deviceGetCount() == 2", "pynvmlx.nvml.deviceGetName(pynvmlx.cupy.handle(1))"],
    )
    def test_forked_child_initialises_nvml_at_its_first_use_and_not_before(self, first_use):
        children.run(
            WITH_CUPY
            + f"""
        from support.simulation import Simulation
        pynvmlx.cupy.install()
        from cupy.cuda import nvml
        assert {first_use}
        inits = Simulation().calls("nvmlInit")
        if os.fork() == 0:
            assert Simulation().calls("nvmlInit") == inits
            assert {first_use}
            os._exit(0)
        assert os.wait()[1] == 0
        """
        )

    def test_shutdown_with_no_init_leaves_nvml_to_the_rest_of_the_process(self):
        children.run(
            WITH_CUPY
            + """
        from support.waiting import wait_until
        pynvmlx.cupy.install()
        cupy.cuda.nvml.shutdown()
        assert cupy.cuda.nvml.deviceGetCount() == 2
        with pynvmlx.Sampler(0, hz=100) as sampler:
            cupy.cuda.nvml.shutdown()
            later = sampler.stats.ticks + 2
            wait_until(lambda: sampler.stats.ticks >= later)
        assert sampler.stats.errors == 0
        """
        )

    def test_without_a_driver_it_raises_and_adds_nothing(self, tmp_path):
        children.run(
            WITH_CUPY
            + """
        import pytest
        with pytest.raises(pynvmlx.LibraryNotFoundError):
            pynvmlx.cupy.install()
        assert not hasattr(cupy.cuda, "nvml") and "cupy.cuda.nvml" not in sys.modules
        """,
            PYNVMLX_NVML_LIBRARY=tmp_path / "absent.so",
        )

    def test_another_module_of_that_name_is_not_replaced(self, cupy):
        cupy.cuda.nvml = math
        with pytest.raises(pynvmlx.Error, match="exists already"):
            install()
        assert cupy.cuda.nvml is math


class TestHandle:
    def test_it_is_of_the_current_device_or_of_the_one_given(self, cupy):
        with cupy.cuda.Device(1):
            current, array = handle(), cupy.empty(8)
        assert nvml.deviceGetUUID(current) == uuid(1)
        assert current == handle(array) == handle(cupy.cuda.Device(1)) == handle(1)
        assert nvml.deviceGetUUID(handle()) == uuid(0)

    def test_it_follows_cuda_visible_devices(self, scripted):
        children.run(
            WITH_CUPY + "        assert pynvmlx.nvml.deviceGetIndex(pynvmlx.cupy.handle()) == 1",
            CUDA_VISIBLE_DEVICES="1",
            **scripted({"cuda.devices": uuid(1)}),
        )

    def test_under_mig_it_is_the_instance_s(self, scripted):
        instance = "MIG-" + uuid(5)[4:]
        mig = {
            "0.instances": 1,
            "0.nvmlDeviceGetMaxMigDeviceCount": 7,
            "0/0.nvmlDeviceGetUUID": instance,
            "0/0.nvmlDeviceGetMemoryInfo_v2.used": 12345,
            "cuda.devices": instance,
        }
        children.run(
            WITH_CUPY
            + f"""
        assert pynvmlx.nvml.deviceGetUUID(pynvmlx.cupy.handle()) == {instance!r}
        assert pynvmlx.cupy.memory()["memory_used"].tolist() == [12345]
        """,
            **scripted(mig, gpus=1),
        )

    @pytest.mark.parametrize(
        ("device", "error", "words"),
        [
            ("all", ValueError, "one GPU"),
            (2, ValueError, "no GPU 2"),
            (-1, ValueError, "the CPU"),
            (np.float32(0), TypeError, "device must be"),
        ],
    )
    def test_what_is_not_one_gpu_is_refused(self, device, error, words):
        with pytest.raises(error, match=words):
            handle(device)


class TestMemory:
    def test_each_gpu_has_its_pool_beside_its_driver(self, cupy, sim):
        fields = {"used": 7000, "free": 2000, "total": 9500}
        sim.set({f"1.nvmlDeviceGetMemoryInfo_v2.{name}": fields[name] for name in fields})
        with cupy.cuda.Device(1):
            _live = cupy.empty(1024)
            cupy.empty(512)
            assert memory().tolist() == [(1, 1024, 1536, 7000, 2000, 9500)]
        columns = ["device", "pool_used", "pool_held", "memory_used"]
        assert memory("all")[columns].tolist() == [(0, 0, 0, 0), (1, 1024, 1536, 7000)]
        assert cupy.cuda.get_device_id() == 0

    def test_the_pool_is_the_one_in_use_or_the_one_given(self, cupy):
        default, other = cupy.cuda.get_allocator().__self__, cupy.cuda.MemoryPool()
        _first = cupy.empty(512)
        cupy.cuda.set_allocator(other.malloc)
        _second = cupy.empty(2048)
        assert memory()["pool_used"].tolist() == [2048]
        assert memory(pool=default)["pool_used"].tolist() == [512]
        for wrong in other.malloc, cupy.cuda.MemoryPool:
            with pytest.raises(TypeError, match="pool must be"):
                memory(pool=wrong)

    def test_with_no_pool_its_columns_are_nan(self, cupy):
        cupy.cuda.set_allocator(None)
        (row,) = memory()
        assert np.isnan([row["pool_used"], row["pool_held"]]).all()
        assert row["memory_total"] == 85520809984

    @pytest.mark.parametrize("status", [NOT_SUPPORTED, NO_PERMISSION])
    def test_what_the_driver_does_not_tell_is_nan(self, cupy, sim, status):
        sim.set({f"0.nvmlDeviceGetMemoryInfo{version}.status": status for version in ("", "_v2")})
        assert np.isnan(memory().tolist()[0]).tolist() == [False] * 3 + [True] * 3

    def test_lost_gpu_raises(self, cupy, sim):
        sim.set({"0.nvmlDeviceGetMemoryInfo_v2.status": GPU_IS_LOST})
        with pytest.raises(pynvmlx.NVMLError, match="lost"):
            memory()


@pytest.mark.usefixtures("cupy")
class TestBenchmark:
    def test_each_kernel_has_its_time_without_the_warm_up(self, gpu):
        lengths = iter([9 * MILLISECOND] * 2 + [MILLISECOND] * 5)

        def work(short_ns, *, times):
            gpu.spin(next(lengths))
            for _ in range(times):
                gpu.spin(short_ns, name="f")

        rows = benchmark(work, (100_000,), {"times": 3}, n_repeat=5, n_warmup=2)
        assert rows[["name", "count", "count_per_call"]].tolist() == [(SPIN, 5, 1), ("f", 15, 3)]
        assert rows["mean_ns"] == pytest.approx([MILLISECOND, 100_000], rel=0.02)
        assert rows["ns_per_call"] == pytest.approx([MILLISECOND, 300_000], rel=0.02)

    def test_copies_and_memsets_are_rows_and_count_in_the_shares(self, gpu):
        data = bytes(2**24)
        address = gpu.allocate(len(data))

        def work():
            gpu.upload(address, data)
            gpu.upload(address, data)
            gpu.clear(address, 64)
            gpu.spin(20_000)
            gpu.download(address, bytearray(64))

        rows = benchmark(work, n_repeat=4, n_warmup=1)
        gpu.free(address)
        counts = dict(rows[["name", "count_per_call"]].tolist())
        assert counts == {"host_to_device": 2, SPIN: 1, "memset": 1, "device_to_host": 1}
        assert rows["name"][:2].tolist() == ["host_to_device", SPIN]
        call_ns = rows["ns_per_call"].sum()
        assert rows["share"] == pytest.approx(100 * rows["ns_per_call"] / call_ns)

    def test_max_duration_cuts_the_repeats_short_and_the_figures_follow(self, gpu, monkeypatch):
        clock = SimpleNamespace(monotonic_ns=itertools.count(step=20 * MILLISECOND).__next__)
        monkeypatch.setattr("pynvmlx.cupy.time", clock)
        rows = benchmark(gpu.spin, n_repeat=10**6, n_warmup=0, max_duration=0.05)
        assert rows["count"].tolist() == [3]
        assert rows["count_per_call"].tolist() == [1]
        assert benchmark(gpu.spin, n_warmup=0, max_duration=0)["count"].tolist() == [1]

    def test_function_with_no_kernel_gives_no_rows_and_the_same_columns(self, gpu):
        nothing = benchmark(lambda: None)
        assert (len(nothing), nothing.dtype) == (0, benchmark(gpu.spin).dtype)

    def test_exception_passes_through_and_tracing_ends(self, gpu, sim):
        with pytest.raises(ZeroDivisionError):
            benchmark(lambda: 1 / 0, n_warmup=0)
        assert sim.enabled_kinds() == set()

    @pytest.mark.parametrize(
        ("wrong", "error"),
        [
            ({"func": 3}, TypeError),
            ({"args": np.ones(3)}, TypeError),
            ({"kwargs": 100}, TypeError),
            ({"n_repeat": 0}, ValueError),
            ({"n_repeat": 1.5}, TypeError),
            ({"n_warmup": -1}, ValueError),
            ({"max_duration": math.nan}, ValueError),
        ],
    )
    def test_wrong_argument_is_named_before_anything_runs(self, wrong, error):
        with pytest.raises(error, match=f"{next(iter(wrong))} must be"):
            benchmark(**{"func": pytest.fail} | wrong)
