"""The adapters in the real trainers. Importing one takes seconds, so a child checks many things."""

import sys
import textwrap

import pytest
from support import adapted, jobs, trainers

pytestmark = pytest.mark.simulated

PRELUDE = """
import csv, functools, glob, json, pickle, pytest, torch
from support import jobs
from support.adapted import FIGURES, is_tracing, launches_by_step
from support.gpu import Gpu

gpu = functools.cache(Gpu)

class Net(torch.nn.Linear):
    def __init__(self, fails_at=None):
        super().__init__(2, 1)
        self.calls, self.fails_at = 0, fails_at

    def forward(self, x, labels=None):
        self.calls += 1
        if self.calls == self.fails_at:
            raise ZeroDivisionError
        gpu().spin()
        return {"loss": super().forward(x).sum()}
"""
LIGHTNING = """
from pynvmlx.lightning import GPUProfiler

class Task(pl.LightningModule):
    def __init__(self, fails_at=None):
        super().__init__()
        self.net = Net(fails_at)

    def training_step(self, batch):
        self.log("loss", loss := self.net(batch)["loss"])
        return loss

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

data = torch.utils.data.DataLoader(torch.ones(8, 2))

def trainer(name, **options):
    defaults = {"profiler": GPUProfiler(skip=2, steps=5, device=0), "log_every_n_steps": 3}
    logger = pl.loggers.CSVLogger(name, name="", version="")
    return pl.Trainer(accelerator="cpu", logger=logger, **defaults | options)

def logged(name, key):
    with open(f"{name}/metrics.csv") as file:
        return [(int(row["step"]), float(row[key])) for row in csv.DictReader(file) if row[key]]
"""


@pytest.fixture
def run(tmp_path, scripted):
    def run_parts(*parts):
        (tmp_path / "job.py").write_text("".join(map(textwrap.dedent, [PRELUDE, *parts])))
        local = {"HF_HUB_OFFLINE": 1, "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
        return jobs.run([sys.executable, "job.py"], tmp_path, **scripted(adapted.BUSY), **local)

    return run_parts


def test_lightning(run):
    trainers.need("lightning")
    code = """
        first = trainer("first", max_steps=10, accumulate_grad_batches=2)
        assert isinstance(first.profiler, pl.profilers.Profiler)
        first.fit(Task(), data, data)
        assert launches_by_step("first/pynvmlx/step-3") == [2] * 5
        recording = jobs.load("first/pynvmlx/step-3")
        assert "gpu().spin()" in recording.summary("line")["source"]
        assert "Net" in recording.summary("module")["type"]
        for key, value in FIGURES.items():
            assert logged("first", key) == [(step, value) for step, _ in logged("first", "loss")]
        first.validate(Task(), data)
        first.save_checkpoint("ten.ckpt")

        trainer("resumed", max_steps=16).fit(Task(), data, ckpt_path="ten.ckpt")
        assert launches_by_step("resumed/pynvmlx/step-13") == [1] * 4

        with pytest.raises(ZeroDivisionError):
            trainer("failed", max_steps=10).fit(Task(fails_at=7), data)
        assert not is_tracing()
        assert launches_by_step("failed/pynvmlx/step-3") == [1, 1, 1, 1, 0]

        trainer("cpu", max_steps=10, profiler=GPUProfiler()).fit(Task(), data)
        assert not glob.glob("cpu/pynvmlx")
        """
    said = run("import lightning.pytorch as pl", LIGHTNING, code).stderr
    assert said.count("pynvmlx: ") == 4, said
    assert "Steps 3 to 7 are in" in said
    assert "The trainer runs on cpu" in said


def test_ranks_of_pytorch_lightning(run, tmp_path):
    trainers.need("pytorch_lightning")
    code = """
        # Pickled as for ddp_spawn, whose ranks would each import everything again.
        ranks = trainer("ddp", max_steps=9, devices=2, strategy="ddp_fork")
        pickle.loads(pickle.dumps(ranks)).fit(Task(), data)
        assert logged("ddp", "gpu/power") == [(2, 350), (5, 350), (8, 350)]
        """
    said = run("import pytorch_lightning as pl", LIGHTNING, code).stderr
    folder = tmp_path / "ddp/pynvmlx/step-3"
    assert {path.name for path in folder.iterdir()} == {"rank-0.html", "rank-0.pnx", "rank-1.pnx"}
    assert jobs.kernels_by_rank(jobs.load(folder)) == {0: 5, 1: 5}
    assert said.count("Findings") == 1


def test_transformers(run):
    trainers.need("transformers", "accelerate")
    code = """
        import transformers
        from pynvmlx.transformers import GPUProfilerCallback

        class Logger(transformers.TrainerCallback):
            rows = []
            def on_log(self, args, state, control, logs, **kwargs):
                self.rows.append({**logs, "step": state.global_step})

        def trainer(name, model, device=0, **options):
            options |= {"per_device_train_batch_size": 1, "logging_steps": 3, "report_to": []}
            arguments = transformers.TrainingArguments(name, use_cpu=True, **options)
            callbacks = [Logger(), GPUProfilerCallback(skip=2, steps=5, device=device)]
            data = [{"x": torch.ones(2)}] * 8
            return transformers.Trainer(model, arguments, None, data, data, callbacks=callbacks)

        def logged(rows):
            return [row["step"] for row in rows if FIGURES.items() <= row.items()]

        evaluation = {"eval_strategy": "steps", "eval_steps": 8}
        first = trainer("first", Net(), max_steps=10, gradient_accumulation_steps=2, **evaluation)
        first.train()
        assert launches_by_step("first/pynvmlx/step-3") == [2] * 5
        assert logged(Logger.rows) == logged(first.state.log_history) == [3, 6, 9, 10]
        with open("first/checkpoint-10/trainer_state.json") as file:
            assert logged(json.load(file)["log_history"]) == [3, 6, 9]

        with pytest.raises(ZeroDivisionError):
            trainer("failed", Net(fails_at=7), max_steps=10).train()

        resumed = trainer("resumed", Net(), max_steps=18, gradient_accumulation_steps=2)
        resumed.train(resume_from_checkpoint="first/checkpoint-10")
        assert not is_tracing()
        assert launches_by_step("failed/pynvmlx/step-3") == [1, 1, 1, 1, 0]
        assert launches_by_step("resumed/pynvmlx/step-13") == [2] * 5
        assert logged(resumed.state.log_history) == [3, 6, 9, 12, 15, 18]

        trainer("cpu", Net(), device=None, max_steps=10).train()
        assert not glob.glob("cpu/pynvmlx")
        """
    said = run(code).stderr
    assert said.count("pynvmlx: ") == 4, said
    assert "Steps 13 to 17 are in" in said
    assert "The trainer runs on cpu" in said
