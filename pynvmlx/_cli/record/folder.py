"""Choose the folder of a recording, which ranks do at once and without talking to each other.

Each tries the same names in the same order, and all that settles a race is that creating a file
exclusively succeeds for only one, which holds on shared file systems too.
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
_PATIENCE_S = 10.0


@dataclass(frozen=True)
class Run:
    #: The same in all the commands that share a recording. It is a digest, so it tells no secret.
    id: str
    #: The same in all the commands that a launcher started together.
    launch: str
    #: Which of those this is, and how many there are; -1 if that is not known.
    rank: int
    size: int
    #: By --run-id. Otherwise a rank that finds its own file in a folder is of another run.
    is_named: bool
    #: Whether a rank that comes after all the others have ended is of another run.
    must_overlap: bool


@dataclass(frozen=True)
class Seat:
    """One command's place in a recording."""

    folder: Path
    launch: str
    file: BinaryIO

    def path_of(self, rank: int) -> Path:
        return _seat_path(self.folder, self.launch, rank)


def _seat_path(folder: Path, launch: str, rank: int) -> Path:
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
    must_overlap = run_id is None and launchers.is_only_a_meeting_place(environment)
    return Run(run, launch[:12], rank, size, run_id is not None, must_overlap)


def expand(pattern: str, job_id: str) -> Path:
    if not pattern:
        raise StartError("-o is empty; give the name of a folder.")
    values = {"%j": job_id.replace("/", "_"), "%%": "%"}
    return Path(re.sub("%[j%]", lambda found: values[found[0]], pattern))


def _owner(claim: Path) -> str:
    """The file exists a moment before its content does."""
    deadline = time.monotonic() + _PATIENCE_S
    while not (text := claim.read_bytes()).endswith(b"\n") and time.monotonic() < deadline:
        time.sleep(0.02)
    return text.decode(errors="replace").strip()


def _claim(folder: Path, run: Run) -> bool:
    claim = folder / _CLAIM
    # Ranks write the claim before any recording, so it is looked for again once one was seen.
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


def has_ended(seat: Path) -> bool | None:
    """None if that rank has not begun."""
    try:
        with seat.open("rb") as file:
            return is_closed(file)
    except FileNotFoundError:
        return None


def _is_over(folder: Path, run: Run) -> bool:
    seats = list(folder.glob(f"{LAUNCHER_PREFIX}{run.launch}-*{SUFFIX}"))
    return bool(seats) and all(map(has_ended, seats))


def _sit(folder: Path, run: Run) -> Seat | None:
    if run.must_overlap and _is_over(folder, run):
        return None
    for attempt in itertools.count() if run.is_named else [0]:
        launch = f"{run.launch}.{attempt}" if attempt else run.launch
        with contextlib.suppress(FileExistsError):
            file = _seat_path(folder, launch, run.rank).open("xb", buffering=0)
            return Seat(folder, launch, file)
    return None


def unwritable(folder: Path | str, error: OSError) -> StartError:
    return StartError(
        f"The folder {folder} cannot be written: {error.strerror}. Choose another with -o."
    )


def take_seat(wanted: Path, run: Run) -> Seat:
    """The first of NAME, NAME-2, … that holds no other run, and this command's own file in it."""
    base = wanted if wanted.name not in ("", "..") else wanted.resolve() / "run"
    others = (base.with_name(f"{base.name}-{number}") for number in itertools.count(2))
    folder = wanted
    try:
        while True:
            if not os.path.lexists(folder) or folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                if _claim(folder, run) and (seat := _sit(folder, run)):
                    return seat
            folder = next(others)
    except OSError as error:
        raise unwritable(folder, error) from None
