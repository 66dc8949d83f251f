"""NVML's GPM as a source of metrics."""

import numpy as np
import pytest
from support.simulation import NO_PERMISSION
from support.waiting import wait_until

import pynvmlx

pytestmark = pytest.mark.simulated

VALUES = {
    "gpm_sm_active": 90,
    "gpm_sm_occupancy": 13,
    "gpm_tensor_active": 86,
    "gpm_dram_active": 11,
}


def test_values_are_nan_until_two_samples_are_far_enough_apart(sim):
    sim.set({f"*.nvmlGpmMetricsGet.metrics.{n}.value": v for n, v in enumerate(VALUES.values())})
    assert [(m.name, m.supported) for m in pynvmlx.metrics(source="gpm")] == [
        (name, True) for name in VALUES
    ]
    with pynvmlx.Sampler(hz=100, metrics=VALUES) as sampler:
        wait_until(lambda: not np.isnan(sampler.latest()["gpm_sm_active"][0]))
    rows = sampler.read()
    assert rows[list(VALUES)][-1].tolist() == tuple(VALUES.values())
    is_early = rows["time_ns"] - rows["time_ns"][0] < 90_000_000
    assert np.isnan(rows["gpm_sm_active"][is_early]).all()


def test_gpu_without_it_has_nan_and_no_error(sim):
    sim.set({"*.nvmlGpmQueryDeviceSupport.isSupportedDevice": 0})
    assert not any(metric.supported for metric in pynvmlx.metrics(source="gpm"))
    assert np.isnan(pynvmlx.sample(metrics="gpm_sm_active", duration=0.01)["gpm_sm_active"]).all()
    assert sim.calls("nvmlGpmSampleGet") == 0


def test_refusal_is_told(sim):
    sim.set({"*.nvmlGpmSampleGet.status": NO_PERMISSION})
    with pytest.warns(pynvmlx.LossWarning, match="gpm_sm_active.*Insufficient Permissions"):
        pynvmlx.sample(metrics="gpm_sm_active", duration=0.01)
