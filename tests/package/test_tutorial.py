"""The tutorial shows what the commands print for its recordings."""

import re
import shlex

import pytest
from support.manual import FENCE, ROOT

from pynvmlx._cli import main

BLOCKS = FENCE.findall((ROOT / "docs/tutorial.md").read_text("utf-8"))
SESSIONS = [text.partition("\n")[::2] for kind, text in BLOCKS if kind == "console"]


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_output_is_real(command, shown, capsys, monkeypatch):
    """A line of three dots stands for lines that are left out."""
    monkeypatch.chdir(ROOT / "tests/data/tutorial")
    monkeypatch.setenv("COLUMNS", "100")
    for name in "FORCE_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(name, raising=False)
    main(shlex.split(command.removeprefix("$ pynvmlx ")))
    printed = capsys.readouterr().out
    pattern = "(.*\n)+".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shown)))
    assert re.fullmatch(pattern, printed), printed
