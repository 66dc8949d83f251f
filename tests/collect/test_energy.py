"""Joules from the GPU's counter, which moves only ten times a second."""

import json
import time

import numpy as np
import pytest
from support import children, jobs, made_up
from support.simulation import ENERGY_MILLIWATTS, NOT_SUPPORTED
from support.waiting import wait_until

import pynvmlx
from pynvmlx._analysis.summary.energy import energy

pytestmark = pytest.mark.simulated

INSTANT_WATTS = 76.62


def seconds(rows):
    return np.ptp(rows["time_ns"]) / 1e9


@pytest.mark.parametrize("hz", [1, 10, 1000])
def test_block_shorter_than_the_counters_step_has_its_share(hz, sim):
    sim.set({ENERGY_MILLIWATTS: round(1000 * INSTANT_WATTS)})
    with pynvmlx.Sampler(hz=hz, metrics="energy") as sampler:
        time.sleep(0.04)
    rows = sampler.read()
    assert (rows["energy"][0], seconds(rows) >= 0.04) == (0, True)
    # On a loaded machine the block may outlast a step, and can then be off by one.
    step = 0.1 * INSTANT_WATTS * (seconds(rows) > 0.045)
    assert rows["energy"][-1] == pytest.approx(INSTANT_WATTS * seconds(rows), abs=0.01 + step)


@pytest.mark.parametrize("hz", [1 / 60, 1000])
def test_long_block_follows_the_counter_to_its_very_end_whatever_the_power_reads(hz, sim):
    sim.set({ENERGY_MILLIWATTS: 400_000})
    with pynvmlx.Sampler(hz=hz, metrics="energy") as sampler:
        time.sleep(1.5)
    rows = sampler.read()
    assert seconds(rows) >= 1.5
    assert np.all(np.diff(rows["energy"]) >= 0)
    assert rows["energy"][-1] == pytest.approx(400 * seconds(rows), abs=2 * 0.1 * 400)


def test_without_a_reading_of_power_it_is_the_counter_alone(sim):
    sim.set(
        {f"*.nvmlDeviceGet{name}.status": NOT_SUPPORTED for name in ("FieldValues", "PowerUsage")}
    )
    with pynvmlx.Sampler(hz=100, metrics="energy") as sampler:
        sim.set({"*.nvmlDeviceGetTotalEnergyConsumption": 19220909 + 2500})
        wait_until(lambda: sampler.latest()["energy"][0] != 0)
    assert sampler.latest()["energy"][0] == pytest.approx(2.5)


def test_trace_samples_the_counter_by_default(gpu):
    with pynvmlx.trace(hz=10) as t:
        gpu.spin()
    assert t.samples["energy"].max() > 0


def test_report_of_a_recording_has_the_counters_joules(scripted, tmp_path):
    job = jobs.start(
        jobs.record("Gpu(); sys.stdin.read()"),
        tmp_path,
        **scripted({ENERGY_MILLIWATTS: 400_000}, 1),
    )
    jobs.wait_for(tmp_path / "run", lambda t: len(t.samples) and seconds(t.samples) > 1.7)
    children.finish(job)
    report = children.command("report", str(tmp_path / "run"), "--json").stdout
    (gpu,) = json.loads(report)["devices"]
    assert (gpu["energy_is_estimate"], gpu["energy_covered_ns"] > 1.5e9) == (False, True)
    assert gpu["energy_j"] == pytest.approx(400 * gpu["energy_covered_ns"] / 1e9, abs=2 * 0.1 * 400)


@pytest.mark.parametrize(("seconds", "is_estimate"), [(0.04, True), (1, False)])
def test_joules_of_less_than_the_counters_steps_are_called_an_estimate(seconds, is_estimate):
    found = energy(made_up.samples([0, seconds], energy=[0, 8]))
    assert (found.joules, found.is_estimate) == (8, is_estimate)
