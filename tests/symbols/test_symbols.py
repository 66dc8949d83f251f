"""Native frames get their functions and lines, or else stay addresses and say why."""

import functools
import os
import random
import shutil
import subprocess

import pytest
from support import children, jobs, made_up, programs
from support.gpu import PTX
from support.jobs import load, losses
from support.recordings import chunks_of, spelled_stacks, stack_file

from pynvmlx import FormatError, Trace, _cli, _symbols
from pynvmlx._formats.pnx import chunks
from pynvmlx._symbols import names, symbolizers, user_code
from pynvmlx._symbols.stack_tree import LiveStacks

pytestmark = pytest.mark.simulated

SOLVER = """\
#include <algorithm>
extern "C" void probe_();
volatile int sink;
extern "C" __attribute__((noinline)) void exported() { sink = 0; }
namespace grid {
inline __attribute__((always_inline)) void relax(int) {
  probe_();  // caf\xe9
  sink = 1;
}
__attribute__((noinline, visibility("hidden"))) void sweep(int n) {
  relax(n);
  sink = 2;
}
}
int main(int count, char**) {
  std::for_each(&count, &count + 1, grid::sweep);
  return sink;
}
"""
OWN = [("main", 16), ("grid::sweep", 11), ("grid::relax", 7)]

HEAT = """\
module grid
contains
  subroutine relax()
    call probe()
  end subroutine
end module
subroutine sweep()
  use grid
  call relax()
end subroutine
program heat
  call sweep()
end program
"""

CONTAINED = """\
program heat
  call relax()
contains
  subroutine relax()
    call probe()
  end subroutine
end program
"""

NAMESAKES = """\
extern "C" void probe_();
volatile int sink;
void step(int) { auto run = [] { probe_(); sink = 1; }; run(); sink = 2; }
void step(double) {
  auto run = [] { step(1); sink = 3; };
  run();
}
int main() { step(1.0); return sink; }
"""

# The launch ends in the probe, so it needs no GPU.
LAUNCHER = """\
extern "C" void probe_();
extern "C" int __wrap_cudaLaunchKernel() { probe_(); return 0; }
extern "C" int __wrap___cudaLaunchKernel() { probe_(); return 0; }
extern "C" int __wrap___cudaGetKernel() { return 0; }
extern "C" int __wrap___cudaPushCallConfiguration() { return 0; }
extern "C" int __wrap___cudaPopCallConfiguration() { return 0; }
volatile int sink;
%s
__attribute__((noinline)) void axpy(int n) {
  if (getenv("SECOND")) %s<<<1, 1>>>(n); else %s<<<1, 1>>>(n);
  sink = 1;
}
int main(int count, char**) { axpy(count); return sink; }
"""


def file_of(frames, **facts):
    count = len(frames)
    return stack_file(frames, [*range(-1, count - 1)], [*range(count)], [count - 1], **facts)


def recorded(program, **facts):
    path = program.with_suffix(".pnx")
    path.write_bytes(file_of(programs.frames(program), **facts))
    return path


def stack(t):
    return spelled_stacks(t)[t.kernels["stack_id"][0]]


def own(t):
    return [(frame.function, frame.line) for frame in stack(t) if frame.is_user]


def assert_only_addresses(t, program, reason):
    frames = [frame for frame in stack(t) if frame.module == str(program)]
    assert frames
    assert [f.function for f in frames] == [f"{program.name}+{f.address:#x}" for f in frames]
    assert any(str(program) in note and reason in note for note in t._data.notes), t._data.notes
    assert (own(t), losses(t)) == ([], {})


@pytest.fixture
def build(tmp_path):
    return lambda *flags: programs.build("c++", tmp_path / "solver.cpp", SOLVER, *flags)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Build and record each program once, for the tests that change none of its files."""

    @functools.cache
    def recording(*flags, compiler="c++", name="solver.cpp", text=SOLVER):
        return recorded(programs.build(compiler, tmp_path_factory.mktemp("b") / name, text, *flags))

    return recording


@pytest.fixture
def only(tmp_path, monkeypatch):
    """Leave one symbolizer on the path: an installed one, or a script."""

    def leave(name, script=None):
        (folder := tmp_path / "bin").mkdir(exist_ok=True)
        if script:
            (folder / name).write_text(f"#!/bin/sh\nPATH={os.environ['PATH']}\n{script}\n")
            (folder / name).chmod(0o755)
        elif name:
            (folder / name).symlink_to(programs.require(name))
        monkeypatch.setenv("PATH", str(folder))

    return leave


@pytest.fixture(params=["llvm-symbolizer", "eu-addr2line", "addr2line"])
def tool(request):
    programs.require(request.param)
    return request.param


@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["-O2", "-no-pie"]], ids=" ".join)
def test_functions_lines_and_text_also_of_inlined_calls(flags, tool, shared, only):
    path = shared("-g", *flags)
    only(tool)
    t = load(path)
    assert (own(t), t._data.notes) == (OWN, [])
    *_, library, sweep, relax = stack(t)
    assert ("for_each" in library.function, library.source) == (True, None)
    assert (sweep.source, relax.source) == ("relax(n);", "probe_();  // caf\ufffd")
    assert (relax.file, relax.address) == (str(path.with_suffix(".cpp")), sweep.address)


def test_inlined_static_function_does_not_take_the_name_of_its_caller(tool, only, shared):
    text = SOLVER.replace("inline __attr", "static inline __attr")
    path = shared("-g", "-O2", text=text)
    only(tool)
    assert own(load(path))[-1] in [("relax", 7), ("(inlined)", 7)]


def test_program_without_debug_information_has_its_functions(tool, shared, only):
    path = shared("-O0")
    only(tool)
    t = load(path)
    assert own(t) == [("main", -1), ("grid::sweep", -1)]
    assert ["Compile it with -g" in note for note in t._data.notes] == [True]


def test_stripped_program_does_not_get_the_name_of_the_nearest_symbol(tool, shared, only):
    path = shared("-O0", "-s", "-rdynamic")
    frames = programs.frames(path.with_suffix(""))
    only(tool)
    t = load(path)
    assert stack(t)[-1].function == f"solver+{frames[-1]['address']:#x}"
    assert own(t) == [("main", -1)]
    assert any("it is stripped" in note for note in t._data.notes)


@pytest.mark.parametrize(("flag", "lines"), [("-g", [12, 9, 4]), ("-O0", [-1] * 3)])
def test_fortran(flag, lines, tool, only, shared):
    path = shared(flag, compiler="gfortran", name="heat.f90", text=HEAT)
    only(tool)
    main = "heat" if (tool, flag) == ("eu-addr2line", "-g") else "(main program)"
    functions = main, "sweep", "grid::relax"
    assert own(load(path)) == list(zip(functions, lines, strict=True))


@pytest.mark.parametrize("flags", ["-g", "-g -O2", "-O0", "-O2"])
def test_fortran_with_a_contained_procedure_and_no_main_of_the_compilers(flags, only, tmp_path):
    flags = [*flags.split(), "-fno-optimize-sibling-calls"]
    path = recorded(programs.build("gfortran", tmp_path / "heat.f90", CONTAINED, *flags))
    only("llvm-symbolizer")
    main, *inner = (function for function, _ in own(load(path)))
    assert main in ("heat", "(main program)")
    assert inner == ([] if flags[0] == "-O2" else ["relax"])


@pytest.mark.parametrize("flag", ["-O0", "-O2"])
def test_overloads_and_lambdas_are_functions_of_their_own(flag, only, tmp_path):
    flags = "-g", flag, "-fno-optimize-sibling-calls"
    path = recorded(programs.build("c++", tmp_path / "steps.cpp", NAMESAKES, *flags))
    only("llvm-symbolizer")
    rows = load(path).summary("function")
    assert sorted(rows["line"][rows["name"] == "step"]) == [3, 4]
    assert sum(name.endswith("operator()") for name in rows["name"]) == 2


def test_parallel_region_is_a_part_of_its_function(only, tmp_path):
    text = "void probe_(void);\nint main() {\n#pragma omp parallel num_threads(1)\nprobe_();\n}"
    path = recorded(programs.build("gcc", tmp_path / "team.c", text, "-g", "-fopenmp"))
    only("llvm-symbolizer")
    t = load(path)
    assert [function for function, _ in own(t)] == ["main", "main"]
    assert t.summary("function")[["name", "line"]].tolist() == [("main", 2)]


@pytest.mark.parametrize(
    ("kernels", "flags"),
    [
        (
            {
                "gpu::axpy": "namespace gpu { __global__ void axpy(int) {} }",
                "fill": 'extern "C" __global__ void fill(int) {}',
            },
            ["-g"],
        ),
        ({"fill": "namespace { __global__ void fill(int) {} }"}, []),
        (
            {
                "fill": "template <class T> __global__ void fill(T) {}",
                "scale": "static __global__ void scale(int) {}",
            },
            ["-g", "-O2"],
        ),
    ],
)
def test_stubs_of_nvcc_are_not_the_users(kernels, flags, tmp_path, monkeypatch):
    """nvcc is slow, so the kernels that need the same flags share a program."""
    wrapped = [word.partition("(")[0] for word in LAUNCHER.split("__wrap_")[1:]]
    flags = [*flags, "-Xlinker", ",".join(f"--wrap={function}" for function in wrapped)]
    text = LAUNCHER % (" ".join(kernels.values()), [*kernels][-1], next(iter(kernels)))
    program, every = programs.build("nvcc", tmp_path / "axpy.cu", text, *flags), symbolizers._FLAGS
    for kernel in kernels:
        path = recorded(program)
        for symbolizer in filter(shutil.which, every):
            monkeypatch.setattr(symbolizers, "_FLAGS", {symbolizer: every[symbolizer]})
            t = load(path)
            assert [name for name, _ in own(t)][:-1] == ["main", "axpy"], (kernel, symbolizer)
            assert own(t)[1][1] == (10 if "-g" in flags else -1) or "misread" in t._data.notes[0]
        monkeypatch.setenv("SECOND", "1")


def test_text_is_left_out_when_asked_or_when_the_source_is_newer(build):
    program = build("-g")
    t = load(recorded(program, keeps_source=0))
    assert (own(t), set(t.frames["source"])) == (OWN, {None})
    later_ns = program.stat().st_mtime_ns + 10**9
    os.utime(program.with_suffix(".cpp"), ns=(later_ns, later_ns))
    t = load(recorded(program))
    assert (own(t), set(t.frames["source"])) == (OWN, {None})


def test_module_that_is_another_build_or_no_program_is_not_read(build, only, tmp_path):
    program = build("-g")
    path, data = recorded(program), program.read_bytes()
    build("-g", "-O1")
    only("addr2line", f'echo "$@" >> {tmp_path}/asked')
    assert_only_addresses(load(path), program, "another build")
    for make in (
        lambda: program.write_bytes(data[:200]),
        lambda: program.write_text("#!/bin/sh\n" * 10),
        lambda: os.mkfifo(program),
        lambda: None,
    ):
        program.unlink()
        make()
        assert_only_addresses(load(path), program, "cannot be read here")
    (tmp_path / "asked").touch()
    assert str(program) not in (tmp_path / "asked").read_text()


def test_module_with_damaged_headers_gives_its_names_or_addresses(build):
    program, chance = build("-O0"), random.Random(0)
    frames = [frame for frame in programs.frames(program) if frame["module"] == str(program)]
    place, data = (
        (str(program), frames[-1]["build_id"], frames[-1]["address"]),
        program.read_bytes(),
    )
    found = set()
    for _ in range(40):
        changed = bytearray(data)
        for at in chance.randrange(64), chance.randrange(1000), -chance.randrange(1, 300):
            changed[at] = chance.choice([0, 0x7F, 0xFF])
        program.write_bytes(changed)
        found.add(_symbols.Symbols().look_up([place])[place][-1].function)
    assert found == {"grid::sweep", f"solver+{place[2]:#x}"}


@pytest.mark.parametrize("module", ["", "solver", "-e", "/a\0b", "/\ud800", "/"])
def test_module_with_a_nonsensical_path(module, tmp_path):
    frame = {"kind": "native", "module": module, "build_id": "ab", "address": 16}
    (tmp_path / "a.pnx").write_bytes(file_of([frame]))
    assert stack(load(tmp_path / "a.pnx"))[0].function.endswith("+0x10")


@pytest.mark.parametrize(
    ("name", "script", "reason"),
    [
        (None, None, "no symbolizer was found"),
        ("addr2line", "exit 1", "addr2line failed"),
        ("addr2line", r"printf '0x1\nwrong\na.c:1\n'", "addr2line failed"),
        ("addr2line", "exec sleep 100", "took too long"),
    ],
)
def test_symbolizer_that_is_missing_or_fails(name, script, reason, shared, only, monkeypatch):
    path = shared("-g")
    if "long" in reason:
        monkeypatch.setattr(_symbols, "_TIMEOUT_S", 0.1)
    only(name, script)
    assert_only_addresses(load(path), path.with_suffix(""), reason)


def test_symbolizer_runs_once_per_module_without_debuginfod(shared, only, tmp_path, monkeypatch):
    program = shared("-g").with_suffix("")
    frames = [frame for frame in programs.frames(program) if frame["module"] == str(program)]
    for rank in range(3):
        (tmp_path / f"{rank}.pnx").write_bytes(file_of(frames, source=rank))
    monkeypatch.setenv("DEBUGINFOD_URLS", f"file://{tmp_path}")
    only("addr2line", f'echo "${{DEBUGINFOD_URLS-none}}" >> {tmp_path}/asked; exec addr2line "$@"')
    assert own(load(tmp_path)) == OWN
    assert (tmp_path / "asked").read_text() == "none\n"


def test_running_trace_names_frames_as_they_arrive_and_keeps_its_ids(shared):
    frames, live, found = programs.frames(shared("-g").with_suffix("")), LiveStacks(), []
    for number, frame in enumerate(frames):
        tables = made_up.job(kernels=[made_up.kernel(stack_id=n) for n in range(number, -1, -1)])
        live.read(tables, [frame], [number - 1], [number])
        assert tables.rows["kernels"]["stack_id"][1:].tolist() == found
        found = tables.rows["kernels"]["stack_id"].tolist()
    assert own(Trace(tables)) == OWN


def test_running_trace_sums_the_memory_of_stacks_that_become_one():
    row = {"time_ns": made_up.EPOCH, "process": 0, "device": 0, "allocated_bytes": 0, "count": 1}
    held = [row | {"stack_id": n, "live_bytes": 10**n} for n in range(2)]
    tables = made_up.job(memory_by_stack=held)
    LiveStacks().read(tables, [{"function": "f"}] * 2, [-1, -1], [0, 1])
    assert tables.rows["memory_by_stack"][["stack_id", "live_bytes"]].tolist() == [(0, 11)]


def test_running_trace_reads_a_module_without_a_build_id_only_if_it_is_older(build):
    frames = programs.frames(build("-g", "-Wl,--build-id=none"))
    code = f"""
        from pynvmlx._symbols import stack_tree
        from pynvmlx._model.tables import Tables
        tables = Tables()
        stack_tree.LiveStacks().read(tables, {frames[-1:]}, [], [])
        print(tables.rows["frames"]["function"], tables.notes)
        """
    tables = made_up.job()
    LiveStacks().read(tables, frames[-1:], [], [])
    assert "has no build id" in tables.notes[0]
    assert "grid::relax" in children.run(code).stdout


def test_saved_and_exported_files_keep_names_and_text_unless_told(build, tmp_path):
    program = build("-g")
    t = load(recorded(program))
    t.save(tmp_path / "saved.pnx")
    for name, *flags in ["copy.pnx"], ["part.pnx", "--end", "1"], ["bare.pnx", "--no-source"]:
        assert _cli.main(["export", f"{program}.pnx", "-o", str(tmp_path / name), *flags]) == 0
    assert stack(load(tmp_path / "bare.pnx")) == tuple(f._replace(source=None) for f in stack(t))
    program.unlink()
    for name in "saved", "copy", "part":
        assert stack(load(tmp_path / f"{name}.pnx")) == stack(t)


def record_copy_of(tmp_path, files, *flags, **environment):
    """Record a command that leaves these files, as if its processes had written them."""
    (tmp_path / "made").mkdir()
    for number, data in enumerate(files):
        (tmp_path / f"made/{os.uname().nodename}-{number}-0.pnx").write_bytes(data)
    command = ["sh", "-c", "cp made/* run; exit 3"]
    words = jobs.record(command, "-q", "--native-stacks", *flags)
    assert jobs.run(words, tmp_path, status=3, **environment).stderr == ""
    (launcher,) = (tmp_path / "run").glob("launcher-*")
    assert chunks_of(launcher.read_bytes())[-1].kind == "end"
    return tmp_path / "run"


@pytest.mark.parametrize("flags", [[], ["--no-source"]], ids=str)
def test_record_names_frames_so_that_they_read_well_elsewhere(flags, build, tmp_path):
    program = build("-g")
    broken = chunks.FILE_HEADER + chunks.pack("frames", 2, b"[")
    run = record_copy_of(tmp_path, [file_of(programs.frames(program)), broken], *flags)
    program.unlink()
    next(run.glob("*-1-0.pnx")).unlink()
    t = load(run)
    assert (own(t), t._data.notes) == (OWN, [])
    assert (stack(t)[-2].source == "relax(n);") == (b"relax(n)" in jobs.bodies(run)) == (not flags)


def test_rank_names_only_its_own_frames(build, tmp_path):
    frames = programs.frames(build("-g"))
    files = [
        file_of(frames[-1:], source=1, rank=1, environment={"SLURM_PROCID": "0", "RANK": "1"}),
        file_of(frames[:-1], source=2, rank=2, environment={"SLURM_PROCID": "1", "RANK": "2"}),
    ]
    rank = {"SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0, "SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2}
    kept = jobs.bodies(record_copy_of(tmp_path, files, **rank))
    assert (b"for_each" in kept, b"grid::relax" in kept) == (True, False)


def test_module_without_a_build_id_is_named_only_when_the_job_ends(build, tmp_path):
    program = build("-g", "-Wl,--build-id=none")
    path = recorded(program)
    assert_only_addresses(load(path), program, "has no build id")
    assert own(load(record_copy_of(tmp_path, [path.read_bytes()]))) == OWN


def with_symbols(tmp_path, *inlined):
    place = {"module": "/no/solver", "build_id": "", "address": 16}
    parts = [chunks.pack_object("symbols", 1, {"places": [place | {"frames": f}]}) for f in inlined]
    (tmp_path / "a.pnx").write_bytes(file_of([place | {"kind": "native"}]) + b"".join(parts))
    return load(tmp_path / "a.pnx")


def test_two_builds_that_cannot_be_told_apart_get_neither_name(tmp_path):
    t = with_symbols(tmp_path, [{"function": "a"}], [{"function": "b"}])
    assert (stack(t)[0].function, "two builds" in t._data.notes[0]) == ("solver+0x10", True)


@pytest.mark.parametrize("inlined", [[], [{}], [{"function": 1}], [{"function": "a"}] * 999, 5])
def test_symbols_that_break_the_rules_are_refused(inlined, tmp_path):
    with pytest.raises(FormatError, match="the format does not allow"):
        with_symbols(tmp_path, inlined)


@pytest.mark.parametrize(
    ("given", "readable"),
    [
        ("a::B::f(int (*)(int)) const [clone .isra.0] [clone .cold]", "a::B::f"),
        ("f(int) (.constprop.0)", "f"),
        ("f._omp_fn.0", "f"),
        ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda(int)#1}::operator()"),
        ("operator()", "operator()"),
        ("(anonymous namespace)::f()", "(anonymous namespace)::f"),
        ("private_", "private_"),
    ],
)
def test_readable_names(given, readable):
    assert names.readable(given, is_fortran=False) == readable


def test_whose_code_it_is():
    libraries = "/usr/lib/a.so /sw/lib/libmpi.so.40 /v/site-packages/a.so /v/bin/python3.12"
    libraries += " /sw/libmpi_usempif08.so /sw/libcudnn_ops.so.9 /sw/libtorch_cuda.so"
    assert all(map(user_code.is_library, libraries.split()))
    programs_of_users = "/home/a/solver /home/a/lib/libcurve.so /usr/src/app/a /home/libmesh.so"
    programs_of_users += " /a/libcuda_kernels.so /a/libtorch_mine.so /a/libmpi_halo.so"
    assert not any(map(user_code.is_library, programs_of_users.split()))
    linked_in = "cudaLaunchKernel libcudart_static_4d8b __cudart512 _start PMPI_Send"
    assert not any(user_code.is_user_function(function, "") for function in linked_in.split())
    for file in "solver.cu", "include/cuda_ops.h", "include/cuda/ops.h":
        assert user_code.is_user_function("cudaSolve", f"/home/a/{file}")
    for file in "cuda_runtime.h", "cuda/atomic", "cuda/std/__utility/move.h":
        assert not user_code.is_user_function("f", f"/sw/cuda/include/{file}")


def test_recorded_program_has_its_lines_after_it_is_gone(tmp_path):
    source, program = children.TESTS / "native/spin.cpp", tmp_path / "spin"
    flags = ["-g", "-std=c++17", "-Wl,--build-id", "-ldl"]
    subprocess.run(["c++", source, "-o", program, *flags], check=True)
    (tmp_path / "spin.ptx").write_text(PTX)
    jobs.run(jobs.record([program, "spin.ptx", 3], "-q", "--native-stacks"), tmp_path)
    program.unlink()
    main, launch, *_ = (frame for frame in stack(load(tmp_path / "run")) if frame.is_user)
    assert (main.function, main.file, launch.function) == ("main", str(source), "launch_spin")
    assert main.source == source.read_text().splitlines()[main.line - 1].strip()
    assert "launch_spin(" in main.source
