"""`pynvmlx query` against the real nvidia-smi, byte for byte."""

import datetime
import itertools
import re
import signal
import statistics
import subprocess
import sys

import pytest
from support import children

from pynvmlx._cli.query import fields

pytestmark = pytest.mark.gpu

OURS, THEIRS = [sys.executable, "-m", "pynvmlx", "query"], ["nvidia-smi"]
FORMATS = "csv", "csv,nounits", "csv,noheader"
# The nvidia-smi of driver 580 refuses these.
NAMES = [name for name in fields.BY_NAME if not name.endswith((".board_limit", ".reliability"))]
LOGGED = "index,timestamp,memory.free,memory.used,utilization.gpu,utilization.memory"
# These may move between any two readings. All the others must hold still in some attempt.
RESTLESS = (
    "timestamp",
    "power.draw",
    "module.power.draw",
    "temperature.",
    "clocks_event_reasons_c",
)


def run(program, *words):
    return subprocess.run(
        [*program, *words], env=children.environment(), capture_output=True, timeout=60
    )


def printed(program, names, form):
    """Each name's header, if any, and its value."""
    if len(names) > 120:  # nvidia-smi does not say how many it takes at once.
        return printed(program, names[:120], form) | printed(program, names[120:], form)
    child = run(program, "-i", "0", "--query-gpu=" + ",".join(names), f"--format={form}")
    assert child.returncode == 0, child
    *lines, end = child.stdout.split(b"\n")
    assert (len(lines), end) == (1 if "noheader" in form else 2, b""), child
    return dict(zip(names, zip(*(line.split(b", ") for line in lines), strict=True), strict=True))


def shape(cells):
    return [re.sub(rb"[0-9]", b"0", cell) for cell in cells]


def differences(form):
    """(name, problem) for those not seen to be the same. One that only moved has no problem.

    A value may change and change back, so a field differs only if it does in every attempt.
    """
    names, differing = list(NAMES), {}
    for _ in range(4):
        before, ours, after = (printed(program, names, form) for program in (THEIRS, OURS, THEIRS))
        for name in list(names):
            if ours[name] in (before[name], after[name]):
                names.remove(name)
                continue
            differing[name] = f"ours {ours[name]}, theirs {before[name]} and {after[name]}"
            is_alike = shape(ours[name]) in (shape(before[name]), shape(after[name]))
            has_moved = before[name] != after[name]
            if has_moved and is_alike and fields.find(name).name.startswith(RESTLESS):
                names.remove(name)
                print(f"{form} {name} moved: {differing[name]}")
                yield name, None
        if not names:
            break
    for name in names:
        yield name, differing[name]


def assert_same_bytes():
    problems = []
    for form in FORMATS:
        unsettled = dict(differences(form))
        problems += [f"{form} {name}: {problem}" for name, problem in unsettled.items() if problem]
        compared = len(NAMES) - len(unsettled)
        print(f"{form}: {compared} of {len(NAMES)} names are the same")
        if compared < 200:
            problems.append(f"{form}: only {compared} names are the same")
    print(*problems, sep="\n")
    assert not problems, "\n".join(problems)


@pytest.mark.exclusive
def test_fields_that_hold_still_are_the_same_bytes_when_idle():
    assert_same_bytes()


@pytest.mark.exclusive
def test_fields_that_hold_still_are_the_same_bytes_while_memory_is_held(gpu):
    address = gpu.allocate(3 * 2**30 + 12345)
    try:
        assert_same_bytes()
    finally:
        gpu.free(address)


def test_gpus_are_named_as_for_nvidia_smi():
    identity = printed(THEIRS, ["uuid", "pci.bus_id", "serial"], "csv,noheader")
    uuid, bus_id, serial = (cells[0].decode() for cells in identity.values())
    problems = []
    for name in "0,0", uuid, bus_id, bus_id[4:], serial, "999", uuid[:12]:
        ours, theirs = (run(one, "--query-gpu=index,uuid", "-i", name) for one in (OURS, THEIRS))
        # nvidia-smi prints its errors on standard output.
        expected = theirs.returncode, b"" if theirs.returncode else theirs.stdout
        if (ours.returncode, ours.stdout) != expected:
            problems.append(f"ours {ours}, theirs {theirs}")
    assert not problems, "\n".join(problems)


def moment(text):
    return datetime.datetime.strptime(text.strip(), "%Y/%m/%d %H:%M:%S.%f").timestamp()


def test_lms_with_no_value_has_nvidia_smis_period():
    periods = []
    for program in OURS, THEIRS:
        command = [*program, "-i", "0", "--query-gpu=timestamp", "--format=csv,noheader", "-lms"]
        options = {"env": children.environment(), "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **options) as child:
            try:
                times = [moment(child.stdout.readline()) for _ in range(4)]
            finally:
                child.send_signal(signal.SIGTERM)
        periods.append(statistics.median(b - a for a, b in itertools.pairwise(times)))
    assert periods[0] == pytest.approx(periods[1], rel=0.25)


@pytest.mark.exclusive
def test_script_starts_it_in_the_background_and_stops_it_with_sigint(tmp_path):
    script = f"""
        touch result.csv
        "$@" -i 0 -f result.csv -l 1 --query-gpu={LOGGED} --format=csv,nounits &
        while [ $(wc -l < result.csv) -lt 3 ] && kill -0 $!; do sleep 0.05; done
        kill -SIGINT $!
        wait $!
        """
    command = ["timeout", "-s", "KILL", "30", "bash", "-c", script, "bash", *OURS]
    subprocess.run(command, cwd=tmp_path, env=children.environment(), check=True)
    ours = (tmp_path / "result.csv").read_text()
    theirs = run(THEIRS, "-i", "0", f"--query-gpu={LOGGED}", "--format=csv,nounits").stdout.decode()
    print(ours, theirs, sep="\n")
    (header, *rows), (their_header, their_row) = ours.splitlines(), theirs.splitlines()
    last, expected = rows[-1].split(", "), their_row.split(", ")
    assert (header, ours[-1], len(rows) >= 2) == (their_header, "\n", True)
    assert [last[0], *last[2:4]] == [expected[0], *expected[2:4]]
    assert 0 <= moment(expected[1]) - moment(last[1]) < 60


@pytest.mark.exclusive
def test_lists_of_processes_and_gpus_are_the_same_bytes(gpu):
    apps = "--query-compute-apps=gpu_name,gpu_bus_id,gpu_serial,gpu_uuid,pid,name,used_memory"
    programs, outputs = (OURS, THEIRS), []
    for words in ["-L"], *([apps, f"--format={form}"] for form in FORMATS):
        outputs.append([run(program, *words).stdout for program in programs])
    # Both need time to start, and then for four lines.
    looped = [
        run(["timeout", "-s", "INT", "4", *program], apps, "--format=csv", "-lms", "200")
        for program in programs
    ]
    outputs.append([child.stdout.splitlines()[:4] for child in looped])
    print(*outputs, sep="\n")
    ours, theirs = zip(*outputs, strict=True)
    assert ours == theirs
    assert all(theirs), "nvidia-smi lists no process, so no row was compared"
