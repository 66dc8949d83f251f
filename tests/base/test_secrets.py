"""Secrets are masked when they are recorded, and when an older recording is read."""

import gzip
import random
import subprocess
import sys

import pytest
from support import children, jobs, made_up, pages
from support.recordings import stack_file
from support.secret_cases import COMMANDS, SOURCES

import pynvmlx
from pynvmlx._base import secrets
from pynvmlx._cli import main
from pynvmlx._formats.pnx import chunks

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves out:pynvmlx.LossWarning")

MASKS = {"command": secrets.mask_command, "source": secrets.mask_source}
CASES = {"command": COMMANDS, "source": SOURCES}


@pytest.mark.parametrize(
    ("kind", "text", "masked"), [(kind, *case) for kind in CASES for case in CASES[kind]]
)
def test_secrets_are_masked_and_nothing_else_is(kind, text, masked):
    assert MASKS[kind](text) == MASKS[kind](masked) == masked


@pytest.fixture(scope="module")
def in_core(tmp_path_factory):
    """It has a stack of 128 KiB, which a matcher that recursed for each byte would overflow."""
    from build_tools import secret_patterns  # Not importable where the GPU checks run.

    folder, csrc = tmp_path_factory.mktemp("mask"), children.TESTS.parent / "csrc"
    (folder / "secret_patterns.h").write_text(secret_patterns.render(vars(secrets)))
    more = [
        csrc / "recording/secrets.cpp",
        csrc / "recording/pattern.cpp",
        "-I",
        csrc,
        "-I",
        folder,
    ]
    program = jobs.compile_program(children.TESTS / "native/mask.cpp", folder / "mask", *more)

    def mask(kind, texts):
        words = ["sh", "-c", 'ulimit -s 128; exec "$@"', "-", program, kind]
        given = "".join(text + "\0" for text in texts).encode()
        answer = subprocess.run(words, input=given, capture_output=True, check=True).stdout
        return answer.decode().split("\0")[:-1]

    return mask


@pytest.mark.parametrize("kind", MASKS)
def test_core_masks_as_python_does(kind, in_core):
    chance = random.Random(0)
    texts = [text for text, _ in COMMANDS + SOURCES]

    def fragment():
        text = chance.choice(texts[: len(COMMANDS + SOURCES)])
        start = chance.randrange(len(text))
        return text[start : start + chance.randrange(1, 80)]

    texts += ["".join(fragment() for _ in range(4)) for _ in range(3000)]
    assert in_core(kind, texts) == list(map(MASKS[kind], texts))


@pytest.mark.parametrize("unit", ["x", "-a", "'", "token=", "://a:", "key=a.", "curl ", "eyJ-"])
def test_huge_command_line_is_masked_to_its_end(unit, in_core):
    """Matching in quadratic time would take hours here."""
    text = f"a --token '{'y' * 100_000}' {unit * (200_000 // len(unit))} a --password hunter2"
    (masked,) = in_core("command", [text])
    assert masked == secrets.mask_command(text)
    assert masked.startswith("a --token '***' ")
    assert "hunter2" not in masked


_JOB = """\
from support.gpu import Gpu
def work(gpu, **options):
    gpu.spin()
work(Gpu(), token="hunter2", key="loss")
"""
_LINE = 'work(Gpu(), token="***", key="loss")'


def test_record_writes_no_secret(tmp_path):
    (tmp_path / "job.py").write_text(_JOB)
    command = ["env", "HF_TOKEN=hunter2", sys.executable, "job.py", "--api-key", "hunter2"]
    job = jobs.run(jobs.record(command), tmp_path)
    assert b"hunter2" not in jobs.bodies(tmp_path / "run") + job.stderr.encode()
    t = jobs.load(tmp_path / "run")
    assert t._data.job.command == f"env HF_TOKEN=*** {sys.executable} job.py --api-key ***"
    assert t.processes["command"].tolist() == [f"{sys.executable} job.py --api-key ***"]
    assert _LINE in t.frames["source"]


def test_live_trace_has_no_secret(tmp_path):
    (tmp_path / "job.py").write_text(_JOB)
    code = """
        with pynvmlx.trace(stacks=True) as t:
            import job
        print(*t.frames["source"], sep="\\n")
        """
    assert _LINE in children.run(code, cwd=tmp_path).stdout.splitlines()


def older_recording(folder, where):
    """With a secret in only one of the places that can hold one."""

    def text(place, template):
        return template.format("hunter2" if place == where else "***")

    place = {"module": "/no/solver", "build_id": "ab", "address": 16}
    line = {"function": "main", "file": "a.py", "line": 1, "is_user": 1}
    frames = [line | {"source": text("frame", 'own_line(token="{}")')}, place | {"kind": "native"}]
    named = line | {"line": 2, "source": text("symbol", 'own_line(password="{}");')}
    command = text("process", "own_command --token {}")
    (folder := folder / "run").mkdir()
    (folder / "a.pnx").write_bytes(stack_file(frames, [-1, 0], [0, 1], command=command))
    launcher = {"role": "launcher", "command": text("launcher", "env X_KEY={} own_command")}
    parts = [chunks.FILE_HEADER, chunks.pack_object("facts", 2, launcher)]
    parts.append(chunks.pack_object("symbols", 2, {"places": [place | {"frames": [named]}]}))
    (folder / "launcher-a.pnx").write_bytes(b"".join([*parts, chunks.pack_end(2)]))
    return folder


def outputs(recording, folder, capsys, *flags):
    """The text of everything that can be made from a recording."""
    folder.mkdir()
    for words in [], ["--json"], ["--by", "line", "--csv"], ["--html", f"{folder}/a.html"]:
        assert main(["report", str(recording), *words, *flags]) == 0
    for name in "a.pnx", "b.html", "a.sqlite", "a.json", "a.pftrace", "a.pprof":
        assert main(["export", str(recording), "-o", f"{folder}/{name}", *flags]) == 0
    for table in "processes", "frames":
        words = ["-o", f"{folder}/{table}.csv", "--table", table]
        assert main(["export", str(recording), *words, *flags]) == 0
    found = [*capsys.readouterr(), gzip.decompress((folder / "a.pprof").read_bytes())]
    found += [pages.data_of(path.read_bytes()) for path in folder.glob("*.html")]
    return repr([*found, jobs.bodies(folder)])


@pytest.mark.parametrize("where", ["launcher", "process", "frame", "symbol"])
def test_older_recording_is_masked_in_every_output(where, tmp_path, capsys):
    recording = older_recording(tmp_path, where)
    assert b"hunter2" in jobs.bodies(recording)
    shown = outputs(recording, tmp_path / "out", capsys)
    assert "hunter2" not in shown
    for t in pynvmlx.load(recording), pynvmlx.load(tmp_path / "out/a.pnx"):
        assert t._data.job.command == "env X_KEY=*** own_command"
        assert t.processes["command"].tolist() == ["own_command --token ***"]
        assert t.frames["source"].tolist() == ['own_line(token="***")', 'own_line(password="***");']


@pytest.mark.parametrize(
    ("flag", "gone", "kept"),
    [("--no-command-line", "own_command", "own_line"), ("--no-source", "own_line", "own_command")],
)
def test_flag_leaves_the_text_out_of_every_output(flag, gone, kept, tmp_path, capsys):
    shown = outputs(older_recording(tmp_path, None), tmp_path / "out", capsys, flag)
    assert (gone in shown, kept in shown) == (False, True)


@pytest.mark.parametrize("selection", [{}, {"end": 1}])
@pytest.mark.parametrize("name", ["a.sqlite", "a.json"])
def test_other_tools_file_is_masked(name, selection, tmp_path):
    process = made_up.process(command="solver --token hunter2")
    step = made_up.span(0, 20, name_id=1, thread=100, id=0)
    job = made_up.job(processes=[process], kernels=[made_up.kernel()], ranges=[step])
    pynvmlx.Trace(job).export(tmp_path / name)
    assert b"hunter2" in (tmp_path / name).read_bytes()
    (command,) = pynvmlx.load(tmp_path / name, **selection).processes["command"]
    assert command == "solver --token ***"
