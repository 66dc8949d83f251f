"""`pynvmlx record` as a command: what passes through it, its folder, and bad input."""

import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import pytest
from support import children, jobs
from support.jobs import PYNVMLX, load, record
from support.waiting import wait_until

from pynvmlx._formats.pnx import chunks

_COUNT_SIGNALS = """
    watched = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN + 1}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    say(os.getpid())
    while (number := signal.sigwait(watched)) != signal.SIGRTMIN + 1:
        say(int(number))
    """


def test_input_output_and_status_pass_through(tmp_path):
    script = "cat; echo remark >&2; echo more >&$0; exit 42"
    with open(tmp_path / "extra", "w") as extra:
        words = record(["bash", "-c", script, extra.fileno()], "-q")
        job = jobs.start(words, tmp_path, popen={"pass_fds": [extra.fileno()], "text": False})
        assert job.communicate(b"\0\xff\r\n") == (b"\0\xff\r\n", b"remark\n")
    assert (job.returncode, (tmp_path / "extra").read_text()) == (42, "more\n")
    assert load(tmp_path / "run")._data.job.status == 42


def test_arguments_reach_the_command_as_they_are(tmp_path):
    given = ["-o", "--", "", "a b", "$HOME", "--help", os.fsdecode(b"\xff")]
    show = [sys.executable, "-c", "import sys; print(ascii(sys.argv[1:]))"]
    for words in record([*show, *given]), [*PYNVMLX, "record", *show, *given]:
        assert jobs.run(words, tmp_path).stdout == ascii(given) + "\n"


@pytest.mark.parametrize("ignoring", ["", "trap '' INT HUP CHLD;"])
def test_command_starts_as_it_would_by_itself(ignoring, tmp_path):
    def state(*command):
        words = ["bash", "-c", f'{ignoring} exec "$@"', "-", *command]
        return set(
            jobs.run(words, tmp_path, LANG="C", LC_ALL=None, LC_CTYPE=None).stdout.split("\n")
        )

    for command in (
        ["grep", "^Sig[BI]", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
        ["env", "-u", "_"],
    ):
        alone, recorded = state(*command), state(*record(command, "-q"))
        assert alone <= recorded
        added = {line.partition("=")[0] for line in recorded - alone}
        assert all(name.startswith("PYNVMLX_RECORD_") or "INJECTION" in name for name in added)


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to record", "to the whole job"])
def test_each_signal_arrives_once(send, tmp_path):
    job = jobs.start(record(_COUNT_SIGNALS, "-q"), tmp_path)
    job.stdout.readline()
    wait_until(lambda: len(jobs.children_of(job.pid)) == 2)  # The command, and the witness.
    for number in signal.SIGINT, signal.SIGUSR1, signal.SIGTERM:
        send(job.pid, number)
        assert int(job.stdout.readline()) == number
    os.kill(job.pid, signal.SIGRTMIN + 1)
    assert job.stdout.read() == ""
    assert children.finish(job).stderr == ""


def test_signals_to_processes_picked_by_name_arrive_once_too(tmp_path):
    """As `pkill -f train.py`, `pkill -f pynvmlx` and `killall sleep` pick them, within the job."""
    job = jobs.start(record(_COUNT_SIGNALS + "# train.py", "-q"), tmp_path)
    job.stdout.readline()

    bystanders = []

    def is_settled():
        """A bystander that has been signalled is replaced, and the new one is `record` at first."""
        *others, last = jobs.children_of(job.pid)
        is_new = len(others) == 1 and last not in bystanders
        return is_new and b"/sleep\0" in Path(f"/proc/{last}/cmdline").read_bytes()

    def send(number, word):
        wait_until(is_settled)
        pids = [job.pid, *jobs.children_of(job.pid)]
        bystanders.append(pids[-1])
        lines = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in pids}
        picked = [pid for pid in pids if word in lines[pid]]
        if job.pid in picked:  # So the signals arrive together, even if this process is held up.
            job.send_signal(signal.SIGSTOP)
        for pid in picked:
            os.kill(pid, number)
        if job.pid in picked:
            job.send_signal(signal.SIGCONT)

    send(signal.SIGUSR1, b"watched = ")
    assert int(job.stdout.readline()) == signal.SIGUSR1
    send(signal.SIGTERM, b"/sleep\0")
    send(signal.SIGTERM, b"pynvmlx\0record")
    assert int(job.stdout.readline()) == signal.SIGTERM
    os.kill(job.pid, signal.SIGRTMIN + 1)
    assert job.stdout.read() == ""
    children.finish(job)


def test_reader_sees_the_end_of_the_output_when_the_command_closes_it(tmp_path):
    job = jobs.start(record(["sh", "-c", "echo all; exec >&-; read line"], "-q"), tmp_path)
    assert (job.stdout.read(), job.poll()) == ("all\n", None)
    children.finish(job, status=1)


def test_signal_to_the_group_reaches_a_command_that_has_left_it(tmp_path):
    job = jobs.start(record("os.setpgid(0, 0); say(); time.sleep(60)"), tmp_path)
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGTERM)
    assert "SIGTERM" in children.finish(job, status=-signal.SIGTERM).stderr


def test_killing_record_kills_the_command_and_leaves_nothing_behind(tmp_path):
    job = jobs.start(record(_COUNT_SIGNALS), tmp_path)
    job.stdout.readline()
    wait_until(lambda: len(jobs.children_of(job.pid)) == 2)
    started = jobs.children_of(job.pid)
    job.kill()
    children.finish(job, status=-signal.SIGKILL)
    wait_until(lambda: set(map(jobs.state, started)) == {"Z"})
    assert load(tmp_path / "run")._data.job.status is None


def test_stopping_and_continuing(tmp_path):
    words = record(_COUNT_SIGNALS, "-q")
    job = jobs.start(words, tmp_path, popen={"start_new_session": False, "preexec_fn": os.setpgrp})
    command = int(job.stdout.readline())
    job.send_signal(signal.SIGTSTP)
    wait_until(lambda: jobs.state(job.pid) == jobs.state(command) == "T")
    job.send_signal(signal.SIGCONT)
    wait_until(lambda: jobs.state(command) != "T")
    os.killpg(job.pid, signal.SIGTSTP)
    time.sleep(0.01)
    os.killpg(job.pid, signal.SIGCONT)
    job.send_signal(signal.SIGRTMIN + 1)
    children.finish(job, timeout=30)


def test_record_that_is_suspended_for_a_while_invents_no_signal(tmp_path):
    """A scheduler suspends a job with SIGSTOP, which interrupts the wait for a signal."""
    job = jobs.start(record(_COUNT_SIGNALS, "-q"), tmp_path)
    job.stdout.readline()
    wait_until(lambda: len(jobs.children_of(job.pid)) == 2 and jobs.state(job.pid) == "S")
    job.send_signal(signal.SIGSTOP)
    time.sleep(1)  # This is the suspension under test.
    job.send_signal(signal.SIGCONT)
    job.send_signal(signal.SIGRTMIN + 1)
    assert job.stdout.read() == ""
    assert children.finish(job).stderr == ""


def test_command_that_will_not_stop_does_not_leave_record_stopped(tmp_path):
    code = "signal.signal(signal.SIGTSTP, lambda *_: sys.exit(5)); say(); time.sleep(60)"
    own_group = {"start_new_session": False, "preexec_fn": os.setpgrp}
    job = jobs.start(record(code, "-q"), tmp_path, popen=own_group)
    job.stdout.readline()
    job.send_signal(signal.SIGTSTP)
    children.finish(job, status=5, timeout=30)


def test_under_timeout_the_job_gets_its_signal_and_the_summary_is_printed(tmp_path):
    code = "gpu = Gpu(); say(); time.sleep(60)"
    job = jobs.start(["timeout", "50", *record(code)], tmp_path)
    job.stdout.readline()
    job.send_signal(signal.SIGALRM)  # Its time is up.
    assert "Recorded 3 launches in" in children.finish(job, status=124).stderr


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-"])
def test_summary_that_cannot_be_printed_leaves_the_status_alone(redirection, spin, tmp_path):
    command = ["sh", "-c", '"$@" && echo own; exit 7', "-", *spin, 5]
    (tmp_path / "run").write_text("taken, which calls for a remark")
    job = jobs.run(["sh", "-c", f'"$@" {redirection}', "-", *record(command)], tmp_path, status=7)
    assert job.stdout == ("" if "<" in redirection else "own\n")
    t = load(tmp_path / "run-2")
    assert (len(t.kernels), jobs.losses(t)) == (5, {})


def test_script_without_an_interpreter_line_runs_and_may_change_folder(spin, tmp_path):
    (tmp_path / "job").write_text('cd /; exec "$@"')
    (tmp_path / "job").chmod(0o755)
    jobs.run(record(["./job", *spin, 4]), tmp_path)
    assert len(load(tmp_path / "run").kernels) == 4


def test_name_that_holds_another_run_gives_way(spin, tmp_path):
    (tmp_path / "run-2").write_text("a file")
    (tmp_path / "run-3").mkdir()
    (tmp_path / "run-3/saved.pnx").write_text("")
    (tmp_path / "run-4").mkdir()
    (tmp_path / "run-4/notes.txt").write_text("a folder that was made for the job")
    first, second = (jobs.run(record([*spin, n]), tmp_path) for n in (1, 2))
    assert "something else" not in first.stderr
    assert "this run is recorded in run-4." in second.stderr
    assert [len(load(tmp_path / name).kernels) for name in ("run", "run-4")] == [1, 2]
    assert os.listdir(tmp_path / "run-3") == ["saved.pnx"]


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"SLURM_JOB_ID": "77"}, "new/a %j, é:77"),
        ({"PBS_JOBID": "../5.head"}, "new/a %j, é:.._5.head"),
        ({}, "new/a %j, é:local"),
    ],
)
def test_job_id_in_the_name(variables, folder, spin, tmp_path):
    jobs.run(record([*spin, 1], "-q", "-o", "new/a %%j, é:%j"), tmp_path, **variables)
    assert len(load(tmp_path / folder).kernels) == 1


def test_report_and_export_of_a_recorded_job(spin, tmp_path):
    jobs.run(record([*spin, 12], "-q"), tmp_path)
    jobs.run([*PYNVMLX, "export", "run", "-o", "run/home.pnx"], tmp_path)
    reports = [
        json.loads(jobs.run([*PYNVMLX, "report", name, "--json"], tmp_path).stdout)
        for name in ("run", "run/home.pnx")
    ]
    assert reports[0] == reports[1]
    load(tmp_path / "run").save(tmp_path / "run/a-copy.pnx")
    (tmp_path / "run/a-folder.pnx").mkdir()
    for paths in tmp_path / "run", [tmp_path / "run", tmp_path / "run/home.pnx"]:
        assert len(load(paths).kernels) == 12


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--hz 10.0 --graphs nodes --no-source --timeout 3", []),
        ("--hz 1e2 --api", ["--api", "--hz=100"]),
        ("--metrics power_draw,energy --delay .5", ["--delay=0.5", "--metrics=energy,power_draw"]),
        ("--no-stacks --graphs=whole --hz 0", ["--graphs=whole", "--hz=0", "--no-stacks"]),
    ],
)
def test_measuring_flags_are_recorded_in_one_spelling(given, kept, tmp_path):
    jobs.run(record(["true"], "-q", *given.split()), tmp_path)
    with next((tmp_path / "run").glob("*.pnx")).open("rb") as file:
        facts = chunks.from_json(chunks.body(file, next(chunks.scan(file))))
    assert facts["flags"] == kept


def test_working_directory_may_be_gone(spin, tmp_path):
    words = record([*spin, 3], "-q", "-o", tmp_path / "run")
    jobs.run(["sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "-", *words], tmp_path)
    assert len(load(tmp_path / "run").kernels) == 3


_STARTS = ["touch", "started"]


@pytest.mark.parametrize(
    ("words", "variables", "status", "message"),
    [
        (["--", "no-such-program"], {}, 127, "'no-such-program' was not found"),
        (["--", "plain.py"], {}, 127, "write ./plain.py"),
        (["--", "./plain.py"], {}, 126, "not an executable"),
        (["--", "plain.py"], {"PATH": "."}, 126, "not an executable"),
        ([], {}, 125, "Name the command"),
        (["--run-id", "", *_STARTS], {}, 125, "--run-id is empty"),
        (["-o", "plain.py/run", *_STARTS], {}, 125, "cannot be written"),
        (["-o", "/proc/run", *_STARTS], {}, 125, "cannot be written"),
        (["-o", "", *_STARTS], {}, 125, "-o is empty"),
        (_STARTS, {"PYNVMLX_CUPTI_LIBRARY": "/no/such.so"}, 125, "No usable CUPTI"),
        (_STARTS, {"PYNVMLX_CUDA_LIBRARY": "/no/such.so"}, 125, "CUDA driver"),
        (_STARTS, {"CUDA_INJECTION64_PATH": "/nsys/tool.so"}, 125, "another tool"),
        (["--hz", "1e9", *_STARTS], {}, 125, "--hz must be"),
        (["--hz", "0", "--metrics", "energy", *_STARTS], {}, 125, "samples nothing"),
        (["--delay", "-1", *_STARTS], {}, 125, "--delay must be"),
        (["--duration", "nan", *_STARTS], {}, 125, "--duration must be"),
        (["--max-bytes", "1.5", *_STARTS], {}, 125, "--max-bytes must be"),
    ],
)
def test_bad_input_is_reported_before_the_job_starts(words, variables, status, message, tmp_path):
    (tmp_path / "plain.py").touch()
    job = jobs.run([*PYNVMLX, "record", *words], tmp_path, status=status, **variables)
    assert message in job.stderr
    assert "Traceback" not in job.stderr
    assert os.listdir(tmp_path) == ["plain.py"]


def test_disk_that_is_full_at_the_start_or_at_the_end_is_named_by_its_folder(tmp_path):
    def with_room(size, command, status):
        limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}
        words = record(["sh", "-c", command], "-q", "-o", f"run{size}")
        return jobs.run(words, tmp_path, status=status, popen=limit, PYTHONDONTWRITEBYTECODE=1)

    for size in 10, 50:  # Too little for the run's id, and then for the launcher's file.
        assert f"The folder run{size} cannot be written" in with_room(size, "exit", 125).stderr
    no_more = "import os, resource as r; r.prlimit(os.getppid(), r.RLIMIT_FSIZE, (0, 0)); exit(3)"
    late = with_room(9999, f"exec {sys.executable} -c '{no_more}'", 3)
    assert "The recording in the folder run9999 is incomplete: File too large." in late.stderr


def test_job_does_not_inherit_a_limit_on_its_threads(tmp_path):
    words = jobs.record(["sh", "-c", "echo ${OPENBLAS_NUM_THREADS-unset}"], "-q")
    assert jobs.run(words, tmp_path, OPENBLAS_NUM_THREADS=None).stdout == "unset\n"
