"""JAX's arrays and temporaries, as seen through a stand-in for XLA's plug-in."""

import json
import textwrap

import pytest
from support import children, jobs
from support.pools import MIB, failures, function_of, held, peak

pytestmark = pytest.mark.simulated

_START = """
import ctypes, warnings
from support.gpu import Gpu
from support.pools import MIB
from support.waiting import wait_until
Word = ctypes.c_size_t
gpu, xla = Gpu(), ctypes.CDLL(os.environ["PLUGIN"])
xla.upload.restype = xla.run.restype = Word
def jit(output, temporaries, donates=False): return (Word * 3)(output, temporaries, donates)
def weights(size): return Word(xla.upload(Word(size)))
def step(function, argument): return Word(xla.run(function, argument))
def start():
    wait_until(xla.is_wrapped)
    xla.reserve(gpu._library.cuMemAlloc_v2, Word(90 * MIB))
"""
FUNCTIONS = "weights", "step", "start"


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("xla") / "xla_cuda_plugin.so"
    children.compile_c((children.TESTS / "native/xla_plugin.c").read_text(), path)
    return path


@pytest.fixture
def recorded(plugin, tmp_path):
    def run(code, *flags, **variables):
        words = jobs.record(_START + textwrap.dedent(code), "-q", "--hz", "0", *flags)
        jobs.run(words, tmp_path, PLUGIN=plugin, **variables)
        return jobs.load(tmp_path / "run")

    return run


def test_peak_has_the_temporaries_and_a_donated_array_counts_once(recorded, tmp_path):
    t = recorded("""
        start()
        old, update = weights(20 * MIB), jit(20 * MIB, 30 * MIB, donates=True)
        other = weights(5 * MIB)
        for _ in range(3):
            new = step(update, old)
            xla.destroy(old)
            old = new
        xla.destroy(other)
        """)
    assert held(t, peak(t), *FUNCTIONS) == {"weights": 5 * MIB, "step": 50 * MIB}
    assert held(t, t.memory_totals[-1], *FUNCTIONS) == {"step": 20 * MIB}
    assert t.memory_totals[-1][["live_bytes", "cached_bytes"]].tolist() == (20 * MIB, 70 * MIB)
    words = "report", "run", "--by", "memory"
    assert (
        "A call of jit(step) needs 30.0 MiB of temporaries and 20.0 MiB of outputs, beside "
        "20.0 MiB of arguments, of which 20.0 MiB is donated."
    ) in " ".join(children.command(*words, cwd=tmp_path).stdout.split())
    job = json.loads(children.command(*words[:2], "--json", cwd=tmp_path).stdout)["job"]
    assert [each["temporary_bytes"] for each in job["compiled_memory"]] == [30 * MIB]


@pytest.mark.parametrize(
    ("failing", "function"),
    [("step(function, kept)", "step"), ("weights(80 * MIB)", "weights")],
)
def test_a_failure_counts_once_and_allocates_nothing(recorded, failing, function):
    t = recorded(f"""
        start()
        kept, function = weights(20 * MIB), jit(10 * MIB, 70 * MIB)
        {failing}, {failing}
        """)
    (failure,) = failures(t)
    assert (failure["requested_bytes"], peak(t)["live_bytes"]) == (80 * MIB, 20 * MIB)
    assert function_of(t, failure["stack_id"], FUNCTIONS) == function


@pytest.mark.parametrize(
    ("calls", "flags", "at_their_line"),
    [(129, [], 0), (129, ["--small-arrays"], 129), (330, [], 330 - 257)],
)
def test_small_arrays_get_their_line_only_if_asked_or_once_they_hold_much(
    recorded, calls, flags, at_their_line
):
    code = f"""
        start()
        function = jit(MIB // 4, 0)
        for _ in range({calls}):
            step(function, Word(0))
        """
    t = recorded(code, *flags)
    assert held(t, t.memory_totals[-1], *FUNCTIONS).get("step", 0) == at_their_line * MIB // 4
    assert t.memory_totals[-1]["live_bytes"] == calls * MIB // 4


def test_outputs_count_once_a_function_that_failed_at_first_succeeds(recorded):
    t = recorded("""
        start()
        kept, function = weights(20 * MIB), jit(10 * MIB, 70 * MIB)
        step(function, kept)
        xla.destroy(kept)
        step(function, kept)
        """)
    assert held(t, t.memory_totals[-1], *FUNCTIONS) == {"step": 10 * MIB}


def test_another_major_version_gives_the_drivers_view_and_a_note(recorded):
    code = """
        with pynvmlx.trace(memory=True):  # Starting looks for the plug-in at once.
            xla.reserve(gpu._library.cuMemAlloc_v2, Word(90 * MIB))
            weights(20 * MIB)
        """
    t = recorded("warnings.simplefilter('ignore')" + textwrap.dedent(code), PJRT_MAJOR_VERSION="1")
    assert peak(t)["live_bytes"] == 90 * MIB
    assert any("This release of XLA differs" in note for note in t._data.notes)


def test_a_second_failure_of_another_size_counts_too(recorded):
    t = recorded("start(), weights(60 * MIB), weights(500 * MIB), weights(40 * MIB)")
    assert failures(t)["requested_bytes"].tolist() == [500 * MIB, 40 * MIB]


def test_forking_beside_a_thread_that_runs_functions_does_not_hang(recorded):
    t = recorded("""
        import threading
        start()
        is_done, function, argument = threading.Event(), jit(MIB, 0), weights(MIB)
        def work():
            while not is_done.is_set():
                xla.destroy(step(function, argument))
        (thread := threading.Thread(target=work)).start()
        for _ in range(100):
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)
        is_done.set(), thread.join()
        """)
    assert peak(t)["live_bytes"] == 2 * MIB
