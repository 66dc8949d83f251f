"""pynvmlx.cupy with CuPy itself, and GPUReport in trainers that really use the GPU."""

import itertools
import json
import re
import textwrap

import pytest
from support import children, trainers

pytestmark = pytest.mark.gpu

MIB = 2**20
PRELUDE = """
import math, threading, types, numpy as np, pytest
import pynvmlx.cupy
from pynvmlx.chainer import GPUReport
from support import trainers
MIB = 2**20
"""


def run(code):
    child = children.run(PRELUDE + textwrap.dedent(code), timeout=120)
    print(child.stdout, child.stderr)
    return child.stdout


def run_example(name, out, arguments):
    trainers.need("cupy", "chainer")
    printed = run(f"trainers.run_example({name!r}, {str(out)!r}, {arguments!r})")
    log = json.loads((out / "log").read_text())
    print(*log, sep="\n")
    return log, printed


@pytest.mark.exclusive
def test_nvml_handle_and_memory_agree_with_cupy():
    trainers.need("cupy")
    run(
        """
        import cupy
        pynvmlx.cupy.install()
        from cupy.cuda import nvml
        h = pynvmlx.cupy.handle()
        bus_ids = nvml.deviceGetPciInfo(h).busId, cupy.cuda.Device().pci_bus_id
        print("bus ids", bus_ids)
        assert bus_ids[0].lower().endswith(bus_ids[1].lower())
        assert 0 <= cupy.cuda.nvml.deviceGetUtilizationRates(h).gpu <= 100

        small = cupy.empty(512, "b")
        assert h == pynvmlx.cupy.handle(small) == pynvmlx.cupy.handle(cupy.cuda.Device(0))
        (before,) = pynvmlx.cupy.memory()
        live = cupy.empty(256 * MIB, "b")
        cupy.empty(512 * MIB, "b")
        (after,) = pynvmlx.cupy.memory()
        print(before, after, cupy.cuda.runtime.memGetInfo())
        assert (after["pool_used"], after["pool_held"]) == (256 * MIB + 512, 768 * MIB + 512)
        grown = after["memory_used"] - before["memory_used"]
        assert grown == pytest.approx(768 * MIB, abs=16 * MIB)
        assert after["memory_free"] == pytest.approx(cupy.cuda.runtime.memGetInfo()[0], rel=0.02)

        default = cupy.get_default_memory_pool()
        cupy.cuda.set_allocator(None)
        assert math.isnan(pynvmlx.cupy.memory()["pool_used"][0])
        assert pynvmlx.cupy.memory(pool=default)["pool_used"][0] == 256 * MIB + 512
        """
    )


@pytest.mark.parametrize("kind", ["MemoryPool", "MemoryAsyncPool"])
def test_pool_peak_counts_an_array_that_another_thread_made_and_dropped(kind):
    trainers.need("cupy")
    run(
        f"""
        import cupy
        pool = cupy.cuda.{kind}()
        cupy.cuda.set_allocator(pool.malloc)
        kept = cupy.empty(32 * MIB, "b")
        report, trainer, peaks = GPUReport(0), types.SimpleNamespace(observation={{}}), []
        report.initialize(trainer)
        thread = threading.Thread(target=cupy.empty, args=(128 * MIB, "b"))
        thread.start(); thread.join()
        cupy.cuda.runtime.deviceSynchronize()
        for _ in range(2):
            report(trainer)
            peaks.append(trainer.observation["gpu/pool_peak"] / MIB)
        used = pynvmlx.cupy.memory()["pool_used"][0] / MIB
        report.finalize()
        assert (peaks, used) == ([160, 32], 32), (peaks, used)
        assert cupy.cuda.get_allocator() == pool.malloc
        """
    )


@pytest.mark.exclusive
def test_benchmark_gives_the_time_that_each_kernel_is_built_to_take():
    trainers.need("cupy")
    run(
        r"""
        import cupy
        source = '''extern "C" __global__ void NAME(long long ns) {
            long long start, now;
            asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
            do { asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); } while (now - start < ns);
        }'''
        slow, quick = (cupy.RawKernel(source.replace("NAME", n), n) for n in ("slow", "quick"))
        def work(times):
            slow((1,), (1,), (np.int64(4_000_000),))
            for _ in range(times):
                quick((1,), (1,), (np.int64(1_000_000),))
        rows = pynvmlx.cupy.benchmark(work, (3,), n_repeat=20, n_warmup=2)
        print(rows.dtype.names, rows)
        counts = rows[["name", "count", "count_per_call"]].tolist()
        assert counts == [("slow", 20, 1), ("quick", 60, 3)]
        assert list(rows["median_ns"]) == pytest.approx([4e6, 1e6], rel=0.05)
        assert list(rows["ns_per_call"]) == pytest.approx([4e6, 3e6], rel=0.05)
        """
    )


@pytest.mark.exclusive
def test_benchmark_counts_the_upload_that_takes_most_of_a_call():
    trainers.need("cupy")
    run(
        """
        import cupy, cupyx.profiler
        h = np.ones(32 * MIB, "f")
        work = lambda: cupy.asarray(h) + 1
        rows = pynvmlx.cupy.benchmark(work, n_repeat=10, n_warmup=2)
        by_events_ns = 1e9 * cupyx.profiler.benchmark(work, n_repeat=10).gpu_times.mean()
        print(rows[["name", "count_per_call", "ns_per_call", "share"]], "events", by_events_ns)
        copy, kernel = rows
        assert (copy["name"], copy["count_per_call"]) == ("host_to_device", 1)
        assert kernel["name"].startswith("cupy_add") and kernel["count_per_call"] == 1
        assert copy["share"] > 50 and rows["share"].sum() == pytest.approx(100)
        # The events also span the host's copy into pinned memory.
        assert 0.05 * by_events_ns < rows["ns_per_call"].sum() < 1.2 * by_events_ns
        """
    )


@pytest.mark.parametrize("package", trainers.BY_PACKAGE)
@pytest.mark.exclusive
def test_report_tells_a_busy_epoch_from_an_idle_one(package, tmp_path):
    trainers.need("cupy", package)
    run(
        f"""
        trainer = trainers.BY_PACKAGE[{package!r}]({str(tmp_path)!r}, 4, on_gpu=True)
        import cupy
        matrix = cupy.ones((4096, 4096), "f")
        matrix @ matrix
        def step(iteration):
            # The first epoch compiles, the second is idle, the third busy, and the last allocates.
            end = time.monotonic() + 0.3
            if iteration in range(5, 9):
                time.sleep(0.2)
            while iteration in range(9, 13) and time.monotonic() < end:
                matrix @ matrix
                cupy.cuda.runtime.deviceSynchronize()
            if iteration == 14:
                spike = cupy.empty(2048 * MIB, "b")
                time.sleep(0.2)
                del spike
                cupy.get_default_memory_pool().free_all_blocks()
        trainer.extend(GPUReport())
        trainer.extend(trainer.extensions.LogReport())
        trainer.run(step)
        log = trainer.get_extension("LogReport").log
        print(*log, pynvmlx.cupy.memory(), sep="\\n")
        _, idle, busy, spiked = log
        assert idle["gpu/utilization"] < 20 and 50 < busy["gpu/utilization"] <= 100
        assert 10 < idle["gpu/power"] < busy["gpu/power"] < 2000
        pool_peaks = [row["gpu/pool_peak"] / MIB for row in (idle, busy, spiked)]
        assert pool_peaks == pytest.approx([64, 128, 64 + 2048], abs=1), pool_peaks
        grown = spiked["gpu/memory_peak"] - busy["gpu/memory_peak"]
        assert grown == pytest.approx(2048 * MIB, abs=128 * MIB)
        assert pynvmlx.cupy.memory()["memory_used"][0] < spiked["gpu/memory_peak"] - 1900 * MIB
        assert spiked["main/loss"] < log[0]["main/loss"]
        """
    )


def test_chainer_example_learns_and_logs_what_cupy_cuda_nvml_answers(tmp_path):
    log, _ = run_example("chainer_nvml.py", tmp_path, "--epochs 8")
    last = log[-1]
    assert last["main/loss"] < log[0]["main/loss"] / 2, log
    assert last["main/accuracy"] > 0.8, log
    assert 10 < last["nvml/celsius"] < 110, log
    for key in "nvml/utilization", "gpu/utilization":
        assert 0 < max(row[key] for row in log) <= 100, log
    # The data, two layers' weights with their gradients and momenta, and three activations.
    least = (32 + 3 * 32 + 3 * 16) * MIB
    assert least < last["gpu/pool_peak"] < last["gpu/memory_peak"], log


@pytest.mark.exclusive
def test_tuning_example_grows_its_batch_while_the_gpu_is_not_busy(tmp_path):
    log, printed = run_example("tune_batch_size.py", tmp_path, "--epochs 8 --points 32768")
    changes = re.findall(r"([\d.]+)% busy.*batch (\d+) -> (\d+)", printed)
    assert changes, log
    assert [int(old) for _, old, _ in changes] == [32 << n for n in range(len(changes))]
    assert all(0 < float(busy) <= 90 for busy, _, _ in changes), changes
    sizes = [row["batch_size"] for row in log]
    assert all(earlier <= later for earlier, later in itertools.pairwise(sizes)), sizes
    assert 32 < sizes[-1] <= int(changes[-1][2]), (sizes, changes)
    assert log[-1]["main/loss"] < log[0]["main/loss"], log
