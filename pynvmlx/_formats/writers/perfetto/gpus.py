"""Write a track group for each GPU, and its samples as counter tracks."""

from pynvmlx._formats.writers.perfetto.packets import PacketWriter
from pynvmlx._model.samples import counters_of, interval_starts, metrics_of, unit_of
from pynvmlx._model.tables import DeviceRow, Table


def group(
    writer: PacketWriter, parent: int, devices: Table, device: int, *, with_host: bool
) -> int:
    if not 0 <= device < len(devices):
        return writer.group(parent, "Unknown GPU")
    gpu = DeviceRow(*devices[device].tolist())
    name = f"GPU {device}", gpu.name, gpu.host if with_host else ""
    about = (
        gpu.uuid,
        f"nvidia-smi's GPU {gpu.nvml_index}" * (gpu.nvml_index >= 0),
        f"{gpu.sm_count} SMs" * (gpu.sm_count >= 0),
        f"compute capability {gpu.compute_major}.{gpu.compute_minor}" * (gpu.compute_major >= 0),
    )
    return writer.group(parent, ", ".join(filter(None, name)), ", ".join(filter(None, about)))


def write_samples(writer: PacketWriter, gpu: int, samples: Table) -> None:
    """Perfetto draws a value forward in time, so hardware counters go at their interval's start."""
    starts = dict.fromkeys(counters_of(samples), interval_starts(samples))
    for metric in metrics_of(samples):
        times = starts.get(metric, samples["time_ns"])
        writer.counter(gpu, metric, unit_of(metric), times, samples[metric])
