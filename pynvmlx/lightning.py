"""A profiler for the trainers of `lightning` and `pytorch_lightning`. It imports neither."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from pynvmlx._integrations.adapter import TrainerAdapter
from pynvmlx._integrations.training import Training

__all__ = ["GPUProfiler"]


class GPUProfiler(TrainerAdapter):
    """Profiles some steps of `fit`, and logs the GPU's usage: `Trainer(profiler=GPUProfiler())`."""

    #: The trainer sets this before it calls `setup`.
    _lightning_module: Any = None
    _log_dir: str | None = None
    _depth = 0

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_lightning_module": None, "_depth": 0}

    def setup(self, stage: str, local_rank: int | None = None, log_dir: str | None = None) -> None:
        # Asking the trainer for it later would be a broadcast, which all ranks must make together.
        self._log_dir = log_dir

    @contextlib.contextmanager
    def profile(self, action_name: str) -> Iterator[str]:
        """The trainer runs each of its hooks and loops inside this."""
        self._depth += 1
        try:
            if action_name == "run_training_batch" and (training := self._training):
                trainer = self._lightning_module.trainer
                training.begin_batch(updates := trainer.global_step)
                yield action_name
                with training.logging():
                    if training.usage and trainer.global_step != updates:
                        _log_if_due(trainer, training)
                return
            if action_name.startswith("[Strategy]"):
                self._follow_strategy(action_name.rpartition(".")[2])
            yield action_name
        except BaseException:
            if self._depth == 1:  # Further in, the program may still handle it.
                self._end()
            raise
        finally:
            self._depth -= 1

    def _follow_strategy(self, hook: str) -> None:
        if hook == "on_train_start":
            trainer = self._lightning_module.trainer
            self._begin(trainer.strategy.root_device, self._log_dir, trainer.global_rank)
        elif hook == "on_train_end":
            self._end()

    def start(self, action_name: str) -> None:
        """Actions are not timed, since a launch's stack says where it came from."""

    def stop(self, action_name: str) -> None:
        """See `start`."""

    def summary(self) -> str:
        """It is empty, since the findings are printed as soon as the traced steps end."""
        return ""

    def describe(self) -> None:
        """The trainer calls this at the end of each stage."""
        self._end()

    def teardown(self, stage: str | None) -> None:
        self._end()


def _log_if_due(trainer: Any, training: Training) -> None:
    """Lightning has no public name for when it logs, or for the step that it logs at."""
    if trainer._logger_connector.should_update_logs and (row := training.figures()):
        for logger in trainer.loggers:
            logger.log_metrics(row, step=trainer.fit_loop.epoch_loop._batches_that_stepped)


# LightningCLI takes only a subclass of its own package's Profiler.
for _package in "lightning.pytorch", "pytorch_lightning":
    if _profilers := sys.modules.get(f"{_package}.profilers"):
        _profilers.Profiler.register(GPUProfiler)
