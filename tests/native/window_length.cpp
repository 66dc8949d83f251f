// The core's rule for a window's length, as a filter. It prints when it wants to look, and reads
// what it would see then: the number of kernels, and each one's id and count.

#include "recording/window_length.h"

#include <iostream>

int main(int, char** arguments) {
  pynvmlx::recording::WindowLength rule(std::stoll(arguments[1]));
  std::cout << rule.begin() << std::endl;
  for (size_t size; std::cin >> size;) {
    pynvmlx::recording::KernelCounts counts;
    int64_t launches = 0;
    for (uint64_t kernel; size-- && std::cin >> kernel >> counts[kernel];)
      launches += counts[kernel];
    const int64_t length_ns = rule.look(counts, launches);
    std::cout << length_ns << std::endl;
    if (!length_ns) std::cout << rule.begin() << std::endl;
  }
}
