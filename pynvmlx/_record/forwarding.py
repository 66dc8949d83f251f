"""Get the recorder's variables to the ranks that a launcher starts on other hosts."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pynvmlx._record.problems import remark

_OPEN_MPI_LIST = "OMPI_MCA_mca_base_env_list"
_AFTER = "Put `pynvmlx record` after the launcher instead: {} … pynvmlx record -- PROGRAM"

# These pass the whole environment on, unless they are told not to.
_INHERITING = ("srun", "mpirun", "mpiexec", "orterun", "prterun", "aprun", "jsrun", "flux")
_HYDRA_LIMITS = ("-genvnone", "-envnone", "-genvlist", "-envlist")
# The job runs where the recorder cannot follow it.
_ELSEWHERE = ("ssh", "sbatch", "qsub", "bsub", "docker", "podman", "sudo", "deepspeed", "pdsh")


def _name(program: str) -> str:
    return os.path.basename(program).partition(".")[0]


def may_run_elsewhere(words: Sequence[str]) -> bool:
    return _name(words[0]) in _INHERITING + _ELSEWHERE


def _is_open_mpi(program: str) -> bool:
    real = Path(os.path.realpath(program))
    is_launcher = real.name in ("mpirun", "mpiexec") and real.with_name("ompi_info").exists()
    return is_launcher or real.name in ("orterun", "prterun")


def _list_in_files(program: str, words: list[str], environment: Mapping[str, str]) -> str:
    """Asking ompi_info would add a third of a second to every job."""
    prefix = Path(os.path.realpath(program)).parent.parent
    site = "/etc/openmpi" if prefix == Path("/usr") else prefix / "etc"
    usual = f"{environment.get('HOME', '')}/.openmpi/mca-params.conf,{site}/openmpi-mca-params.conf"
    paths = environment.get("OMPI_MCA_mca_base_param_files", usual)
    if "mca_base_param_files" in words[:-1]:
        paths = words[words.index("mca_base_param_files") + 1]
    for path in paths.split(","):
        with contextlib.suppress(OSError):
            text = os.fsdecode(Path(path).read_bytes())
            if found := re.findall(r"^\s*mca_base_env_list[ \t]*=(.*)", text, re.MULTILINE):
                return str(found[-1]).strip().strip("\"'")
    return ""


def _for_open_mpi(
    program: str, words: list[str], environment: dict[str, str], names: Collection[str]
) -> list[str]:
    """It refuses -x beside a list of variables, so a list that is there is added to instead."""
    separator = environment.get(_OPEN_MPI_LIST + "_delimiter", ";")
    if "mca_base_env_list" in words[:-1]:
        at = words.index("mca_base_env_list") + 1
        return [*words[:at], separator.join([words[at], *names]), *words[at + 1 :]]
    if listed := environment.get(_OPEN_MPI_LIST) or _list_in_files(program, words, environment):
        environment[_OPEN_MPI_LIST] = separator.join([listed, *names])
        return words
    flags = [word for name in names for word in ("-x", name)]
    # A colon begins another program, which has flags of its own.
    pieces = ([word, *flags] if at == 0 or word == ":" else [word] for at, word in enumerate(words))
    return [word for piece in pieces for word in piece]


def _srun_exports(words: Sequence[str], environment: Mapping[str, str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.partition("=")[0] == "--export":
            return word.partition("=")[2] or following
    return environment.get("SRUN_EXPORT_ENV") or environment.get("SLURM_EXPORT_ENV") or "ALL"


def forward(
    program: str, words: list[str], environment: dict[str, str], names: Collection[str]
) -> list[str]:
    """The command to run, after which every rank has those variables; or else a remark."""
    name = _name(words[0])
    if _is_open_mpi(program):
        return _for_open_mpi(program, words, environment, names)
    if name == "srun" and "ALL" not in _srun_exports(words, environment).upper().split(","):
        remark(f"srun is told not to pass the environment on. {_AFTER.format(name)}")
    elif name in _INHERITING and any(flag in words for flag in _HYDRA_LIMITS):
        remark(f"{name} is told not to pass the environment on. {_AFTER.format(name)}")
    elif name in _ELSEWHERE:
        remark(f"The recorder may not reach what {name} starts. {_AFTER.format(name)}")
    return words
