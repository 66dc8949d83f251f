#pragma once

// What a simulated library answers: lines of "key=value", read from the file that
// PYNVMLX_SIMULATION names and from calls to pynvmlx_simulate(). Each library has its own copy.
// A line with no "=" removes that key and those under it. A value with tabs is a sequence: each
// look-up takes the next item, and the last one stays.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#define PYNVMLX_EXPORT extern "C" __attribute__((visibility("default")))

namespace pynvmlx::simulated {

// Takes in the lines that were appended to the file, by any process.
void follow_script();

void set(const std::string& key, const std::string& value);
std::optional<std::string> text(const std::string& key);
int64_t number(const std::string& key, int64_t fallback = 0);
std::vector<std::string> list(const std::string& key);  // Separated by commas.

// Adds to a number and returns the sum. Tests read such counters with pynvmlx_simulated_number().
int64_t add(const std::string& key, int64_t amount);

// Counts the call as "calls.<function>", sleeps "<function>.delay_us", and returns
// "<function>.status".
int enter(const std::string& function);

// A copy that lasts as long as the process.
const char* kept(const std::string& words);

int64_t clock_ns(int clock);
void sleep_ns(int64_t duration);

// For what crashes a real library.
[[noreturn]] void crash(const char* why);

}  // namespace pynvmlx::simulated
