"""Detect a file's format from its first bytes."""

import re
from pathlib import Path

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.readers import READERS, Reader
from pynvmlx._formats.readers.shared import unpacking
from pynvmlx._formats.readers.shared.request import UnrelatedFileError, unrelated

_HEAD_LENGTH = 2**12
_NSYS_REPORT = (
    "a report of Nsight Systems, whose format is closed. Run `nsys export --type sqlite "
    "{name}`, and give the .sqlite file"
)
# The signatures of files that users may expect to load, with what each is and what to do.
_UNSUPPORTED = {
    rb"NVIDIA Tegra Profiler Report": _NSYS_REPORT,
    rb"NVR\0": (
        "a report of Nsight Compute, whose format is closed. Open it with `ncu --import {name}`"
    ),
    rb"\s*<(\?xml|session)": (
        "XML, such as a project of NVIDIA's Visual Profiler, which holds no data. Give the SQLite "
        "file that `nvprof -o` wrote"
    ),
    rb"\n.{1,9}\x12./(host|device):": (
        "an .xplane.pb of jax.profiler. Give the .trace.json.gz beside it"
    ),
    rb"PK\x03\x04.*(xl/|\[Content_Types]|opendocument)|\xd0\xcf\x11\xe0": (
        "a spreadsheet workbook. Save the sheet as CSV"
    ),
    rb"PK\x03\x04|BZh[1-9]1|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": (
        "an archive. Unpack it first; gzip is the only compression that pynvmlx reads"
    ),
    rb"\x1f\x8b": "gzipped twice. Unpack it once",
    rb"PAR1": (
        "a Parquet file, which pynvmlx writes but does not read. Give the recording that it was "
        "exported from"
    ),
    rb'[^\r\n{[]*\b(time|start)_ns"?[,;\t]': (
        "a table of pynvmlx as CSV, which it writes but does not read. Give the recording that it "
        "was exported from"
    ),
    rb"\xff\xfe|\xfe\xff": "text in UTF-16, as PowerShell's > writes it. Save it as UTF-8",
    rb"[^\0]{0,200}\| NVIDIA-SMI [0-9]|\s*=+NVSMI LOG|# ?(gpu|Date|Time) .*\n# ?(Idx|YYYY|HH:)": (
        "nvidia-smi's human-readable output. Log with `nvidia-smi --query-gpu=timestamp,index,... "
        "--format=csv -l 1`"
    ),
    rb'(.*\n)?[ "]*(Start \(ns\)|Time \(%\)[ ",;\t]+Total Time)': (
        "a table that `nsys stats` printed. Give the .sqlite file that `nsys export --type sqlite` "
        "writes"
    ),
    rb'(.*\n)?[ "]*((Type[ ",;\t]+)?Time\(%\)|Start[ ",;\t]+Duration[ ",;\t]+Grid)': (
        "a summary or a table that nvprof printed. Give the SQLite file that `nvprof -o` writes"
    ),
    rb'(.*\n)?"?ID[",;\t]+Process ID[",;\t]+Process Name': (
        "a table of Nsight Compute's metrics, which has no timeline. To get a timeline, run the "
        "program under `pynvmlx record`"
    ),
    rb"[- ]+\r?\n +Name +Self CPU": (
        "a table that torch.profiler printed. Give the trace that its `export_chrome_trace` writes"
    ),
    rb'\s*(```|~~~|//|/\*|#)[^\0]*?(\n|\*/)\s*(\[\s*)?\{\s*"': (
        "JSON after a comment or a Markdown fence. Remove all that is before and after the JSON"
    ),
    rb"version https://git-lfs": "a Git LFS pointer, and not the file itself. Run `git lfs pull`",
}


def reader_for(path: Path) -> Reader | None:
    """Return None for a .pnx recording. Raise FormatError for a file that no reader accepts."""
    if path.exists() and not path.is_file():
        raise FormatError("it is not a regular file. Save the recording to a file first")
    with path.open("rb") as file:
        if chunks.is_recording(path, file):
            return None
    head = unpacking.head(path, _HEAD_LENGTH)
    if head.startswith(chunks.FILE_HEADER[:8]):
        return None
    if not head.strip() and len(head) < _HEAD_LENGTH:
        raise FormatError(
            "it is empty. Whatever wrote it had not finished, or failed; record or copy it again"
        )
    reader = next((each for each in READERS if re.match(each.signature, head, re.DOTALL)), None)
    if reader and reader is not READERS[-1]:
        return reader
    is_nsys_report = b"\0" in head and path.suffix in (".nsys-rep", ".qdrep")
    matches = (text for start, text in _UNSUPPORTED.items() if re.match(start, head, re.DOTALL))
    if message := next(matches, _NSYS_REPORT if is_nsys_report else None):
        raise UnrelatedFileError(f"it is {message.format(name=path.name)}")
    if reader is None:
        raise unrelated("not a pynvmlx recording, nor a known file of another tool")
    return reader
