"""Sampled native stacks of a program that has no Python."""

import json
import platform
import re
import shutil

import pytest
from support import children, jobs
from support.stacks import frames

_KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
pytestmark = [
    pytest.mark.skipif(not shutil.which("addr2line"), reason="needs binutils"),
    pytest.mark.skipif(
        platform.machine() != "x86_64" or _KERNEL < (5, 10), reason="needs Linux 5.10 on x86-64"
    ),
]

SOURCE = children.TESTS / "native/host_time.cpp"
_FLAGS = "-g", "-fno-optimize-sibling-calls", "-pthread", "-Wl,--build-id"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    output = tmp_path_factory.mktemp("host_time") / "host_time"
    return jobs.compile_program(SOURCE, output, *_FLAGS, "-O2")


def record_until(condition, command, folder):
    job = jobs.start(jobs.record(command, "--native-stacks"), folder)
    jobs.wait_for(folder / "run", lambda t: job.poll() is not None or condition(t))
    children.finish(job)
    return jobs.load(folder / "run")


def report(folder):
    return json.loads(jobs.run([*jobs.PYNVMLX, "report", "run", "--json"], folder).stdout)


def chains(trace):
    """The different chains of the program's own functions in the samples."""
    found = set()
    for stack_id in set(trace.stack_samples["stack_id"].tolist()):
        stack = frames(trace, stack_id)
        is_own = (stack["file"] == str(SOURCE)) | (stack["kind"] == "cut")
        found.add(" ".join(stack["function"][is_own]))
    return found


def has_chains(*endings):
    def condition(trace):
        found = chains(trace)
        return all(any(chain.endswith(ending) for chain in found) for ending in endings)

    return condition


@pytest.mark.parametrize("flags", ["-O0", "-O2 -no-pie", "-O2 -fno-omit-frame-pointer"])
def test_running_and_blocked_threads_have_their_whole_stacks(flags, spin, tmp_path):
    program = jobs.compile_program(SOURCE, tmp_path / "host_time", *_FLAGS, *flags.split())
    expected = {
        "main frames boundary compute",
        "main frames receive",
        "main frames exchange",
        "main frames on_signal compute",
        "in_thread compute",
    }
    t = record_until(has_chains(*expected), [program, spin[1], "frames"], tmp_path)
    found = chains(t)
    assert expected <= found
    assert {c for c in found if re.search("receive$|exchange$", c)} <= expected
    assert not any("never_launches" in chain for chain in found)
    assert not re.search("libcuda|libcupti|libpynvmlx", str(set(t.frames["module"])))
    assert jobs.losses(t) == {}


@pytest.mark.parametrize(
    ("scenario", "source"), [("slow_host", "sink + 1.0 / i"), ("blocked_host", "usleep(30'000)")]
)
def test_idle_finding_names_the_host_line(scenario, source, program, spin, tmp_path):
    record_until(lambda t: len(t.kernels) > 50, [program, spin[1], scenario], tmp_path)
    (idle,) = (f for f in report(tmp_path)["findings"] if f["kind"] == "idle")
    assert source in SOURCE.read_text().splitlines()[idle["line"] - 1]


def test_no_system_call_is_interrupted_or_shortened(program, spin, tmp_path):
    def is_sampled_often(trace):
        return len(trace.stack_samples) > 300 and has_chains("compute")(trace)

    t = record_until(is_sampled_often, [program, spin[1], "system_calls"], tmp_path)
    assert is_sampled_often(t)


def test_job_survives_small_stacks_handlers_the_loader_fork_and_exec(program, spin, tmp_path):
    is_sampled = has_chains("in_coroutine compute", "load_and_allocate", "in_thread compute")
    command = [program, spin[1], "hazards"]
    t = record_until(lambda t: len(t.kernels) > 30 and is_sampled(t), command, tmp_path)
    assert is_sampled(t)
    assert not any(chain.endswith("with_small_signal_stack compute") for chain in chains(t))


def test_old_kernel_gets_no_signal_and_a_note(program, spin, tmp_path):
    command = [shutil.which("setarch") or pytest.skip("needs setarch"), "--uname-2.6"]
    command += [program, spin[1], "frames"]
    is_sampled = has_chains("main frames receive", "main frames exchange")
    t = record_until(is_sampled, command, tmp_path)
    assert is_sampled(t)
    assert not any(chain.endswith("compute") for chain in chains(t))
    assert any("sampled only while it is blocked" in note for note in report(tmp_path)["notes"])


def test_system_that_hides_system_calls_has_launch_stacks_and_a_note(spin, tmp_path):
    source = """
        #include <fcntl.h>
        #include <string.h>
        int open(const char* path, int flags, ...) {
            __builtin_va_list rest;
            __builtin_va_start(rest, flags);
            int mode = __builtin_va_arg(rest, int);
            return openat(AT_FDCWD, strstr(path, "/syscall") ? "" : path, flags, mode);
        }
        """
    library = children.compile_c(source, tmp_path / "hide.so")
    jobs.run(jobs.record(["env", f"LD_PRELOAD={library}", *spin, 3], "--native-stacks"), tmp_path)
    t = jobs.load(tmp_path / "run")
    assert (len(t.stack_samples), (t.kernels["stack_id"] >= 0).sum()) == (0, 3)
    assert any("Native code has no wall time" in note for note in report(tmp_path)["notes"])
