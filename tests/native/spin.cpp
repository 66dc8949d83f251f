// A program that knows nothing of Python or pynvmlx: spin PTX_FILE COUNT launches COUNT kernels,
// and as many more as its rank, and ends without waiting for them.
// As many programs do, it calls exit() when it is asked to end.

#include <csignal>

#include "driver.h"

namespace {

int own_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  return 0;
}

}  // namespace

int main(int, char** words) {
  std::signal(SIGTERM, [](int) { std::exit(3); });
  void* context;
  void* kernel = load_spin(words[1], context);
  for (int left = std::atoi(words[2]) + own_rank(); left > 0; --left) {
    launch_spin(kernel, 1, 1'000'000);
  }
}
