"""Inspect Chainer's trainer or pytorch-pfn-extras' manager, without importing either.

Neither publishes when its LogReport writes or what it holds, so those come from private attributes.
"""

import copy
from typing import Any

from pynvmlx._model.losses import warn_at_caller

# Their state is a few numbers, so a shallow copy can be asked without disturbing the original.
_PREDICTABLE = ("IntervalTrigger", "ManualScheduleTrigger", "OnceTrigger", "TimeTrigger")
_FRAMEWORKS = ("chainer", "pytorch_pfn_extras")


def _is_manager(trainer: Any) -> bool:
    return hasattr(type(trainer), "raw_models")


def model_device(trainer: Any) -> Any:
    """Return the GPU of the first parameter that is on a GPU, or else 0."""
    if _is_manager(trainer):
        models = trainer.raw_models.values()
        tensors = (tensor for model in models for tensor in model.parameters())
        return next((tensor.device for tensor in tensors if tensor.is_cuda), 0)
    optimizers = trainer.updater.get_all_optimizers().values()
    names = (param.device.name for each in optimizers for param in each.target.params())
    return next((name for name in names if name.startswith(("@cupy:", "cuda:"))), 0)


def _log_entry(trainer: Any) -> Any:
    """Return the trainer's entry for its first LogReport, or None."""
    for entry in getattr(trainer, "_extensions", {}).values():
        if any(kind.__name__ == "LogReport" for kind in type(entry.extension).__mro__):
            return entry
    return None


def _is_predictable(trigger: Any) -> bool:
    kind = type(trigger)
    return kind.__name__ in _PREDICTABLE and kind.__module__.partition(".")[0] in _FRAMEWORKS


def _ends_epoch(trainer: Any) -> bool:
    if _is_manager(trainer):
        return bool(trainer.epoch_detail == trainer.epoch)
    return bool(trainer.updater.is_new_epoch)


def is_about_to_log(trainer: Any) -> bool:
    """A trigger for the iterations in which LogReport writes a row; without one, for each epoch.

    It has no state, so it is in step with LogReport after a snapshot is loaded too.
    """
    entry = _log_entry(trainer)
    if entry is None:
        return _ends_epoch(trainer)
    triggers: tuple[Any, Any] = (entry.trigger, getattr(entry.extension, "_trigger", None))
    if all(map(_is_predictable, triggers)):
        return all(copy.copy(trigger)(trainer) for trigger in triggers)
    if not _ends_epoch(trainer):
        return False
    warn_at_caller(
        "GPUReport cannot predict LogReport's trigger, so it reports once an epoch. Give it a "
        "trigger that fires with LogReport's: extend(GPUReport(), trigger=...).",
        RuntimeWarning,
    )
    return True


def log_holds(trainer: Any, key: str) -> bool:
    """Return True if LogReport holds a value of `key` that it will average with the next."""
    entry = _log_entry(trainer)
    summary = entry and getattr(entry.extension, "_summary", None)
    return key in getattr(summary, "_summaries", ())
