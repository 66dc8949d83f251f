// callers PTX_FILE [PLUGIN NAME ...] launches from known chains of calls. A launch's grid says
// which. With AS_PLUGIN it is a library whose one function has that name, and calls back.

#include <alloca.h>
#include <dlfcn.h>

#include <csignal>
#include <thread>

#define FUNCTION extern "C" __attribute__((noinline))

#ifdef AS_PLUGIN
FUNCTION void AS_PLUGIN(void (*callback)(unsigned), unsigned grid) { callback(grid); }
#else

#include "driver.h"

static void *context, *kernel;

FUNCTION void launch(unsigned grid) { launch_spin(kernel, grid, 1000); }

// These two have frames of one size, so all that they call lies in the same places.
FUNCTION void assemble() { launch(1); }
FUNCTION void solve() { launch(2); }

FUNCTION void descend(unsigned depth, unsigned grid) {
  depth ? descend(depth - 1, grid) : launch(grid);
}

FUNCTION void with_scratch(size_t bytes, unsigned grid) {
  static_cast<volatile char*>(alloca(bytes))[0] = 0;
  launch(grid);
}

// With less scratch, its launch lies where one straight from main did.
FUNCTION void padded(size_t bytes) {
  volatile char padding[200];
  with_scratch(bytes + (padding[0] = 0), 7);
}

FUNCTION void on_signal(int) { launch(4); }

FUNCTION void in_thread() {
  call("cuCtxSetCurrent", context);
  for (int round = 0; round < 3; ++round) launch(5);
}

int main(int count, char** words) {
  kernel = load_spin(words[1], context);
  std::signal(SIGUSR1, on_signal);
  for (int round = 0; round < 20; ++round) {
    assemble();
    solve();
    std::raise(SIGUSR1);
    descend(round % 5, 10 + round % 5);
    descend(1000, 6);
  }
  for (int round = 0; round < 500; ++round) {
    with_scratch(8 + round * 37 % 800, 3);
    padded(8 + round * 53 % 800);
  }
  std::thread(in_thread).join();
  for (int i = 2; i < count; i += 2) {
    void* plugin = dlopen(words[i], RTLD_NOW);
    reinterpret_cast<void (*)(void (*)(unsigned), unsigned)>(dlsym(plugin, words[i + 1]))(launch,
                                                                                          100 + i);
    dlclose(plugin);
  }
}
#endif
