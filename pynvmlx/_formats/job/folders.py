"""Choose the files to read in a folder, and infer ranks from their names."""

import re
from pathlib import Path

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.readers import READERS

_MADE_FROM = {".gz": ""} | {old: new for each in READERS for old, new in each.made_from.items()}


def _jax_session(folder: Path) -> Path:
    """Return the session folder that jax.profiler created below `folder`, or else `folder`."""
    sessions = sorted(path for path in folder.glob("plugins/profile/*") if path.is_dir())
    if len(sessions) > 1:
        raise FormatError(
            f"{folder} holds {len(sessions)} sessions of jax.profiler. Give one of them, such as "
            f"the last: {sessions[-1]}"
        )
    return sessions[0] if sessions else folder


def _is_duplicate(name: str, names: set[str]) -> bool:
    """Return True if another file in the folder has the same data in a readable form."""
    if name == "perfetto_trace.json.gz":
        return any(other.endswith(".trace.json.gz") for other in names)
    stems = {name.removesuffix(old) + new for old, new in _MADE_FROM.items() if name.endswith(old)}
    return any(other in names and other != name for s in stems for other in (s, s + ".gz"))


def files_in(folder: Path) -> list[Path] | None:
    """List the files to read. Return None if the folder holds a .pnx recording."""
    # Hidden files are left by copying programs, such as the ._ files of macOS.
    files = sorted(p for p in _jax_session(folder).iterdir() if p.name[0] != "." and p.is_file())
    if not files or any(path.suffix == chunks.SUFFIX for path in files):
        return None
    names = {path.name for path in files}
    return [path for path in files if not _is_duplicate(path.name, names)]


def rank_in_name(path: Path) -> int:
    """Return the rank in a name such as rank3.nvvp, or -1."""
    match = re.search(r"(?<![a-z])rank[-_. =]?([0-9]{1,7})(?![0-9])", path.name.lower())
    return int(match[1]) if match else -1


def _ranks_in_group(paths: list[Path]) -> list[int]:
    """Use "rankN" in the names, or else the one number in them that counts up from 0."""
    if max(named := list(map(rank_in_name, paths))) >= 0:
        return named
    numbers = [re.findall(r"[0-9]{1,18}", path.name) for path in paths]
    if len(paths) > 1 and len({re.sub(r"[0-9]+", "0", path.name) for path in paths}) == 1:
        varying = [list(map(int, c)) for c in zip(*numbers, strict=False) if len(set(c)) > 1]
        if len(varying) == 1 and sorted(varying[0]) == list(range(len(paths))):
            return varying[0]
    return [-1] * len(paths)


def ranks_by_name(paths: list[Path]) -> dict[Path, int]:
    """Group files by suffix, so that a log beside the profiles does not change their ranks."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(path.suffix.lstrip(".0123456789"), []).append(path)
    ranks: dict[Path, int] = {}
    for group in groups.values():
        ranks |= dict(zip(group, _ranks_in_group(group), strict=True))
    return ranks
