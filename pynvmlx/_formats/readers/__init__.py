"""A module or folder for each format of other tools, and the list of them.

`core` is not a file format. It turns the rows of a live trace into the same tables.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Reader(NamedTuple):
    #: Its name in this package. It has `read(request) -> Tables`, and is imported when first used.
    module: str
    #: A regular expression for the start of the file, after decompression.
    signature: bytes
    #: What error messages call such a file.
    description: str
    #: A folder may also hold the unreadable file that this one was made from, which is then
    #: skipped. This maps the suffix of that file to the suffix of this one.
    made_from: Mapping[str, str] = {}
    #: True if it has only samples. They are trimmed to the time of the job's other files.
    is_log: bool = False


#: The first match is used. The last entry accepts any text, so add new formats above it.
READERS = (
    Reader(
        "sqlite",
        rb"SQLite format 3\0",
        "an SQLite file of nvprof or Nsight Systems",
        made_from={".nsys-rep": ".sqlite", ".qdrep": ".sqlite"},
    ),
    Reader(
        "chrome",
        rb"\s*(\{|\[\s*([{[\]]|$)|$)",
        "a trace of torch.profiler or jax.profiler",
        made_from={".xplane.pb": ".trace.json.gz"},
    ),
    Reader(
        "smi",
        # A crash can leave NUL bytes in a log, which is then recognized by its header.
        rb"[^\0]*$|[ -~]*((memory|utilization|power|temperature|clocks)\.|used_(gpu_)?memory)"
        rb"[ -~]*[\r\n]",
        "a CSV log of nvidia-smi",
        is_log=True,
    ),
)
