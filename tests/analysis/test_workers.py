"""A report that several cores have made equals that of one."""

import contextlib
import functools
import io
import os
import signal

import numpy as np
import pytest
from support import children, collectives, jobs, loops, made_up, stepped
from support.loops import MS, Program, S
from support.twins import TWINS
from support.waiting import wait_until

from pynvmlx import Trace
from pynvmlx._analysis.summary import scan, workers
from pynvmlx._analysis.views import ALL
from pynvmlx._cli import main
from pynvmlx._model.tables import DEVICE_COLUMNS

DATA = children.TESTS / "data"
_PATTERNS = "findings/*-faulty.pnx", "xla-*.pnx", "tutorial/before.pnx", "format-1/job-h100"
SOURCES = [path for pattern in _PATTERNS for path in sorted(DATA.glob(pattern))]


@functools.cache
def job(per_host, *, shares_gpus=False):
    """Each process of the sources as a rank of one job."""
    data = jobs.load(SOURCES)._data
    processes, devices = data.rows["processes"], data.rows["devices"]
    ranks = np.arange(len(processes))
    processes["rank"], processes["host"] = ranks, [f"node{n // per_host:02}" for n in ranks]
    data.rows["devices"] = devices = devices[:1].repeat(len(ranks))
    devices["host"], devices["uuid"] = processes["host"], [f"GPU-{n}" for n in ranks]
    gpu_of = ranks // per_host * per_host if shares_gpus else ranks
    samples = data.rows["samples"]
    for rows in data.rows.values():
        for column in set(DEVICE_COLUMNS) & set(rows.dtype.names) if rows is not samples else ():
            rows[column] = np.where(rows[column] < 0, -1, gpu_of[rows["process"]])
    for process, start, end in zip(ranks, processes["start_ns"], processes["end_ns"], strict=True):
        samples["device"][(start <= samples["time_ns"]) & (samples["time_ns"] <= end)] = process
    return Trace(data)


@pytest.fixture
def output(monkeypatch):
    """Runs a command on so many cores, and gives its text and whether each split succeeded."""
    splits, results_of = [], workers.results_of

    def spy(*arguments):
        results = results_of(*arguments)
        splits.append(results is not None)
        return results

    def run(cores, *words):
        splits.clear()
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores))
        with contextlib.redirect_stdout(io.StringIO()) as text:
            assert main(list(map(str, words))) == 0
        return text.getvalue(), splits.copy()

    monkeypatch.setattr(workers, "results_of", spy)
    return run


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    job(4).save(saved := tmp_path_factory.mktemp("workers") / "job.pnx")
    return saved


@pytest.mark.parametrize("cores", [2, 7])
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_reports_are_the_same_in_whole_hosts_and_in_parts_of_them(flags, cores, path, output):
    text, splits = output(cores, "report", path, *flags)
    assert set(splits) == {True}
    assert (text, []) == output(1, "report", path, *flags)


@pytest.mark.parametrize(
    "view", [name for name in ALL if name not in ("tree", "samples", "unfinished")]
)
def test_each_view_is_the_same(view, path, output):
    text, splits = output(3, "report", path, "--by", view, "--json")
    assert set(splits) == {True}
    assert text == output(1, "report", path, "--by", view, "--json")[0]


def _with_collectives():
    ranks = collectives.training(4)
    for rank in ranks:
        rank.pause(MS, seen_in="main:30 > <listcomp>:30")
        rank.pause(13 * S, seen_in="main:30") if rank.process == 1 else rank.waits(13 * S)
    return collectives.job(ranks, -15)


def _with_energy_and_a_module():
    program = Program()
    for _ in range(150):
        stepped.in_range(
            program, "step", lambda own: own.kernel(9 * MS, stack="main:1 > [fc Linear]")
        )
    times = np.arange(0, program.now / S + 0.2, 0.1)
    samples = made_up.samples(times, energy=300 * times)
    return loops.job(program, names=stepped.NAMES, samples=samples)


JOBS = {kind: make for kind, (make, *_) in TWINS.items()}
JOBS |= {"collectives": _with_collectives, "energy": _with_energy_and_a_module}
JOBS |= {
    name: lambda name=name: jobs.load(DATA / name)._data
    for name in ("format-1/captures", "format-1/job")
}


@pytest.mark.parametrize("name", JOBS)
def test_all_that_a_worker_has_found_comes_back(name, tmp_path, output, monkeypatch):
    """One worker reads the whole job, so whatever `gathers` omits is missing."""
    Trace(JOBS[name]()).save(path := tmp_path / "job.pnx")
    commands = ["report", path], ["report", path, "--json"], ["diff", path, path, "--json"]
    expected = [output(1, *words)[0] for words in commands]
    monkeypatch.setattr(scan, "parts_of", lambda batches, _: [list(scan.batch_order(batches))])
    found, splits = zip(*(output(2, *words) for words in commands), strict=True)
    assert {each for own in splits for each in own} == {True}
    assert list(found) == expected


def test_interrupt_during_a_fork_is_an_ordinary_one():
    code = """
        import signal
        from pynvmlx._analysis.summary import workers
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        def press(): signal.raise_signal(signal.SIGINT)
        os.register_at_fork(after_in_parent=press, after_in_child=press)
        try:
            workers.results_of([lambda on_batch: time.sleep(60)] * 2, print)
        except KeyboardInterrupt:
            print("interrupted")
        """
    child = children.run(code)
    assert (child.stdout, child.stderr) == ("interrupted\n", "")


def test_diff_is_the_same(path, output):
    text, splits = output(3, "diff", path, path, "--json")
    assert set(splits) == {True}
    assert text == output(1, "diff", path, path, "--json")[0]


def test_processes_that_share_a_gpu_are_read_together(tmp_path, output):
    job(100, shares_gpus=True).save(path := tmp_path / "job.pnx")
    assert output(4, "report", path, "--json")[0] == output(1, "report", path, "--json")[0]


def test_damage_that_a_worker_finds_is_counted(path, tmp_path, output):
    data = bytearray(path.read_bytes())
    data[data.rindex(b"\xf5pnckernels") + 80] ^= 1
    (damaged := tmp_path / "job.pnx").write_bytes(data)
    text, _ = output(2, "report", damaged, "--json")
    assert '"damaged": 1' in text
    assert text == output(1, "report", damaged, "--json")[0]


def test_worker_that_is_killed_changes_nothing(path, output, monkeypatch):
    monkeypatch.setattr(workers, "_work", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    assert output(2, "report", path) == (output(1, "report", path)[0], [False])


def test_library_calls_never_fork(monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"))
    assert len(job(4).summary("kernel"))


def test_workers_end_with_a_command_that_is_killed():
    child = children.start(
        """
        from pynvmlx._analysis.summary import workers
        def task(on_batch):
            os.write(1, b"%d\\n" % os.getpid())
            while True:
                on_batch()
        workers.results_of([task, task], lambda: None)
        """
    )
    pids = [int(child.stdout.readline()) for _ in range(2)]
    child.kill()
    assert child.communicate() == ("", "")
    wait_until(lambda: set(map(jobs.state, pids)) == {"Z"})
