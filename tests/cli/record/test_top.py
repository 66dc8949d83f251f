"""`pynvmlx top` and `pynvmlx view` on a job that runs."""

import http.client
import os
import pty
import re
import signal
from urllib.parse import urlsplit

from rich.console import Console
from support import children, jobs, live, pages
from support.waiting import wait_until

from pynvmlx._cli.top import screen as top_screen
from pynvmlx._cli.top.status import Status, Traced
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.following import Follower
from pynvmlx._model.tables import Tables
from pynvmlx._report.text.layout import Layout


def test_once_shows_each_rank_its_lines_and_its_stack(tmp_path):
    flags = "--standby", "--run-id", "one"
    ranks = [live.start(tmp_path, *flags, RANK=rank, WORLD_SIZE=2) for rank in range(2)]
    assert "No kernels have been traced" in live.command(tmp_path, "top", "run", "--once").stdout
    live.capture(tmp_path, "-q")
    live.tell(ranks[1], "exec(compile('time.sleep(1000)', 'stuck.py', 'exec'))")

    def screen(*flags):
        return live.command(tmp_path, "top", "run", "--once", *flags).stdout

    wait_until(lambda: "stuck.py:1" in screen())
    text = screen()
    assert text.startswith("2 processes on 1 host")
    assert re.search(r"^ +0  standby +[\d.]+ ms .* train.py:\d+", text, re.MULTILINE)
    assert re.search(r"^ +1  standby .* stuck.py:1", text, re.MULTILINE)
    assert re.search(rf"%  {live.FORWARD}  spin.*\n.*%  {live.BACKWARD}  f", text)
    assert re.search(r"Thread \d+ of rank 1\n.*exec\(line\)\n.*\n.*stuck.py:1", text)
    assert "stuck.py" not in screen("--ranks", 0)


def test_live_screen_follows_an_ordinary_recording_and_quits_at_q(tmp_path):
    job = live.start(tmp_path)
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout"), theirs)
    top = jobs.start([*jobs.PYNVMLX, "top", "run"], tmp_path, popen=streams, TERM="xterm")

    def read_until(text):
        shown = b""
        while text.encode() not in shown:
            shown += os.read(ours, 4096)

    read_until("tracing")
    children.finish(job)
    read_until("ended with status 0")
    os.write(ours, b"q")
    read_until("\x1b[?1049l")  # It leaves the alternate screen.
    assert children.finish(top).stderr == ""
    os.close(ours)
    os.close(theirs)


def test_ranks_that_do_not_fit_leave_a_line_for_the_hint_on_keys():
    statuses = [Status(rank, "node", rank, None, False, False, 0, Traced()) for rank in range(64)]
    blocks = top_screen.blocks(Tables(), statuses, Layout(Console(width=80)), 25)
    assert blocks[1][0][0] == "Processes (the 16 silent or slowest)"
    assert sum(len(block) + 1 for block in blocks) == 24


def test_follower_reads_no_chunk_twice_and_waits_for_one_that_is_half_written(
    tmp_path, monkeypatch
):
    children.finish(live.start(tmp_path))
    (path,) = tmp_path.glob("run/*-????????????????.pnx")
    whole, taken, take = path.read_bytes(), [], Follower.take

    def noting(self, source, part, file, chunk):
        taken.extend([chunk.offset] * (source.parts[part] == path))
        take(self, source, part, file, chunk)

    monkeypatch.setattr(Follower, "take", noting)
    path.write_bytes(whole[:100])
    follower = Follower(tmp_path / "run")
    for size in range(100, len(whole) + 333, 333):
        path.write_bytes(whole[:size])
        follower.update()
    with path.open("rb") as file:
        assert taken == [chunk.offset for chunk in chunks.scan(file)]
    assert [source.has_ended for source in follower.having("process")] == [True]


def test_view_follows_the_job_until_it_ends(tmp_path):
    job = live.start(tmp_path, "--standby")
    view = jobs.start([*jobs.PYNVMLX, "view", "run", "--port", 0], tmp_path)
    address = urlsplit(view.stdout.readline().strip())

    def fetch():
        connection = http.client.HTTPConnection("127.0.0.1", address.port, timeout=60)
        connection.request("GET", f"/?{address.query}")
        with connection.getresponse() as response:
            page = pages.data_of(response.read())
        connection.close()
        return sorted(page["tables"]["kernels"]["name"]), response.headers["Refresh"]

    names, refresh = fetch()
    assert (names, int(refresh) >= 30) == ([], True)
    live.capture(tmp_path, "-q")
    children.finish(job)
    assert fetch() == (["f", "spin(long long)"], None)
    view.send_signal(signal.SIGTERM)
