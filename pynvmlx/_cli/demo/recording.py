"""The demo as it ran on an H100. `python -m pynvmlx._cli.demo.recording FILE` records it afresh.

The file is no format for users' recordings: it only has to suit the code that ships with it.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from pynvmlx._api.trace import Trace
from pynvmlx._model import tables

_TABLES = (*tables.WORK, "api", "ranges", "allocations", "samples")


def save(trace: Trace, path: str | Path) -> None:
    """It keeps nothing that identifies the machine."""
    data = trace._data
    about = {
        "start_ns": data.start_ns,
        "end_ns": data.end_ns,
        "names": list(data.names),
        "losses": data.losses,
        "gpus": list(trace.devices["name"]),
    }
    arrays: dict[str, Any] = {name: data.rows[name] for name in _TABLES}
    np.savez_compressed(path, about=json.dumps(about), **arrays)


def load() -> Trace:
    with np.load(Path(__file__).with_name("h100.npz")) as stored:
        about = json.loads(str(stored["about"]))
        data = tables.Tables(about["start_ns"], about["end_ns"])
        data.rows.update({name: stored[name] for name in _TABLES})
    data.names = tables.name_array(about["names"])
    data.losses.update(about["losses"])
    gpus = [tables.DeviceRow(name=name) for name in about["gpus"]]
    data.rows["devices"] = tables.device_table(gpus)
    process = ("", -1, -1, "pynvmlx demo", None, True, -1, -1, data.start_ns, data.end_ns)
    data.rows["processes"] = np.array([process], tables.DTYPES["processes"])
    return Trace(data)


if __name__ == "__main__":
    from pynvmlx._cli.demo import workload

    save(workload.record(workload.open_gpu()), sys.argv[1])
