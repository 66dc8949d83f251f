// Every function of the header. Those in devices.cpp take the place of the weak ones here.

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

}  // namespace pynvmlx::simulated
