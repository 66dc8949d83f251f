"""A callback for the `Trainer` of Hugging Face Transformers."""

import sys
from types import FrameType
from typing import Any

from transformers.trainer_callback import CallbackHandler, TrainerCallback

from pynvmlx._integrations.adapter import TrainerAdapter

__all__ = ["GPUProfilerCallback"]


class GPUProfilerCallback(TrainerAdapter, TrainerCallback):
    """Profiles some steps, and logs the GPU's usage: `callbacks=[GPUProfilerCallback()]`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._move_to_the_front()
        self._begin(args.device, args.output_dir, args.process_index)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._training:
            self._training.begin_batch(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        # The rows of an evaluation are its results too, so they are left alone.
        if self._training and logs and not {"loss", "train_loss"}.isdisjoint(logs):
            row = self._training.figures()
            logs.update(row)
            for copy in state.log_history[-1:]:  # The trainer has already made it.
                copy.update(row)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()

    def _move_to_the_front(self) -> None:
        """The trainer puts its loggers before the user's callbacks, so they would miss our keys.

        A callback is given neither the trainer nor the handler, but the handler is its caller.
        """
        frame: FrameType | None = sys._getframe()
        while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
            frame = frame.f_back
        if frame:
            handler = frame.f_locals["self"]
            # It is a new list, since the handler is iterating over the old one.
            handler.callbacks = sorted(handler.callbacks, key=lambda each: each is not self)
