#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace pynvmlx {

// Each kind stands for one Python exception class.
enum class ErrorKind { kOther, kLibraryNotFound, kNvml, kCupti, kProfilerBusy };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, int status = 0, std::string function = {})
      : std::runtime_error(message), kind(kind), status(status), function(std::move(function)) {}

  ErrorKind kind;
  int status;
  std::string function;
};

}  // namespace pynvmlx
