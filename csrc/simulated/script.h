#pragma once

// What a simulated library answers: lines of "key=value", read from the file that
// PYNVMLX_SIMULATION names and from calls to pynvmlx_simulate(). Each library has its own copy.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#define PYNVMLX_EXPORT extern "C" __attribute__((visibility("default")))

namespace pynvmlx::simulated {

std::optional<std::string> text(const std::string& key);
int64_t number(const std::string& key, int64_t fallback = 0);
std::vector<std::string> list(const std::string& key);  // Separated by commas.

// Adds to a number and returns the sum. Tests read such counters with pynvmlx_simulated_number().
int64_t add(const std::string& key, int64_t amount);

// Counts the call as "calls.<function>", sleeps "<function>.delay_us", and returns
// "<function>.status".
int enter(const std::string& function);

int64_t clock_ns(int clock);
void sleep_ns(int64_t duration);

// For what crashes a real library.
[[noreturn]] void crash(const char* why);

}  // namespace pynvmlx::simulated
