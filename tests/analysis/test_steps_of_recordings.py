"""The steps of real recordings, against what their programs' own timers said."""

import pytest
from support import children

import pynvmlx
from pynvmlx._cli import main

DATA = children.TESTS / "data"


@pytest.mark.parametrize(
    ("name", "count", "loop_s"),
    [
        ("tutorial/before.pnx", 200, 3.178),
        ("tutorial/after.pnx", 200, 1.100),
        ("streams/overlap.pnx", 500, 0.456),
        ("streams/serial.pnx", 500, 0.916),
    ],
)
def test_steps_are_counted_and_timed_as_the_program_did(name, count, loop_s):
    rows = pynvmlx.load(DATA / name).summary("step")
    assert len(rows) == count
    assert rows["wall_ns"].sum() == pytest.approx(loop_s * 1e9, rel=0.02)
    assert rows["is_steady"].mean() > 0.98


@pytest.mark.parametrize(
    ("fast", "slow"), [("tutorial/after", "tutorial/before"), ("streams/overlap", "streams/serial")]
)
def test_diff_has_the_right_verdict_in_both_directions(fast, slow, capsys):
    paths = [str(DATA / f"{name}.pnx") for name in (fast, slow)]
    assert [main(["diff", *each, "--fail-above", "5"]) for each in (paths, paths[::-1])] == [3, 0]
