"""The C stack of each launch, from the core to the names of functions."""

import collections
import ctypes
import re
import shutil

import pytest
from support import children, jobs
from support.stacks import frames, functions

import pynvmlx

pytestmark = pytest.mark.skipif(not shutil.which("addr2line"), reason="needs binutils")

SOURCE = children.TESTS / "native/callers.cpp"
_PLAIN_CALLS = "-g", "-fno-optimize-sibling-calls", "-pthread"


def own_chains(trace):
    """For each grid, the different chains of the functions in callers.cpp."""
    chains = collections.defaultdict(set)
    for grid, stack_id in set(trace.kernels[["grid_x", "stack_id"]].tolist()):
        stack = frames(trace, stack_id)
        is_own = (stack["file"] == str(SOURCE)) & stack["is_user"] | (stack["kind"] == "cut")
        chains[grid].add(" ".join(stack["function"][is_own]))
    return chains


@pytest.mark.parametrize("flags", ["-O0", "-O2 -no-pie"])
def test_executable_gets_its_own_functions_and_lines(flags, spin, tmp_path):
    program = jobs.compile_program(SOURCE, tmp_path / "callers", *_PLAIN_CALLS, *flags.split())
    plugins = []
    for name in "first", "other":  # The second takes the place of the first.
        shared = "-shared", "-fPIC", f"-DAS_PLUGIN={name}"
        plugins += [jobs.compile_program(SOURCE, tmp_path / name, *_PLAIN_CALLS, *shared), name]
    jobs.run(jobs.record([program, spin[1], *plugins], "--native-stacks"), tmp_path)
    program.unlink()
    t = jobs.load(tmp_path / "run")
    chains = own_chains(t)
    (deep,) = chains.pop(6)
    assert deep.startswith("main descend ")
    assert (deep.count("(frames left out)"), 490 < deep.count("descend") < 512) == (1, True)
    assert chains == {
        1: {"main assemble launch"},
        2: {"main solve launch"},
        3: {"main with_scratch launch"},
        4: {"main on_signal launch"},
        5: {"in_thread launch"},
        7: {"main padded with_scratch launch"},
        **{10 + n: {f"main {'descend ' * (n + 1)}launch"} for n in range(5)},
        102: {"main first launch"},
        104: {"main other launch"},
    }
    stack = frames(t, t.kernels["stack_id"][t.kernels["grid_x"] == 2][0])
    main, *_ = stack[stack["is_user"]]
    assert SOURCE.read_text().splitlines()[main["line"] - 1].strip() == main["source"] == "solve();"
    assert not re.search("libcuda|libcupti|libpynvmlx", str(set(t.frames["module"])))
    assert jobs.losses(t) == {}


@pytest.mark.filterwarnings("ignore:.*Some frames in")  # Python and libffi may be stripped.
def test_native_frames_hang_below_the_python_line_and_each_trace_gets_its_own_kind(gpu, tmp_path):
    source = """
        typedef int Clear(void*, int, unsigned long, void*);
        int wipe(Clear* clear, void* address) { return clear(address, 0, 64, 0) + 1; }
        """
    library = ctypes.CDLL(str(children.compile_c(source, tmp_path / "wipe.so", "-g")))
    address = gpu.allocate(64)

    def caller():
        assert library.wipe(gpu._library.cuMemsetD8Async, address) == 1

    with pynvmlx.trace(stacks=True) as python, pynvmlx.trace(native_stacks=True) as native:  # noqa: SIM117
        with pynvmlx.trace(stacks=True, native_stacks=True) as both:
            caller()
    gpu.free(address)
    assert set(python.frames["kind"]) == {"python"}
    assert set(native.frames["kind"]) == {"native"}
    assert functions(native, native.memsets["stack_id"][0])[-1] == "wipe"
    names = functions(both, both.memsets["stack_id"][0])
    kinds = frames(both, both.memsets["stack_id"][0])["kind"].tolist()
    assert (names[kinds.index("native") - 1], names[-1]) == ("caller", "wipe")
    assert not any("PyEval" in name for name in names)
