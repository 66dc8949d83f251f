"""Get the recorder's variables to the ranks that a launcher starts on other hosts."""

import os
from collections.abc import Mapping, Sequence

from pynvmlx._cli.record import deepspeed, open_mpi
from pynvmlx._cli.record.problems import remark

_AFTER = "Put `pynvmlx record` after the launcher instead: {} … pynvmlx record -- PROGRAM"

# These pass the whole environment on, unless they are told not to.
_INHERITING = ("srun", "mpirun", "mpiexec", "aprun", "jsrun", "flux")
_HYDRA_LIMITS = ("-genvnone", "-envnone", "-genvlist", "-envlist")
# The job runs where the recorder cannot follow it.
_ELSEWHERE = ("ssh", "sbatch", "qsub", "bsub", "docker", "podman", "sudo", "pdsh")


def _name(program: str) -> str:
    return os.path.basename(program).partition(".")[0]


def may_run_elsewhere(program: str, words: Sequence[str]) -> bool:
    is_named = _name(words[0]) in _INHERITING + _ELSEWHERE
    return is_named or open_mpi.is_launcher(program) or deepspeed.is_launcher(words)


def _srun_exports(words: Sequence[str], environment: Mapping[str, str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.partition("=")[0] == "--export":
            return word.partition("=")[2] or following
    return environment.get("SRUN_EXPORT_ENV") or environment.get("SLURM_EXPORT_ENV") or "ALL"


def forward(
    program: str, words: list[str], environment: dict[str, str], added: Mapping[str, str]
) -> list[str]:
    """Return the command, changed to forward `added` to every rank. Warn if that is impossible."""
    name = _name(words[0])
    if open_mpi.is_launcher(program):
        return open_mpi.forward(program, words, environment, added)
    if deepspeed.is_launcher(words):
        deepspeed.forward(words, environment, added)
    elif name == "srun" and "ALL" not in _srun_exports(words, environment).upper().split(","):
        remark(f"srun is told not to pass the environment on. {_AFTER.format(name)}")
    elif name in _INHERITING and any(flag in words for flag in _HYDRA_LIMITS):
        remark(f"{name} is told not to pass the environment on. {_AFTER.format(name)}")
    elif name in _ELSEWHERE:
        remark(f"The recorder may not reach what {name} starts. {_AFTER.format(name)}")
    return words
