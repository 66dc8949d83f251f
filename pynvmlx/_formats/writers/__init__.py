"""What the writers of all formats share. `pynvmlx._api.exporting` chooses among those."""

from pynvmlx._formats.writers.files import replacing

__all__ = ["replacing"]
