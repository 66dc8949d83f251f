// Walks a call's arguments: notes what goes in, and fills what comes out from the script.

#include <algorithm>
#include <cstring>

#include "simulated/nvml/conventions.h"
#include "simulated/nvml/shape.h"

namespace pynvmlx::simulated {
namespace {

using Places = std::vector<Place>;

// Every platform that NVML runs on is little-endian.
uint64_t load(const Place& place) {
  uint64_t value = 0;
  std::memcpy(&value, place.address, place.shape->size);
  return value;
}

void store(const Place& place, uint64_t value) {
  std::memcpy(place.address, &value, place.shape->size);
}

// What a pointer leads to, or the first item of an array.
Place target(const Place& place, size_t index = 0) {
  const bool is_pointer = place.shape->kind == Shape::kPointer;
  char* start =
      is_pointer ? *static_cast<char**>(place.address) : static_cast<char*>(place.address);
  const Shape* element = place.shape->element;
  return {place.name, element, start ? start + index * element->size : nullptr};
}

Places fields_of(const Place& place) {
  Places fields;
  for (const Member& member : place.shape->members) {
    fields.push_back(
        {member.name, member.shape, static_cast<char*>(place.address) + member.offset});
  }
  return fields;
}

std::optional<Place> named(const Places& places, std::string_view name) {
  for (const Place& place : places) {
    if (place.name == name) return place.shape->kind == Shape::kPointer ? target(place) : place;
  }
  return std::nullopt;
}

bool is_text(const Shape* shape) { return shape->element && shape->element->kind == Shape::kChar; }

template <class Names>
bool is_among(std::string_view name, const Names& names) {
  return std::find(std::begin(names), std::end(names), name) != std::end(names);
}

const ListConvention* list_convention(const Places& siblings, const Place& items) {
  for (const ListConvention& list : kLists) {
    if (list.items == items.name && items.shape->element && named(siblings, list.count) &&
        (list.filled.empty() || named(siblings, list.filled))) {
      return &list;
    }
  }
  return nullptr;
}

bool is_count(const Places& siblings, const Place& place) {
  return std::any_of(siblings.begin(), siblings.end(), [&](const Place& items) {
    const ListConvention* list = list_convention(siblings, items);
    return list && (list->count == place.name || list->filled == place.name);
  });
}

class Answer {
 public:
  Answer(std::string_view function, const Call& call) : function_(function), call_(call) {}

  nvmlReturn_t give(const Places& arguments) {
    const bool is_command = std::any_of(std::begin(kCommands), std::end(kCommands),
                                        [&](std::string_view word) { return is_named(word); });
    Places outputs;
    for (const Place& argument : arguments) {
      const bool has_size = named(arguments, "length") || is_named("GspFirmwareVersion");
      if (is_count(arguments, argument) || argument.name == "length") continue;
      const bool goes_in = argument.shape->kind != Shape::kPointer ||
                           (is_command && !is_among(argument.name, kOutputArguments)) ||
                           is_among(argument.name, kInputArguments) ||
                           (is_text(argument.shape) && !has_size && !is_named("Metadata"));
      goes_in ? note(argument) : outputs.push_back(argument);
    }
    for (size_t n = 0; n < outputs.size(); ++n) {
      fill_member(arguments, outputs[n], outputs.size() == 1 ? "" : "." + std::to_string(n));
    }
    for (const auto& [count, length] : lengths_) store(count, length);
    call_.log(inputs_);
    if (is_invalid_) return NVML_ERROR_INVALID_ARGUMENT;
    if (status_ == NVML_ERROR_ARGUMENT_VERSION_MISMATCH) return status_;
    return is_scripted_ || outputs.empty() || is_command ? status_ : NVML_ERROR_NOT_SUPPORTED;
  }

 private:
  bool is_named(std::string_view word) const { return function_.find(word) != function_.npos; }

  // Zeros are left out, so that calls which differ only in unused parts read the same.
  void note(const Place& place) {
    const Shape& shape = *place.shape;
    std::string value;
    if (!place.address) {
      is_invalid_ = true;
    } else if (is_text(&shape)) {
      const auto* words = static_cast<const char*>(target(place).address);
      is_invalid_ |= !words;
      if (words)
        value.assign(words, strnlen(words, shape.kind == Shape::kArray ? shape.size : 4096));
    } else if (shape.kind == Shape::kPointer) {
      note(target(place));
    } else if (shape.kind == Shape::kArray) {
      for (size_t n = 0; n < shape.size / shape.element->size; ++n) note(target(place, n));
    } else if (!shape.members.empty()) {
      for (const Place& field : fields_of(place)) note(field);
    } else if (shape.kind == Shape::kHandle) {
      is_invalid_ |= !load(place) || load(place) / kHandlesOfAKind != uintptr_t(shape.handle);
      value = std::to_string(load(place));
    } else if (load(place)) {
      value = std::to_string(load(place));
    }
    if (!value.empty()) inputs_ += " " + std::string(place.name) + "=" + value;
  }

  std::optional<std::string> scripted(const Place& place, const std::string& path) {
    // A struct's own "status" is not the call's.
    auto found = call_.find(path == ".status" ? ".status_field" : path);
    if (!found && call_.is_distinct()) found = text("field." + std::string(place.name));
    is_scripted_ |= found || call_.is_distinct();
    return found;
  }

  std::string words(const Place& place, const std::string& path) {
    const auto found = scripted(place, path);
    if (found || !call_.is_distinct()) return found.value_or("");
    return "t" + std::to_string(call_.distinct(path) % 100'000'000'000'000);
  }

  void fill_text(const Place& place, const std::string& path, size_t room) {
    const auto fits =
        copy_text(words(place, path), static_cast<char*>(target(place).address), room);
    if (fits != NVML_SUCCESS) status_ = fits;
  }

  void fill_number(const Place& place, const std::string& path) {
    const Shape& shape = *place.shape;
    const auto found = scripted(place, path);
    uint64_t value = found ? std::strtoull(found->c_str(), nullptr, 10) : 0;
    if (!found && call_.is_distinct()) {
      const bool is_small = shape.kind == Shape::kEnum || shape.kind == Shape::kHandle;
      value = is_small ? call_.distinct(path) % 10007 : call_.distinct(path) >> 1;
    }
    if (shape.kind == Shape::kDouble) {
      *static_cast<double*>(place.address) = found ? std::atof(found->c_str()) : value / 1e15;
    } else if (shape.kind == Shape::kHandle && shape.handle == HandleKind::kDevice) {
      *static_cast<nvmlDevice_t*>(place.address) = handle_of(value % 256);
    } else if (shape.kind == Shape::kHandle) {
      store(place, uintptr_t(shape.handle) * kHandlesOfAKind + value % kHandlesOfAKind);
    } else {
      store(place, value);
    }
  }

  void fill_list(const Places& siblings, const Place& items, const ListConvention& list,
                 const std::string& path) {
    const Place count = *named(siblings, list.count);
    if (!count.address) return void(is_invalid_ = true);
    const uint64_t room = load(count);
    const bool has_buffer = target(items).address, is_words = is_text(items.shape);
    const auto told = scripted({"length", nullptr, nullptr}, path + ".length");
    uint64_t length = is_words ? words(items, path).size() + 1 : std::stoull(told.value_or("0"));
    if (list.sizing == Sizing::kByCaller) {
      length = list.filled.empty() ? room : std::min(room, length);
      const bool is_array = items.shape->kind == Shape::kArray;
      is_invalid_ |=
          !has_buffer || (is_array && room > items.shape->size / target(items).shape->size);
      if (!list.filled.empty()) lengths_.emplace_back(*named(siblings, list.filled), length);
    } else {
      lengths_.emplace_back(count, length);
      is_invalid_ |= !has_buffer && list.sizing == Sizing::kDemands;
      is_invalid_ |= has_buffer && room == 0 && list.items == "deviceArray";
      const bool checks = list.sizing == Sizing::kRefuses || list.sizing == Sizing::kTells;
      if (!has_buffer && list.sizing != Sizing::kRefuses) return;
      if (checks && length > (has_buffer ? room : 0)) {
        return void(status_ = NVML_ERROR_INSUFFICIENT_SIZE);
      }
    }
    if (is_invalid_) return;
    if (is_words) return fill_text(items, path, room);
    for (size_t n = 0; n < length; ++n) fill(target(items, n), path + "." + std::to_string(n));
  }

  void fill_member(const Places& siblings, const Place& place, const std::string& path) {
    if (const ListConvention* list = list_convention(siblings, place)) {
      fill_list(siblings, place, *list, path);
    } else if (place.shape->kind == Shape::kPointer && is_text(place.shape)) {
      const auto length = named(siblings, "length");
      if (!target(place).address) return void(is_invalid_ = true);
      fill_text(place, path, length ? load(*length) : NVML_GSP_FIRMWARE_VERSION_BUF_SIZE);
    } else {
      fill(place.shape->kind == Shape::kPointer ? target(place) : place, path);
    }
  }

  void fill_struct(const Place& place, const std::string& path) {
    const Places fields = fields_of(place);
    size_t size = place.shape->size;
    for (const Place& field : fields) {
      const size_t offset = static_cast<char*>(field.address) - static_cast<char*>(place.address);
      if (offset + field.shape->size > size) break;
      const auto is_it = [&](const InputField& input) {
        return input.field == field.name && is_named(input.function);
      };
      const std::string inner = path + "." + std::string(field.name);
      if (std::any_of(std::begin(kInputFields), std::end(kInputFields), is_it)) {
        note(field);
        // A versioned argument may be an older, shorter struct, and holds its size.
        const bool is_argument = path.find_first_not_of(".0123456789") == path.npos;
        if (field.name == "version" && is_argument && !is_named("Gpm")) {
          size = load(field) & 0xFFFFFF;
          if (size == 0 || size > place.shape->size) {
            return void(status_ = NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
          }
        }
      } else if (is_text(field.shape) && field.shape->kind == Shape::kPointer) {
        *static_cast<const char**>(field.address) = kept(words(field, inner));
      } else if (!is_count(fields, field)) {
        fill_member(fields, field, inner);
      }
    }
  }

  void fill(const Place& place, const std::string& path) {
    const Shape& shape = *place.shape;
    if (!place.address) {
      is_invalid_ = true;
    } else if (is_text(&shape)) {
      fill_text(place, path, shape.size);
    } else if (shape.kind == Shape::kArray) {
      for (size_t n = 0; n < shape.size / shape.element->size; ++n) {
        fill(target(place, n), path + "." + std::to_string(n));
      }
    } else if (shape.kind == Shape::kStruct) {
      fill_struct(place, path);
    } else if (shape.kind == Shape::kUnion) {
      std::memset(place.address, 0, shape.size);
      // Backwards, so that of several that are given the first counts.
      const Places members = fields_of(place);
      std::for_each(members.rbegin(), members.rend(), [&](const Place& member) {
        const std::string inner = path + "." + std::string(member.name);
        if (call_.is_distinct() || call_.find(inner)) fill(member, inner);
      });
    } else {
      fill_number(place, path);
    }
  }

  std::string_view function_;
  const Call& call_;
  std::string inputs_;
  std::vector<std::pair<Place, uint64_t>> lengths_;  // Stored last: two lists may share a count.
  bool is_scripted_ = false, is_invalid_ = false;
  nvmlReturn_t status_ = NVML_SUCCESS;
};

}  // namespace

nvmlReturn_t answer(const char* function, const Places& arguments) {
  std::optional<nvmlDevice_t> device;
  std::string inputs;
  for (const Place& argument : arguments) {
    const Shape& shape = *argument.shape;
    if (shape.kind == Shape::kHandle && shape.handle == HandleKind::kDevice && !device) {
      device = *static_cast<nvmlDevice_t*>(argument.address);
    } else if (shape.kind <= Shape::kEnum && argument.name != "length") {
      inputs += "." + std::to_string(load(argument));
    }
  }
  const Call call(function, device.value_or(handle_of(0)), inputs);
  if (call.status != NVML_SUCCESS) return call.status;
  const nvmlReturn_t status = Answer(function, call).give(arguments);
  // A setter of one number changes what its getter says.
  if (const std::string name = function;
      name.rfind("nvmlDeviceSet", 0) == 0 && !status && arguments.size() == 2 && !inputs.empty()) {
    set(call.device_name + ".nvmlDeviceG" + name.substr(11), inputs.substr(1));
  }
  return status;
}

}  // namespace pynvmlx::simulated
