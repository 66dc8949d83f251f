"""Several ranks in one recording."""

import json
import os
import time

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND
from support.jobs import kernels_by_rank, load, losses, record, wait_for

from pynvmlx._base import launchers
from pynvmlx._cli import main
from pynvmlx._cli.record import forwarding


def slurm(rank, size=2, step=0):
    step = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": size}
    return step | {"SLURM_PROCID": rank}


@pytest.mark.parametrize("form", ["record mpirun", "mpirun record"])
def test_four_ranks_make_one_recording_and_one_summary(form, mpirun, spin, tmp_path):
    launcher, program = [*mpirun, "-n", 4], [*spin, 400]
    is_outside = form == "record mpirun"
    words = record(launcher + program) if is_outside else launcher + record(program)
    for folder in "run", "run-2":
        job = jobs.run(words, tmp_path)
        t = load(tmp_path / folder)
        assert kernels_by_rank(t) == {0: 400, 1: 401, 2: 402, 3: 403}
        assert (losses(t), t._data.notes, t._data.job.status) == ({}, [], 0)
        assert len(set(t.devices["uuid"])) == len(t.devices)
        assert job.stderr.count("1,606") >= job.stderr.count("For more:") == 1
        assert job.stderr.count("is recorded in run-2") == (folder == "run-2")
    assert sorted(os.listdir(tmp_path)) == ["run", "run-2"]


@pytest.mark.simulated
@pytest.mark.parametrize("passing", ["flags", "list", "file", "named file"])
def test_ranks_that_open_mpi_starts_on_another_host(passing, mpirun, spin, tmp_path):
    """In place of ssh stands a script that runs the command here, with a fresh environment."""
    agent = tmp_path / "agent"
    agent.write_text('#!/bin/sh\nshift\nexec env -i PATH="$PATH" HOME="$HOME" sh -c "$*"\n')
    agent.chmod(0o755)
    needed = [name for name in os.environ if name.startswith("PYNVMLX_")]
    launcher = [*mpirun, "--mca", "plm_rsh_agent", agent, "--host", "elsewhere.invalid:2"]
    first, variables = ["-n", 1], {}
    if passing == "flags":
        first += [word for name in needed for word in ("-x", name)]
    elif passing == "named file":
        (tmp_path / "mine.conf").write_text(f"mca_base_env_list = {';'.join(needed)}")
        launcher += ["--mca", "mca_base_param_files", tmp_path / "mine.conf"]
    elif passing == "file":
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text(
            f"mca_base_env_list = {';'.join(needed)}"
        )
        variables = {"HOME": tmp_path}
    else:
        variables = {"OMPI_MCA_mca_base_env_list": ";".join(needed)}
    jobs.run(record([*launcher, *first, *spin, 5, ":", *first, *spin, 20]), tmp_path, **variables)
    assert kernels_by_rank(load(tmp_path / "run")) == {0: 5, 1: 21}


def test_shared_gpu_is_sampled_once_and_another_rank_takes_over(tmp_path):
    """The first rank leaves a forked child behind, which must not keep the GPU to itself."""
    first = """
        Gpu()
        sys.stdin.readline()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        """
    flags, run = ("-q", "--hz", "50", "--metrics", "memory_used"), tmp_path / "run"

    def wait_for_samples_from_now_on():
        now_ns = time.time_ns()
        wait_for(run, lambda t: (t.samples["time_ns"][t.samples["device"] == 0] > now_ns).any())

    ranks = [jobs.start(record(first, *flags), tmp_path, **slurm(0))]
    wait_for_samples_from_now_on()
    ranks.append(jobs.start(record("Gpu(); sys.stdin.read()", *flags), tmp_path, **slurm(1)))
    wait_for(run, lambda t: len(t.processes) == 2)
    wait_for_samples_from_now_on()
    print(file=ranks[0].stdin, flush=True)
    ranks[0].wait(timeout=60)
    wait_for_samples_from_now_on()
    for rank in ranks:
        children.finish(rank)
    t = load(run)
    times = t.samples["time_ns"][t.samples["device"] == 0]
    assert times[0] < t.processes["start_ns"][1] < t.processes["end_ns"][0] < times[-1]
    # Two samplers would halve the period, and a loaded machine can only lengthen it.
    assert np.median(np.diff(times)) > 15 * MILLISECOND
    alone = [load(path).samples for path in (tmp_path / "run").glob("*-????????????????.pnx")]
    assert sum(map(len, alone)) == len(t.samples)  # So the reader had nothing to leave out.
    assert np.array_equal(load(tmp_path / "run", ranks=1).samples, t.samples)


def test_runs_of_one_job_never_mix(spin, tmp_path):
    launches = {
        "run": [slurm(0), slurm(1)],
        "run-2": [slurm(0), slurm(1)],  # A second command in the same step.
        "run-3": [slurm(0, step=1), slurm(1, step=1)],
        "run-4": [slurm(rank) | {"SLURM_RESTART_COUNT": 1} for rank in (0, 1)],
    }
    for count, (folder, ranks) in enumerate(launches.items(), 1):
        started = [jobs.start(record([*spin, count], "-q"), tmp_path, **each) for each in ranks]
        for rank in started:
            children.finish(rank)
        assert kernels_by_rank(load(tmp_path / folder)) == {0: count, 1: count + 1}


@pytest.mark.parametrize("first_try", [0, 1])
def test_ranks_started_by_hand_do_not_join_an_earlier_try(first_try, spin, tmp_path):
    meeting = {"MASTER_ADDR": "localhost", "MASTER_PORT": 29500, "WORLD_SIZE": 2}
    jobs.run(record([*spin, 1], "-q"), tmp_path, RANK=first_try, **meeting)
    words = record(["sh", "-c", 'echo; read line; "$@"', "-", *spin, 10], "-q")
    ranks = []
    for rank in 1 - first_try, first_try:
        ranks.append(jobs.start(words, tmp_path, RANK=rank, **meeting))
        ranks[-1].stdout.readline()
    for rank in ranks:
        children.finish(rank)
    assert list(kernels_by_rank(load(tmp_path / "run"))) == [first_try]
    assert list(kernels_by_rank(load(tmp_path / "run-2"))) == [0, 1]


@pytest.mark.parametrize(
    ("endings", "sentence", "failed_rank"),
    [
        (["kill $$", "exit 0", "exit 3"], "Rank 2 exited with status 3", 2),
        (["exit 143", "kill -USR1 $$"], "Rank 1 was ended by signal 10", 1),
        (["exit 1", "exit 1", "kill -KILL $$"], "Rank 2 was ended by signal 9", 2),
        (["kill $$", "kill $$"], "It was ended by signal 15", None),
    ],
)
def test_report_names_the_rank_that_failed_and_not_those_ended_for_it(
    endings, sentence, failed_rank, tmp_path, capsys
):
    for rank, ending in reversed(list(enumerate(endings))):
        words = record(["sh", "-c", ending], "-q")
        jobs.start(words, tmp_path, **slurm(rank, len(endings))).wait()
    load(tmp_path / "run").save(tmp_path / "saved.pnx")
    for path in f"{tmp_path}/run", f"{tmp_path}/saved.pnx":
        assert main(["report", path, "--all"]) == 0
        assert sentence in capsys.readouterr().out
        assert main(["report", path, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["job"]["failed_rank"] == failed_rank


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"RANK": 0, "WORLD_SIZE": 1} | slurm(1), 1),
        ({"RANK": 3, "WORLD_SIZE": 4} | slurm(1), 3),
        ({"RANK": 3} | slurm(1), 3),
        ({"RANK": 0, "WORLD_SIZE": 1}, 0),
        ({"SLURM_JOB_ID": 9, "SLURM_PROCID": 0}, -1),
    ],
)
def test_core_and_command_agree_on_the_rank(variables, rank, spin, tmp_path):
    jobs.run(record([*spin, 1], "-q"), tmp_path, **variables)
    assert load(tmp_path / "run").processes["rank"].tolist() == [rank]
    assert launchers.rank({name: str(value) for name, value in variables.items()}) == rank


def test_last_rank_to_end_prints_the_summary(spin, tmp_path):
    slow = jobs.start(
        record(["sh", "-c", 'echo; read line; "$@"', "-", *spin, 6]), tmp_path, **slurm(0)
    )
    slow.stdout.readline()
    assert jobs.run(record([*spin, 100]), tmp_path, **slurm(1)).stderr == ""
    summary = children.finish(slow).stderr
    assert " 107 " in summary
    assert "cut short" not in summary.lower()


def test_launches_that_have_no_name_are_told_apart_by_what_started_them():
    def torchrun(folder, rank):
        files = {"TORCHELASTIC_ERROR_FILE": f"/tmp/{folder}/attempt_0/{rank}/error.json"}
        return files | {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}

    identity = launchers.launch_identity
    assert identity(torchrun("a", 0)) == identity(torchrun("a", 1)) != identity(torchrun("b", 1))
    several_hosts = {"WORLD_SIZE": "4"}
    assert identity(torchrun("a", 0) | several_hosts) == identity(torchrun("b", 1) | several_hosts)
    # MPICH's starter gives each rank one end of a pair of sockets.
    code = """
        import socket
        from pynvmlx._base.launchers import launch_identity
        for rank, end in enumerate(socket.socketpair()):
            numbers = dict(PMI_RANK=rank, PMI_SIZE=2, MPI_LOCALNRANKS=2, PMI_FD=end.fileno())
            print(launch_identity({name: str(number) for name, number in numbers.items()}))
        """
    first, second = (set(children.run(code).stdout.splitlines()) for _ in range(2))
    assert (len(first), len(first | second)) == (1, 2)


def test_run_id_joins_commands_that_no_launcher_ties(spin, tmp_path):
    for run_id, count in ("a", 1), ("b", 10), ("a", 100):
        jobs.run(record([*spin, count], "-q", "--run-id", run_id), tmp_path)
    for _ in range(2):
        jobs.run(record([*spin, 20], "-q", "--run-id", "b"), tmp_path, **slurm(0))
    assert [len(load(tmp_path / name).kernels) for name in ("run", "run-2")] == [101, 50]
    commands = load(tmp_path / "run")._data.job.command.split("; ")
    assert [command.split()[-1] for command in commands] == ["1", "100"]


def test_ranks_that_are_missing_are_named_with_the_cure(spin, tmp_path):
    for rank in 0, 1, 3:
        jobs.run(record([*spin, 1], "-q"), tmp_path, **slurm(rank, size=6))
    (note,) = load(tmp_path / "run")._data.notes
    assert note.startswith("Of 6 ranks, only these were recorded: 0-1, 3.")
    assert "mpirun pynvmlx record" in note


@pytest.mark.simulated
def test_login_node_without_a_driver_can_start_a_launcher(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$CUDA_INJECTION64_PATH"')
    (tmp_path / "srun").chmod(0o755)
    job = jobs.run(record(["./srun"]), tmp_path, PYNVMLX_CUDA_LIBRARY="/no/such.so")
    assert "libpynvmlx" in job.stdout
    assert "This host has no CUDA driver" in job.stderr


@pytest.mark.parametrize(
    ("words", "environment", "is_told"),
    [
        ("srun -n 4 a", {}, False),
        ("srun --export=ALL,A=1 a", {"SLURM_EXPORT_ENV": "NONE"}, False),
        ("srun --export=NONE a", {}, True),
        ("srun --export PATH a", {}, True),
        ("srun a", {"SLURM_EXPORT_ENV": "NONE"}, True),
        ("mpiexec.hydra -n 4 a", {}, False),
        ("mpiexec.hydra -genvnone a", {}, True),
        ("ssh node a", {}, True),
    ],
)
def test_launcher_that_will_not_pass_the_variables_on_is_pointed_out(
    words, environment, is_told, capfd
):
    assert forwarding.forward("/no/such", words.split(), environment, {"A": "1"}) == words.split()
    assert ("pynvmlx record -- PROGRAM" in capfd.readouterr().err) == is_told


def test_inner_launcher_decides_and_a_batch_script_is_no_rank_among_others():
    outer = {name: str(value) for name, value in slurm(1).items()}
    inner = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8", "PMIX_NAMESPACE": "x"}
    script = {"SLURM_JOB_ID": "9", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
    assert (launchers.rank(outer | inner), launchers.size(outer | inner)) == (5, 8)
    # Open MPI starts other hosts' ranks through srun, and its own host's directly.
    assert launchers.launch_identity(outer | inner) == launchers.launch_identity(script | inner)
    assert (launchers.launch_identity(script), launchers.size(script)) == (None, -1)
