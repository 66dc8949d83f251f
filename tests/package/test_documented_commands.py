"""Every `pynvmlx` command in the README and the docs is one that the command line accepts."""

import re
import shlex

import pytest
from support.manual import FENCE, PAGES

from pynvmlx._cli import parser
from pynvmlx._cli.query import options, problems

_COMMAND = re.compile(
    r"(?:^|(?<=\s))pynvmlx +(?=[a-z-])(.*?)(?= +(?:[#&|<>]|2>)|;|$)", re.MULTILINE
)
_LEFT_OUT = {"…", "..."}


def commands_in(text):
    """The words of each, and whether it is whole. One in a sentence may only name some flags."""
    blocks = [body for language, body in FENCE.findall(text) if language in ("sh", "console")]
    for block in blocks:
        for command in _COMMAND.findall(re.sub(r"\\\n|(?<!\S)#.*", " ", block)):
            yield shlex.split(command), True
    for span in re.findall(r"`([^`]+)`", FENCE.sub("", text)):
        for command in _COMMAND.findall(span.replace("\n", " ").replace("\\|", "|")):
            yield [word for word in shlex.split(command) if word not in _LEFT_OUT], False


def objection(words, is_whole, capsys):
    try:
        if words[0] == "query":
            options.parse(words[1:])
        else:
            parser.build().parse_args(words)
    except problems.QueryError as error:
        said = str(error)
    except SystemExit as end:
        said = capsys.readouterr().err.rpartition("error: ")[2] if end.code else ""
    else:
        return None
    if not is_whole and re.search("are required|expected one argument|needs (its|a value)", said):
        # That is noticed first, and would hide a wrong flag.
        flags = re.findall(r"-[\w-]+", _help_of(words[0], capsys))
        return next((w for w in words if w[0] == "-" and w.partition("=")[0] not in flags), None)
    return said or None


def _help_of(command, capsys):
    if command == "query":
        return options.USAGE
    with pytest.raises(SystemExit):
        parser.build().parse_args([command, "--help"])
    return capsys.readouterr().out


def objections(text, capsys):
    found = ((words, objection(words, is_whole, capsys)) for words, is_whole in commands_in(text))
    return [(shlex.join(words), said) for words, said in found if said]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse(page, capsys):
    assert objections(page.read_text("utf-8"), capsys) == []


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nsrun pynvmlx record --stacks -- ./solver\n```",
        "```sh\npynvmlx export run  # It lacks -o.\n```",
        "```sh\npynvmlx query -l 1 \\\n  --query-gpu=memory.usd &\n```",
        "| a cell | `pynvmlx report run --by kernels > a.txt` |",
        "Then `pynvmlx\nreport --flat` prints it.",
        "`pynvmlx summarise`",
    ],
)
def test_wrong_command_is_noticed(text, capsys):
    assert len(objections(text, capsys)) == 1
