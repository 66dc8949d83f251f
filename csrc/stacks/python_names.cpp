#include "stacks/python_names.h"

#include <cstring>
#include <utility>

#include "base/utf8.h"
#include "stacks/user_code.h"

namespace pynvmlx::stacks {
namespace {

constexpr size_t kMostBytes = 4 << 20;
constexpr size_t kLongestName = 4096, kLongestLineTable = 16 << 20;

bool have_same_parts(const Layout::Code& a, const Layout::Code& b) {
  return a.version == b.version && a.name == b.name && a.file == b.file &&
         a.line_table == b.line_table && a.first_line == b.first_line;
}

std::string to_utf8(const std::string& bytes, size_t unit_bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += unit_bytes) {
    uint32_t code = 0;
    std::memcpy(&code, &bytes[at], unit_bytes);
    // This is how Python keeps the bytes of a path that are not UTF-8.
    if (0xDC80 <= code && code <= 0xDCFF) {
      text += static_cast<char>(code);
    } else {
      append_utf8(text, code);
    }
  }
  return text;
}

}  // namespace

template <class Memory>
bool PythonNames<Memory>::read_header(Address address, Layout::Code& header) {
  const void* bytes =
      address % alignof(Address) ? nullptr : memory_.at(address, interpreter_.layout.code_bytes);
  if (!bytes) return false;
  header = interpreter_.layout.code(bytes);
  return header.object.type == interpreter_.code_type &&
         (!Memory::kMayChange || header.object.may_be_alive);
}

template <class Memory>
bool PythonNames<Memory>::read_text(Address address, bool is_str, std::string_view& bytes,
                                    size_t& unit_bytes) {
  const Layout& layout = interpreter_.layout;
  if (address % alignof(Address)) return false;
  const void* header = memory_.at(address, is_str ? layout.str_bytes : layout.bytes_bytes);
  if (!header) return false;
  const Layout::Text text = is_str ? layout.str(header) : layout.bytes(header);
  unit_bytes = text.unit_bytes;
  if (Memory::kMayChange) {
    const bool has_its_type = is_str ? unit_bytes == 1 || unit_bytes == 2 || unit_bytes == 4
                                     : text.object.type == interpreter_.bytes_type;
    if (!has_its_type || !text.object.may_be_alive) return false;
  }
  Address start = address + text.offset;
  if (text.is_indirect) {
    const void* pointer = memory_.at(start, sizeof start);
    if (!pointer) return false;
    std::memcpy(&start, pointer, sizeof start);
  }
  const size_t size = std::min(text.length, is_str ? kLongestName : kLongestLineTable) * unit_bytes;
  const void* data = size ? memory_.at(start, size) : "";
  if (data) bytes = {static_cast<const char*>(data), size};
  return data;
}

template <class Memory>
bool PythonNames<Memory>::is_still(const Code& code, const Layout::Code& header) {
  if (!have_same_parts(code.header, header)) return false;
  const auto holds = [&](Address address, bool is_str, const Text& known) {
    std::string_view bytes;
    size_t unit_bytes;
    return read_text(address, is_str, bytes, unit_bytes) && bytes == known.bytes &&
           unit_bytes == known.unit_bytes;
  };
  return header.version != 0 ||
         (holds(header.name, true, code.name) && holds(header.file, true, code.file) &&
          holds(header.line_table, false, code.line_table));
}

template <class Memory>
bool PythonNames<Memory>::learn(Address address, const Layout::Code& header, Code& code) {
  code = {};
  const auto keep = [&](Address from, bool is_str, Text& text) {
    std::string_view bytes;
    if (!read_text(from, is_str, bytes, text.unit_bytes)) return false;
    text.bytes = bytes;
    bytes_ += sizeof(Code) / 2 + bytes.size();
    return true;
  };
  if (!keep(header.name, true, code.name) || !keep(header.file, true, code.file) ||
      !keep(header.line_table, false, code.line_table)) {
    return false;
  }
  if (Memory::kMayChange) {  // Its parts were its own only if it has outlived our reading them.
    memory_.forget();
    if (Layout::Code after; !read_header(address, after) || !have_same_parts(header, after)) {
      return false;
    }
  }
  code.header = header;
  code.calls_module =
      module_names::is_module_call(to_utf8(code.file.bytes, code.file.unit_bytes), code.name.bytes);
  return true;
}

template <class Memory>
typename PythonNames<Memory>::Code* PythonNames<Memory>::code_at(Address address, size_t depth) {
  Layout::Code header;
  if (!read_header(address, header) || header.name == 0) return nullptr;
  auto& [last_address, code] = at_depth_[depth];
  if (last_address != address) code = &codes_[address];
  last_address = address;
  if (!is_still(*code, header) && !learn(address, header, *code)) return nullptr;
  code->header = header;
  return code;
}

template <class Memory>
Id PythonNames<Memory>::frame_at(Code& code, intptr_t instruction) {
  if (instruction == code.last_instruction) return code.last_frame;
  auto known = code.frames.find(instruction);
  if (known == code.frames.end()) {
    const std::string& table = code.line_table.bytes;
    Frame frame;
    frame.function = to_utf8(code.name.bytes, code.name.unit_bytes);
    frame.file = to_utf8(code.file.bytes, code.file.unit_bytes);
    frame.first_line = code.header.first_line;
    frame.line = interpreter_.layout.line(reinterpret_cast<const uint8_t*>(table.data()),
                                          table.size(), frame.first_line, instruction);
    frame.is_user = is_users_code(frame.file, frame.function);
    known = code.frames.emplace(instruction, StackTable::get().add(frame, need_)).first;
    bytes_ += 48;
  }
  code.last_instruction = instruction;
  return code.last_frame = known->second;
}

// Another thread's module may be freed at any moment, so it has a frame only if it is known.
template <class Memory>
Id PythonNames<Memory>::module_frame(Address module, module_names::Call caller) {
  Id frame = module_names::frame_of(module, caller, need_);
  if (frame != kNone || Memory::kMayChange) return frame;
  if (module_names::learn(interpreter_, module, first_arguments_))
    frame = module_names::frame_of(module, caller, need_);
  if (frame != kNone) return frame;
  has_unnamed_module_ = true;
  return module_names::frame_of_class(interpreter_.layout.class_name(module), caller);
}

template <class Memory>
bool PythonNames<Memory>::name(const Chain& chain, std::vector<Id>& frames) {
  if (bytes_ > kMostBytes) {
    at_depth_.clear();
    codes_.clear();
    bytes_ = 0;
  }
  if (at_depth_.size() < chain.size()) at_depth_.resize(chain.size());
  memory_.forget();
  frames.clear();
  first_arguments_.clear();
  has_unnamed_module_ = false;
  module_names::Call call;
  for (size_t depth = 0; depth < chain.size(); ++depth) {
    const Link& link = chain[depth];
    Code* code = code_at(link.code, depth);
    if (!code) return false;
    const intptr_t instruction = interpreter_.layout.instruction(link.code, link.position);
    if (instruction < -1 || instruction >= code->header.instructions) return false;
    // A generator that has just yielded has let go of its caller.
    if (Memory::kMayChange && depth == 0 && code->header.can_suspend) return false;
    if (link.is_generator || instruction >= code->header.first_complete) {
      frames.push_back(frame_at(*code, instruction));
    }
    // A frame that calls another has its locals, unless Dynamo has rewritten its code.
    if (!code->header.has_arguments || depth + 1 == chain.size() || link.first_local == 0) continue;
    first_arguments_.push_back(link.first_local);
    if (!code->calls_module) continue;
    module_call_ = link.code;
    const Id frame = module_frame(link.first_local, call);
    if (frame == kNone) continue;
    call = {link.first_local, frame};
    frames.push_back(frame);
  }
  return true;
}

template class PythonNames<OwnMemory>;
template class PythonNames<CopiedMemory>;

}  // namespace pynvmlx::stacks
