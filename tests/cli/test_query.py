import datetime
import fcntl
import fnmatch
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import children, simulation
from support.simulation import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED
from support.waiting import wait_until

import pynvmlx
from pynvmlx import nvml
from pynvmlx._cli.query import fields, options, rows, table, ticks

pytestmark = pytest.mark.simulated

GET = "nvmlDeviceGet"
QUERY = [sys.executable, "-m", "pynvmlx", "query"]
LOGGED = "index,timestamp,memory.free,memory.used,utilization.gpu,utilization.memory"
# Each name's header, value, and value under nounits, from nvidia-smi 580.178.04 on an H100.
NVIDIA_SMI = json.loads((simulation.DATA / "h100-nvidia-smi-fields.json").read_text())
# What NVML answered there a moment later, where the simulated H100 differs. The power, the
# temperature margin and the platform were not caught at the same value, and are nvidia-smi's.
THAT_H100 = {
    "PciInfo.busId": "00000000:00:06.0",
    "PciInfo.bus": 0,
    "PciInfo.device": 6,
    "PciInfo.pciSubSystemId": 0x16C010DE,
    "VbiosVersion": "96.00.99.00.0D",
    "InforomImageVersion": "G520.0202.00.03",
    "CurrentClocksEventReasons": 0,
    "MemoryInfo_v2.free": 84341358592,
    "MemoryInfo_v2.used": 676134912,
    "MemoryErrorCounter.0.1.7": 1,
    "TotalEccErrors.0.1": 1,
    "SramEccErrorStatus.aggregateCor": 1,
    "Temperature": 34,
    "MarginTemperature.marginTemperature": 53,
    "ClockInfo.0": 1980,
    "ClockInfo.1": 1980,
    "PowerUsage": "120070\t120060",
    "FieldValues.185.0": "120070\t120060",
    "FieldValues.186.0": 119960,
    "PlatformInfo.hostId": 1,
    "PlatformInfo.moduleId": 3,
    **{f"FieldValues.{n}": 0 for n in (74, 76, 230, 269, 270, 271, 301, 302)},
    **{f"FieldValues.{n}.{nvml.POWER_SCOPE_MODULE}": "" for n in range(185, 193)},
}


def of_gpu(index, answers):
    return {f"{index}.{GET}{key}": value for key, value in answers.items()}


def query(*words, **options):
    return children.command("query", *map(str, words), **options)


@pytest.fixture
def start():
    """Start the command, after the shell commands in `before`. None outlives its test."""
    started = []

    def start_one(*words, before=":", stdout=subprocess.PIPE, **variables):
        command = ["sh", "-c", f'{before}; exec "$@"', "sh", *QUERY, *map(str, words)]
        streams = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=children.environment(**variables), **streams))
        return started[-1]

    yield start_one
    for child in started:
        with child:
            child.kill()


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def moment(text):
    return datetime.datetime.strptime(text, "%Y/%m/%d %H:%M:%S.%f")


def append(variables, changes):
    with variables["PYNVMLX_SIMULATION"].open("ab", buffering=0) as script:
        script.write(simulation.render(changes))


def impatiently(*words, setting, **variables):
    """The command, with one of its limits made small."""
    code = f"""
        from pynvmlx._cli import main
        from pynvmlx._cli.query import job
        from pynvmlx._cli.query import output
        {setting}
        sys.exit(main({["query", *map(str, words)]!r}))
        """
    return children.start(code, **variables)


@pytest.fixture
def reader(sim):
    nvml.init()
    yield lambda names, units=True: rows.RowReader(0, [fields.find(n) for n in names], units)
    nvml.shutdown()


def cells(reader, names, **options):
    return dict(zip(names, reader(names, **options).read()[:-1].split(", "), strict=True))


def test_fields_read_as_nvidia_smi_printed_them_on_an_h100(sim, reader):
    sim.set(of_gpu(0, THAT_H100) | {f"*.{GET}Count": 1})
    names = [name for name in fields.BY_NAME if name != "timestamp" and name in NVIDIA_SMI]
    with_units, without = cells(reader, names), cells(reader, names, units=False)
    ours = {name: [fields.find(name).header, with_units[name], without[name]] for name in names}
    assert ours == {name: NVIDIA_SMI[name] for name in names}


def test_every_field_of_nvidia_smi_is_there_or_is_declared_lacking():
    lacking = {name for pattern in table.LACKING for name in fnmatch.filter(NVIDIA_SMI, pattern)}
    newer = {name for name in fields.BY_NAME if name.endswith((".board_limit", ".reliability"))}
    assert set(fields.BY_NAME) - newer == set(NVIDIA_SMI) - lacking


def _different_values():
    """(field, its answer's key, the answer, what is printed) where an idle H100's are alike."""
    places = {"l1_cache": 0, "l2_cache": 1, "dram": 2, "register_file": 3, "texture_memory": 4}
    for (k, kind), (s, span) in itertools.product(
        enumerate(["corrected", "uncorrected"]), enumerate(["volatile", "aggregate"])
    ):
        stem = f"ecc.errors.{kind}.{span}"
        yield f"{stem}.total", f"TotalEccErrors.{k}.{s}", f"1{k}{s}", f"1{k}{s}"
        for place, n in (places | {"cbu": 6, "sram": 7}).items():
            count = f"1{k}{s}{n}"
            yield f"{stem}.{place}", f"MemoryErrorCounter.{k}.{s}.{n}", count, count
    stem, counters = "ecc.errors.uncorrected.aggregate", "clocks_event_reasons_counters"
    yield from [
        (f"{stem}.sram.sm", "SramEccErrorStatus.aggregateUncBucketSm", 9, "9"),
        ("ecc.mode.pending", "EccMode.1", 0, "Disabled"),
        ("mig.mode.current", "MigMode.0", 1, "Enabled"),
        ("gom.pending", "GpuOperationMode.1", 2, "Low Double Precision"),
        ("compute_mode", "ComputeMode", 3, "Exclusive_Process"),
        ("addressing_mode", "AddressingMode.value", 7, "7"),
        ("pstate", "PerformanceState", 8, "P8"),
        ("pci.bus", "PciInfo.bus", 0xAB, "0xAB"),
        ("pcie.link.gen.current", "CurrPcieLinkGeneration", 1, "1"),
        ("pcie.link.gen.max", "MaxPcieLinkGeneration", 4, "4"),
        ("pcie.link.width.current", "CurrPcieLinkWidth", 8, "8"),
        ("fan.speed", "FanSpeed", 30, "30 %"),
        ("utilization.gpu", "UtilizationRates.gpu", 97, "97 %"),
        ("utilization.memory", "UtilizationRates.memory", 41, "41 %"),
        ("utilization.decoder", "DecoderUtilization.0", 5, "5 %"),
        ("encoder.stats.averageFps", "EncoderStats.1", 60, "60"),
        ("memory.used", "MemoryInfo_v2.used", 1, "1 MiB"),
        ("clocks.sm", "ClockInfo.1", 1410, "1410 MHz"),
        ("clocks.applications.gr", "ApplicationsClock.0", 1200, "1200 MHz"),
        ("power.limit", "PowerManagementLimit", 500_000, "500.00 W"),
        ("enforced.power.limit", "EnforcedPowerLimit", 450_006, "450.01 W"),
        ("power.default_limit", "PowerManagementDefaultLimit", 650_000, "650.00 W"),
        ("module.power.draw.instant", "FieldValues.186.1", 812_340, "812.34 W"),
        (f"{counters}.sw_power_cap", "FieldValues.74", 6 * 10**12, "6000000000 us"),
        ("retired_pages.dbe", "FieldValues.30", 2, "2"),
        ("remapped_rows.dbe", "RemappedRows.1", 3, "3"),
        ("remapped_rows.pending", "RemappedRows.2", 1, "Yes"),
        ("gpu_recovery_action", "FieldValues.230", 2, "Reboot"),
        ("fabric.state", "GpuFabricInfo.state", 3, "Completed"),
        ("fabric.cliqueId", "GpuFabricInfo.cliqueId", 32766, "32766"),
        ("fabric.clusterUuid", "GpuFabricInfo.clusterUuid.4", 1, f"{0:08}-0100-0000-0000-{0:012}"),
    ]


def test_each_field_shows_its_own_answer(sim, reader):
    cases = list(_different_values())
    sim.set(of_gpu(0, {key: answer for _, key, answer, _ in cases}))
    expected = {name: text for name, _, _, text in cases}
    assert cells(reader, list(expected)) == expected


def test_event_reasons_are_bits_and_one_the_gpu_cannot_give_is_missing(sim, reader):
    sim.set(of_gpu(0, {"CurrentClocksEventReasons": 0x44, "SupportedClocksEventReasons": 0x7F}))
    expected = {
        "active": "0x0000000000000044",
        "sw_power_cap": "Active",
        "hw_thermal_slowdown": "Active",
        "sw_thermal_slowdown": "Not Active",
        "hw_power_brake_slowdown": "[N/A]",
    }
    names = [f"clocks_throttle_reasons.{name}" for name in expected]
    assert list(cells(reader, names).values()) == list(expected.values())


@pytest.mark.parametrize(("name", "bit"), [("board_limit", 0x200), ("reliability", 0x400)])
def test_newest_event_reasons_have_fields(sim, reader, name, bit):
    sim.set(of_gpu(0, {"CurrentClocksEventReasons": bit, "SupportedClocksEventReasons": 0x7FF}))
    shown = cells(reader, ["clocks_event_reasons.board_limit", "clocks_event_reasons.reliability"])
    assert shown.pop(f"clocks_event_reasons.{name}") == "Active"
    assert list(shown.values()) == ["Not Active"]


def test_every_recovery_action_of_the_header_has_a_name(sim, reader):
    shown = []
    for action in sorted(getattr(nvml, n) for n in dir(nvml) if n.startswith("GPU_RECOVERY_")):
        sim.set(of_gpu(0, {"FieldValues.230": action}))
        shown.append(reader(["gpu_recovery_action"]).read().strip())
    assert shown[4:] == ["Drain and Reset", "Recover IMEX Domain", "Bus Reset", "System Reboot"]


@pytest.mark.parametrize(
    ("name", "key", "answer", "text"),
    [
        ("memory.used", "MemoryInfo.status", NOT_SUPPORTED, "[N/A]"),
        ("memory.used", "MemoryInfo.status", NO_PERMISSION, "[Insufficient Permissions]"),
        ("power.draw", "PowerUsage.status", 999, "[Unknown Error]"),
        ("power.draw.average", "FieldValues.185", "", "[N/A]"),
        ("power.draw.average", "FieldValues.status", GPU_IS_LOST, "[GPU is lost]"),
        ("temperature.memory", "FieldValues.82", "", "N/A"),
        ("pstate", "PerformanceState", nvml.PSTATE_UNKNOWN, "[N/A]"),
        ("fabric.cliqueId", "GpuFabricInfo.state", nvml.GPU_FABRIC_STATE_IN_PROGRESS, "N/A"),
    ],
)
def test_missing_value_is_words_with_no_unit(sim, reader, name, key, answer, text):
    sim.set(of_gpu(0, {key: answer}))
    assert reader([name]).read() == f"{text}\n"


def test_each_query_is_made_once_a_row_and_what_cannot_change_only_once(sim, reader):
    one = reader(list(fields.BY_NAME))
    for _ in range(3):
        one.read()
    expected = dict.fromkeys(["MemoryInfo", "UtilizationRates", "FieldValues"], 3)
    expected |= {"CurrentClocksEventReasons": 3, "ClockInfo": 4 * 3, "PciInfo": 1, "Name": 1}
    assert {name: sim.calls(f"0.{GET}{name}") for name in expected} == expected


def test_unsupported_query_is_asked_again_only_after_a_while(sim, reader, monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    one = reader(["fan.speed"])
    assert one.read() == "[N/A]\n"
    sim.set(of_gpu(0, {"FanSpeed": 30}))
    assert one.read() == "[N/A]\n"
    now[0] += 6
    assert one.read() == "30 %\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "index, memory.total [MiB]\n0, 81559 MiB\n1, 81559 MiB\n"),
        (["--format=nounits,csv", "-i", "1"], "index, memory.total [MiB]\n1, 81559\n"),
        (["--format", "csv,noheader", "--id=0"], "0, 81559 MiB\n"),
        (["--format=nounits", "--format=noheader", "-i=0"], "0, 81559 MiB\n"),
        (["--query-gpu", "index,,index,", "--id", "1"], "index, index\n1, 1\n"),
    ],
)
def test_formats_and_spellings_of_flags(words, expected):
    child = query("--query-gpu=index,memory.total", *words)
    assert (child.stdout, child.stderr) == (expected, "")


@pytest.mark.parametrize(
    ("words", "milliseconds"),
    [
        ("-l", 5000),
        ("-l -i 0", 5000),
        ("-l 2", 2000),
        ("--loop=0.5", 500),
        ("-lms", 100),
        ("-lms 1", 1),
        ("--loop-ms=300", 300),
        ("-l 1 -lms=20", 20),
    ],
)
def test_period(words, milliseconds):
    assert options.parse(["--query-gpu=index", *words.split()]).period_ns == milliseconds * 10**6


def test_gpus_are_named_in_nvmls_numbering_and_listed_once(scripted):
    names = ["05:00.0", simulation.uuid(3), "0000000000003", "01", "1", "00000000:06:00.0"]
    words = "--query-gpu=index", "--format=csv,noheader", "-i", ",".join(names)
    child = query(*words, CUDA_VISIBLE_DEVICES="6", **scripted(gpus=7))
    assert child.stdout.split() == ["1", "2", "3", "4", "5"]


def test_timestamp_is_local_time():
    def now():
        return datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)

    before = now() - datetime.timedelta(milliseconds=1)
    text = query("--query-gpu=timestamp", "-i", 0, TZ="EAST-9").stdout.splitlines()[1]
    assert len(text) == len(NVIDIA_SMI["timestamp"][1])
    assert before <= moment(text) - datetime.timedelta(hours=9) <= now()


def test_numpy_is_not_imported_for_the_usual_fields():
    children.run(
        f"""
        from pynvmlx._cli import main
        assert main(["query", "--query-gpu={LOGGED},power.draw,temperature.gpu,clocks.sm"]) == 0
        assert "numpy" not in sys.modules
        """
    )


def test_help_needs_no_driver_and_names_every_field():
    manual = query("--help-query-gpu", PYNVMLX_NVML_LIBRARY="/no/such.so").stdout
    assert set(fields.BY_NAME) <= set(manual.replace(",", " ").split())
    assert "--loop-ms" in query("-h").stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--query-gpu=index,memory.usd"], 2, "Did you mean 'memory.used'?"),
        (["--query-gpu=index, name"], 2, "' name' is not a valid field"),
        (["--query-gpu=index,", "name"], 2, "'name' belongs to no flag"),
        (["--query-gpu=pcie.link.gen.hostmax"], 2, "lacks nvidia-smi's field"),
        (["--query-gpu="], 2, "--query-gpu needs a value"),
        (["--query-compute-apps=pid", "--query-gpu=name"], 2, "Only one of"),
        (["-L", "-i", "0"], 2, "-L takes no other flag"),
        (["-format=csv"], 2, "no flag '-format'"),
        (["--format=csv,bad"], 2, "not 'bad'"),
        (["-l", "0"], 2, "above 0"),
        (["-lms", "-5"], 2, "above 0"),
        (["-l", "nan"], 2, "above 0"),
        (["-i"], 2, "-i needs a value"),
        (["-i", "0,2"], 6, "No devices were found for '2'"),
        (["-i", "-1"], 6, "No devices were found for '-1'"),
        (["-i", "GPU-a0c0ffee"], 6, "No devices were found"),
        (["-i", "77:00.0"], 6, "No devices were found"),
        (["-i", "\udcff"], 6, "No devices were found"),
        (["-f", "/no/such/folder/x"], 255, "Cannot create '/no/such/folder/x'"),
        (["-f", "/dev/full", "-l", "1000"], 255, "No space left on device"),
    ],
)
def test_bad_input_is_one_message_and_spares_the_file(tmp_path, words, status, message):
    file = tmp_path / "result.csv"
    file.write_text("yesterday\n")
    child = query("--query-gpu=index", "-f", file, *words, status=status)
    assert message in child.stderr
    assert (child.stderr.count("\n"), child.stdout, lines(file)) == (1, "", ["yesterday"])


def test_no_fields_no_gpu_no_driver_and_no_library_have_nvidia_smis_statuses(scripted):
    assert "needs its fields" in query("--format=csv", status=2).stderr
    for variables, status, message in [
        (scripted(gpus=0), 6, "No devices were found"),
        (scripted({"nvmlInit.status": 9}), 9, "Driver Not Loaded"),
        (scripted({"0.status": GPU_IS_LOST}, gpus=1), 15, "GPU is lost"),
        ({"PYNVMLX_NVML_LIBRARY": "/no/such.so"}, 12, "/no/such.so"),
    ]:
        child = query("--query-gpu=index", status=status, **variables)
        assert message in child.stderr
        assert "Traceback" not in child.stderr


@pytest.mark.parametrize(("fault", "status"), [(GPU_IS_LOST, 15), (NO_PERMISSION, 0)])
def test_gpu_that_cannot_be_reached_is_left_out(scripted, fault, status):
    child = query("--query-gpu=index", status=status, **scripted({"0.status": fault}))
    assert child.stdout == "index\n1\n"
    assert "GPU 0 is left out" in child.stderr


def test_single_query_of_a_gpu_that_is_lost_says_so_in_its_status(scripted):
    variables = scripted(of_gpu(1, {"Temperature.status": GPU_IS_LOST}))
    child = query("--query-gpu=temperature.gpu", status=15, **variables)
    assert child.stdout == "temperature.gpu\n53\n[GPU is lost]\n"


def test_gpu_lost_in_a_loop_keeps_its_name_and_the_others_go_on(start, scripted, tmp_path):
    file, variables = tmp_path / "result.csv", scripted()
    child = start("--query-gpu=index,memory.total", "-lms", 10, "-f", file, **variables)
    wait_until(lambda: "1, 81559 MiB" in lines(file))
    append(variables, {"1.status": GPU_IS_LOST})
    wait_until(lambda: lines(file).count("1, [GPU is lost]") > 3)
    child.terminate()
    assert children.finish(child).stderr.count("GPU 1 fails with [GPU is lost]") == 1
    assert lines(file)[-2:] == ["0, 81559 MiB", "1, [GPU is lost]"]


def test_script_starts_it_in_the_background_and_stops_it_with_sigint(tmp_path):
    script = f"""
        echo yesterday > result.csv
        "$@" -i 0 -f result.csv -l 1 --query-gpu={LOGGED} --format=csv,nounits &
        while [ $(wc -l < result.csv) -lt 3 ] && kill -0 $!; do sleep 0.05; done
        kill -SIGINT $!
        wait $!
        """
    command = ["timeout", "-s", "KILL", "60", "bash", "-c", script, "bash", *QUERY]
    subprocess.run(command, cwd=tmp_path, env=children.environment(), check=True)
    header, *rest = lines(tmp_path / "result.csv")
    assert header == ", ".join(NVIDIA_SMI[name][0] for name in LOGGED.split(","))
    assert {row[:3] + row[26:] for row in rest} == {"0, , 81079, 0, 0, 0"}
    assert len({row[3:26] for row in rest}) == len(rest) >= 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_ends_a_long_sleep_with_status_0(start, number):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    child = start("--query-gpu=index", "--format=noheader", "-i", 1, "-l", 1000)
    signal.signal(signal.SIGHUP, before)
    assert child.stdout.readline() == "1\n"
    child.send_signal(number)
    ended = children.finish(child)
    assert (ended.stdout, ended.stderr) == ("", "")


def test_signal_while_nvml_starts_still_gives_a_row(start, scripted):
    variables = scripted({"nvmlInit.delay_us": 500_000})
    child = start("--query-gpu=index", "-l", 1000, before="trap '' INT", **variables)
    wait_until(lambda: "libnvidia-ml" in Path(f"/proc/{child.pid}/maps").read_text())
    child.send_signal(signal.SIGINT)
    child.send_signal(signal.SIGINT)
    assert children.finish(child).stdout == "index\n0\n1\n"


def test_under_nohup_a_hangup_is_ignored(start, tmp_path):
    file = tmp_path / "result.csv"
    child = start("--query-gpu=index", "-lms", 10, "-f", file, before="trap '' HUP; exec >&-")
    wait_until(lambda: lines(file))
    child.send_signal(signal.SIGHUP)
    count = len(lines(file))
    wait_until(lambda: len(lines(file)) > count + 60)
    child.terminate()
    children.finish(child)


def test_row_is_in_the_file_before_the_next_tick_so_kill_9_keeps_it(start, tmp_path):
    file = tmp_path / "result.csv"
    child = start("--query-gpu=index", "-l", 1000, f"--filename={file}")
    wait_until(lambda: len(lines(file)) == 3)
    child.kill()
    children.finish(child, status=-signal.SIGKILL)
    assert file.read_text() == "index\n0\n1\n"


def test_ticks_keep_to_their_grid_and_those_that_passed_are_skipped(monkeypatch):
    now = [0]

    def oversleep(_, __, ___, seconds):
        now[0] += round(seconds * 1e9) + 7
        return [], [], []

    monkeypatch.setattr(time, "monotonic_ns", lambda: now[0])
    monkeypatch.setattr(ticks.select, "select", oversleep)
    ticker, times = ticks.Ticker(1000), []
    for work_ns, _ in zip([300, 300, 3500, 300, 300], ticker, strict=False):
        times.append(now[0])
        now[0] += work_ns
    assert times == [0, 1007, 2007, 5514, 6007]
    assert (ticker.kept, ticker.missed) == (5, 2)


def test_missed_ticks_are_told_once_and_not_filled_in(start, scripted, tmp_path):
    file, slow = tmp_path / "result.csv", scripted(of_gpu(0, {"PowerUsage.delay_us": 30_000}))
    child = start("--query-gpu=timestamp,power.draw", "-i", 0, "-lms", 10, "-f", file, **slow)
    wait_until(lambda: len(lines(file)) > 5)
    child.terminate()
    (message,) = children.finish(child).stderr.splitlines()
    _, missed, _, ticks_in_all, *_ = message.split()
    assert int(ticks_in_all) - int(missed) == len(set(lines(file)[1:])) == len(lines(file)) - 1
    assert int(missed) >= 2 * (len(lines(file)) - 1)


def test_closed_pipe_ends_it_in_silence(start):
    child = start("--query-gpu=index", "-lms", 10)
    child.stdout.readline()
    child.stdout.close()
    assert (child.wait(60), child.stderr.read()) == (141, "")


def test_file_that_can_grow_no_more_ends_on_a_whole_row(start, tmp_path):
    file = tmp_path / "result.csv"
    words = "--query-gpu=name,memory.total", "--format=noheader", "-lms", 1, "-f", file
    child = start(*words, before="ulimit -f 1", PYTHONDONTWRITEBYTECODE=1)
    errors = children.finish(child, status=255).stderr
    row = "NVIDIA H100 80GB HBM3, 81559 MiB\n"
    assert file.read_text() == row * len(lines(file)) != ""
    assert f"File too large. It holds the first {len(lines(file))} lines." in errors


@pytest.fixture
def stalled(tmp_path):
    """A small pipe with a name, which is open but is not being read."""
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        os.set_blocking(pipe.fileno(), True)
        yield path, pipe


WIDE = "--query-gpu=power.draw" + ",uuid" * 20, "--format=noheader,nounits", "-i", 0, "-lms", 1
# Row n draws n watts, and row 200 fails, which is told on standard error.
COUNTING = of_gpu(
    0,
    {
        "PowerUsage": "\t".join(str(1000 * n) for n in range(200)),
        "PowerUsage.status": "0\t" * 200 + "999",
    },
)


def test_rows_are_read_while_the_output_is_stalled_and_none_is_lost(start, scripted, stalled):
    path, pipe = stalled
    child = start(*WIDE, "-f", path, **scripted(COUNTING))
    assert "GPU 0 fails" in child.stderr.readline()
    child.terminate()
    watts = [line.split(",")[0] for line in pipe]
    children.finish(child)
    assert watts[:201] == [f"{n}.00" for n in range(200)] + ["[Unknown Error]"]


def test_output_that_does_not_block_is_waited_for(start, scripted, stalled):
    path, pipe = stalled
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w") as end:
        child = start(*WIDE, stdout=end, **scripted(COUNTING))
    assert "GPU 0 fails" in child.stderr.readline()
    child.terminate()
    assert len(pipe.readlines()) > 200
    children.finish(child)


def test_output_that_stays_stalled_drops_rows_and_is_given_up(scripted, stalled):
    path, pipe = stalled
    setting = "job._TIMEOUT_S, output._MAX_QUEUED_BYTES = 0.2, 20_000"
    child = impatiently(*WIDE, "-f", path, setting=setting, **scripted(COUNTING))
    assert "GPU 0 fails" in child.stderr.readline()
    select.select([pipe], [], [])  # The writer has begun.
    child.terminate()
    errors = children.finish(child, status=255).stderr
    assert "rows were dropped" in errors
    assert f"Gave up waiting for '{path}'" in errors
    assert pipe.read().endswith(f"{simulation.uuid(0)}\n")


def test_signal_ends_it_even_while_the_driver_hangs(scripted):
    variables = scripted({"nvmlInit.delay_us": 10**9})
    child = impatiently("--query-gpu=index", setting="job._TIMEOUT_S = 0.1", **variables)
    wait_until(lambda: "libnvidia-ml" in Path(f"/proc/{child.pid}/maps").read_text())
    child.terminate()
    assert "Gave up waiting for the driver" in children.finish(child, status=255).stderr


def test_processes_are_listed_as_nvidia_smi_does_and_their_log_loads(scripted, tmp_path):
    machine = of_gpu(0, {"ComputeRunningProcesses.length": 2})
    machine |= of_gpu(1, {"ComputeRunningProcesses.length": 1})
    machine |= of_gpu(1, {"ComputeRunningProcesses.0.usedGpuMemory": 2**64 - 1})
    variables = scripted(machine | {"*.nvmlSystemGetProcessName": "python3"})
    assert query("--query-compute-apps=pid,name,used_memory", **variables).stdout == (
        "pid, process_name, used_gpu_memory [MiB]\n"
        "100, python3, 1 MiB\n101, python3, 2 MiB\n100, python3, [N/A]\n"
    )
    words = "--query-compute-apps=gpu_name", "--format=csv,noheader", "-i", 0
    assert query(*words, **variables).stdout == 2 * "NVIDIA H100 80GB HBM3\n"
    log = tmp_path / "log.csv"
    query("--query-compute-apps=gpu_uuid,pid,used_memory", "-i", 0, "-f", log, **variables)
    assert pynvmlx.load(log).samples["memory_used"].tolist() == [3 * 2**20]
    assert "valid field of a process" in query("--query-compute-apps=index", status=2).stderr


def test_gpus_are_listed_with_their_mig_instances(scripted):
    instance = {
        "0/0.nvmlDeviceGetUUID": "MIG-1",
        "0/0.nvmlDeviceGetName": "NVIDIA H100 MIG 1g.10gb",
    }
    instance |= {"0.instances": 1, "0.nvmlDeviceGetMaxMigDeviceCount": 7}
    assert query("-L", **scripted(instance)).stdout == (
        f"GPU 0: NVIDIA H100 80GB HBM3 (UUID: {simulation.uuid(0)})\n"
        "  MIG 1g.10gb     Device  0: (UUID: MIG-1)\n"
        f"GPU 1: NVIDIA H100 80GB HBM3 (UUID: {simulation.uuid(1)})\n"
    )


def test_list_of_gpus_fails_only_if_none_can_be_read(scripted):
    child = query("-L", **scripted({"1.status": GPU_IS_LOST}))
    assert (child.stdout.count("\n"), "GPU 1 is left out" in child.stderr) == (1, True)
    lost = scripted({"0.status": GPU_IS_LOST, "1.status": GPU_IS_LOST})
    assert "GPU is lost" in query("-L", status=GPU_IS_LOST, **lost).stderr
