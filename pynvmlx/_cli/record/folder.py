"""Choose the recording's folder. All ranks do this at once, without communicating.

Each rank tries the same names in the same order. Races are settled by exclusive file creation,
which also works on shared file systems.
"""

import contextlib
import hashlib
import itertools
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pynvmlx._base import launchers
from pynvmlx._cli.record.problems import StartError
from pynvmlx._formats.pnx.chunks import LAUNCHER_PREFIX, SUFFIX, is_closed

_CLAIM = "run-id"
_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class Run:
    #: Shared by all `record` commands of one recording. It is a hash, so it leaks no secret.
    id: str
    #: Shared by all `record` commands that a launcher started together.
    launch: str
    #: This command's rank in the launch, and the number of ranks; -1 if unknown.
    rank: int
    size: int
    #: True with --run-id. Without it, a rank that finds its own file belongs to a new run.
    is_named: bool
    #: If True, a rank that starts after all the others have ended belongs to a new run.
    must_overlap: bool


@dataclass(frozen=True)
class LauncherFile:
    """The file that one `record` command writes in the recording's folder."""

    folder: Path
    launch: str
    file: BinaryIO

    def path_of(self, rank: int) -> Path:
        return _launcher_path(self.folder, self.launch, rank)


def _launcher_path(folder: Path, launch: str, rank: int) -> Path:
    return folder / f"{LAUNCHER_PREFIX}{launch}-{max(rank, 0)}{SUFFIX}"


def _digest(parts: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:24]


def identify(environment: Mapping[str, str], run_id: str | None) -> Run:
    if run_id == "":
        raise StartError("--run-id is empty; give a text that no other run has, or leave it out.")
    shared = launchers.launch_identity(environment)
    launch = _digest(shared or [os.urandom(16).hex()])
    rank, size = (launchers.rank(environment), launchers.size(environment)) if shared else (-1, 1)
    run = launch if run_id is None else _digest(["named", run_id])
    must_overlap = run_id is None and launchers.has_only_master_addr(environment)
    return Run(run, launch[:12], rank, size, run_id is not None, must_overlap)


def expand(pattern: str, job_id: str) -> Path:
    if not pattern:
        raise StartError("-o is empty; give the name of a folder.")
    values = {"%j": job_id.replace("/", "_"), "%%": "%"}
    return Path(re.sub("%[j%]", lambda found: values[found[0]], pattern))


def _owner(claim: Path) -> str:
    """Read the run id in the claim file, waiting for it if the file was only just created."""
    deadline = time.monotonic() + _TIMEOUT_S
    while not (text := claim.read_bytes()).endswith(b"\n") and time.monotonic() < deadline:
        time.sleep(0.02)
    return text.decode(errors="replace").strip()


def _claim(folder: Path, run: Run) -> bool:
    claim = folder / _CLAIM
    # Ranks write the claim before any .pnx, so check for it again after seeing a .pnx.
    if not claim.exists() and any(folder.glob("*" + SUFFIX)) and _CLAIM not in os.listdir(folder):
        return False
    try:
        file = claim.open("x")
    except FileExistsError:
        return _owner(claim) == run.id
    try:
        with file:
            file.write(run.id + "\n")
    except OSError:
        claim.unlink()
        raise
    return True


def has_ended(path: Path) -> bool | None:
    """Return whether the rank has closed its file, or None if it has not started."""
    try:
        with path.open("rb") as file:
            return is_closed(file)
    except FileNotFoundError:
        return None


def _is_over(folder: Path, run: Run) -> bool:
    paths = list(folder.glob(f"{LAUNCHER_PREFIX}{run.launch}-*{SUFFIX}"))
    return bool(paths) and all(map(has_ended, paths))


def _create_file(folder: Path, run: Run) -> LauncherFile | None:
    if run.must_overlap and _is_over(folder, run):
        return None
    for attempt in itertools.count() if run.is_named else [0]:
        launch = f"{run.launch}.{attempt}" if attempt else run.launch
        with contextlib.suppress(FileExistsError):
            file = _launcher_path(folder, launch, run.rank).open("xb", buffering=0)
            return LauncherFile(folder, launch, file)
    return None


def unwritable(folder: Path | str, error: OSError) -> StartError:
    return StartError(
        f"The folder {folder} cannot be written: {error.strerror}. Choose another with -o."
    )


def create_launcher_file(wanted: Path, run: Run) -> LauncherFile:
    """Create this command's file in the first of NAME, NAME-2, ... that holds no other run."""
    base = wanted if wanted.name not in ("", "..") else wanted.resolve() / "run"
    others = (base.with_name(f"{base.name}-{number}") for number in itertools.count(2))
    folder = wanted
    try:
        while True:
            if not os.path.lexists(folder) or folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                if _claim(folder, run) and (launcher := _create_file(folder, run)):
                    return launcher
            folder = next(others)
    except OSError as error:
        raise unwritable(folder, error) from None
