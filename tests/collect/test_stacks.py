"""Which Python stack each piece of work gets."""

import ast
import linecache
import os
import shutil
import sys
import textwrap
import threading

import numpy as np
import pytest
from support import children, jobs
from support.gpu import MILLISECOND
from support.stacks import frames, functions, own_line, this_line

import pynvmlx


def test_kernels_copies_and_memsets_get_the_line_that_launched_them(gpu):
    address = gpu.allocate(64)
    with pynvmlx.trace(stacks=True) as t:
        first = this_line() + 1
        gpu.spin()
        gpu.upload(address, bytes(64))
        gpu.clear(address, 64)
    gpu.free(address)
    found = [own_line(t, rows[0]) for rows in (t.kernels, t.memcpys, t.memsets)]
    assert [frame["line"] for frame in found] == [first, first + 1, first + 2]
    assert found[0][["kind", "is_user", "source"]].tolist() == ("python", True, "gpu.spin()")
    innermost = frames(t, t.kernels["stack_id"][0])[-1]
    assert innermost["function"].endswith("call")
    assert (innermost["is_user"], innermost["source"]) == (False, None)
    assert (t.stacks["parent"] < np.arange(len(t.stacks))).all()


def test_only_a_trace_that_asks_has_stacks(gpu):
    with pynvmlx.trace() as outer:
        gpu.spin()
        with pynvmlx.trace(stacks=True) as middle, pynvmlx.trace() as inner:
            gpu.spin()
        with pynvmlx.trace(stacks=True) as later:
            gpu.spin()
    for t in outer, inner:
        assert set(t.kernels["stack_id"]) == {-1}
        assert len(t.stacks) == len(t.frames) == len(t.stack_samples) == 0
    assert (
        own_line(later, later.kernels[0])["line"] == own_line(middle, middle.kernels[0])["line"] + 2
    )


def test_ids_stay_the_same_across_reads(gpu):
    reads = []
    with pynvmlx.Tracer(stacks=True) as tracer:
        for _ in range(3):
            gpu.spin()
            gpu.synchronize()
            reads.append(tracer.read())
    assert len({int(t.kernels["stack_id"][0]) for t in reads}) == 1
    assert reads[2].stacks[: len(reads[0].stacks)].tolist() == reads[0].stacks.tolist()
    assert own_line(reads[2], reads[2].kernels[0])["source"] == "gpu.spin()"


@pytest.mark.parametrize("graphs", ["nodes", "whole"])
def test_replayed_graph_goes_to_the_line_that_replays_it(graphs, gpu):
    stream = gpu.stream()
    with pynvmlx.trace(stacks=True, graphs=graphs) as t:
        graph = gpu.graph(stream)
        gpu.replay(graph, stream)
    sources = [own_line(t, row)["source"] for row in t.kernels]
    assert sources == ["gpu.replay(graph, stream)"] * (3 if graphs == "nodes" else 1)


def test_each_thread_has_its_own_stack(gpu):
    def launch(depth, grid):
        if depth:
            return launch(depth - 1, grid)
        gpu.make_current()
        for _ in range(200):
            gpu.spin(grid=(grid, 1, 1))
        return None

    threads = [threading.Thread(target=launch, args=(n, n + 1)) for n in range(4)]
    with pynvmlx.trace(stacks=True, detach=False) as t:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    pairs = set(t.kernels[["grid_x", "stack_id"]].tolist())
    # The driver's own launch() is one more.
    assert sorted((grid, functions(t, stack).count("launch")) for grid, stack in pairs) == [
        (n, n + 1) for n in range(1, 5)
    ]


def test_notebook_cell_keeps_its_text(gpu, monkeypatch):
    file, source = "/tmp/ipykernel_1/2.py", "x = 1\ngpu.spin()  # in a cell\n"
    monkeypatch.setitem(linecache.cache, file, (len(source), None, source.splitlines(True), file))
    with pynvmlx.trace(stacks=True) as t:
        exec(compile(source, file, "exec"), {"gpu": gpu})
    (frame,) = t.frames[t.frames["file"] == file]
    assert frame[["line", "is_user", "source"]].tolist() == (2, True, "gpu.spin()  # in a cell")


@pytest.mark.parametrize(
    ("file", "is_user"),
    [
        ("<timed exec>", True),
        ("/scratch/cache/ab/cab" + "x" * 49 + ".py", False),
        ("/scratch/cache/ab/cba" + "x" * 49 + ".py", True),
    ],
)
def test_code_that_a_library_generates_is_not_the_users(file, is_user, gpu):
    with pynvmlx.trace(stacks=True) as t:
        exec(compile("gpu.spin()", file, "exec"), {"gpu": gpu})
    assert t.frames["is_user"][t.frames["file"] == file].tolist() == [is_user]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="only its qualified name tells it apart")
def test_dataclass_is_not_the_users_though_the_code_of_python_c_is():
    children.run(
        """
        import dataclasses
        from support.gpu import Gpu
        from support.stacks import frames
        @dataclasses.dataclass
        class State:
            field: None = dataclasses.field(default_factory=Gpu().spin)
        with pynvmlx.trace(stacks=True) as t:
            State()
        stack = frames(t, t.kernels["stack_id"][0])
        assert stack[["file", "is_user"]][:2].tolist() == [("<string>", True), ("<string>", False)]
        """
    )


def sources_under_trace(path, before=""):
    """Of two frames, as if the file had been run in a process that began after it was written."""
    code = f"""
        import os, time
        from support.gpu import Gpu
        from support.stacks import frames
        gpu, path = Gpu(), {str(path)!a}
        {before}
        with pynvmlx.trace(stacks=True) as t:
            exec(compile("def odd():\\n    gpu.spin()\\nodd()", path, "exec"))
        stack = frames(t, t.kernels["stack_id"][0])[1:3]
        assert stack[["function", "line"]].tolist() == [("<module>", 3), ("odd", 2)]
        print(ascii(stack["source"].tolist()))
        """
    return ast.literal_eval(children.run(code).stdout)


@pytest.mark.parametrize(
    "change", ["", "open(path, 'w').write('a\\nb\\nc')", "os.rename(path + '~', path)"]
)
def test_file_has_its_text_unless_it_was_written_or_replaced_since_the_start(change, tmp_path):
    (tmp_path / "odd.py").write_text("def odd():\n    gpu.spin()\nodd()")
    (tmp_path / "odd.py~").write_text("an\nolder\nfile")
    sources = sources_under_trace(tmp_path / "odd.py", change and f"time.sleep(1.1); {change}")
    assert sources == ([None, None] if change else ["odd()", "gpu.spin()"])


@pytest.mark.parametrize(
    ("content", "sources"),
    [
        (None, [None, None]),
        (b"\n\xff\xfe\n", [None, "\ufffd\ufffd"]),
        (b"\ngpu.spin()\nodd()\n# \xe9\n", ["odd()", "gpu.spin()"]),
    ],
)
def test_source_that_is_missing_or_not_utf_8_still_gives_names_and_lines(
    content, sources, tmp_path
):
    path = tmp_path / os.fsdecode(b"caf\xe9.py")
    if content:
        path.write_bytes(content)
    assert sources_under_trace(path) == sources


@pytest.mark.simulated
def test_stacks_beyond_the_table_are_counted_and_the_next_trace_has_room(gpu):
    scope = {"gpu": gpu}
    with pytest.warns(pynvmlx.LossWarning, match="have no stack"), pynvmlx.trace(stacks=True) as t:
        for number in range(7000):
            exec(compile("gpu.spin(1)", f"<{number:04000}>", "exec"), scope)
    lacking = np.count_nonzero(t.kernels["stack_id"] < 0)
    assert (len(t.kernels), t.kernels["stack_id"][:5000].min() >= 0) == (7000, True)
    assert 0 < lacking <= t.losses["stacks_dropped"]
    with pynvmlx.trace(stacks=True) as t:
        gpu.spin()
    assert own_line(t, t.kernels[0])["source"] == "gpu.spin()"


_JOB = """\
import multiprocessing, sys, threading
from support.gpu import Gpu
def simulate(count):
    gpu = Gpu()
    for _ in range(count):
        gpu.spin(grid=(count, 1, 1))  # the hot line
    gpu.synchronize()
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=simulate, args=(30,))
    worker.start()
    simulate(20)
    worker.join()
"""


def hot_frames(trace):
    """For each grid, the user's frames above `Gpu.spin`."""
    found = {}
    for grid, stack_id in set(trace.kernels[["grid_x", "stack_id"]].tolist()):
        stack = frames(trace, stack_id)
        found[grid] = stack[stack["is_user"]][:-1][["function", "line", "source"]].tolist()
    return found


@pytest.mark.parametrize("how", ["script", "module", "installed module"])
def test_record_has_the_stacks_and_lines_of_a_program_and_its_workers(how, tmp_path):
    folder = tmp_path / "lib/site-packages" if how == "installed module" else tmp_path
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.py").write_bytes(_JOB.replace("\n", "\r\n").encode())
    words = ["job.py"] if how == "script" else ["-u", "-W", "ignore", "-m", "job"]
    jobs.run(jobs.record([sys.executable, *words], "-o", tmp_path / "run"), folder)
    (folder / "job.py").unlink()
    found = hot_frames(jobs.load(tmp_path / "run"))
    hot = "simulate", 6, "gpu.spin(grid=(count, 1, 1))  # the hot line"
    assert found[20] == [("<module>", 11, "simulate(20)"), hot]
    assert found[30] == [hot]


def test_script_that_a_runner_names_by_a_relative_path_keeps_its_text(tmp_path):
    (tmp_path / "job.py").write_text("from support.gpu import Gpu\nexec('Gpu()')")
    jobs.run(jobs.record([sys.executable, "-m", "cProfile", "job.py"]), tmp_path)
    found = jobs.load(tmp_path / "run").frames
    assert "exec('Gpu()')" in found["source"]
    assert set(found["is_user"][found["file"] == "<string>"]) == {False}


def test_script_with_a_relative_path_does_not_get_the_text_of_another_folders(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/job.py").write_text("wrong\n" * 3)
    (tmp_path / "job.py").write_text(
        "from support.gpu import Gpu\nimport os; os.chdir('other')\nGpu().spin()"
    )
    jobs.run(jobs.record([sys.executable, "-m", "cProfile", "job.py"]), tmp_path)
    found = jobs.load(tmp_path / "run").frames
    assert set(found["source"][found["file"] == "job.py"]) == {None}


def own_functions(recording):
    t = jobs.load(recording)
    stack = frames(t, t.kernels["stack_id"][-1])
    return stack["function"][stack["is_user"]].tolist()[:-1]


def test_package_that_is_run_by_its_command_is_the_users(tmp_path):
    (folder := tmp_path / "site-packages/mysim").mkdir(parents=True)
    (folder / "train.py").write_text(
        "import os\nfrom support.gpu import Gpu\ndef main(): os.chdir('/'); Gpu().spin()"
    )
    (tmp_path / "train.py").write_text(
        f"import sys; sys.path.insert(0, {str(folder.parent)!r})\nfrom mysim.train import main\n"
        "sys.argv[0] = sys.argv[0].removesuffix('.exe')\nsys.exit(main())"
    )
    jobs.run(jobs.record([sys.executable, "./train.py"]), tmp_path)
    assert own_functions(tmp_path / "run") == ["main"]


@pytest.mark.parametrize("spelled", ["{}/deps", "{}/x/..//deps/", "deps"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["deps/job.py"], ["<module>", "mine"]),
        (["-m", "solver"], ["<module>", "solve", "mine"]),
        (["-m", "single"], ["<module>", "step", "mine"]),
    ],
)
def test_what_pip_put_into_a_target_folder_is_a_librarys(spelled, words, expected, tmp_path):
    files = {
        "job.py": "import solver; solver.solve()",
        "solver/__init__.py": "import single\ndef solve(): single.step()",
        "solver/__main__.py": "import solver; solver.solve()",
        "single.py": "import solver_mine\ndef step(): solver_mine.mine()\n"
        "if __name__ == '__main__': step()",
        "solver_mine.py": "from support.gpu import Gpu\ndef mine(): Gpu().spin()",
        "solver-1.0.dist-info/RECORD": "../../bin/solve,,\r\nsolver/__init__.py,sha256=x,1\r\n",
        "single-1.0.dist-info/RECORD": "single.py,,",
        "empty-1.0.dist-info/METADATA": "",
        "notes/RECORD": "solver_mine.py,,",
    }
    for name, text in files.items():
        (path := tmp_path / "deps" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    folders = ["/missing", spelled.format(tmp_path), children.environment()["PYTHONPATH"]]
    jobs.run(jobs.record([sys.executable, *words]), tmp_path, PYTHONPATH=":".join(folders))
    assert own_functions(tmp_path / "run") == expected


def test_runner_that_is_run_by_its_command_is_not_the_users(tmp_path):
    command = shutil.which("pytest", path=os.path.dirname(sys.executable))
    if not command:
        pytest.skip("needs pytest's command beside Python")
    (tmp_path / "test_a.py").write_text("from support.gpu import Gpu\ndef test_a(): Gpu().spin()")
    jobs.run(jobs.record([command, "test_a.py"]), tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert own_functions(tmp_path / "run") == ["test_a"]


def test_forked_worker_has_no_text_of_a_file_edited_before_the_fork(tmp_path):
    code = """\
        import multiprocessing, time
        from support.gpu import Gpu
        def work(): Gpu().spin()
        time.sleep(1.1)
        with open(__file__, "w") as file:
            file.write("wrong\\n" * 20)
        multiprocessing.get_context("fork").Process(target=work).start()
        """
    (tmp_path / "job.py").write_text(textwrap.dedent(code))
    jobs.run(jobs.record([sys.executable, "job.py"]), tmp_path)
    found = jobs.load(tmp_path / "run").frames
    assert set(found["source"][found["function"] == "work"]) == {None}


def test_record_can_leave_out_the_text_or_the_stacks(tmp_path):
    (tmp_path / "job.py").write_text(_JOB)
    for folder, flag in ("run", "--no-source"), ("run-2", "--no-stacks"):
        jobs.run(jobs.record([sys.executable, "job.py"], flag), tmp_path)
        assert b"the hot line" not in jobs.bodies(tmp_path / folder)
    assert hot_frames(jobs.load(tmp_path / "run"))[30] == [("simulate", 6, None)]
    t = jobs.load(tmp_path / "run-2")
    assert (set(t.kernels["stack_id"]), len(t.stacks), len(t.stack_samples)) == ({-1}, 0, 0)


def test_record_keeps_latin_1_lines_and_none_of_a_file_that_was_edited_since(tmp_path):
    (tmp_path / "edited.py").write_text("def edited(gpu): gpu.spin()")
    code = """\
        # coding: latin-1
        import os, time, edited
        from support.gpu import Gpu
        with open("edited.py", "w") as file:
            file.write("something else")
        os.utime("edited.py", (time.time() + 2,) * 2)
        edited.edited(Gpu())  # café
        """
    (tmp_path / "job.py").write_bytes(textwrap.dedent(code).encode("latin-1"))
    jobs.run(jobs.record([sys.executable, "job.py"]), tmp_path)
    t = jobs.load(tmp_path / "run")
    stack = frames(t, t.kernels["stack_id"][-1])[["function", "line", "source"]].tolist()
    assert stack[:2] == [("<module>", 7, "edited.edited(Gpu())  # caf\ufffd"), ("edited", 1, None)]


def test_killed_job_and_its_hung_kernel_have_their_stacks(tmp_path):
    code = f"""
        from support.jobs import wait_for
        def hang():
            Gpu().spin({30_000 * MILLISECOND})
        hang()
        wait_for("run", lambda t: len(t.unfinished))
        os.kill(os.getpid(), signal.SIGKILL)
        """
    jobs.run(jobs.record(code), tmp_path, status=-9)
    t = jobs.load(tmp_path / "run")
    assert functions(t, t.unfinished["stack_id"][0])[:3] == ["<module>", "hang", "spin"]
