"""Record the demo. `python -m pynvmlx._cli.demo.recording FILE` makes the stored recording anew."""

import dataclasses
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pynvmlx
from pynvmlx._base.errors import Error

_FOLDER = Path(__file__).parent


def load() -> pynvmlx.Trace:
    return pynvmlx.load(_FOLDER / "stored.pnx")


def choose_program() -> str:
    torch = importlib.util.find_spec("torch")
    has_cuda = torch and Path(torch.origin or "", "../lib/libtorch_cuda.so").resolve().exists()
    return "train.py" if has_cuda else "simulate.py"


def record(program: str) -> pynvmlx.Trace:
    """A copy of the program runs, so that it counts as the user's code and not as a library."""
    with tempfile.TemporaryDirectory() as folder:
        script, run = shutil.copy(_FOLDER / program, folder), f"{folder}/run"
        words = ["-m", "pynvmlx", "record", "-q", "-o", run, "--", sys.executable, script]
        if status := subprocess.run([sys.executable, *words], check=False).returncode:
            raise Error(f"Recording the demo's {program} failed with status {status}.")
        return _without_paths(pynvmlx.load(run), program)


def _without_paths(trace: pynvmlx.Trace, program: str) -> pynvmlx.Trace:
    """Nothing that is left tells of the machine, so the stored recording can be published."""
    data, command = trace._data, f"python {program}"
    frames, processes, devices = trace.frames, trace.processes, trace.devices
    frames["file"] = [
        re.sub(r".*/(?=site-packages/)|.*/(?=lib/python3)|^/.*/", "", path) if path else path
        for path in frames["file"]
    ]
    processes["host"], processes["pid"], processes["command"] = "", -1, command
    processes["visible_devices"] = None
    devices["host"] = devices["uuid"] = ""
    job = data.job and dataclasses.replace(data.job, command=command)
    return pynvmlx.Trace(dataclasses.replace(data, job=job))


if __name__ == "__main__":
    record("train.py").save(sys.argv[1])
