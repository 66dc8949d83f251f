// Every function of the header. Those in devices.cpp and events.cpp take the place of the weak ones
// here.

#include "nvml_functions.h"
#include "simulated/nvml/shape.h"

namespace pynvmlx::simulated {

#define FIELD(name) {#name, shape_of<decltype(T::name)>(), offsetof(T, name)}
#define STRUCT(type, ...)                  \
  template <>                              \
  std::vector<Member> members_of<type>() { \
    using T = type;                        \
    return {__VA_ARGS__};                  \
  }
#define ARGUMENT(name) {#name, shape_of<decltype(name)>(), &name}
#define FUNCTION(name, parameters, ...)                               \
  PYNVMLX_EXPORT __attribute__((weak)) nvmlReturn_t name parameters { \
    return answer(#name, {__VA_ARGS__});                              \
  }
#include "nvml_simulated.inc"

namespace {

void add_fields(const Shape* shape, std::string* names) {
  if (shape->element) add_fields(shape->element, names);
  for (const Member& member : shape->members) {
    names->append(member.name).append(" ");
    add_fields(member.shape, names);
  }
}

template <class... Parameters>
void add_fields(nvmlReturn_t (*)(Parameters...), [[maybe_unused]] std::string* names) {
  (add_fields(shape_of<Parameters>(), names), ...);
}

}  // namespace

// The fields of the structs that any version of a function takes, with spaces between them.
PYNVMLX_EXPORT const char* pynvmlx_simulated_fields(const char* function) {
  std::string names;
  const std::string stem = without_version(function);
#define X(name) \
  if (without_version("nvml" #name) == stem) add_fields(nvml##name, &names);
  PYNVMLX_NVML_FUNCTIONS(X)
  return kept(names);
}

}  // namespace pynvmlx::simulated
