"""Files that other tools have just written on this GPU, against pynvmlx's own view of the work."""

import signal
import subprocess
import sys
import time

import pytest
from support import children, profiled_twice, trainers
from support.keeping import keep
from support.profiled_twice import STEPS

import pynvmlx

pytestmark = pytest.mark.gpu

# Each program does the same work twice: under pynvmlx, and then under the other profiler.
TORCH = f"""
import torch
from torch.profiler import ProfilerActivity, profile, record_function

weights = torch.randn(2048, 2048, device="cuda", requires_grad=True)
batch = torch.randn(2048, 2048)

def step():
    with record_function("step"):
        (batch.cuda() @ weights).relu().sum().backward()

def work():
    for _ in range({STEPS}):
        step()
    torch.cuda.synchronize()

work()
with pynvmlx.trace() as t:
    work()
t.save("torch.pnx")
with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], with_stack=True) as theirs:
    work()
theirs.export_chrome_trace("torch.json")
time.sleep(0.1)
"""
JAX = f"""
import jax, jax.numpy as jnp, numpy as np

mix = jax.jit(lambda u: jnp.tanh(u @ u))
field = np.ones((2048, 2048), "f")

def work():
    for _ in range({STEPS}):
        with jax.profiler.TraceAnnotation("step"):
            mix(jax.device_put(field)).block_until_ready()

work()
with pynvmlx.trace() as t:
    work()
t.save("jax.pnx")
with jax.profiler.trace("jax"):
    work()
"""


def profiled(needs, program, name, folder):
    """Our trace and the other tool's, which are of the time that has just passed."""
    trainers.need(needs)
    script = folder / "program.py"
    script.write_text(f"import time\nimport pynvmlx\n{program}")
    before_ns = time.time_ns()
    variables = children.environment(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    subprocess.run([sys.executable, script], cwd=folder, env=variables, check=True, timeout=120)
    keep(*folder.glob("*.pnx"), *folder.glob("*.json"), *folder.glob("jax/plugins/profile/*/*"))
    ours, theirs = pynvmlx.load(folder / f"{needs}.pnx"), pynvmlx.load(folder / name)
    assert (
        before_ns < ours.kernels["end_ns"].max() < theirs.kernels["end_ns"].max() < time.time_ns()
    )
    return ours, theirs


@pytest.mark.exclusive
def test_torch_profiler_s_trace(tmp_path):
    profiled_twice.check_torch(*profiled("torch", TORCH, "torch.json", tmp_path))


@pytest.mark.exclusive
def test_jax_profiler_s_trace(tmp_path):
    profiled_twice.check(*profiled("jax", JAX, "jax", tmp_path))


@pytest.mark.parametrize("form", ["csv", "csv,nounits", "csv,noheader"])
def test_nvidia_smi_s_log(form, tmp_path):
    fields = "timestamp,index,uuid,name,memory.total,temperature.gpu,clocks.max.sm,fan.speed"
    path, before_ns = tmp_path / f"{form.replace(',', '-')}.csv", time.time_ns()
    words = f"--query-gpu={fields}", f"--format={form}", "-i", "0", "-lms", "50", "-f", path
    with subprocess.Popen(["nvidia-smi", *words]) as logger:
        rows = pynvmlx.sample(0, hz=10, duration=3, metrics=["memory_total", "temperature_gpu"])
        logger.send_signal(signal.SIGINT)
    keep(path)
    t = pynvmlx.load(path, columns=fields if "noheader" in form else None)
    assert len(t.samples) == len(path.read_text().splitlines()) - ("noheader" not in form) > 5
    assert before_ns < t.samples["time_ns"][0] < t.samples["time_ns"][-1] < time.time_ns()
    assert t.devices["uuid"].tolist() == [pynvmlx.devices()[0].uuid]
    assert t.samples["memory_total"] == pytest.approx(rows["memory_total"][0], abs=2**20)
    assert t.samples["temperature_gpu"][-1] == pytest.approx(rows["temperature_gpu"][-1], abs=5)
