#pragma once

// Every version of a function keeps its own name, so that we can choose among them.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <string>

#include "discovery/search.h"
#include "drivers/symbol.h"
#include "nvml_functions.h"

namespace pynvmlx::nvml {

template <class Signature>
struct Function : Symbol<Signature, NVML_ERROR_UNINITIALIZED, NVML_ERROR_FUNCTION_NOT_FOUND> {
  constexpr explicit Function(const char* name) : name(name) {}
  const char* name;
};

// Every function of the header, but for vGPU, GRID and S-class units.
struct Api {
#define X(name) Function<decltype(::nvml##name)> name{"nvml" #name};
  PYNVMLX_NVML_FUNCTIONS(X)
#undef X
};

extern Api api;

// nvmlInitWithFlags. The first call also finds the library: the first copy that initialises.
void init(unsigned flags);

// Takes the one reference that the core holds for the life of the process, so that no one else's
// nvmlShutdown pulls the library from under a sampler.
void ensure_ready();

// Whether the core holds that reference. Our bindings then skip nvmlShutdown: a balanced call would
// change nothing, and an unbalanced one would release the core's reference.
bool is_held();

discovery::Report report();

// NVML's own words for a status.
std::string status_text(int status);

// Those words, the number and the cure.
std::string explain(nvmlReturn_t status);

// Throws an error that gives the call without its version, the cause and the cure.
void check(nvmlReturn_t status, const char* function);

}  // namespace pynvmlx::nvml
