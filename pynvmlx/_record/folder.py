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

from pynvmlx import _launchers
from pynvmlx._formats.pnx.chunks import SUFFIX
from pynvmlx._record.problems import StartError

LAUNCHER_PREFIX = "launcher-"

_CLAIM = "run-id"
_PATIENCE_S = 10.0


@dataclass(frozen=True)
class Run:
    #: The same in all the commands that share a recording. It is a digest, so it tells no secret.
    id: str
    #: What this command alone is called in the recording. If that is taken, the run is another.
    seat: str
    #: Of several commands that a launcher started, which one this is and how many there are.
    rank: int = -1
    size: int = -1


def identify(environment: Mapping[str, str], run_id: str | None) -> Run:
    nonce = os.urandom(8).hex()
    launch = _launchers.launch_identity(environment)
    parts = ["named", run_id] if run_id is not None else launch or ["alone", nonce]
    digest = hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:24]
    if launch is None:
        return Run(digest, nonce)
    rank = _launchers.rank(environment)
    seat = nonce if run_id is not None else f"rank-{rank}"
    return Run(digest, seat, rank, _launchers.size(environment))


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


def take_seat(wanted: Path, run: Run) -> tuple[Path, BinaryIO]:
    """The first of NAME, NAME-2, … that holds no other run, and this command's own file in it."""
    base = wanted if wanted.name not in ("", "..") else wanted.resolve() / "run"
    others = (base.with_name(f"{base.name}-{number}") for number in itertools.count(2))
    folder = wanted
    try:
        while True:
            if not os.path.lexists(folder) or folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                seat = folder / f"{LAUNCHER_PREFIX}{run.seat}{SUFFIX}"
                if _claim(folder, run):
                    with contextlib.suppress(FileExistsError):
                        return folder, seat.open("xb", buffering=0)
            folder = next(others)
    except OSError as error:
        raise StartError(
            f"The folder {folder} cannot be written: {error.strerror}. Choose another with -o."
        ) from None
