"""Describe a recording's losses, inside an export or in a warning about it."""

from pynvmlx._model import losses
from pynvmlx._model.tables import Tables


def loss_notes(metadata: Tables) -> list[str]:
    """Return the recording's losses and notes as sentences."""
    lost = [losses.describe(kind, count) for kind, count in metadata.losses.items() if count]
    return [f"{sentence}." for sentence in lost] + metadata.notes


def losses_left_out(format_name: str, metadata: Tables) -> list[str]:
    """Return a warning if there are losses. Call it last, as reading may find more damage."""
    if not (lost := [f"{kind} {count:,}" for kind, count in metadata.losses.items() if count]):
        return []
    return [
        f"The {format_name} leaves out the recording's counts of losses ({', '.join(lost)}). "
        "A .pnx or a .parquet holds them."
    ]
