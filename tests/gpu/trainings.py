"""trainings.py llama|resnet [compare] trains as people do, and prints a digest of the weights.

With `compare` it trains twice more, under pynvmlx and under torch.profiler, and prints the
nanoseconds that each gives to each operator and each class of module.
"""

import collections
import hashlib
import json
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import lightning
import torch
import transformers

STEPS = 12
SCALE = 8 if torch.cuda.is_available() else 1


def llama():
    sizes = {"hidden_size": 128 * SCALE, "intermediate_size": 384 * SCALE, "num_hidden_layers": 4}
    config = transformers.LlamaConfig(vocab_size=1024, num_attention_heads=8, **sizes)
    model = transformers.LlamaForCausalLM(config)
    data = [{"input_ids": x, "labels": x} for x in torch.randint(1024, (8 * STEPS, 8 * SCALE**2))]
    options = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "num_train_epochs": 1}
    arguments = transformers.TrainingArguments("output", **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=data)

    def train():
        trainer.train()

    return model, train


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
        )
        self.net = transformers.ResNetForImageClassification(config)

    def training_step(self, batch, _):
        return self.net(batch).logits.square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def resnet():
    model, images = Classifier(), torch.randn(4 * SCALE, 3, 28 * SCALE, 28 * SCALE)
    # A copy from pageable memory goes at the host's speed, which differs between the runs.
    is_pinned = torch.cuda.is_available()
    loader = torch.utils.data.DataLoader([images] * STEPS, batch_size=None, pin_memory=is_pinned)
    trainer = lightning.Trainer(max_epochs=1, devices=1, barebones=True, benchmark=False)

    def train():
        trainer.fit(model, loader)

    return model, train


def prepare():
    torch.manual_seed(0)
    return {"llama": llama, "resnet": resnet}[sys.argv[1]]()


def by_pynvmlx():
    import pynvmlx

    _, train = prepare()
    with pynvmlx.trace(stacks=True, operators=True) as t:
        train()
    modules = collections.Counter()
    for kind, ns in t.summary("module")[["type", "total_ns"]].tolist():
        modules[kind] += ns
    return dict(t.summary("operator")[["name", "self_ns"]].tolist()), modules


def by_torch_profiler():
    """A hook opens a scope for each module. A backward node counts toward its operator's scopes."""
    model, train = prepare()
    scopes = []

    def enter(module, _):
        scopes.append(torch.profiler.record_function(f"module {type(module).__name__}").__enter__())

    for module in model.modules():
        module.register_forward_pre_hook(enter)
        module.register_forward_hook(lambda *_: scopes.pop().__exit__(None, None, None))
    with torch.profiler.profile() as profiler:
        train()

    def outward(event):
        while event:
            yield event
            event = event.cpu_parent

    def classes(event):
        return [each.name[7:] for each in outward(event) if each.name.startswith("module ")]

    def backward_node(event):
        return next((each for each in outward(event) if "evaluate_function" in each.name), None)

    events = [each for each in profiler.events() if each.device_type.name == "CPU"]
    events.sort(key=lambda event: event.time_range.start)
    # Operators that make no node have the next number too, so the last with a number is its own.
    forward = {e.sequence_nr: e for e in events if e.sequence_nr >= 0 and not backward_node(e)}
    operators, modules = collections.Counter(), collections.Counter()
    for event in events:
        ns = round(1000 * sum(kernel.duration for kernel in event.kernels))
        if event.name.startswith("aten::"):
            operators[event.name] += ns
        elif event.name.startswith("module "):
            continue  # Its only kernel is the scope itself, as the GPU's timeline shows it.
        node = backward_node(event)
        for kind in classes(forward.get(node.sequence_nr) if node else event):
            modules[kind] += ns
    return operators, modules


torch.use_deterministic_algorithms(True, warn_only=False)
trained, run = prepare()
run()
weights = b"".join(each.detach().cpu().numpy().tobytes() for each in trained.parameters())
results = [hashlib.sha256(weights).hexdigest()]
if "compare" in sys.argv:
    results += [by_pynvmlx(), by_torch_profiler()]
print(json.dumps(results))
