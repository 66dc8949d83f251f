"""The manual lists exactly the keys and columns that the report has."""

import json
import re

import pytest
from support import made_up
from support.manual import ROOT

from pynvmlx import Trace
from pynvmlx._cli import main


def documented_columns(page):
    """Map each table that a heading names to the names in the first cells below that heading."""
    columns = {}
    for section in re.split(r"\n#+ ", (ROOT / "docs" / page).read_text("utf-8"))[1:]:
        heading, _, body = section.partition("\n")
        names = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.+?`) \|", body, re.MULTILINE)))
        for table in re.findall(r"`(\w+)`", heading):
            columns.setdefault(table, []).extend(names)
    return columns


def view_names(capsys):
    with pytest.raises(SystemExit):
        main(["report", "run", "--by", "?"])
    return re.findall(r"[\w-]+", capsys.readouterr().err.rpartition("choose from")[2])


def test_docs_list_every_view_and_column(tmp_path, capsys):
    def report(*flags):
        assert main(["report", str(tmp_path / "run.pnx"), *flags]) == 0
        return capsys.readouterr().out

    tables = made_up.stacked_job(
        kernels=[made_up.kernel(stack="main:1")],
        unfinished=[{"process": 0, "device": 0, "name_id": 0}],
    )
    tables.rows["samples"] = made_up.samples([0, 1], power_draw=100)
    Trace(tables).save(tmp_path / "run.pnx")
    document = json.loads(report("--json"))
    assert documented_columns("report.md") == {"job": list(document["job"])}

    found = {key: list(document[key][0]) for key in ("samples", "unfinished")}
    for flag in "--tree", *(f"--by={name}" for name in view_names(capsys)):
        (key,) = json.loads(report(flag, "--json")).keys() - {"losses", "notes"}
        found[key] = report(flag, "--csv").partition("\n")[0].split(",")
    assert documented_columns("views.md") == found
