"""The percentages that long reads and exports report."""

import collections
import gzip

import pytest
from support import children

import pynvmlx
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._base import progress
from pynvmlx._cli import reading
from pynvmlx._formats.pnx import reader
from pynvmlx._formats.writers.perfetto import packets

DATA = children.TESTS / "data"


@pytest.fixture
def percentages():
    found = collections.defaultdict(list)

    def show(text):
        task, _, percentage = text.rpartition(", ")
        found[task].append(int(percentage.removesuffix("%")))

    with progress.shown_by(show):
        yield found


def assert_rises(values):
    assert values == sorted(values)
    assert values[0] < 30 < 50 <= values[-1] <= 100


def test_parts_share_the_whole_and_a_line_is_not_repeated(percentages):
    for number in range(2):
        with progress.part(number, 2):
            for done in 0, 0, 1, 5:
                progress.report("Task", done, 2)
    assert percentages == {"Task": [0, 25, 50, 75, 100]}


def test_folder_is_opened_and_read_with_a_rising_percentage(percentages, monkeypatch):
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 20)
    with reading.progress() as follow:
        summarize(follow(reader.Recording([DATA / "format-1/job"])))
    assert_rises(percentages["Opening the recording"])
    assert_rises(percentages["Reading the rows"])


@pytest.mark.parametrize("name", ["run.json", "run.json.gz"])
def test_text_is_read_with_a_rising_percentage(name, percentages, tmp_path):
    data = (DATA / "other-profilers/torch.json.gz").read_bytes()
    (tmp_path / name).write_bytes(data if name.endswith(".gz") else gzip.decompress(data))
    pynvmlx.load(tmp_path / name)
    assert_rises(percentages[f"Reading {name}"])


def test_timeline_is_written_with_a_rising_percentage(percentages, tmp_path, monkeypatch):
    monkeypatch.setattr(packets, "_BATCH_ROWS", 500)
    pynvmlx.load(DATA / "format-1/demo-h100.pnx").export(tmp_path / "run.pftrace")
    assert_rises(percentages["Writing the timeline"])
