"""nvidia-smi's CSV logs, as it writes them and as people keep them."""

import datetime
import json
import re
import zoneinfo

import numpy as np
import pytest
from support import children
from support.other_tools import gzipped, public, report

import pynvmlx
from pynvmlx import FormatError, LossWarning

FIELDS = "timestamp,index,name,memory.used,utilization.gpu,power.draw"
HEADER = "timestamp, index, name, memory.used [MiB], utilization.gpu [%], power.draw [W]\n"
ROWS = """\
2026/03/14 15:09:26.500, 0, NVIDIA H100, 1024 MiB, 35 %, 77.25 W
2026/03/14 15:09:26.502, 1, NVIDIA H100, 0 MiB, 0 %, 70.50 W
2026/03/14 15:09:27.500, 0, NVIDIA H100, 81079 MiB, 100 %, 650.75 W
2026/03/14 15:09:27.502, 1, NVIDIA H100, 3 MiB, 1 %, 71.00 W
"""
LOG = HEADER + ROWS
BARE = re.sub(r" (MiB|%|W)(?=,|$)", "", LOG, flags=re.MULTILINE)
SEMICOLONS = re.sub(r"(?<=\d)\.(?=\d\d$)", ",", BARE.replace(", ", ";"), flags=re.MULTILINE)
MIB, MS = 2**20, 10**6
START = 1_773_500_966_500 * MS
SAMPLES = [
    (START, 0, 1024 * MIB, 35, 77.25),
    (START + 2 * MS, 1, 0, 0, 70.5),
    (START + 1000 * MS, 0, 81079 * MIB, 100, 650.75),
    (START + 1002 * MS, 1, 3 * MIB, 1, 71),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


@pytest.fixture
def load(path):
    def write_and_load(text, **options):
        path.write_bytes(text.encode())
        return pynvmlx.load(path, **{"timezone": "UTC"} | options)

    return write_and_load


@pytest.fixture
def damaged(load):
    """The samples, and the reason that the warning gives."""

    def load_with_warning(text):
        with pytest.warns(LossWarning) as caught:
            t = load(text)
        return t.samples.tolist(), str(caught[0].message)

    return load_with_warning


def quoted(text):
    return re.sub(r"(?m)^(.+)$", lambda line: '"' + line[1].replace(";", '","') + '"', text)


def dated(spelling):
    """The log with its times in another spelling, in which {} stands for the seconds."""
    return re.sub(r"2026/03/14 15:09:([\d.]+)", lambda time: spelling.format(time[1]), SEMICOLONS)


SAME = {
    "units": LOG,
    "nounits": BARE,
    "no units anywhere": re.sub(r" \[.*?]", "", BARE),
    "header before every tick": HEADER + ROWS.replace("70.50 W\n", "70.50 W\n" + HEADER),
    "units in a part": "".join(LOG.splitlines(True)[:3] + BARE.splitlines(True)[3:]),
    "no end of the last line": LOG.rstrip(),
    "no end after all the decimals": BARE.rstrip(),
    "NULs of a crash": LOG.replace("70.50 W\n", "70.50 W\n" + "\0" * 900) + "\0" * 90,
    "headings as words": HEADER.replace(".", " ").title() + ROWS,
    "spaces that do not break": LOG.replace(" ", "\xa0"),
    "CRLF": LOG.replace("\n", "\r\n"),
    "CR": LOG.replace("\n", "\r"),
    "no spaces": BARE.replace(", ", ","),
    "tabs": LOG.replace(", ", "\t"),
    "semicolons": BARE.replace(", ", ";"),
    "bars": BARE.replace(", ", " | "),
    "decimal commas": SEMICOLONS,
    "decimal commas in quotes": quoted(SEMICOLONS),
    "thousands with dots": SEMICOLONS.replace("1024", "1.024").replace("81079", "81.079"),
    "thousands with commas": BARE.replace("1024", '"1,024"').replace("81079", '"81,079"'),
    "thousands with spaces": SEMICOLONS.replace("81079", "81\u202f079"),
    "exponent": BARE.replace("81079", "8.1079E+04"),
    "percent as a spreadsheet has it": LOG.replace(" %,", "%,"),
    "byte-order mark": "\ufeff" + LOG,
    "two files with marks, joined": "\ufeff" + LOG.replace("70.50 W\n", "70.50 W\n\ufeff" + HEADER),
    "title": "GPU usage, March 2026\nnode1\n\n" + LOG,
    "title with empty cells": "Run 7;;;;;\n;;;;;\n" + SEMICOLONS,
    "hint of the separator": "sep=;\n" + SEMICOLONS,
    "empty rows": LOG.replace("\n", "\n\n,,,,,\n"),
    "empty columns": re.sub(r"(?m)^(.+)$", r";\1;;", SEMICOLONS),
    "capitals": HEADER.upper() + ROWS,
    "newest first": HEADER + "".join(ROWS.splitlines(True)[::-1]),
    "ISO dates": dated("2026-03-14T15:09:{}"),
    "date with a zone": dated("2026-03-15 00:09:{}+09:00"),
    "German dates": dated("14.03.2026 15:09:{}").replace("26.5", "26,5"),
    "British dates": dated("14/03/2026 15:09:{}"),
    "American dates": dated("3/14/26 3:09:{} PM"),
    "names of months": dated("14-Mar-2026 15:09:{}"),
    "seconds since the epoch": dated("17735009{}")
    .replace("0926.", "0966.")
    .replace("0927", "0967"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_spellings_of_one_log(text, load):
    t = load(text)
    columns = "time_ns", "device", "memory_used", "utilization_gpu", "power_draw"
    assert (t.samples.dtype.names, t.samples.tolist()) == (columns, SAMPLES)
    assert t.devices[["name", "nvml_index"]].tolist() == [("NVIDIA H100", 0), ("NVIDIA H100", 1)]
    assert t._data.notes == []


@pytest.mark.parametrize(
    "word",
    [
        "[N/A]",
        "N/A",
        "",
        "[Not Supported]",
        "[Unknown Error]",
        "[GPU is lost]",
        "ERR!",
        "#N/A",
        "-",
    ],
)
def test_missing_value_is_nan(word, load):
    t = load(LOG.replace("35 %", word).replace("71.00 W", word))
    np.testing.assert_equal(t.samples["utilization_gpu"], [np.nan, 0, 100, 1])
    np.testing.assert_equal(t.samples["power_draw"], [77.25, 70.5, 650.75, np.nan])


@pytest.mark.parametrize("word", ["lots", "35 W", "3.5.1", "1e999"])
def test_what_is_no_value_is_nan_and_told(word, damaged):
    samples, reason = damaged(LOG.replace("35 %", word))
    np.testing.assert_equal([row[3] for row in samples], [np.nan, 0, 100, 1])
    assert f"such as {word!r}, which becomes NaN: 1, from line 2" in reason


@pytest.mark.parametrize("text", [LOG, BARE], ids=["units", "nounits"])
def test_last_line_that_is_cut_anywhere_never_gives_a_wrong_value(text, damaged):
    start = text.rindex("2026")
    for length in range(start + 1, text.rindex(".00") + 3):
        samples, reason = damaged(text[:length])
        assert samples[:3] == SAMPLES[:3]
        if samples[3:]:
            np.testing.assert_equal(samples[3], (*SAMPLES[3][:-1], np.nan))
        assert "from line 5" in reason


def test_error_between_the_rows_is_counted(damaged):
    error = "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error\n"
    samples, reason = damaged(LOG.replace("70.50 W\n", "70.50 W\n" + error))
    assert samples == SAMPLES
    assert "other columns than the header, and are left out: 1, from line 4" in reason


def test_log_that_was_continued_with_other_fields(load):
    more = (
        "timestamp, index, temperature.gpu, power.draw [W]\n2026/03/14 15:09:28.500, 1, 53, 9 W\n"
    )
    t = load(LOG + more)
    np.testing.assert_equal(t.samples[-1].tolist(), (START + 2000 * MS, 1, np.nan, np.nan, 9, 53))
    assert len(t.devices) == 2


def test_fields_get_a_sampler_s_names_and_units(load):
    t = load(
        "uuid, clocks.current.sm [MHz], clocks.current.memory [MHz], pstate, driver_version, "
        "clocks_throttle_reasons.active, clocks_event_reasons.sw_power_cap, memory.free [GiB]\n"
        "GPU-1, 345 MHz, 2619 MHz, P8, 580.178.04, 0x0000000000000024, Not Active, 1.5\n"
    )
    assert dict(zip(t.samples.dtype.names, t.samples[0].tolist(), strict=True)) == {
        "time_ns": -1,
        "device": 0,
        "clocks_sm": 345,
        "clocks_mem": 2619,
        "pstate": 8,
        "clocks_event_reasons_active": 0x24,
        "clocks_event_reasons_sw_power_cap": 0,
        "memory_free": 1.5 * 2**30,
    }
    assert list(t.devices["uuid"]) == ["GPU-1"]


def test_columns_of_the_user_s_own_are_named_and_left_out(load):
    t = load(HEADER.replace("\n", ", remark\n") + ROWS.replace("\n", ", fine\n"))
    assert t.samples.tolist() == SAMPLES
    assert "are left out: 'remark'" in t._data.notes[0]


@pytest.mark.parametrize("columns", [FIELDS, FIELDS.split(","), FIELDS.replace("name", "")])
@pytest.mark.parametrize("text", [LOG, BARE, SEMICOLONS], ids=["units", "nounits", "spreadsheet"])
def test_log_without_a_header_takes_its_columns_from_the_option(text, columns, load):
    assert load(text.partition("\n")[2], columns=columns).samples.tolist() == SAMPLES


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ROWS, {}, "without a header.*Name its 6 columns.*--columns"),
        (ROWS, {"columns": "index,power.draw"}, "2 columns are named, but its rows have 6"),
        (HEADER, {}, "a header, but no whole row"),
        (dated("03/04/2026 15:09:{}"), {}, "line 2.*day or the month first.*--day-first"),
        (dated("14/03/2026 15:09:{}"), {"day_first": False}, "does not have the month first"),
        (dated("14/03/2026 15:09:{}").replace("14/03", "03/14", 1), {}, "line 3.*day first, but"),
        (dated("09:{}"), {}, "line 2, the time '09:26.500' is not a date.*yyyy-mm-dd"),
        ("index;memory.used\n0;1.024\n", {}, "line 2, '1.024' may have decimals or thousands"),
        (SEMICOLONS.replace(";", ","), {}, "line 2 has 7 cells.*header has 6.*decimal comma"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_message_names_the_cause(text, options, message, load):
    with pytest.raises(FormatError, match=f"log.csv cannot be read: .*{message}"):
        load(text, **options)


@pytest.mark.parametrize(("day_first", "days"), [(True, 20), (False, -10)])
def test_order_of_day_and_month_is_an_option(day_first, days, load):
    t = load(dated("03/04/2026 15:09:{}"), day_first=day_first)
    assert t.samples["time_ns"][0] == START + days * 86_400_000 * MS


def test_spreadsheet_s_count_of_days(load):
    t = load("timestamp;power.draw\n46095,6315567130;5\n")
    assert list(t.samples["time_ns"]) == [START]


@pytest.mark.parametrize(
    "zone", ["+09:00", "Asia/Tokyo", datetime.timezone(datetime.timedelta(hours=9))]
)
def test_time_zone_is_an_option(zone, load):
    assert load(LOG, timezone=zone).samples["time_ns"][0] == START - 9 * 3_600_000 * MS


def test_time_zone_is_this_machine_s_by_default(path):
    path.write_text(LOG)
    child = children.run(f"print(pynvmlx.load({str(path)!r}).samples[0][0])", TZ="EST5")
    assert int(child.stdout) == START + 5 * 3_600_000 * MS


def test_hour_that_comes_twice_stays_in_order(load):
    times = "01:50", "02:10", "02:50", "02:10", "02:50", "03:10"
    rows = "".join(f"2026/10/25 {time}:00.000, {n}\n" for n, time in enumerate(times))
    t = load("timestamp, power.draw [W]\n" + rows, timezone="Europe/Berlin")
    assert list(t.samples["power_draw"]) == list(range(6))
    assert list(np.diff(t.samples["time_ns"]) // (60_000 * MS)) == [20, 40, 20, 40, 20]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "index,powr.draw"}, ValueError, "'powr.draw' in columns is not a field"),
        ({"columns": ""}, ValueError, "columns is empty"),
        ({"columns": 5}, TypeError, "columns must be names"),
        ({"timezone": "Mars/Olympus"}, ValueError, "'Mars/Olympus' is not known"),
        ({"timezone": 9}, TypeError, "timezone must be"),
        ({"day_first": "yes"}, TypeError, "day_first must be"),
    ],
)
def test_wrong_option(options, error, message, load):
    with pytest.raises(error, match=message):
        load(LOG, **options)


@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_gpus_with_no_index_are_told_apart_by_the_pauses(gpus, load):
    rows = [
        f"2026/03/14 15:09:{tick:02}.{100 + 2 * gpu}, NVIDIA H100, {gpu} W\n"
        for tick in range(10)
        for gpu in range(gpus)
    ]
    t = load("timestamp, name, power.draw [W]\n" + "".join(rows))
    assert list(t.samples["device"]) == list(t.samples["power_draw"]) == list(range(gpus)) * 10
    assert "log the field `index` too" in t._data.notes[0]


def test_gpu_that_is_lost_stays_the_same_gpu(load):
    t = load(
        "index, uuid, power.draw\n0, GPU-a, 1\n1, GPU-b, 2\n0, GPU-a, 3\n1, [GPU is lost], 4\n"
    )
    assert list(t.devices["uuid"][t.samples["device"]]) == ["GPU-a", "GPU-b"] * 2


def test_window_and_gzip(path):
    path.write_text(LOG)
    t = pynvmlx.load(gzipped(path), start=0.5, end=1.001, timezone="UTC")
    assert t.samples.tolist() == SAMPLES[2:3]


def test_report_has_peaks_and_energy(path, capsys):
    path.write_text(dated("03/04/2026 15:09:{}").partition("\n")[2])
    flags = "--columns", FIELDS, "--timezone", "UTC", "--day-first"
    found = json.loads(report(capsys, path, *flags, "--json"))["devices"]
    assert [gpu["peak_memory_bytes"] for gpu in found] == [81079 * MIB, 3 * MIB]
    assert [gpu["energy_j"] for gpu in found] == pytest.approx([650.75, 71])
    assert "79.2 GiB 651 J NVIDIA H100" in report(capsys, path, *flags)
    assert "is not a field" in report(capsys, path, "--columns", "powr", status=1)


@pytest.mark.parametrize("ranks", [[], ["--end", "5"]], ids=["whole", "window"])
def test_report_of_a_log_with_no_times(ranks, path, capsys):
    path.write_text("index, memory.used [MiB]\n0, 1 MiB\n0, 3 MiB\n")
    text = report(capsys, path, *ranks)
    assert "2 MiB 1 MiB 3 MiB Memory used" in text
    assert "has no timestamp column" in text


def test_real_log(capsys):
    path = public("smi_T4_NA_nounits.csv")
    t = pynvmlx.load(path, timezone="UTC")
    columns = ["time_ns", "memory_used", "power_draw_instant", "clocks_mem", "pstate"]
    assert t.samples[columns].tolist() == [(1_724_949_845_490 * MS, 100 * MIB, 9.31, 405, 8)]
    assert np.isnan(t.samples[["temperature_memory", "power_draw_average"]].tolist()).all()
    assert list(t.samples["ecc_errors_uncorrected_aggregate_total"]) == [9]
    assert "100 MiB n/a Tesla T4" in report(capsys, path)


def test_gpus_of_different_hosts_stay_apart(load):
    rows = "".join(f"{host}, 0, {watts} W\n" for host, watts in [("b", 300), ("a", 100)] * 2)
    t = load(f"hostname, index, power.draw [W]\n{rows}")
    assert t.devices[["host", "nvml_index"]].tolist() == [("a", 0), ("b", 0)]
    assert sorted(t.samples[["device", "power_draw"]].tolist()) == [(0, 100)] * 2 + [(1, 300)] * 2


@pytest.mark.parametrize("field", ["power.draw", "power.draw.average", "power.draw.instant"])
def test_report_shows_whichever_power_was_logged_and_the_time_of_its_energy(field, path, capsys):
    path.write_text(LOG.replace("power.draw", field))
    text = report(capsys, path)
    assert "364 W GPU 0" in text
    assert f"estimate from {field.replace('.', '_')}. It covers 1.00 s." in text


def test_throttling_is_found_in_a_column_for_one_reason(load):
    header = "timestamp, index, clocks.sm [MHz], clocks_throttle_reasons.hw_thermal_slowdown\n"
    states = ["2000, Not Active"] * 10 + ["1000, Active"] * 20
    rows = (f"2026/03/14 15:09:{second:02}, 0, {state}\n" for second, state in enumerate(states))
    (finding,) = load(header + "".join(rows)).findings()
    assert (finding.title, finding.at_stake_ns) == (
        "Throttling: the GPU is slowed by heat",
        10 * 10**9,
    )


def three_hours_in_berlin(day, gpus=1):
    """Of 100 W, around the time at which its clocks change."""
    start = datetime.datetime.fromisoformat(f"{day}T00:00+00:00") - datetime.timedelta(minutes=30)
    times = (start + datetime.timedelta(seconds=10 * step) for step in range(1081))
    local = [time.astimezone(zoneinfo.ZoneInfo("Europe/Berlin")) for time in times]
    rows = (f"{time:%Y/%m/%d %T}.000, {gpu}, 100 W\n" for time in local for gpu in range(gpus))
    return "timestamp, index, power.draw [W]\n" + "".join(rows)


@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize(("day", "way"), [("2026-10-25", "back"), ("2026-03-29", "forward")])
def test_change_of_the_clock_in_another_zone_asks_for_the_zone(day, way, gpus, path, capsys):
    path.write_text(three_hours_in_berlin(day, gpus))
    said = children.command("report", str(path), status=1, TZ="UTC").stderr
    assert re.search(rf"in line [\d,]+, .* the clock steps {way} by an hour.* --timezone", said)
    found = json.loads(report(capsys, path, "--timezone", "Europe/Berlin", "--json"))["devices"]
    assert [gpu["energy_j"] for gpu in found] == pytest.approx([1_080_000] * gpus, rel=1e-3)


def test_zone_that_is_given_is_trusted_unless_time_runs_backward(load):
    assert len(load(three_hours_in_berlin("2026-03-29"), timezone="UTC").samples) == 1081
    with pytest.raises(FormatError, match="the clock steps back"):
        load(three_hours_in_berlin("2026-10-25"), timezone="UTC")


def test_pause_and_rows_in_another_order_are_no_change_of_the_clock(load):
    header, *rows = three_hours_in_berlin("2026-07-01", 2).splitlines(keepends=True)
    by_gpu, paused, swapped = (
        rows[::2] + rows[1::2],
        rows[:100] + rows[820:],
        rows[700:] + rows[:700],
    )
    for own in by_gpu, paused, swapped, rows[::-1]:
        assert len(load(header + "".join(own), timezone=None).samples) == len(own)


@pytest.mark.parametrize(
    ("text", "size"), [("8.6", (8, 6)), ("12,0", (12, 0)), ("9", (9, 0)), ("[N/A]", (-1, -1))]
)
def test_compute_capability(text, size, load):
    t = load(f"index;compute_cap;power.draw [W]\n0;{text};70\n")
    assert t.devices[["compute_major", "compute_minor"]].tolist() == [size]


APPS = """\
timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]
2026/03/14 15:09:26.500, GPU-a, 11, python, 100 MiB
2026/03/14 15:09:26.501, GPU-a, 12, /bin/a.out, 20 MiB
2026/03/14 15:09:26.502, GPU-b, 11, python, 3 MiB
2026/03/14 15:09:27.500, GPU-a, 13, python, 7 MiB
"""


@pytest.mark.parametrize(
    "text",
    [
        APPS,
        APPS.replace(" MiB\n", "\n")
        .replace(", ", ";")
        .replace("-a;1", "-a;1 00")
        .replace("-b;1", "-b;1 00"),
    ],
)
def test_log_of_processes_has_each_gpus_sum_and_a_column_for_each_process(text, load):
    samples = load(text).samples
    assert [name.rpartition("_")[2][-1] for name in samples.dtype.names[3:]] == ["1", "2", "3"]
    np.testing.assert_equal(
        [(time - START, gpu, *np.divide(rest, MIB)) for time, gpu, *rest in samples.tolist()],
        [
            (0, 0, 120, 100, 20, np.nan),
            (2 * MS, 1, 3, 3, np.nan, np.nan),
            (1000 * MS, 0, 7, np.nan, np.nan, 7),
        ],
    )


def test_log_of_processes_without_times_has_a_row_each_time_that_they_repeat(load):
    t = load("11, a, 5\n12, b, 1\n11, a, 6\n12, b, 1\n", columns="pid,name,used_memory")
    assert (len(t.devices), list(t.samples["memory_used"] / MIB)) == (1, [6, 7])


def test_name_of_a_process_may_have_commas(load):
    t = load("pid, name, used_memory [MiB]\n11, chrome --features=A,B, 5 MiB\n12, b, 1 MiB\n")
    assert list(t.samples["memory_used"] / MIB) == [6]


def test_log_of_processes_loads_after_a_crash_left_nul_bytes(load):
    t = load("pid, used_gpu_memory [MiB]\n11, 5 MiB\n\0\0\0")
    assert list(t.samples["memory_used"] / MIB) == [5]
