"""Train with Chainer, doubling the batch size until the GPU is busy or its memory is half full."""

import time
from typing import Any

import toy_task

# isort: split
import chainer
from chainer.training import extensions

import pynvmlx
from pynvmlx.chainer import GPUReport

METRICS = ["utilization_gpu", "memory_used", "memory_total"]
WINDOW_S = 0.4
SETTLE_S = 0.3  # The driver's utilization describes the period before it was published.


class BatchSizeTuner:
    """A trainer extension that judges each batch size by the last rows of a running sampler.

    A batch size also changes how the model learns; real training would adjust its learning rate.
    """

    priority = chainer.training.PRIORITY_WRITER

    def __init__(self, sampler: pynvmlx.Sampler, target: float, largest: int) -> None:
        self.sampler, self.target, self.largest = sampler, target, largest
        self.judge_at: float | None = None

    def __call__(self, trainer: Any) -> None:
        batches = trainer.updater.get_iterator("main")
        chainer.report({"batch_size": batches.batch_size})
        if self.judge_at is None:
            # The wait starts after a size's first iteration, in which CuPy may compile kernels.
            self.judge_at = time.monotonic() + SETTLE_S + WINDOW_S
        elif time.monotonic() >= self.judge_at:
            batches.batch_size = self.choose(batches.batch_size)
            self.judge_at = None

    def choose(self, size: int) -> int:
        rows = self.sampler.window(WINDOW_S)
        if len(rows) == 0:
            return size
        utilization = rows["utilization_gpu"].mean()
        memory = 100 * (rows["memory_used"] / rows["memory_total"]).max()
        # Twice the batch takes at most about twice the memory. A NaN fails its comparison, so what
        # cannot be measured changes nothing.
        if utilization < self.target and memory < 50 and 2 * size <= self.largest:
            print(f"{utilization:.1f}% busy, {memory:.1f}% of memory: batch {size} -> {2 * size}")
            return 2 * size
        return size


def main() -> None:
    parser = toy_task.options(__doc__, epochs=20, batch_size=32)
    parser.add_argument("--target", type=float, default=90, help="utilization to reach, percent")
    parser.add_argument("--largest", type=int, default=16384, help="limit of the batch size")
    chosen = parser.parse_args()
    trainer = toy_task.make_trainer(chosen)

    with pynvmlx.Sampler(chosen.gpu, hz=100, metrics=METRICS, keep=10) as sampler:
        trainer.extend(BatchSizeTuner(sampler, chosen.target, chosen.largest), name="tuner")
        trainer.extend(GPUReport(chosen.gpu))
        trainer.extend(extensions.LogReport())
        columns = ["epoch", "main/loss", "batch_size", "gpu/utilization", "gpu/pool_peak"]
        trainer.extend(extensions.PrintReport([*columns, "elapsed_time"]))
        trainer.run()


if __name__ == "__main__":
    main()
