"""The default report and `record`'s summary: their answer, their tables and their length."""

import io
import re

import numpy as np
import pytest
from rich.console import Console
from support import children, loops, made_up, pages, twins
from support.loops import MIB, MS, PINNED, US, CutAt, Program
from support.made_up import EPOCH, NCCL

from pynvmlx import Trace
from pynvmlx._analysis.findings import Findings
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.results import KINDS
from pynvmlx._analysis.summary.job import summarize, summarize_briefly
from pynvmlx._cli import main
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._model import losses
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import Job
from pynvmlx._report import headline
from pynvmlx._report.html import render
from pynvmlx._report.text.short import print_headline_and_findings, print_short_report

OPTIMIZER = "main:40 > /lib/torch/optim/adam.py:Adam.step:1"


def printed(summary, show=print_short_report, width=160):
    output = io.StringIO()
    show(summary, Console(file=output, width=width))
    return output.getvalue()


def short(tables):
    return " ".join(printed(summarize_briefly(InMemory(tables))).split())


def training(extra=lambda program, step: None, process=0, ns=8 * MS):
    """A long first step, and 20 steady ones that compute for `ns` and 2 ms."""
    program = Program(process, rank=process, device=process)
    for step in range(21):
        program.kernel(ns if step else 500 * MS, line=11)
        extra(program, step)
        program.kernel(2 * MS, name_id=1, stack=OPTIMIZER)
    return program


def answer(*programs):
    return headline.answer(summarize_briefly(InMemory(loops.job(*programs))))


def test_steps_without_gaps_are_not_called_idle_because_of_start_up():
    program = training()
    program.about["start_ns"] = EPOCH
    assert short(loops.job(program)).startswith(
        "20 steady steps of 21 take 10.0 ms each. A step is 100% computing, 0.0% idle. "
        "It is bound by computing on the GPU."
    )


@pytest.mark.parametrize(
    ("extra", "parts", "bound"),
    [
        (
            lambda program, step: program.pause(90 * MS, "main:42"),
            "10.0% computing, 90.0% idle",
            "by work on the host",
        ),
        (
            lambda program, step: program.pause(5 * MS, "main:42"),
            "66.7% computing, 33.3% idle",
            "first by computing on the GPU, and then by work on the host",
        ),
        (
            lambda program, step: program.kernel(90 * MS, name_id=NCCL),
            "10.0% computing, 90.0% communication, 0.0% idle",
            "by communication, including waits for other ranks",
        ),
        (
            lambda program, step: program.upload(90 * MS, 64 * MIB, PINNED),
            "10.0% computing, 90.0% copies, 0.0% idle",
            "by copies",
        ),
    ],
    ids=["host", "both", "communication", "copies"],
)
def test_largest_parts_bound_the_step(extra, parts, bound):
    assert answer(training(extra))[1:] == [f"A step is {parts}.", f"It is bound {bound}."]


def test_launch_bound_step_is_called_so():
    def tiny_kernels(program, step):
        for _ in range(50):
            program.kernel(2 * US, name_id=2)
            program.pause(200 * US)

    assert answer(training(tiny_kernels, ns=10 * US))[2] == "It is bound by the CPU's launches."


def test_idle_time_is_not_blamed_on_the_host_without_a_finding():
    def queued(program, step):
        program.pause(90 * MS)
        program.kernel(US, name_id=2, launch_ns=EPOCH + program.now - 95 * MS)

    assert answer(training(queued))[2] == "It is bound by idle time that no finding explains."
    tables = loops.job(training(lambda program, step: program.pause(90 * MS)))
    tables.losses["dropped"] = 1000
    assert "bound by idle time or work that the recording lacks." in short(tables)


@pytest.mark.parametrize(("device", "bound"), [(1, "work on the host"), (0, "a straggler")])
def test_late_rank_explains_its_idle_time_even_on_a_shared_gpu(device, bound):
    waiting, late = Program(0, rank=0), Program(1, rank=1, device=device)
    for _ in range(20):
        waiting.kernel(MS)
        waiting.kernel(51 * MS, name_id=NCCL)
        late.kernel(MS + US)
        late.pause(50 * MS, "main:42")
        late.kernel(MS - US, name_id=NCCL)
    assert answer(waiting, late)[2] == f"It is bound by {bound}."


def test_kernels_that_wait_for_their_pages_do_not_make_computing_a_bound():
    program = training(lambda program, step: program.pause(5 * MS))
    summary = summarize_briefly(InMemory(loops.job(program)))
    summary.findings = Findings([Finding("migration", "", "", "", at_stake_ns=20 * 14 * MS)])
    assert headline.answer(summary)[2] == "It is bound by migrating managed memory."


def test_mean_is_given_if_slow_steps_raise_it():
    program = training(lambda program, step: program.pause(100 * MS * (step in (9, 15))))
    assert answer(program)[0].endswith("take a median of 10.0 ms and a mean of 20.0 ms.")


def test_job_without_steps_says_so_and_its_tables_cover_all_of_it():
    text = short(made_up.job(kernels=[made_up.kernel(0, 5 * US)]))
    assert text.startswith("No repeating steps were found")
    assert "Kernels in the whole job Share GPU Calls Name 100% 5.00 us 1 a" in text


def test_tables_are_per_steady_step_and_need_no_third_pass():
    class Counting(CutAt):
        reads = 0

        def of_process(self, process, window):
            self.reads += 1
            return super().of_process(process, window)

    batches = Counting(loops.job(training(), training(process=1, ns=4 * MS)), [EPOCH + 1600 * MS])
    text = " ".join(printed(summarize_briefly(batches)).split())
    assert "They are those of rank 0, which computes most" in text
    assert (
        "Kernels per steady step, as a mean of 2 processes Share GPU Calls Name "
        "75.0% 6.00 ms 1 a 25.0% 2.00 ms 1 b"
    ) in text
    assert "75.0% 6.00 ms app.py:11" in text
    assert batches.reads == 2 * 2 * 2  # Processes, windows and passes.


def test_line_that_keeps_the_gpu_waiting_comes_first():
    text = short(loops.job(training(lambda program, step: program.pause(90 * MS, "main:42"))))
    assert re.search(r"Share Self wall Self GPU Name 100% 90.0 ms 0 ns app.py:42", text)
    assert "Modules" not in text


def test_job_under_a_trainer_shows_its_modules_and_what_is_inside_the_line():
    text = short(pages.training())
    modules, lines = text.partition("Modules per steady step")[2].split("Lines per steady step")
    assert "layers.2.mlp (Mlp)" in modules
    assert "(Block)" not in modules  # All of its time is its child's.
    assert "(inside app.py:" in lines


def test_time_outside_the_modules_is_not_called_forward(tmp_path, capsys):
    Trace(pages.training()).save(path := tmp_path / "run.pnx")
    assert main(["report", str(path), "--by", "module"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert re.search(r"Forward Backward .* n/a [\d.]+ us \d+ \(no module\)", text)
    assert text.count("n/a") == 1


def test_work_outside_the_steps_is_pointed_out_if_it_is_most():
    assert "Most of the GPU time, 502 ms, is outside" in short(loops.job(training()))
    assert "Most of the GPU time" not in short(loops.job(training(ns=80 * MS)))


def troubled():
    """Many ranks, and all that can go wrong."""
    programs = [training(process=rank) for rank in range(20)]
    calls = ["cudaLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync", "cuLaunchKernelEx"]
    tables = loops.job(
        *programs,
        names=[*loops.NAMES, *calls, "hung_" * 40],
        api=[made_up.span(0, 5, name_id=len(loops.NAMES) + n, status=701) for n in range(4)],
        unfinished=[{"process": 3, "device": 3, "name_id": len(loops.NAMES) + 4}],
    )
    tables.job = Job("mpirun " + "--flag " * 100, -9, 83 * 10**9, failed_rank=3)
    tables.losses = dict.fromkeys(losses.KINDS, 1_234_567)
    tables.notes = [f"Note {n} " + "is long " * 30 for n in range(40)]
    summary = summarize_briefly(InMemory(tables))
    texts = "Title " * 12, "Evidence " * 40, "Advice " * 30
    found = [Finding(kind, *texts, 10**9, "/home/" * 9, 1, "source " * 30) for kind in KINDS]
    summary.findings = Findings(found[2:], dict.fromkeys(list(KINDS)[:2], "Why. " * 30))
    return summary


@pytest.mark.parametrize("width", [80, 120, 160])
@pytest.mark.parametrize(
    ("show", "limit"), [(print_short_report, 50), (print_headline_and_findings, 14)]
)
def test_worst_job_fits_and_hides_no_trouble(show, limit, width):
    text = printed(troubled(), show, width)
    assert len(text.splitlines()) <= limit
    assert max(map(len, text.splitlines())) <= width
    for expected in (
        "Rank 3 was ended by signal 9",
        "CUDA calls failed: cuda",
        "1 kernel never finished",
        "20 steady steps",
        "`pynvmlx report --all` has them in full",
        f"Losses ({len(losses.KINDS)}): 1,234,567 dropped",
        "1. Title",
        "Notes (40): Note 0",
    ):
        assert expected in " ".join(text.split())
    if show is print_short_report:
        assert all(kind in text.partition("Losses")[2] for kind in losses.KINDS)


@pytest.mark.parametrize("name", ["before", "after"])
def test_real_training_fits_with_its_findings_advice_and_tables(name):
    summary = summarize_briefly(Recording([children.TESTS / f"data/tutorial/{name}.pnx"]))
    for width in 80, 160:
        text, after_record = (
            printed(summary, show, width)
            for show in (print_short_report, print_headline_and_findings)
        )
        assert len(text.splitlines()) <= 50
        assert text.count("Try: ") == len(summary.findings)
        assert len(re.findall(r"(?:Lines|Kernels) per steady step", text)) == 2
        assert len(after_record.splitlines()) <= 14
        assert after_record.splitlines()[:3] == text.splitlines()[:3]
        assert "Try: " in after_record
        assert "per steady step" not in after_record


def test_log_of_many_gpus_keeps_its_tables():
    rows = [made_up.samples([0, 1], n, utilization_gpu=n, power_draw=70) for n in range(64)]
    devices = [made_up.device(n) for n in range(64)]
    tables = made_up.job(processes=[], devices=devices, samples=np.concatenate(rows))
    text = printed(summarize_briefly(InMemory(tables)), width=80)
    assert len(text.splitlines()) <= 50
    assert re.search(r"0 % +70 W +GPU 0\n(.*\n)+ +63 % +70 W +GPU 63", text)
    assert "Energy" in text


def test_counters_are_not_left_unmentioned():
    samples = made_up.samples([0, 1], sm_active=50)
    assert "--by kernel shows the hardware" in short(loops.job(training(), samples=samples))
    assert "hardware" not in short(loops.job(training()))


def test_every_form_has_the_same_answer_and_findings():
    tables = twins.idle()
    brief, full = summarize_briefly(InMemory(tables)), summarize(InMemory(tables))
    assert brief.findings == full.findings
    assert headline.answer(brief) == headline.answer(full) != []
    page = pages.data_of(render(InMemory(tables), "job").html)
    assert page["headline"]["answer"] == " ".join(headline.answer(brief))


def test_top_sets_the_rows_and_skip_the_steps(tmp_path, capsys):
    Trace(loops.job(training())).save(path := tmp_path / "run.pnx")
    assert main(["report", str(path), "--top", "1", "--skip", "11"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert text.startswith("10 steady steps of 21 take 10.0 ms each.")
    assert "(1 more row with --by kernel) Share GPU Calls Name 80.0% 8.00 ms 1 a " in text
    assert main(["report", str(path), "--all", "--csv"]) == 1
    assert "A CSV holds one table" in capsys.readouterr().err
