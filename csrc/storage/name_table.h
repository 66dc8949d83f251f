#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

namespace pynvmlx {

// Gives each different name a small number that never changes.
class NameTable {
 public:
  // What holding a name costs: its text, its string and its entry in the index.
  static size_t cost_of(std::string_view name) { return name.size() + 112; }

  // -1 if the name is not here.
  int32_t find(std::string_view name) const {
    const auto entry = ids_.find(name);
    return entry == ids_.end() ? -1 : entry->second;
  }

  int32_t add(std::string_view name) {
    const auto id = static_cast<int32_t>(names_.size());
    ids_.emplace(names_.emplace_back(name), id);
    bytes_ += cost_of(name);
    return id;
  }

  const std::string& operator[](size_t id) const { return names_[id]; }
  size_t size() const { return names_.size(); }
  size_t bytes() const { return bytes_; }

 private:
  std::deque<std::string> names_;  // A deque never moves the strings that the index points into.
  std::unordered_map<std::string_view, int32_t> ids_;
  size_t bytes_ = 0;
};

}  // namespace pynvmlx
