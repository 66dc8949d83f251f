"""Jobs that run until a test ends them, under the modes of `record` that trace in intervals."""

import sys

import numpy as np

from support import children, jobs
from support.waiting import wait_until

#: Each launch of `forward` has its number as its shared memory. The job ends when its input does,
#: and runs each line of that as Python.
TRAINING = """\
import ctypes, functools, os, select, sys, time
import numpy as np
from support.gpu import MILLISECOND, Gpu
gpu, ONE = Gpu(), (1, 1, 1)
spin, f = (functools.partial(gpu.launch, gpu._kernels[name], ONE, ONE) for name in ("spin", "f"))
forward_ns, backward_ns, times = 300_000, 100_000, []
def forward():
    spin([ctypes.c_longlong(forward_ns)], len(times) % 40_000 + 1)
def backward():
    f([ctypes.c_longlong(backward_ns)])
print(os.getpid(), flush=True)
while True:
    if select.select([0], [], [], 0)[0]:
        if not (line := os.read(0, 4096)):
            break
        exec(line)
    before = time.time_ns()
    forward()
    times.append((before, time.time_ns()))
    backward()
    gpu.call("cuStreamSynchronize", None)
    time.sleep(0.001)
np.save(f"launches-{os.getpid()}", times)
"""
FORWARD, BACKWARD = "train.py:8", "train.py:10"


def record(command, *flags, **limits):
    """As `jobs.record`, with other values for the limits in the settings of `record`."""
    code = (
        "import sys; from pynvmlx._cli import main; from pynvmlx._cli.record import settings; "
        f"vars(settings).update({limits}); sys.exit(main())"
    )
    return [sys.executable, "-c", code, *jobs.record(command, *flags)[len(jobs.PYNVMLX) :]]


def start(folder, *flags, limits=(), prefix=(), **variables):
    """Returns once the job has written that it runs."""
    (folder / "train.py").write_text(TRAINING)
    words = record([sys.executable, "train.py"], "-q", *flags, **dict(limits))
    job = jobs.start([*prefix, *words], folder, **variables)
    job.own_pid = int(job.stdout.readline())
    wait_until(lambda: any(folder.glob(f"run/*-{job.own_pid}-*.pnx")))
    jobs.wait_for(folder / "run", lambda t: job.own_pid in t.stack_samples["thread"])
    return job


def tell(job, code):
    job.stdin.write(code + "\n")
    job.stdin.flush()


def command(folder, *words, status=0):
    return jobs.run([*jobs.PYNVMLX, *words], folder, status=status)


def capture(folder, *flags, status=0):
    return command(folder, "capture", "run", "--duration", 0.2, *flags, status=status)


def finish(job, folder):
    children.finish(job)
    return jobs.load(folder / "run")


def check_that_intervals_are_whole(t, folder):
    """Every launch inside an interval is recorded, once, and none far outside them all."""
    for process, pid in enumerate(t.processes["pid"]):
        times = np.load(folder / f"launches-{pid}.npy")
        own = t.intervals[t.intervals["process"] == process]
        kernels = t.kernels[t.kernels["process"] == process]
        kernels = kernels[t.names[kernels["name_id"]] == "spin(long long)"]
        for start, end in own[["start_ns", "end_ns"]].tolist():
            inside = kernels[(start <= kernels["start_ns"]) & (kernels["start_ns"] <= end)]
            # The last work may end after the interval has closed to launches, and then extends it.
            closed = inside["launch_ns"].max(initial=start)
            (due,) = np.nonzero((start <= times[:, 0]) & (times[:, 1] <= end))
            missing = due[~np.isin(due % 40_000 + 1, inside["dynamic_shared"])]
            assert (times[missing, 0] > closed).all()
            assert len(missing) <= 1
            assert len(set(inside["dynamic_shared"])) == len(inside)
        assert len(set(kernels["correlation"])) == len(kernels)
        after = np.searchsorted(own["end_ns"], kernels["start_ns"])
        assert (own["start_ns"][after] <= kernels["start_ns"]).all()
