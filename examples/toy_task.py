"""What the examples train: a perceptron that learns to sort random points into ten classes."""

import argparse
import os
from typing import Any

import chainer_stand_ins  # noqa: F401

# CuPy's CUB reductions take seconds to compile, and again for each batch size.
os.environ.setdefault("CUPY_ACCELERATORS", "")

import chainer
import numpy as np
from chainer import functions, links, training

FEATURES, CLASSES = 64, 10


def options(description: str | None, *, epochs: int, batch_size: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--gpu", type=int, default=0, help="CUDA's number for the GPU")
    parser.add_argument("--cpu", action="store_true", help="train on the CPU, but watch the GPU")
    parser.add_argument("--epochs", type=int, default=epochs, help="passes over the points")
    parser.add_argument("--batch-size", type=int, default=batch_size, help="points in a batch")
    parser.add_argument("--points", type=int, default=2**17, help="size of the data set")
    parser.add_argument("--width", type=int, default=2048, help="units in a hidden layer")
    parser.add_argument("--out", default="result", help="folder for the log")
    return parser


def make_trainer(chosen: argparse.Namespace) -> Any:
    device = chainer.get_device("@numpy" if chosen.cpu else f"@cupy:{chosen.gpu}")
    device.use()
    random = np.random.default_rng(0)
    points = random.standard_normal((chosen.points, FEATURES), np.float32)
    labels = (points @ random.standard_normal((FEATURES, CLASSES))).argmax(axis=1)
    points, labels = device.send(points), device.send(labels.astype(np.int32))

    # The data stays on the device and a batch is a list of row numbers, so that the CPU's work
    # hardly grows with the batch size.
    def gather(batch: list[int], _: object) -> tuple[Any, Any]:
        rows = device.send(np.array(batch))
        return points[rows], labels[rows]

    layers = []
    for inputs in (FEATURES, chosen.width, chosen.width):
        layers += [links.Linear(inputs, chosen.width), functions.relu]
    model = links.Classifier(chainer.Sequential(*layers, links.Linear(chosen.width, CLASSES)))
    model.to_device(device)
    optimizer = chainer.optimizers.MomentumSGD(lr=0.01).setup(model)
    batches = chainer.iterators.SerialIterator(range(chosen.points), chosen.batch_size)
    updater = training.StandardUpdater(batches, optimizer, converter=gather, device=device)
    return training.Trainer(updater, (chosen.epochs, "epoch"), out=chosen.out)
