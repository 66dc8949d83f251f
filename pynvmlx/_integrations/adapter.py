"""What the adapters for Lightning and Transformers share: their options, and how they begin."""

import atexit
import os
from pathlib import Path
from typing import Any

from pynvmlx._base import checks
from pynvmlx._integrations.training import Training, end_unended


class TrainerAdapter:
    def __init__(
        self,
        *,
        skip: int = 5,
        steps: int = 10,
        folder: str | os.PathLike[str] | None = None,
        device: Any = None,
        trace_options: dict[str, Any] | None = None,
    ) -> None:
        """A step is one update by the optimizer, with all the batches that it accumulates.

        Args:
            skip: Steps to leave for warm-up, from where this run starts or resumes.
            steps: Steps to trace after those. With 0, only the GPU's usage is logged.
            folder: Where the files go; None for `pynvmlx` in the trainer's own folder.
            device: The GPU or GPUs whose usage is logged, as for `Sampler`; None for the trainer's.
            trace_options: Options of `Tracer`. `stacks` and `api` are on, and `hz` is 100.
        """
        self._skip, self._steps = checks.count("skip", skip, 0), checks.count("steps", steps, 0)
        self._folder = None if folder is None else checks.path(folder)
        self._device = device
        if not isinstance(trace_options, dict | None):
            raise TypeError(f"trace_options must be a dict, not {trace_options!r}")
        self._trace_options = trace_options or {}
        self._training: Training | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A trainer is pickled for spawned ranks, and during training for data loader workers."""
        return vars(self) | {"_training": None}

    def _begin(self, trainer_device: Any, trainer_folder: str | None, rank: int) -> None:
        self._training = training = Training(rank)
        device = trainer_device if self._device is None else self._device
        if self._device is None and trainer_device.type != "cuda":
            if rank == 0:
                training.say(f"The trainer runs on {device}, so there is no GPU to profile.")
            return
        with training.surviving("Nothing is profiled."):
            # Only the compiled install has these, and the same script must also run on a laptop.
            from pynvmlx._integrations.step_trace import StepTrace
            from pynvmlx._integrations.usage import UsageLog

            # Exit handlers run last to first, so this one precedes the tracer's own.
            atexit.unregister(end_unended)
            atexit.register(end_unended)
            if rank == 0:  # Trainers log only from there.
                with training.logging():
                    training.usage = UsageLog(device)
            if self._steps and "PYNVMLX_RECORD_FOLDER" not in os.environ:
                is_local = trainer_folder and "://" not in str(trainer_folder)
                folder = self._folder or Path(str(trainer_folder) if is_local else "", "pynvmlx")
                training.trace = StepTrace(
                    self._skip, self._steps, folder.absolute(), rank, self._trace_options
                )
            elif self._steps and rank == 0:
                training.say("`pynvmlx record` has the steps, so they are not traced again.")

    def _end(self) -> None:
        training, self._training = self._training, None
        if training:
            training.end()
