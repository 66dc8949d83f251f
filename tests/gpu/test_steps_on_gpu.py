"""Loops with no range in them, whose steps are counted and timed against their own timers."""

import numpy as np
import pytest
from support.frameworks import record

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]

STEPS = 40
_START = f"""
    import time
    STEPS, times = {STEPS}, []
    def tick():
        times.append(time.perf_counter_ns())
    """
_END = "print(*times)"
_CUPY = """
    import cupy
    x = cupy.random.rand(2048, 2048, dtype="f")
    for _ in range(STEPS):
        x = cupy.tanh(x @ x) - 0.5
        float(x.sum())
        tick()
    """
_JAX = """
    import jax, jax.numpy as jnp
    @jax.jit
    def update(w, x):
        return w - 0.01 * jax.grad(lambda w: jnp.tanh(x @ w).var())(w)
    w = x = jax.random.normal(jax.random.key(0), (4096, 4096))
    for _ in range(STEPS):
        w = update(w, x).block_until_ready()
        tick()
    """
_MODEL = """
    import torch
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model, batch = torch.nn.TransformerEncoder(layer, 4), torch.randn(32, 256, 512)
    """
_TORCH = """
    model, batch = model.cuda(), batch.cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        tick()
    """
_LIGHTNING = """
    import lightning
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model
        def training_step(self, batch, _):
            return self.model(batch).square().mean()
        def on_train_batch_end(self, *_):
            tick()
        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())
    loader = torch.utils.data.DataLoader([batch] * STEPS, batch_size=None)
    lightning.Trainer(max_epochs=1, devices=1, barebones=True).fit(Task(), loader)
    """
_TRAINER = """
    import torch, transformers
    sizes = dict(hidden_size=512, intermediate_size=1536, num_hidden_layers=4, vocab_size=1024)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    data = [{"input_ids": x, "labels": x} for x in torch.randint(1024, (16 * STEPS, 256))]
    class Timer(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            tick()
    options = dict(report_to=[], num_train_epochs=1, gradient_accumulation_steps=2)
    arguments = transformers.TrainingArguments("output", **options)
    transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Timer()]).train()
    """
_PROGRAMS = {
    "cupy": [_CUPY],
    "jax": [_JAX],
    "torch": [_MODEL, _TORCH],
    "lightning": [_MODEL, _LIGHTNING],
    "transformers": [_TRAINER],
}


@pytest.mark.parametrize("package", _PROGRAMS)
def test_steps_are_those_that_the_program_timed(package, tmp_path):
    job, t = record(package, [_START, *_PROGRAMS[package], _END], tmp_path)
    ticks = np.array(job.stdout.splitlines()[-1].split(), np.int64)
    rows = t.summary("step")
    # A trainer that does not wait runs ahead of the GPU at first, so only later steps agree.
    own_ns, found_ns = np.diff(ticks)[-21:-1].mean(), rows["wall_ns"][-21:-1].mean()
    print(f"FIGURES {package}: {len(rows)} steps, {found_ns:.0f} ns against {own_ns:.0f}")
    assert len(rows) == len(ticks) == STEPS
    assert found_ns == pytest.approx(own_ns, rel=0.02)
    assert rows["is_steady"].mean() > 0.5
