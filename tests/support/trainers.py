"""A tiny model under Chainer's trainer or pytorch-pfn-extras' manager, behind one interface.

Use them in a child: the frameworks start threads, and Chainer's stand-ins change NumPy.
"""

import importlib.util
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from support import children

EXAMPLES = children.TESTS.parent / "examples"
ITERATIONS_PER_EPOCH = 4


def need(*packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")


def run_example(name, out, arguments=""):
    """Run it as a script, and return its log."""
    sys.path.insert(0, str(EXAMPLES))
    sys.argv = [name, "--out", str(out), *arguments.split()]
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return json.loads((Path(out) / "log").read_text())


class Chainer:
    def __init__(self, out, epochs, on_gpu=False):
        sys.path.insert(0, str(EXAMPLES))
        import chainer_stand_ins  # noqa: F401

        # isort: split
        import chainer

        self._chainer, self.extensions = chainer, chainer.training.extensions
        device = chainer.get_device("@cupy:0" if on_gpu else "@numpy")
        model = chainer.links.Classifier(chainer.links.Linear(2, 2))
        model.to_device(device)
        data = [(np.ones(2, "f"), np.int32(1))] * ITERATIONS_PER_EPOCH

        def loss(*batch):
            self._step(updater.iteration + 1)
            return model(*batch)

        updater = chainer.training.StandardUpdater(
            chainer.iterators.SerialIterator(data, 1),
            chainer.optimizers.SGD().setup(model),
            device=device,
            loss_func=loss,
        )
        self._trainer = chainer.training.Trainer(updater, (epochs, "epoch"), out=str(out))
        self.extend, self.get_extension = self._trainer.extend, self._trainer.get_extension

    def run(self, step=lambda iteration: None):
        """`step` is called within each iteration, with its number from 1."""
        self._step = step
        self._trainer.run(show_loop_exception_msg=False)

    def load(self, snapshot):
        self._chainer.serializers.load_npz(snapshot, self._trainer)


class PfnExtras:
    def __init__(self, out, epochs, on_gpu=False):
        import pytorch_pfn_extras as ppe
        import torch

        self._torch, self._report = torch, ppe.reporting.report
        self.extensions = ppe.training.extensions
        self._model = torch.nn.Linear(2, 2, device="cuda:0" if on_gpu else "cpu")
        self._manager = ppe.training.ExtensionsManager(
            self._model,
            torch.optim.SGD(self._model.parameters(), lr=0.01),
            epochs,
            iters_per_epoch=ITERATIONS_PER_EPOCH,
            out_dir=str(out),
        )
        self.extend, self.get_extension = self._manager.extend, self._manager.get_extension

    def run(self, step=lambda iteration: None):
        while not self._manager.stop_trigger:
            with self._manager.run_iteration(step_optimizers=["main"]):
                step(self._manager.iteration + 1)
                loss = self._model(self._model.weight.new_ones(2)).square().sum()
                self._report({"main/loss": loss.item()})
                loss.backward()

    def load(self, snapshot):
        self._manager.load_state_dict(self._torch.load(snapshot, weights_only=False))


BY_PACKAGE = {"chainer": Chainer, "pytorch_pfn_extras": PfnExtras}
