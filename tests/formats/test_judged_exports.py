"""`nsys stats` and HolisticTraceAnalysis read our exports, and find what our report does."""

import pytest
from support import exports, judges, made_up

each_recording = pytest.mark.parametrize("recording", exports.RECORDINGS, ids=lambda p: p.name)


def ours(rows):
    keys = "count", "total_ns", "min_ns", "max_ns"
    return {row["name"]: tuple(row[key] for key in keys) for row in rows}


def theirs(path, report, name, count):
    keys = count, "Total Time (ns)", "Min (ns)", "Max (ns)"
    return {row[name]: tuple(row[key] for key in keys) for row in judges.nsys_stats(path, report)}


def exported(recording, path):
    assert exports.command(recording, "-o", path) == 0
    return path


@each_recording
def test_nsys_sums_kernels_as_the_report_does(recording, tmp_path):
    path = exported(recording, tmp_path / "run.sqlite")
    found = theirs(path, "cuda_gpu_kern_sum", "Name", "Instances")
    assert found == ours(exports.kernel_rows(recording))


def test_nsys_sums_copies_and_ranges_as_the_report_does(tmp_path):
    recording = exports.DATA / "format-1/demo-h100.pnx"
    path, report = exported(recording, tmp_path / "run.sqlite"), exports.report(recording)
    words = {
        "[CUDA memcpy Host-to-Device]": "host_to_device",
        "[CUDA memcpy Device-to-Host]": "device_to_host",
        "[CUDA memset]": "memset",
    }
    times = theirs(path, "cuda_gpu_mem_time_sum", "Operation", "Count")
    assert {words[name]: row for name, row in times.items()} == ours(report["copies"])
    sizes = judges.nsys_stats(path, "cuda_gpu_mem_size_sum")
    assert {words[row["Operation"]]: row["Total (B)"] for row in sizes} == {
        row["name"]: row["bytes"] for row in report["copies"]
    }
    ranges = theirs(path, "nvtx_sum", "Range", "Instances")
    assert {name.removeprefix(":"): row for name, row in ranges.items()} == {
        row["name"]: (row["count"], row["wall_ns"], row["wall_min_ns"], row["wall_max_ns"])
        for row in report["ranges"]
    }


def test_nsys_sums_calls_and_follows_them_to_their_ranges(tmp_path):
    path = exported(exports.CUT_JOB, tmp_path / "run.sqlite")
    report = exports.report(exports.CUT_JOB)
    assert theirs(path, "cuda_api_sum", "Name", "Num Calls") == ours(report["api"])
    calls = judges.nsys_stats(path, "cuda_api_trace")
    assert len(calls) == sum(row["count"] for row in report["api"])
    owned = [
        row for row in judges.nsys_stats(path, "nvtx_kern_sum") if row["NVTX Range"] == ":step"
    ]
    (step,) = (row for row in report["ranges"] if row["name"] == "step")
    copies_ns = sum(row["total_ns"] for row in report["copies"])  # All are made within steps.
    assert sum(row["Total Time (ns)"] for row in owned) + copies_ns == step["total_ns"]


def test_nsys_lists_each_kernel_of_ranks_that_share_pids_once(tmp_path):
    exports.export(tables := exports.random_job(5), tmp_path / "run.sqlite")
    rows = judges.nsys_stats(tmp_path / "run.sqlite", "cuda_gpu_trace")
    found = [(row["Start (ns)"] + tables.start_ns, row["Duration (ns)"]) for row in rows]
    work = [
        tables.rows[table][["start_ns", "end_ns"]] for table in ("kernels", "memcpys", "memsets")
    ]
    assert sorted(found) == sorted((s, e - s) for rows in work for s, e in rows.tolist())


@each_recording
def test_hta_has_every_kernel_under_its_rank(recording, tmp_path, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    found = judges.hta(
        """
        words = analysis.t.symbol_table.get_sym_table()
        result = [
            [words[name], round(dur * 1000), rank]
            for rank, events in analysis.t.traces.items()
            for cat, name, dur in zip(events["cat"], events["name"], events["dur"])
            if words[cat] == "kernel"
        ]
        """,
        exported(recording, tmp_path / "run.json.gz"),
    )
    kernels = exports.rows_of(exports.load(recording), "kernels", "rank")
    assert sorted(found) == sorted([name, ns, max(rank, 0)] for name, _, ns, rank in kernels)


def test_hta_s_breakdown_has_the_report_s_times(tmp_path, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    found = judges.hta(
        """
        table = analysis.get_temporal_breakdown(visualize=False)
        result = sorted(zip(table["rank"], table["compute_time(us)"]))
        """,
        exported(exports.H100_JOB, tmp_path / "run.json"),
    )
    ranks = [row for row in exports.report(exports.H100_JOB)["processes"] if row["count"]]
    assert [(rank, round(us * 1000)) for rank, us in found] == sorted(
        (row["rank"], row["computing_ns"]) for row in ranks
    )


def test_hta_ties_kernels_to_calls_though_there_are_more_events_than_ids(tmp_path):
    launches = [(10_000 * number, {"correlation": number}) for number in range(1, 101)]
    tables = made_up.job(
        ["add", "cudaLaunchKernel"],
        api=[made_up.span(at, 2000, name_id=1, thread=100, **same) for at, same in launches],
        kernels=[made_up.kernel(at + 5000, 4000, stream=7, **same) for at, same in launches],
    )
    exports.export(tables, tmp_path / "run.json")
    found = judges.hta(
        """
        table = analysis.get_cuda_kernel_launch_stats(visualize=False)[0]
        result = table[["correlation", "cpu_duration", "gpu_duration", "launch_delay"]].values
        """,
        tmp_path / "run.json",
    )
    assert sorted(found) == [[number, 2, 4, 3] for number in range(1, 101)]
