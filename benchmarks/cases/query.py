"""Compare how well `pynvmlx query` and nvidia-smi keep their sampling period."""

import collections
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np
from harness.timing import alternate, interval, show

import pynvmlx

_FIELDS = "index,timestamp,memory.free,memory.used,utilization.gpu,utilization.memory"
_PROGRAMS = {
    "pynvmlx query -lms 1": [sys.executable, "-m", "pynvmlx", "query"],
    "nvidia-smi -lms 1": ["nvidia-smi"],
}


def _share_kept(program: list[str], gpu: str, seconds: float) -> float:
    """Divide the number of rows by the milliseconds between the first and the last."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "result.csv"
        flags = ["-i", gpu, "-f", str(file), "-lms", "1", "--format=csv,nounits"]
        with subprocess.Popen(
            [*program, *flags, f"--query-gpu={_FIELDS}"], stderr=subprocess.PIPE, text=True
        ) as process:
            while not file.exists() and process.poll() is None:
                time.sleep(0.01)
            time.sleep(seconds)
            process.send_signal(signal.SIGINT)
            remarks = process.communicate()[1]
        if process.returncode:
            raise RuntimeError(f"{program} ended with status {process.returncode}: {remarks}")
        stamps = [line.split(", ")[1] for line in file.read_text().splitlines()[1:]]
    first, last = (datetime.strptime(stamps[i], "%Y/%m/%d %H:%M:%S.%f") for i in (0, -1))
    return (len(stamps) - 1) / (last - first).total_seconds() / 1000


def rows_kept() -> None:
    """Percent of the rows asked for by `-lms 1` that are in the file."""
    gpu = pynvmlx.devices()[0].uuid
    kept = collections.defaultdict(list)
    for _, name in alternate(list(_PROGRAMS), 5):
        kept[name].append(100 * _share_kept(_PROGRAMS[name], gpu, seconds=2.3))
    for name in _PROGRAMS:
        show(name, interval(kept[name], statistic=np.mean, form="{:.2f}"))
