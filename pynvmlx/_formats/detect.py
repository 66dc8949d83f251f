"""Tell what a file is from its first bytes, and which files of a folder are meant."""

import codecs
import re
from pathlib import Path
from typing import Literal

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.readers import unpacking
from pynvmlx._formats.readers.request import UnrelatedFileError, unrelated

Kind = Literal["pnx", "sqlite", "json", "text"]

_HEAD_BYTES = 2**12
_LOG_HEADER = rb"[ -~]*(memory|utilization|power|temperature|clocks)\.[ -~]*[\r\n]"
_PACKED = "Unpack it first; of packed files only gzip is read"
_EXPORTED = "Give the recording that it was exported from"

# Files that users take for ones that can be read: how each begins, what it is, and what to do.
_NEAR_MISSES = (
    (
        rb"NVIDIA Tegra Profiler Report",
        "a report of Nsight Systems, whose format is closed",
        "Run `nsys export --type sqlite {name}`, and give the .sqlite file",
    ),
    (
        rb"NVR\0",
        "a report of Nsight Compute, whose format is closed",
        "Open it with `ncu --import {name}`",
    ),
    (
        rb"\s*<(\?xml|session)",
        "XML, such as a project of NVIDIA's Visual Profiler, which holds no data",
        "Give the SQLite file that `nvprof -o` wrote",
    ),
    (
        rb"\n.{1,9}\x12./(host|device):",
        "an .xplane.pb of jax.profiler",
        "Give the .trace.json.gz beside it",
    ),
    (
        rb"PK\x03\x04.*(xl/|\[Content_Types]|opendocument)",
        "a spreadsheet's workbook",
        "Save the sheet as CSV",
    ),
    (rb"\xd0\xcf\x11\xe0", "a spreadsheet's workbook", "Save the sheet as CSV"),
    (rb"PK\x03\x04|BZh[1-9]1|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", "an archive", _PACKED),
    (rb"\x1f\x8b", "gzipped twice", "Unpack it once"),
    (rb"PAR1", "a Parquet file, which pynvmlx writes but does not read", _EXPORTED),
    (
        rb'[^\r\n{[]*\b(time|start)_ns"?[,;\t]',
        "a table of pynvmlx as CSV, which it writes but does not read",
        _EXPORTED,
    ),
    (
        rb"\xff\xfe|\xfe\xff",
        "text in UTF-16, as PowerShell's > writes it",
        "Save it as UTF-8",
    ),
    (
        rb"[^\0]{0,200}\| NVIDIA-SMI [0-9]|\s*=+NVSMI LOG|# ?(gpu|Date|Time) .*\n# ?(Idx|YYYY|HH:)",
        "nvidia-smi's output for people",
        "Log with `nvidia-smi --query-gpu=timestamp,index,... --format=csv -l 1`",
    ),
    (
        rb'(.*\n)?[ "]*(Start \(ns\)|Time \(%\)[ ",;\t]+Total Time)',
        "a table that `nsys stats` printed",
        "Give the .sqlite file that `nsys export --type sqlite` writes",
    ),
    (
        rb'(.*\n)?[ "]*((Type[ ",;\t]+)?Time\(%\)|Start[ ",;\t]+Duration[ ",;\t]+Grid)',
        "a summary or a table that nvprof printed",
        "Give the SQLite file that `nvprof -o` writes",
    ),
    (
        rb'(.*\n)?"?ID[",;\t]+Process ID[",;\t]+Process Name',
        "a table of Nsight Compute's metrics, which has no timeline",
        "For one, run the program under `pynvmlx record`",
    ),
    (
        rb"[- ]+\r?\n +Name +Self CPU",
        "a table that torch.profiler printed",
        "Give the trace that its `export_chrome_trace` writes",
    ),
    (
        rb"version https://git-lfs",
        "a pointer of Git LFS, and not the file itself",
        "Run `git lfs pull`",
    ),
)


def kind_of(path: Path) -> Kind:
    """Raises for a file that is none of them."""
    if path.exists() and not path.is_file():
        raise FormatError("it is not a regular file. Save the recording to one first")
    with path.open("rb") as file:
        if chunks.begins_as_recording(file) or (
            path.suffix == chunks.SUFFIX and chunks.has_a_chunk_early(file)
        ):
            return "pnx"
    with unpacking.stream(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    if head.startswith(chunks.FILE_HEADER[:8]):
        return "pnx"
    if head.startswith(b"SQLite format 3\0"):
        return "sqlite"
    if not head.strip() and len(head) < _HEAD_BYTES - len(codecs.BOM_UTF8):
        raise FormatError(
            "it is empty. Whatever wrote it had not finished, or failed; record or copy it again"
        )
    for pattern, what, cure in _NEAR_MISSES:
        if re.match(pattern, head, re.DOTALL):
            raise UnrelatedFileError(f"it is {what}. {cure.format(name=path.name)}")
    if b"\0" in head and path.suffix in (".nsys-rep", ".qdrep"):
        _, what, cure = _NEAR_MISSES[0]
        raise UnrelatedFileError(f"it is {what}. {cure.format(name=path.name)}")
    if re.match(rb"\s*(\{|\[\s*([{[\]]|$)|$)", head):
        return "json"
    if b"\0" in head and not re.match(_LOG_HEADER, head):
        raise unrelated("not a pynvmlx recording, nor a known file of another tool")
    return "text"


def _jax_session(folder: Path) -> Path:
    """jax.profiler writes each session into a folder of its own, far below the one it is given."""
    sessions = sorted(path for path in folder.glob("plugins/profile/*") if path.is_dir())
    if len(sessions) > 1:
        raise FormatError(
            f"{folder} holds {len(sessions)} sessions of jax.profiler. Give one of them, such as "
            f"the last: {sessions[-1]}"
        )
    return sessions[0] if sessions else folder


def _is_a_double(name: str, names: set[str]) -> bool:
    """Whether another file has the same data in a form that is read."""
    if name == "perfetto_trace.json.gz":
        return any(other.endswith(".trace.json.gz") for other in names)
    forms = {".gz": "", ".nsys-rep": ".sqlite", ".qdrep": ".sqlite", ".xplane.pb": ".trace.json.gz"}
    stems = {name.removesuffix(old) + new for old, new in forms.items() if name.endswith(old)}
    return any(other in names and other != name for s in stems for other in (s, s + ".gz"))


def files_in(folder: Path) -> list[Path] | None:
    """None for the folder of a recording. Other files there are its exports, or the job's own."""
    # A hidden file is a copying program's, such as the ._ files of macOS.
    files = sorted(p for p in _jax_session(folder).iterdir() if p.name[0] != "." and p.is_file())
    if not files or any(path.suffix == chunks.SUFFIX for path in files):
        return None
    names = {path.name for path in files}
    return [path for path in files if not _is_a_double(path.name, names)]


def rank_in_name(path: Path) -> int:
    """What a name such as rank3.nvvp says, or -1."""
    match = re.search(r"(?<![a-z])rank[-_. =]?([0-9]{1,7})(?![0-9])", path.name.lower())
    return int(match[1]) if match else -1


def ranks_by_name(paths: list[Path]) -> list[int]:
    """What they say, or else the numbers of names that differ only by counting from 0."""
    if max(said := list(map(rank_in_name, paths))) >= 0:
        return said
    numbers = [re.findall(r"[0-9]{1,18}", path.name) for path in paths]
    if len(paths) > 1 and len({re.sub(r"[0-9]+", "0", path.name) for path in paths}) == 1:
        varying = [list(map(int, c)) for c in zip(*numbers, strict=False) if len(set(c)) > 1]
        if len(varying) == 1 and sorted(varying[0]) == list(range(len(paths))):
            return varying[0]
    return [-1] * len(paths)
