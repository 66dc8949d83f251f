"""Tell of a recording's losses in an export, or beside it."""

from pynvmlx._model import losses as _losses
from pynvmlx._model.tables import Tables


def what_was_lost(metadata: Tables) -> list[str]:
    """The recording's own losses and notes, as sentences."""
    lost = [_losses.describe(kind, count) for kind, count in metadata.losses.items() if count]
    return [f"{sentence}." for sentence in lost] + metadata.notes


def losses_left_out(format_name: str, metadata: Tables) -> list[str]:
    """The outline is the one after the last piece."""
    if not (lost := [f"{kind} {count:,}" for kind, count in metadata.losses.items() if count]):
        return []
    return [
        f"The {format_name} leaves out the recording's counts of losses ({', '.join(lost)}). "
        "A .pnx or a .parquet holds them."
    ]
