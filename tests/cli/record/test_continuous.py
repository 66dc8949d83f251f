"""`record --continuous` and `--keep`."""

import numpy as np
import pytest
from support import children, jobs, live, pools
from support.jobs import load, losses

_EAGER = {"LEAST_PAUSE_S": 0.0, "BYTES_PER_S": 10**9}


def windows_taken(folder, count):
    jobs.wait_for(folder / "run", lambda t: (t.intervals["cost_ns"] >= 0).sum() >= count)


def test_windows_hold_whole_steps_keep_to_the_budget_and_estimate_the_lines(tmp_path):
    job = live.start(tmp_path, "--continuous", "--max-overhead", 20, limits=_EAGER)
    windows_taken(tmp_path, 12)
    assert live.capture(tmp_path, "-q").stdout == "1\n"
    t = live.finish(job, tmp_path)
    assert losses(t) == {}
    live.check_that_intervals_are_whole(t, tmp_path)
    rows = t.intervals[:10]
    pauses = rows["start_ns"][1:] - rows["end_ns"][:-1]
    assert (rows["cost_ns"] > 0).all()
    assert rows["cost_ns"][:-1].sum() <= 0.2 * pauses.sum()
    assert np.median(t.summary("interval")["steps"]) >= 3
    estimate = t.summary("estimate")
    assert estimate["name"].tolist() == [live.FORWARD, live.BACKWARD]
    assert estimate["share"] == pytest.approx([75, 25], abs=3)


def test_windows_are_at_least_the_least_pause_apart(tmp_path):
    job = live.start(tmp_path, "--continuous", limits={"LEAST_PAUSE_S": 1.0})
    windows_taken(tmp_path, 2)
    first, second = live.finish(job, tmp_path).intervals[:2]
    assert second["start_ns"] - first["end_ns"] > 0.9e9


def test_launch_bound_job_takes_no_more_windows_than_cupti_may_be_finalized(tmp_path):
    """Each replay has so many nodes that staying attached would cost over half the budget."""
    code = """
        import select
        gpu = Gpu()
        graph = gpu.graph(stream := gpu.stream(), 3000, 0)
        while not select.select([0], [], [], 0)[0]:
            gpu.replay(graph, stream)
            gpu.synchronize(stream)
        """
    limits = _EAGER | {"LEAST_PAUSE_S": 1.0, "MOST_FINALIZATIONS": 1}
    flags = "--continuous", "--max-overhead", 1, "-q"
    job = jobs.start(live.record(code, *flags, **limits), tmp_path)
    assert any("takes no more windows" in line for line in job.stderr)
    before = len(load(tmp_path / "run").intervals)
    assert len(live.finish(job, tmp_path).intervals) == before


def test_many_windows_beside_launching_threads_and_graph_captures(tmp_path):
    code = """
        import select
        gpu = Gpu()
        stream = gpu.stream()
        with gpu.another_thread_launching():
            while not select.select([0], [], [], 0)[0]:
                gpu.replay(gpu.graph(stream), stream)
                gpu.synchronize(stream)
                time.sleep(0.001)
        """
    limits = _EAGER | {"MOST_FINALIZATIONS": 10**6}
    flags = "--continuous", "--max-overhead", 50, "-q"
    job = jobs.start(live.record(code, *flags, **limits), tmp_path)
    jobs.wait_for(tmp_path / "run", lambda t: len(t.kernels) > 100)
    before = len(load(tmp_path / "run").intervals)
    windows_taken(tmp_path, before + 25)
    t = live.finish(job, tmp_path)
    assert (t.summary("interval")["count"][before : before + 24] > 0).all()
    assert losses(t) == {}


def test_keep_deletes_old_rows_and_what_is_left_opens_whole(tmp_path):
    job = live.start(tmp_path, "--continuous", "--max-overhead", 20, "--keep", 1, limits=_EAGER)
    jobs.wait_for(
        tmp_path / "run", lambda t: t.processes["start_ns"][0] > t.processes["cuda_ns"][0] + 2e9
    )
    assert live.FORWARD in live.command(tmp_path, "top", "run").stdout
    children.finish(job)
    t = load(tmp_path / "run")
    numbers = [int(path.suffixes[-2][5:]) for path in tmp_path.glob("run/*.part*.pnx")]
    assert min(numbers) > 1
    assert len(numbers) <= 11
    assert (losses(t), t.processes["ended_cleanly"].tolist()) == ({}, [True])
    assert t.processes["end_ns"][0] - t.processes["start_ns"][0] >= 1e9
    assert t.summary("estimate")["name"][0] == live.FORWARD
    live.check_that_intervals_are_whole(t, tmp_path)


def test_capture_works_while_keep_replaces_the_parts(tmp_path):
    job = live.start(tmp_path, "--standby", "--keep", 1)
    for number in 1, 2:
        assert f"This was capture {number}." in live.capture(tmp_path).stderr
    children.finish(job)


@pytest.mark.parametrize("flags", [[], ["--keep", 0.4]])
def test_standby_has_the_whole_peak_and_the_lines_of_large_blocks(flags, tmp_path):
    code = """
        from support import pools
        torch, gpu = pools.TorchPool("."), Gpu()
        def weights(): return torch.allocate(40 * pools.MIB)
        weights()
        small = [torch.allocate(3 * pools.MIB) for _ in range(100)]
        for _ in range(150):
            torch.free(torch.allocate(10 * pools.MIB))
            time.sleep(0.01)
        """
    jobs.run(jobs.record(code, "--standby", "-q", *flags), pools.build(tmp_path))
    rows = load(tmp_path / "run").summary("memory-function")
    assert rows["peak_bytes"].sum() == pytest.approx(350 * pools.MIB, abs=4 * pools.MIB)
    assert 40 * pools.MIB in rows["peak_bytes"][rows["function"] == "weights"]
