"""Findings as text: on a terminal, in JSON, at Python's prompt and in a notebook."""

import dataclasses
import json
import pickle
import re

import pytest
from support import children, made_up, twins
from support.loops import MS, NAMES, job

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.findings.results import KINDS
from pynvmlx._cli import main

HOSTILE = "<script>{0}[bold]$x$\x1b[2J\n\u202e"


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(tables, *flags):
        Trace(tables).save(tmp_path / "run.pnx")
        assert main(["report", str(tmp_path / "run.pnx"), *(flags or ["--all"])]) == 0
        return capsys.readouterr().out

    return run


def block(text):
    """The findings of a report, on one line."""
    (found,) = (part for part in text.split("\n\n") if part.startswith("Findings"))
    assert max(map(len, found.splitlines())) <= 60
    return " ".join(found.split())


def test_terminal_has_the_stake_the_line_the_evidence_and_the_advice(report):
    (finding,) = Trace(twins.idle()).findings()
    assert block(report(twins.idle())).startswith(
        "Findings 1. Idle GPU: it waits while the CPU does other work (80.0 ms at stake) "
        f"/home/app.py:42: do(42) {finding.evidence} Try: {finding.advice} Not checked: "
    )


def test_terminal_says_what_was_not_checked_and_why(report):
    text = block(report(twins.idle(mended=True)))
    assert text.startswith("Findings: none Not checked: - Frequent synchronization, Allocation")
    assert "Failed CUDA calls: CUDA calls were not recorded." in text
    assert text.count(" - ") == 3


def test_job_that_is_mostly_starting_up_is_not_given_a_clean_bill(report):
    tables = twins.idle(mended=True)
    assert "steady state" not in block(report(tables)) + repr(Trace(tables).findings())
    processes = tables.rows["processes"]
    processes["start_ns"] = tables.start_ns = int(processes["end_ns"][0]) - 10_000 * MS
    expected = "The checks cover only the steady state, which is 126 ms of the 10.0 s recorded."
    assert block(report(tables)).startswith(f"Findings: none {expected}")
    assert expected in repr(Trace(tables).findings())
    assert json.loads(report(tables, "--json"))["caveat"].startswith(expected)


@pytest.mark.parametrize("flags", [("--top", "5"), ("--by", "kernel")])
def test_samples_alone_are_not_taken_for_a_program_that_missed_the_gpu(report, flags):
    text = report(made_up.job(processes=[], samples=made_up.samples([0, 1], power_draw=70)), *flags)
    assert text.startswith("There are only samples.")
    assert "Possible causes" not in text


def test_samples_alone_give_their_finding_and_one_reason_for_the_rest(report):
    text = block(report(job(samples=twins.clocks([twins.POWER_CAP] * 9, 1400))))
    assert text.startswith("Findings 1. Throttling: the GPU is slowed by its power limit GPU 0 was")
    assert text.count("no finished kernel") == 1


def test_nothing_checked_is_not_called_nothing_found(report):
    text = block(report(job(samples=made_up.samples([0, 1], power_draw=70))))
    assert text.startswith("Findings: nothing could be checked")


def test_json_has_every_field_with_null_for_what_is_missing(report):
    found = Trace(twins.throttling()).findings()
    document = json.loads(report(twins.throttling(), "--json"))
    assert document["findings"] == [dataclasses.asdict(found[0]) | {"line": None, "process": None}]
    assert document["unchecked"] == found.unchecked


def test_one_table_comes_without_findings(report):
    assert "Findings" not in report(twins.idle(), "--by", "kernel")
    assert "findings" not in json.loads(report(twins.idle(), "--by", "kernel", "--json"))


def test_no_source_leaves_the_lines_text_out(report):
    (finding,) = json.loads(report(twins.idle(), "--json", "--no-source"))["findings"]
    assert (finding["line"], finding["source"]) == (42, None)


@pytest.mark.parametrize("kind", ["idle", "launch", "underfill", "lag"])
def test_hostile_names_files_and_source_stay_text(kind, report):
    tables = twins.TWINS[kind][0](names=[HOSTILE, *NAMES[1:]])
    for column in "file", "source":
        tables.rows["frames"][column] = HOSTILE
    for name in "processes", "devices":
        tables.rows[name]["host"] += HOSTILE
    found = Trace(tables).findings()
    for text in report(tables), repr(found), found._repr_html_():
        assert r"{0}[bold]$x$\x1b[2J\n\u202e" in text
        assert text.replace("\n", "").isprintable()
    assert "<script" not in found._repr_html_()
    (finding,) = json.loads(report(tables, "--json"))["findings"]
    assert (finding["file"], finding["source"]) == (HOSTILE, HOSTILE)


def test_findings_are_a_sequence_that_prints_and_pickles():
    found = Trace(twins.idle()).findings()
    assert (type(found), type(found[0])) == (pynvmlx.Findings, pynvmlx.Finding)
    assert repr(found).splitlines()[:3] == [
        "1 finding",
        "1. Idle GPU: it waits while the CPU does other work (80.0 ms at stake)",
        "   /home/app.py:42: do(42)",
    ]
    assert pickle.loads(pickle.dumps(found)) == found
    assert [finding.at_stake_ns for finding in found[-1:]] == [80 * MS]


def test_docs_list_every_kind_and_field():
    text = (children.TESTS.parent / "docs/findings.md").read_text("utf-8")
    listed = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.+?`) \|", text, re.MULTILINE)))
    assert listed == [*KINDS, *(field.name for field in dataclasses.fields(pynvmlx.Finding))]
