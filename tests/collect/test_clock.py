"""One clock for every table, whatever the wall clock and CUPTI's do."""

import time

import pytest
from support import children

import pynvmlx

pytestmark = pytest.mark.simulated

STEPPING_CLOCK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
long step_ns;
int clock_gettime(clockid_t clock, struct timespec* time) {
  static int (*real)(clockid_t, struct timespec*);
  if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
  int status = real(clock, time);
  if (clock != CLOCK_REALTIME) return status;
  long ns = time->tv_sec * 1000000000 + time->tv_nsec + step_ns;
  *time = (struct timespec){ns / 1000000000, ns % 1000000000};
  return status;
}
"""


@pytest.mark.parametrize("step", [-3600, 3600])
def test_step_of_the_wall_clock_does_not_reorder_a_recording(tmp_path, step):
    children.run(
        f"""
        import ctypes, numpy as np
        from support.gpu import Gpu, durations
        gpu = Gpu()
        with pynvmlx.trace(hz=1000, api=True) as t:
            for index in range(6):
                if index == 3:
                    ctypes.c_long.in_dll(ctypes.CDLL(None), "step_ns").value = {step} * 10**9
                with pynvmlx.annotate("step"):
                    gpu.spin(5000, grid=(index + 1, 1, 1))
                time.sleep(0.02)
        assert list(t.kernels["grid_x"]) == [1, 2, 3, 4, 5, 6]
        assert list(durations(t.kernels)) == [5000] * 6
        assert list(t.api["correlation"]) == list(t.kernels["correlation"])
        times = [t.samples["time_ns"], *(x["start_ns"] for x in (t.kernels, t.ranges, t.api))]
        assert np.ptp(np.concatenate(times)) < 100e9
        assert abs(pynvmlx.sample(duration=0.01)["time_ns"][0] - time.time_ns()) < 100e9
        """,
        LD_PRELOAD=children.compile_c(STEPPING_CLOCK, tmp_path / "clock.so", "-ldl"),
    )


@pytest.mark.parametrize("steps_us", [[5000], [-5000], [3000, 500], [-3000, 0, -1500, -700]])
def test_small_steps_of_the_wall_clock_neither_shorten_nor_move_later_kernels(tmp_path, steps_us):
    children.run(
        f"""
        import ctypes
        from support.gpu import Gpu, durations
        gpu, lengths = Gpu(), [20_000_000, 1000, 1000]
        with pynvmlx.Tracer() as tracer:
            for step in {steps_us}:
                ctypes.c_long.in_dll(ctypes.CDLL(None), "step_ns").value = 1000 * step
                tracer.read()
            for length in lengths:
                gpu.spin(length)
        kernels = tracer.read().kernels
        assert list(durations(kernels)) == lengths
        assert (kernels["start_ns"] > kernels["launch_ns"] - 100_000).all()
        assert kernels["start_ns"][1] > kernels["end_ns"][0] - 100_000
        """,
        LD_PRELOAD=children.compile_c(STEPPING_CLOCK, tmp_path / "clock.so", "-ldl"),
    )


def test_cupti_that_counts_from_boot_as_on_wsl_still_gives_epoch_times(gpu, sim):
    sim.set({"clock": time.CLOCK_MONOTONIC_RAW})
    with pynvmlx.trace() as t:
        gpu.spin()
    assert abs(t.kernels["start_ns"][0] - t.kernels["launch_ns"][0]) < 10e9
    assert abs(t.kernels["start_ns"][0] - time.time_ns()) < 100e9
