"""Read the launcher (torchrun, MPI, Slurm), rank and batch job from environment variables."""

from collections.abc import Mapping
from typing import NamedTuple

Environment = Mapping[str, str]


class _Launcher(NamedTuple):
    rank: str
    size: str
    #: Variables that are the same in all the ranks of one launch.
    identity: tuple[str, ...]
    #: A batch script has a rank too, but no size.
    needs_size: bool = False


_PMIX = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
_TORCHRUN = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT")

# A launcher that runs inside another comes first.
_LAUNCHERS = (
    _Launcher("RANK", "WORLD_SIZE", _TORCHRUN),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _PMIX),
    _Launcher("PMIX_RANK", "SLURM_STEP_NUM_TASKS", _PMIX),
    _Launcher("PMI_RANK", "PMI_SIZE", ("PMI_JOBID", "PMI_KVSNAME")),
    _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_STEP_ID",), needs_size=True),
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID")

#: These are passed to the core, which chooses among them as `_innermost` does.
RANK_VARIABLES = tuple(f"{each.rank}/{each.size}/{each.needs_size:d}" for each in _LAUNCHERS)
#: The only environment variables that a recording stores.
KEPT = (
    *dict.fromkeys(name for launcher in _LAUNCHERS for name in (launcher.rank, launcher.size)),
    *_JOB_IDS,
    "SLURM_STEP_ID",
    "CUDA_VISIBLE_DEVICES",
)


def _number(environment: Environment, name: str) -> int:
    value = environment.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 10 else -1


def _innermost(environment: Environment) -> _Launcher | None:
    """Return the innermost launcher, preferring any that started more than one rank."""
    present = [
        each
        for each in _LAUNCHERS
        if _number(environment, each.rank) >= 0
        and (_number(environment, each.size) >= 0 or not each.needs_size)
    ]
    return min(present, key=lambda each: _number(environment, each.size) == 1, default=None)


def rank(environment: Environment) -> int:
    launcher = _innermost(environment)
    return _number(environment, launcher.rank) if launcher else -1


def size(environment: Environment) -> int:
    """Return the number of ranks that were launched, or -1."""
    launcher = _innermost(environment)
    return _number(environment, launcher.size) if launcher else -1


def job_id(environment: Environment) -> str | None:
    return next(filter(None, map(environment.get, _JOB_IDS)), None)


def _local_starter(environment: Environment, launcher: _Launcher) -> str:
    """torchrun and MPICH give a launch no id. On a single host, identify it by its parent."""
    local_size = {"RANK": "LOCAL_WORLD_SIZE", "PMI_RANK": "MPI_LOCALNRANKS"}.get(launcher.rank, "")
    if not 0 < _number(environment, local_size) == size(environment):
        return ""
    if launcher.rank == "RANK":  # FOLDER/attempt_N/RANK/error.json, in a folder made for the launch
        return environment.get("TORCHELASTIC_ERROR_FILE", "").rsplit("/", 2)[0]
    import socket

    try:
        with socket.fromfd(_number(environment, "PMI_FD"), socket.AF_UNIX, 0) as connection:
            return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4).hex()  # Its pid.
    except OSError:
        return ""


def has_only_master_addr(environment: Environment) -> bool:
    """Return True if only MASTER_ADDR identifies the launch, so that a rerun looks the same."""
    launcher = _innermost(environment)
    if launcher is None or launcher.rank != "RANK":
        return False
    return "MASTER_ADDR" in environment and not _local_starter(environment, launcher)


def launch_identity(environment: Environment) -> list[str] | None:
    """Return the values that all ranks of this launch share, or None if there is only one rank."""
    launcher = _innermost(environment)
    if launcher is None:
        return None
    is_known = any(name in environment for name in (launcher.size, *launcher.identity))
    if not is_known or size(environment) == 1:
        return None
    names = (*_JOB_IDS, "SLURM_RESTART_COUNT", launcher.size, *launcher.identity)
    values = (environment.get(name, "") for name in names)
    return [launcher.rank, _local_starter(environment, launcher), *values]
