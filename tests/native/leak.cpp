// A program without Python that leaks until the GPU is full: leak PTX_FILE.

#include "driver.h"

int main(int, char** words) {
  void *context, *block, *scratch;
  void* kernel = load_spin(words[1], context);
  for (;;) {
    call("cuMemAlloc_v2", &scratch, size_t{8} << 20);
    launch_spin(kernel, 1, 1000);
    call("cuMemFree_v2", scratch);
    call("cuMemAlloc_v2", &block, size_t{2} << 20);  // The leak.
  }
}
