#pragma once

// Python source that tells the recorder of what the core cannot see. See base/python_host.h.
// The job may run on any version of Python.
namespace pynvmlx::recording::python_hooks {

// What the callback of kExits is called with.
enum Exit { kWorkerEnds = 0, kLeavesAtOnce = 1, kStaysAfterAll = 2 };

// os._exit and os.exec* run no exit handler. A worker that multiprocessing has forked ends with
// os._exit after it has joined its threads, and its GPU work is waited for as at any exit. The
// program's own call does not wait, since it may be escaping from a hung GPU. The wrappers are
// objects, not functions, so that they do not become methods in a class, just as the built-in ones
// do not.
constexpr char kExits[] = R"(
import os, sys
FORKING = "multiprocessing.popen_fork", "multiprocessing.forkserver"
class Wrapper:
    __module__ = "os"
    def __init__(self, name):
        self.__name__, self.__wrapped__ = name, getattr(os, name)
        if self.__wrapped__ in os.supports_fd:
            os.supports_fd.add(self)
        setattr(os, name, self)
    def __reduce__(self):
        return self.__name__
    def __call__(self, *args, **kwargs):
        # execvp tries each folder of PATH in turn.
        if self.__name__ != "_exit" and args and not os.path.isfile(args[0]):
            return self.__wrapped__(*args, **kwargs)
        try:
            try:
                caller = sys._getframe().f_back
                callback(0 if caller and caller.f_globals.get("__name__") in FORKING else 1)
            finally:
                self.__wrapped__(*args, **kwargs)
        finally:
            callback(2)
for name in ("_exit", "execv", "execve") if sys.version_info[0] > 2 else ():
    if getattr(os, name).__class__.__name__ != "Wrapper":
        Wrapper(name)
)";

// Python calls this while the program's objects, and those of an uncaught exception, still live.
constexpr char kAtExit[] = "import atexit; atexit.register(callback)";

// Lightning's own DDP and torch.multiprocessing.spawn set no RANK, and tell only torch.distributed.
// The callback gets the rank and the world's size.
constexpr char kRanks[] = R"(
import sys
c10d = sys.modules.get("torch.distributed.distributed_c10d")
def tell():
    try:
        callback(c10d.get_rank(), c10d.get_world_size())
    except Exception:
        pass  # There is no default group yet, or no more.
update = getattr(c10d, "_update_default_pg", None)
if update:
    def _update_default_pg(*args, **kwargs):
        result = update(*args, **kwargs)
        tell()
        return result
    c10d._update_default_pg = _update_default_pg
    tell()
)";

}  // namespace pynvmlx::recording::python_hooks
