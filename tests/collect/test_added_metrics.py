"""A metric that is named with + is sampled beside the defaults."""

import pytest
from support import jobs

import pynvmlx
from pynvmlx._native import metric_names

pytestmark = pytest.mark.simulated


def columns(samples):
    return [name for name in samples.dtype.names if name not in ("time_ns", "device")]


@pytest.mark.parametrize("wanted", ["+pstate", ["+pstate"], " +pstate, +power.draw"])
def test_sampler_and_trace_add_to_their_own_defaults(wanted):
    added, plain = (pynvmlx.sample(metrics=each, duration=0.01) for each in (wanted, None))
    assert columns(added) == [*columns(plain), "pstate"]
    with pynvmlx.trace(metrics=wanted) as t:
        pass
    assert columns(t.samples) == [*metric_names.TRACE_DEFAULTS, "pstate"]


@pytest.mark.parametrize("wanted", ["+", "+nothing", "++pstate", [1]])
def test_added_names_are_checked(wanted):
    with pytest.raises((ValueError, TypeError), match="metric"):
        pynvmlx.Sampler(metrics=wanted)


def test_record_adds_the_counters_and_skips_a_misspelt_name(tmp_path):
    code = """
        from support.jobs import wait_for
        Gpu().spin()
        wait_for("run", lambda t: len(t.samples))
        """
    job = jobs.run(jobs.record(code, "-q", "--metrics", "+counters,+pstat"), tmp_path)
    assert "'pstat'" in job.stderr
    sampled = columns(jobs.load(tmp_path / "run").samples)
    assert sampled == [*metric_names.TRACE_DEFAULTS, *metric_names.columns("counters")]
