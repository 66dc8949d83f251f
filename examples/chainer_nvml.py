"""Train with Chainer, logging GPUReport's figures and two that come from cupy.cuda.nvml."""

from typing import Any

import toy_task

# isort: split
import chainer
import cupy
from chainer.training import extensions

import pynvmlx.cupy
from pynvmlx.chainer import GPUReport


def main() -> None:
    chosen = toy_task.options(__doc__, epochs=5, batch_size=2048).parse_args()
    trainer = toy_task.make_trainer(chosen)

    pynvmlx.cupy.install()
    handle = pynvmlx.cupy.handle(chosen.gpu)

    def ask_nvml(_: Any) -> None:
        nvml = cupy.cuda.nvml
        utilization = nvml.deviceGetUtilizationRates(handle).gpu
        celsius = nvml.deviceGetTemperature(handle, nvml.TEMPERATURE_GPU)
        chainer.report({"nvml/utilization": utilization, "nvml/celsius": celsius})

    trainer.extend(ask_nvml, priority=chainer.training.PRIORITY_WRITER)
    trainer.extend(GPUReport(chosen.gpu))
    trainer.extend(extensions.LogReport())
    columns = ["epoch", "main/loss", "nvml/utilization", "nvml/celsius"]
    columns += ["gpu/utilization", "gpu/power", "gpu/memory_peak", "gpu/pool_peak"]
    trainer.extend(extensions.PrintReport(columns))
    trainer.run()


if __name__ == "__main__":
    main()
