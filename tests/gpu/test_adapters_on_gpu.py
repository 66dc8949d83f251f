"""The adapters and the cell magic on a real GPU, with their default options."""

import json
import math
import sys
import textwrap

import numpy as np
import pytest
from support import jobs, pages
from support.frameworks import gpu_ns, need

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]

STEPS = 20
MODEL = f"""
import json, time, torch
STEPS = {STEPS}
WIDTH = 4096 if torch.cuda.is_available() else 8

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        hidden = self.up(x.expand(WIDTH, WIDTH)).relu()
        time.sleep(0.03)
        return {{"loss": self.down(hidden).square().mean()}}

batches = torch.randn(2 * STEPS, WIDTH)
"""
LIGHTNING = """
import lightning
from pynvmlx.lightning import GPUProfiler

class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch):
        return self.net(batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

logger = lightning.pytorch.loggers.CSVLogger("out", name="", version="")
trainer = lightning.Trainer(
    profiler=GPUProfiler(), logger=logger, log_every_n_steps=5, accumulate_grad_batches=2,
    max_epochs=1, devices=1, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(Task(), torch.utils.data.DataLoader(batches))
import csv
print(json.dumps(list(csv.DictReader(open("out/metrics.csv")))))
"""
TRANSFORMERS = """
import transformers
from pynvmlx.transformers import GPUProfilerCallback

arguments = transformers.TrainingArguments(
    "out", per_device_train_batch_size=1, gradient_accumulation_steps=2, num_train_epochs=1,
    logging_steps=5, report_to=[], save_strategy="no", disable_tqdm=True)
data = [{"x": x} for x in batches]
trainer = transformers.Trainer(Net(), arguments, None, data, callbacks=[GPUProfilerCallback()])
trainer.train()
print(json.dumps([row for row in trainer.state.log_history if "loss" in row]))
"""


def run(folder, *parts):
    (folder / "job.py").write_text("".join(map(textwrap.dedent, parts)))
    variables = {"HF_HUB_OFFLINE": 1, "IPYTHONDIR": folder, "CUDA_VISIBLE_DEVICES": 0}
    job = jobs.run([sys.executable, "job.py"], folder, **variables)
    print(job.stdout, job.stderr)
    return job


@pytest.mark.parametrize(
    ("packages", "code"),
    [(["lightning"], LIGHTNING), (["transformers", "accelerate"], TRANSFORMERS)],
    ids=["lightning", "transformers"],
)
def test_adapter_finds_the_steps_the_modules_and_the_pause(packages, code, tmp_path):
    need(*packages)
    job = run(tmp_path, MODEL, code)
    folder = tmp_path / "out/pynvmlx/step-6"
    t = jobs.load(folder)
    steps, modules, found = t.summary("step"), t.summary("module"), t.findings()
    print(steps[["launches", "wall_ns", "kind"]], modules[["name", "total_ns", "backward_ns"]])
    print(found, t.losses, t._data.notes, sep="\n")
    assert jobs.losses(t) == {}
    assert job.stderr.count("pynvmlx: ") == 1
    assert "steady steps" in job.stderr
    assert pages.data_of((folder / "rank-0.html").read_bytes())["title"] == "Steps 6 to 15"

    assert len(steps) == 10
    assert list(steps["launches"]) == pytest.approx([np.median(steps["launches"])] * 10, rel=0.2)
    layers = modules[modules["type"] == "Linear"]
    assert sorted(name.rpartition(".")[2] for name in layers["name"]) == ["down", "up"]
    assert (layers["backward_ns"] > 0).all()
    assert layers["total_ns"].sum() > 0.5 * gpu_ns(t)
    assert "time.sleep(0.03)" in [finding.source for finding in found if finding.kind == "idle"]

    rows = json.loads(job.stdout.splitlines()[-1])
    assert len(rows) == STEPS // 5
    assert max(float(row["gpu/utilization"]) for row in rows) > 0
    for row in rows:
        assert 20 < float(row["gpu/power"]) < 1500
        assert 2**28 < float(row["gpu/memory_peak"]) < math.inf


def test_cell_magic_names_the_line_of_the_cell(tmp_path):
    need("IPython", "cupy")
    code = r"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in (
            "%load_ext pynvmlx\nimport cupy, time\nx = cupy.ones(2**20); x += 1",
            "%%pynvmlx\nfor _ in range(60):\n    x += 1\n    time.sleep(0.005)",
        ):
            shell.run_cell(cell, store_history=True).raise_error()
        t = shell.user_ns["pynvmlx_trace"]
        lines = t.summary("line")
        assert len(t.kernels) == 60
        assert lines["source"][lines["self_ns"].argmax()] == "x += 1", lines
        """
    assert "time.sleep(0.005)" in run(tmp_path, code).stdout
