"""Files that have something in common: a log and a profile, cycles of one process, and copies."""

import json

import pytest
from support.other_tools import UUID, kineto, kineto_call, kineto_kernel, nsys, nsys_kernel, report

import pynvmlx
from pynvmlx._cli import main

S, MS = 10**9, 10**6
UTC = "--timezone", "UTC"


def log(path, *gpus, fields="index", hour=22):
    """A minute at 100 W and held back by it, of which the profiles take seconds 20 to 30."""
    lines = [f"timestamp, {fields}, power.draw [W], clocks_throttle_reasons.active"]
    for second in range(60):
        lines += (f"2023/11/14 {hour}:13:{second:02}.000, {gpu}, 100.00 W, 0x4" for gpu in gpus)
    path.write_text("\n".join([*lines, ""]))
    return path


def steps(first_ns=0, length_ns=100 * MS):
    starts = range(first_ns, first_ns + 100 * length_ns, length_ns)
    launches = (kineto_call(start, start, key) for key, start in enumerate(starts))
    kernels = (kineto_kernel("k", s, s + length_ns, key) for key, s in enumerate(starts))
    return [*launches, *kernels]


def reported(capsys, *words):
    found = json.loads(report(capsys, *words, *UTC, "--json"))
    return found, " ".join(found["notes"])


def test_log_s_only_gpu_is_the_profile_s_for_the_profiled_time(tmp_path, capsys):
    paths = log(tmp_path / "log.csv", 3), kineto(tmp_path / "run.json", steps())
    found, notes = reported(capsys, *paths)
    (gpu,) = found["devices"]
    assert (gpu["name"], gpu["busy_ns"], gpu["energy_j"]) == ("Made-up GPU", 10 * S, 1000)
    assert "throttling" in [finding["kind"] for finding in found["findings"]]
    assert "11 of its 60 rows" in notes
    assert "is assumed to be the one that was profiled" in notes


def test_uuid_picks_the_gpu_among_a_log_s_though_only_the_profile_names_its_host(tmp_path, capsys):
    host = [{"name": "Hostname", "value": "node1"}]
    kernels = [nsys_kernel(0, 10 * S)]
    profile = nsys(tmp_path / "run", KERNEL=kernels, RUNTIME=None, TARGET_INFO_SYSTEM_ENV=host)
    logged = log(tmp_path / "log.csv", "GPU-other", f"GPU-{UUID}", fields="uuid")
    found, notes = reported(capsys, profile, logged)
    gpus = [(gpu["host"], gpu["uuid"], gpu["count"], gpu["energy_j"]) for gpu in found["devices"]]
    assert gpus == [("node1", f"GPU-{UUID}", 1, 1000), ("", "GPU-other", 0, 1000)]
    assert "apart" not in notes


@pytest.mark.parametrize(("fields", "gpus"), [("index", [0, 1]), ("index, name", ["0, Tesla T4"])])
def test_gpus_that_cannot_be_tied_are_not_guessed(fields, gpus, tmp_path, capsys):
    paths = kineto(tmp_path / "run.json", steps()), log(tmp_path / "log.csv", *gpus, fields=fields)
    found, notes = reported(capsys, *paths)
    assert [gpu["energy_j"] for gpu in found["devices"]] == [None] + [1000] * len(gpus)
    assert "are listed separately" in notes


def test_log_of_another_hour_asks_for_the_time_zone(tmp_path, capsys):
    paths = kineto(tmp_path / "run.json", steps()), log(tmp_path / "log.csv", 0, hour=7)
    assert "0 of its 60 rows. Does it need --timezone?" in reported(capsys, *paths)[1]


def test_window_counts_from_the_profile_s_start_and_not_the_log_s(tmp_path):
    paths = log(tmp_path / "log.csv", 0), kineto(tmp_path / "run.json", steps())
    t = pynvmlx.load(paths, end=4.95, timezone="UTC")
    assert (len(t.kernels), len(t.samples)) == (50, 5)


def test_cycles_of_one_process_are_one_rank_on_one_gpu(tmp_path, capsys):
    kineto(tmp_path / "trace_0.json", steps(0, 20 * MS))
    kineto(tmp_path / "trace_1.json", steps(60 * S, 10 * MS))
    found, notes = reported(capsys, tmp_path)
    assert [gpu["busy_ns"] for gpu in found["devices"]] == [3 * S]
    assert len({process["rank"] for process in found["processes"]}) == 1
    assert "lag" not in [*found["unchecked"], *(each["kind"] for each in found["findings"])]
    assert "the same process at different times" in notes


@pytest.mark.filterwarnings("ignore::pynvmlx.LossWarning")
def test_export_beside_its_original_is_not_counted_twice(tmp_path, capsys):
    pynvmlx.load(nsys(tmp_path / "run.sqlite")).export(tmp_path / "work.json")
    found, notes = reported(capsys, tmp_path)
    assert [kernel["total_ns"] for kernel in found["kernels"]] == [3000, 300]
    assert "work.json repeats the kernels of" in notes


def test_page_whose_name_is_forgotten_replaces_no_profile(tmp_path, capsys):
    first, second = (kineto(tmp_path / f"rank{rank}.json") for rank in range(2))
    before = first.read_bytes()
    assert "is not a page" in report(capsys, "--html", first, second, status=1)
    assert first.read_bytes() == before
    for _ in "new", "again":
        assert main(["report", str(first), "--html", str(tmp_path / "page")]) == 0


@pytest.mark.filterwarnings("ignore::pynvmlx.LossWarning")
@pytest.mark.parametrize("name", ["all.sqlite", "whole.sqlite"])
def test_export_of_several_files_is_not_counted_beside_them(name, tmp_path):
    for rank in range(2):
        kineto(tmp_path / f"rank{rank}.json", steps(rank), distributedInfo={"rank": rank})
    pynvmlx.load(tmp_path).export(tmp_path / name)
    t = pynvmlx.load(tmp_path)
    assert (len(t.kernels), list(t.processes["rank"])) == (200, [0, 1])


@pytest.mark.filterwarnings("ignore::pynvmlx.LossWarning")
def test_export_of_a_part_beside_its_original_is_told(tmp_path, capsys):
    pynvmlx.load(kineto(tmp_path / "run.json", steps()), end=3).export(tmp_path / "part.sqlite")
    assert "its work counts twice" in reported(capsys, tmp_path)[1]


def test_time_between_cycles_is_neither_idle_nor_in_the_energy(tmp_path, capsys):
    for cycle in range(2):
        kineto(tmp_path / f"trace_{cycle}.json", steps(cycle * 25 * S))
    log(tmp_path / "log.csv", 0)
    (gpu,) = reported(capsys, tmp_path)[0]["devices"]
    assert (gpu["covered_ns"], gpu["busy_percent"], gpu["energy_j"]) == (20 * S, 100, 2000)


def test_stated_ranks_stay_though_their_pids_are_the_same(tmp_path):
    for number, rank in enumerate([0, 1, 0, 1]):
        kineto(tmp_path / f"{number}.json", steps(number * 20 * S), distributedInfo={"rank": rank})
    t = pynvmlx.load(tmp_path)
    assert (list(t.processes["rank"]), len(t.devices)) == ([0, 0, 1, 1], 2)


def test_log_s_gpu_is_not_taken_for_that_of_a_chosen_rank_or_another_host(tmp_path, capsys):
    for rank in range(2):
        about = {"distributedInfo": {"rank": rank}, "host_name": f"node{rank}"}
        kineto(tmp_path / f"rank{rank}.json", steps(), **about)
    bare = log(tmp_path / "log.csv", 0)
    named = log(tmp_path / ".named.csv", "node0.lab, 0", fields="hostname, index")
    for words, joules in [
        ([*tmp_path.glob("*.json"), bare, "--ranks", 1], None),
        ([tmp_path / "rank1.json", named], None),
        ([tmp_path / "rank0.json", named], 1000),
    ]:
        assert reported(capsys, *words)[0]["devices"][0]["energy_j"] == joules


def test_logs_of_one_gpu_with_other_fields_lose_no_row(tmp_path, capsys):
    first = log(tmp_path / "a.csv", "GPU-1", fields="uuid")
    second = log(tmp_path / "b.csv", "GPU-1, 40", fields="uuid, temperature.gpu")
    assert len(pynvmlx.load([first, second]).samples) == 120
    assert "counts as a GPU of its own" in reported(capsys, first, second)[1]
    assert len(pynvmlx.load([first, log(second, "GPU-1", fields="uuid")]).samples) == 60


def test_log_is_tied_to_a_saved_profile_too(tmp_path, capsys):
    profile = nsys(tmp_path / "run", KERNEL=[nsys_kernel(0, 10 * S)], RUNTIME=None)
    pynvmlx.load(profile).save(saved := tmp_path / "run.pnx")
    found, notes = reported(capsys, saved, log(tmp_path / "log", f"GPU-{UUID}", fields="uuid"))
    assert [(gpu["count"], gpu["energy_j"]) for gpu in found["devices"]] == [(1, 1000)]
    assert "apart" not in notes


def test_busy_time_is_cut_to_the_chosen_time(tmp_path, capsys):
    path = kineto(
        tmp_path / "run.json", [kineto_kernel("k", n * S, n * S + S // 2) for n in (0, 1)]
    )
    found, _ = reported(capsys, path, "--start", 0.4, "--end", 1.1)
    assert [found["devices"][0][key] for key in ("busy_ns", "covered_ns")] == [200 * MS, 700 * MS]
    assert found["kernels"][0]["total_ns"] == S
