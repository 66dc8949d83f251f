#pragma once

#include "recording/save_requests.h"

// Saves what has finished when SIGTERM, SIGINT or SIGHUP arrives, and then lets the signal do what
// it would have done: end the process, or call the program's handler.
namespace pynvmlx::recording::termination {

// Wraps the actions that these signals have now. It is called again and again, since the program
// may set others at any time. `requests` must last for ever.
// A C++ program that is out of memory often ends in abort(), which `saves_on_abort` is for.
void watch(SaveRequests& requests, bool saves_on_abort);

// If such a signal is ending the process, no thread may end it with another status meanwhile.
void yield_to_signal();

}  // namespace pynvmlx::recording::termination
