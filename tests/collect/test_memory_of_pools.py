"""The blocks inside the pools of PyTorch and CuPy, and memory under `record`."""

import collections
import signal
import textwrap

import numpy as np
import pytest
from support import children, jobs, pools, programs
from support.pools import FAILURE, LATEST, MIB, failures, function_of, held, peak
from support.stacks import frames

pytestmark = pytest.mark.simulated

_START = """
from support import pools
from support.gpu import Gpu, on_thread
from support.pools import MIB, failures, held, peak
torch, cupy = pools.TorchPool(os.environ["POOLS"]), pools.import_cupy(os.environ["POOLS"])
gpu = Gpu()
def weights(pool, size): return pool(size)
def activations(pool, size): return pool(size)
"""
FUNCTIONS = "weights", "activations"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return pools.build(tmp_path_factory.mktemp("pools"))


@pytest.fixture
def machine(libraries, scripted):
    return scripted({"cuda.memory_bytes": 100 * MIB}) | {"POOLS": libraries}


@pytest.fixture
def recorded(machine, tmp_path):
    def run(code, *flags, status=0, **variables):
        words = jobs.record(_START + textwrap.dedent(code), "-q", "--hz", "0", *flags)
        jobs.run(words, tmp_path, status=status, **machine, **variables)
        return jobs.load(tmp_path / "run")

    return run


def test_pytorchs_blocks_are_counted_and_its_segments_are_not(recorded):
    t = recorded("""
        weights(torch.allocate, 10 * MIB)
        own = gpu.allocate(MIB)
        torch.free(activations(torch.allocate, 30 * MIB))
        torch.free(activations(torch.allocate, 20 * MIB))  # Only once the cache is freed.
        torch.free(activations(torch.allocate, 4 * MIB))
        activations(torch.allocate, 20 * MIB)
        assert not activations(torch.allocate, 45 * MIB)
        assert torch.variable("reported").value == 30 * MIB
        """)
    assert held(t, peak(t), *FUNCTIONS) == {"weights": 10 * MIB, "activations": 30 * MIB, None: MIB}
    assert peak(t)[["live_bytes", "cached_bytes"]].tolist() == (41 * MIB, 40 * MIB)
    (failure,) = failures(t)
    figures = failure[["requested_bytes", "live_bytes", "cached_bytes"]].tolist()
    assert figures == (45 * MIB, 31 * MIB, 30 * MIB)
    assert function_of(t, failure["stack_id"], FUNCTIONS) == "activations"
    assert t.memory_by_stack["count"].sum() == 6
    assert len(t.allocations) == 0


def test_blocks_from_before_a_trace_count_without_a_stack(machine):
    code = """
        pool = cupy.MemoryPool()
        earlier, kept, array = torch.allocate(8 * MIB), torch.allocate(2 * MIB), pool.malloc(MIB)
        with pynvmlx.trace(memory=True) as t:
            torch.free(earlier)
            weights(torch.allocate, 3 * MIB)
            other = weights(pool.malloc, 4 * MIB)
            del array
        assert peak(t)["live_bytes"] == 10 * MIB and not held(t, t.memory_totals[0])
        assert t.memory_totals[-1]["live_bytes"] == 9 * MIB
        assert held(t, t.memory_totals[-1], "weights") == {"weights": 7 * MIB}
        """
    children.run(_START + textwrap.dedent(code), **machine)


@pytest.mark.parametrize("variables", [{}, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}])
def test_an_allocator_that_reports_nothing_gives_the_drivers_view(recorded, variables):
    code = """
        torch.variable("is_silent").value = 1
        for _ in range(20):
            weights(torch.allocate, MIB)
        """
    t = recorded(code, **variables)
    last = t.memory_totals[-1]
    assert held(t, last, "weights") == {"weights": (40 if variables else 24) * MIB}
    assert last["live_bytes"] + last["cached_bytes"] == 40 * MIB
    assert any("does not report its blocks" in note for note in t._data.notes)


_CUPY = """
    pool = cupy.MemoryPool()
    def work():
        global kept
        kept = weights(pool.malloc, 10 * MIB)
        activations(pool.malloc, 60 * MIB)
        activations(pool.malloc, 50 * MIB)  # Only once the cache is freed.
        kept += weights(pool.malloc, 50 * MIB)
        activations(pool.malloc, 5 * MIB)
    on_thread(gpu, work)
    """


def test_cupys_pools_are_followed_on_any_thread(recorded):
    t = recorded(_CUPY)
    assert held(t, peak(t), *FUNCTIONS) == {"weights": 10 * MIB, "activations": 60 * MIB}
    assert peak(t)["live_bytes"] == 70 * MIB
    assert held(t, t.memory_totals[-1], *FUNCTIONS) == {"weights": 60 * MIB}
    assert t.memory_totals[-1][["live_bytes", "cached_bytes"]].tolist() == (60 * MIB, 5 * MIB)
    assert t.memory_by_stack["count"].sum() == 5


@pytest.mark.parametrize(
    ("count", "flags", "at_their_line"), [(40, [], 0), (40, ["--small-arrays"], 40), (80, [], 15)]
)
def test_small_arrays_of_cupy_get_their_line_only_if_asked_or_once_they_hold_much(
    recorded, count, flags, at_their_line
):
    code = f"""
        pool = cupy.MemoryPool()
        for _ in range(300):
            activations(pool.malloc, MIB)
        kept = [weights(pool.malloc, MIB) for _ in range({count})]
        activations(pool.malloc, 8 * MIB)
        """
    t = recorded(code, *flags)
    assert peak(t)["live_bytes"] == (count + 8) * MIB
    assert held(t, peak(t), *FUNCTIONS) == +collections.Counter(
        weights=at_their_line * MIB, activations=8 * MIB
    )
    assert t.memory_totals[-1][["live_bytes", "cached_bytes"]].tolist() == (count * MIB, 8 * MIB)


@pytest.mark.parametrize("limit", ["", "50 * MIB"])
def test_cupy_runs_out_once_whether_at_its_limit_or_the_gpus(recorded, limit):
    code = f"""
        pool = cupy.MemoryPool({limit})
        kept = weights(pool.malloc, 40 * MIB)
        try:
            activations(pool.malloc, 70 * MIB)
        except cupy.OutOfMemoryError as error:
            assert str(error).startswith(f"{{70 * MIB}} more than {{40 * MIB}}")
        cupy.OutOfMemoryError(1, 2)  # As in unpickling.
        """
    t = recorded(code)
    failure = failures(t)[-1]
    assert (failure["requested_bytes"], held(t, failure, "weights")) == (
        70 * MIB,
        {"weights": 40 * MIB},
    )
    assert function_of(t, failure["stack_id"], FUNCTIONS) == "activations"
    assert not 0 < failure["time_ns"] - failures(t)[0]["time_ns"] < 1e9  # Unless it stalled.


def test_with_allocations_a_pools_events_are_rows_too(recorded):
    code = """
        with pynvmlx.annotate("step"):
            block = weights(torch.allocate, MIB)
        torch.free(block)
        """
    t = recorded(code, "--allocations")
    rows, device, pooled, (step,) = t.allocations, 3, 8, t.ranges["id"]
    assert sorted(rows[["memory_kind", "freed", "bytes", "range_id"]].tolist()) == [
        (device, 0, 2 * MIB, step),
        (pooled, 0, MIB, step),
        (pooled, 1, MIB, -1),
    ]
    assert {function_of(t, stack_id, FUNCTIONS) for stack_id in rows["stack_id"]} == {"weights"}


def test_no_memory_leaves_the_tables_empty(recorded):
    t = recorded("weights(torch.allocate, MIB)", "--no-memory")
    assert len(t.memory_totals) == len(t.memory_by_stack) == 0


_TENSOR = """
    class Tensor:
        def __init__(self, size): self.block, self.free = torch.allocate(size), torch.free
        def __del__(self): self.free(self.block)
    Tensor(9 * MIB)
    kept = weights(Tensor, 3 * MIB)
    """


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("import ctypes; ctypes.CDLL(None).abort()", -signal.SIGABRT),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.fork() or (torch.free(torch.allocate(9 * MIB)), sys.exit()); os.wait()", 0),
    ],
)
def test_the_last_snapshot_has_what_the_program_held_at_its_end(recorded, ending, status):
    t = recorded(_TENSOR + ending, status=status)
    last = t.memory_totals[-1]
    assert (last["moment"], held(t, last, "weights")) == (LATEST, {"weights": 3 * MIB})
    assert t.memory_by_stack["count"].sum() == 2
    assert t.processes["ended_cleanly"].all() == (status != -signal.SIGABRT)


def test_a_quiet_job_writes_its_latest_state_once(machine, tmp_path):
    code = _START + textwrap.dedent(_TENSOR) + "torch.allocate(99 * MIB); Tensor(MIB); input()"
    job = jobs.start(jobs.record(code, "-q"), tmp_path, **machine)

    def is_settled(t):
        return (
            len(t.memory_totals)
            and t.memory_totals[-1]["moment"] == LATEST
            and t.memory_by_stack["count"].sum() == 3
        )

    jobs.wait_for(tmp_path / "run", is_settled)
    settled = jobs.load(tmp_path / "run").memory_totals
    jobs.wait_for(
        tmp_path / "run", lambda t: t.processes["end_ns"].max() > settled["time_ns"][-1] + 1e9
    )
    job.kill()
    assert jobs.load(tmp_path / "run").memory_totals.tolist() == settled.tolist()
    assert settled[-1]["live_bytes"] == 3 * MIB
    assert FAILURE in settled["moment"]


def test_a_leak_that_kills_a_job_is_its_first_finding(recorded):
    code = """
        while True:
            block = activations(torch.allocate, 5 * MIB)
            gpu.spin()
            assert weights(torch.allocate, 2 * MIB)
            torch.free(block)
        """
    t = recorded(code, status=1)
    finding = t.findings()[0]
    stack = frames(t, failures(t)[-1]["stack_id"])
    assert (finding.kind, finding.line) == ("oom", stack[stack["function"] == "weights"]["line"][0])
    assert len(t.memory_totals) > 12


def test_a_program_without_python_has_its_lines_by_default(machine, spin, tmp_path):
    programs.require("addr2line")
    source = children.TESTS / "native/leak.cpp"
    program = jobs.compile_program(source, tmp_path / "leak", "-g", "-O0")
    jobs.run(jobs.record([program, spin[1]], "-q"), tmp_path, status=1, **machine)
    program.unlink()
    t = jobs.load(tmp_path / "run")
    stack = frames(t, t.memory_by_stack["stack_id"][t.memory_by_stack["live_bytes"].argmax()])
    assert stack[stack["function"] == "main"]["source"][0].endswith("// The leak.")
    assert t.findings()[0].kind == "oom"
    assert (t.kernels["stack_id"] == -1).all()
    assert "(no stack)" not in children.command("report", "run", cwd=tmp_path).stdout


def test_small_arrays_that_have_gone_are_not_added_to_a_later_peak(recorded):
    t = recorded("""
        pool = cupy.MemoryPool()
        [weights(pool.malloc, 3 * MIB) for _ in range(20)]
        pool.free_all_blocks()
        activations(pool.malloc, 70 * MIB)
        """)
    assert 70 * MIB <= peak(t)["live_bytes"] < 74 * MIB


def test_resetting_the_device_frees_its_blocks(recorded):
    t = recorded("""
        gpu.allocate(60 * MIB)
        gpu.call("cuDevicePrimaryCtxReset_v2", 0)
        (gpu := Gpu()).free(gpu.allocate(30 * MIB))
        """)
    assert (peak(t)["live_bytes"], t.memory_totals[-1]["live_bytes"]) == (60 * MIB, 0)


def test_the_gpus_used_bytes_keep_up_with_a_pool_that_grows_between_two_readings(recorded):
    t = recorded("""
        kept = [weights(torch.allocate, MIB)]
        time.sleep(0.3)
        kept += [weights(torch.allocate, 10 * MIB) for _ in range(5)]
        """)
    rows = t.memory_totals[
        (t.memory_totals["moment"] == pools.PEAK) & (t.memory_totals["used_bytes"] >= 0)
    ]
    assert np.ptp(rows["live_bytes"]) >= 30 * MIB
    # What the pool does not explain changes only with a new reading.
    rest = rows["used_bytes"] - rows["live_bytes"] - rows["cached_bytes"]
    assert len(set(rest)) < len(set(rows["live_bytes"]))
