"""Detect Open MPI's launcher, and have it pass variables on."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

_LIST_VARIABLE = "OMPI_MCA_mca_base_env_list"
# Among Open MPI's programs, only the launcher contains one of these (versions 4 and 5).
_MARKS = b"orte_submit_job\0", b"OMPI_PRTERUN\0"
# A larger program may have the marks from linking Open MPI's libraries statically.
_LARGEST_LAUNCHER_BYTES = 2**20


def is_launcher(program: str) -> bool:
    """Detect Open MPI's launcher. Its name is not enough, since MPICH's is also called mpirun."""
    real = Path(os.path.realpath(program))
    if {real.name, os.path.basename(program)} & {"orterun", "prterun"}:
        return True
    if real.name in ("mpirun", "mpiexec") and real.with_name("ompi_info").exists():
        return True  # It may be a script around the real one.
    try:
        content = real.read_bytes() if real.stat().st_size <= _LARGEST_LAUNCHER_BYTES else b""
    except OSError:
        return False
    return any(mark in content for mark in _MARKS)


def _list_in_files(program: str, words: list[str], environment: Mapping[str, str]) -> str:
    """Read mca_base_env_list from the config files. Running ompi_info would take 0.3 s."""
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


def forward(
    program: str, words: list[str], environment: dict[str, str], names: Collection[str]
) -> list[str]:
    """Add -x flags, or extend mca_base_env_list if it is set: Open MPI refuses to mix the two."""
    separator = environment.get(_LIST_VARIABLE + "_delimiter", ";")
    if "mca_base_env_list" in words[:-1]:
        at = words.index("mca_base_env_list") + 1
        return [*words[:at], separator.join([words[at], *names]), *words[at + 1 :]]
    if listed := environment.get(_LIST_VARIABLE) or _list_in_files(program, words, environment):
        environment[_LIST_VARIABLE] = separator.join([listed, *names])
        return words
    flags = [word for name in names for word in ("-x", name)]
    # A colon begins another program, which has flags of its own.
    groups = ([word, *flags] if at == 0 or word == ":" else [word] for at, word in enumerate(words))
    return [word for group in groups for word in group]
