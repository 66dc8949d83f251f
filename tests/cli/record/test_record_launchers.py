"""The recorder's variables reach other hosts through Open MPI's and DeepSpeed's launchers."""

import os
import shutil
import sys

import pytest
from support import jobs
from support.jobs import load, record

from pynvmlx._cli.record import forwarding


def forwarded(program):
    return forwarding.forward(str(program), [str(program), "solver"], {}, {"A": "1"})[1:]


@pytest.mark.parametrize("name", ["mpirun.openmpi", "mpiexec.openmpi", "mpirun-5", "launch"])
def test_open_mpi_is_recognised_under_any_name(name, mpirun, tmp_path):
    """Debian 13 has mpirun.openmpi as a file, with mpirun as a link to it."""
    shutil.copy(shutil.which(mpirun[0]), tmp_path / name)
    (tmp_path / "mpirun").symlink_to(name)
    assert forwarded(tmp_path / name) == forwarded(tmp_path / "mpirun") == ["-x", "A", "solver"]


def test_other_launchers_beside_open_mpi_get_no_flags(tmp_path):
    for name in "ompi_info", "mpiexec.hydra":
        shutil.copy(shutil.which("true"), tmp_path / name)
    (tmp_path / "mpirun").symlink_to("mpiexec.hydra")
    (tmp_path / "job.sh").write_text("OMPI_PRTERUN=prterun mpirun solver")
    assert forwarded(tmp_path / "mpirun") == forwarded(tmp_path / "job.sh") == ["solver"]


# DeepSpeed's way to another host: only what is in its files of variables gets there.
_DEEPSPEED = f"""#!{sys.executable}
import os, shlex, subprocess, sys
name = os.environ.get("DS_ENV_FILE", ".deepspeed_env")
paths = filter(os.path.isfile, [os.path.join(os.environ["HOME"], name), name])
script = "".join(f"export {{line.strip()}}; " for path in paths for line in open(path))
sys.exit(subprocess.run(["env", "-i", "sh", "-c", script + shlex.join(sys.argv[1:])]).returncode)
"""


@pytest.fixture
def deepspeed(tmp_path):
    (tmp_path / "deepspeed").write_text(_DEEPSPEED)
    (tmp_path / "deepspeed").chmod(0o755)
    return tmp_path / "deepspeed"


@pytest.mark.simulated
@pytest.mark.parametrize("own_file", [None, "mine.env"])
def test_deepspeed_passes_the_variables_on_beside_the_users(own_file, deepspeed, spin, tmp_path):
    name = own_file or ".deepspeed_env"
    needed = [f"{key}={value}" for key, value in os.environ.items() if key.startswith("PYNVMLX_")]
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / name).write_text("\n".join([*needed, "A=1", "B=1"]))
    (tmp_path / name).write_text("B=hunter2\n")
    words = record([deepspeed, "sh", "-c", 'echo $A $B; "$@"', "-", *spin, 5], "-q")
    job = jobs.run(words, tmp_path, HOME=tmp_path / "home", DS_ENV_FILE=own_file)
    assert (job.stdout, job.stderr) == ("1 hunter2\n", "")
    assert len(load(tmp_path / "run").kernels) == 5
    assert b"hunter2" not in jobs.bodies(tmp_path / "run")


def test_path_that_deepspeed_would_hand_to_a_shell_is_not_passed_on(deepspeed, tmp_path):
    job = jobs.run(record([deepspeed, "true"], "-q", "-o", "a;touch b"), tmp_path, HOME=tmp_path)
    assert f"DeepSpeed cannot pass the path '{tmp_path}/a;touch b' on" in job.stderr
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("flags", [["--launcher", "slurm"], ["--launcher=MPICH"]])
def test_deepspeed_backends_that_inherit_the_environment_are_left_alone(flags):
    environment = {}
    forwarding.forward("/no/such", ["deepspeed", *flags, "a.py"], environment, {"A": "1,2"})
    assert environment == {}
