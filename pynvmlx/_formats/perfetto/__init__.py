"""Export to Perfetto's protobuf format. docs/export.md says what the tracks show."""

from typing import BinaryIO

from pynvmlx import _losses
from pynvmlx._formats.perfetto import gpus, processes
from pynvmlx._formats.perfetto.packets import Writer
from pynvmlx._formats.perfetto.stacks import FlameChart, StackTexts
from pynvmlx._pieces import Pieces

_VIEWER_HOLDS = 3_000_000


def write(pieces: Pieces, file: BinaryIO) -> None:
    """It holds one process's rows, or one GPU's samples, at a time."""
    outline = pieces.outline
    writer = Writer(file, outline.start_ns)
    stacks, chart = StackTexts(outline), FlameChart(outline)
    for process in range(len(outline.rows["processes"])):
        processes.write(writer, outline, process, pieces.of_process(process), stacks, chart)

    devices = outline.rows["devices"]
    several_hosts = len(set(devices["host"])) > 1
    group = None
    for device in range(len(devices)):
        if len(samples := pieces.samples_of(device)):
            group = group or writer.group(None, "GPU samples")
            gpu = gpus.group(writer, group, devices, device, with_host=several_hosts)
            gpus.write_samples(writer, gpu, samples)
    writer.flush()

    if writer.count > _VIEWER_HOLDS:
        _losses.warn_at_caller(
            f"the export has {writer.count:,} slices and counter values, and Perfetto's viewer "
            "holds only a few million. Pick a part with --start, --end or --ranks, or with the "
            "same arguments of pynvmlx.load",
            RuntimeWarning,
        )
