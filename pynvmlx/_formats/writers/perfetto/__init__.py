"""Export to Perfetto's protobuf format."""

from typing import BinaryIO

from pynvmlx._base import progress
from pynvmlx._formats.writers.perfetto import gpus, processes
from pynvmlx._formats.writers.perfetto.packets import PacketWriter
from pynvmlx._formats.writers.perfetto.stacks import FlameChart, StackTexts
from pynvmlx._model import losses
from pynvmlx._model.batches import Batches

_VIEWER_HOLDS = 3_000_000


def write(batches: Batches, file: BinaryIO) -> None:
    """Only one process's rows, or one GPU's samples, are in memory at a time."""
    metadata = batches.metadata
    writer = PacketWriter(file, metadata.start_ns)
    stacks, chart = StackTexts(metadata), FlameChart(metadata)
    count = len(metadata.rows["processes"])
    for process in range(count):
        batch = batches.of_process(process)
        with progress.part(process, count):
            processes.write(writer, metadata, process, batch, stacks, chart)
        del batch

    devices = metadata.rows["devices"]
    several_hosts = len(set(devices["host"])) > 1
    group = None
    for device in range(len(devices)):
        if len(samples := batches.samples_of(device)):
            group = group or writer.group(None, "GPU samples")
            gpu = gpus.group(writer, group, devices, device, with_host=several_hosts)
            gpus.write_samples(writer, gpu, samples)
    writer.flush()

    if writer.count > _VIEWER_HOLDS:
        losses.warn_at_caller(
            f"the export has {writer.count:,} slices and counter values, and Perfetto's viewer "
            "holds only a few million. Select a part with --start, --end or --ranks, or with the "
            "same arguments of pynvmlx.load",
            RuntimeWarning,
        )
