#include "stacks/unwind_rules.h"

namespace pynvmlx::stacks {
namespace {

constexpr uint64_t kDwarfFp = 6, kDwarfSp = 7, kDwarfReturnAddress = 16;

struct DwarfCursor {
  template <class Value>
  Value take() {
    at += sizeof(Value);
    return memory.at<Value>(at - sizeof(Value));
  }

  int64_t leb128(bool is_signed = false) {
    uint64_t value = 0;
    for (int shift = 0; shift < 63;) {
      const auto byte = take<uint8_t>();
      value |= uint64_t(byte & 0x7f) << shift;
      shift += 7;
      if (byte & 0x80) continue;
      return is_signed && (byte & 0x40) ? value | ~uint64_t{0} << shift : value;
    }
    return memory.has_failed = true;
  }

  // The encoding is a DW_EH_PE value.
  Address pointer(uint8_t encoding) {
    const Address base = (encoding & 0x70) == 0x10 ? at : 0;
    switch (encoding & 0x0f) {
      case 0x00:
      case 0x04:
      case 0x0c:
        return base + take<uint64_t>();
      case 0x03:
        return base + take<uint32_t>();
      case 0x0b:
        return base + take<int32_t>();
      default:
        return memory.has_failed = true;
    }
  }

  CheckedReader& memory;
  Address at;
};

// A common information entry (CIE).
struct CommonEntry {
  uint64_t code_factor = 0, data_factor = 0;
  uint8_t encoding = 0;
  bool has_augmentation = false, is_signal_frame = false;
  Address instructions = 0, end = 0;
};

CommonEntry read_common_entry(DwarfCursor in) {
  CommonEntry entry;
  const auto bytes = in.take<uint32_t>();
  entry.end = in.at + bytes;
  in.at += 5;  // The id and the version.
  char letters[8] = {};
  for (size_t i = 0; i + 1 < sizeof letters && (letters[i] = in.take<char>());) ++i;
  entry.code_factor = in.leb128();
  entry.data_factor = in.leb128(true);
  in.leb128();  // The return address's column.
  entry.has_augmentation = letters[0] == 'z';
  const uint64_t data_bytes = entry.has_augmentation ? in.leb128() : 0;
  entry.instructions = in.at + data_bytes;
  for (const char letter : letters) {
    if (letter == 'R') entry.encoding = in.take<uint8_t>();
    if (letter == 'P') in.pointer(in.take<uint8_t>());
    if (letter == 'L') ++in.at;
    if (letter == 'S') entry.is_signal_frame = true;
  }
  return entry;
}

// The frame description entry (FDE) of the last function that starts at or before `pc`, or 0.
Address find_description(CheckedReader& memory, Address index, Address pc) {
  constexpr uint32_t kHeaderOfSortedTable = 0x3b031b01;
  if (memory.at<uint32_t>(index) != kHeaderOfSortedTable) return 0;
  const auto field = [&](Address row, Address column) {
    return index + memory.at<int32_t>(index + 12 + 8 * row + 4 * column);
  };
  Address low = 0, high = memory.at<uint32_t>(index + 8);
  while (low < high) {
    const Address middle = (low + high) / 2;
    field(middle, 0) <= pc ? low = middle + 1 : high = middle;
  }
  return low ? field(low - 1, 1) : 0;
}

UnwindRule::Base base_of(uint64_t column) {
  if (column == kDwarfSp) return UnwindRule::kSp;
  return column == kDwarfFp ? UnwindRule::kFp : UnwindRule::kUnsupported;
}

// Compilers write only a register plus an offset, which may be dereferenced. The linker's longer
// expression for the PLT begins with the value that holds once a symbol is bound.
UnwindRule::Location read_expression(DwarfCursor& in, bool& is_indirect) {
  constexpr uint8_t kFirstRegister = 0x70, kDereference = 0x06, kInstructionPointer = 0x80;
  const uint64_t bytes = in.leb128();
  const Address end = in.at + bytes;
  UnwindRule::Location location{base_of(in.take<uint8_t>() - kFirstRegister), 0};
  if (location.base != UnwindRule::kUnsupported) location.offset = in.leb128(true);
  const uint8_t next = in.at < end ? in.take<uint8_t>() : 0;
  is_indirect = next == kDereference;
  if (next != kInstructionPointer && in.at != end) location.base = UnwindRule::kUnsupported;
  in.at = end;
  return location;
}

// Runs the DW_CFA instructions that apply up to `pc`. False if one is not known.
bool run_instructions(DwarfCursor in, Address end, const CommonEntry& common, Address pc,
                      UnwindRule& rule) {
  constexpr size_t kMostStates = 4, kMostBytes = 1 << 20;
  if (end - in.at > kMostBytes) return false;
  const UnwindRule initial = rule;
  UnwindRule states[kMostStates];
  size_t depth = 0;
  const auto set = [&](uint64_t column, UnwindRule::Location location) {
    if (column == kDwarfFp) rule.frame_pointer = location;
    if (column == kDwarfReturnAddress) rule.return_address = location;
  };
  const auto factored = [&](bool is_signed) -> int64_t {
    return in.leb128(is_signed) * common.data_factor;
  };
  const auto save = [&](uint64_t column, bool is_signed) {
    const int64_t offset = factored(is_signed);
    set(column, {UnwindRule::kCfa, offset});
    rule.saved_bytes = std::max<int64_t>(rule.saved_bytes, 0 - uint64_t(offset));
  };
  const auto restore = [&](uint64_t column) {
    set(column, column == kDwarfFp ? initial.frame_pointer : initial.return_address);
  };
  const auto set_cfa_register = [&] {
    rule.cfa.base = base_of(in.leb128());
    rule.is_cfa_indirect = false;
  };
  for (Address now = rule.function; in.at < end && now <= pc && !in.memory.has_failed;) {
    const auto code = in.take<uint8_t>();
    switch (code & 0xc0 ? code & 0xc0 : code) {
      case 0x00:
        break;  // nop
      case 0x40:
        now += (code & 0x3f) * common.code_factor;
        break;  // advance_loc
      case 0x02:
        now += in.take<uint8_t>() * common.code_factor;
        break;  // advance_loc1
      case 0x03:
        now += in.take<uint16_t>() * common.code_factor;
        break;  // advance_loc2
      case 0x04:
        now += in.take<uint32_t>() * common.code_factor;
        break;  // advance_loc4
      case 0x80:
        save(code & 0x3f, false);
        break;  // offset
      case 0x05:
        save(in.leb128(), false);
        break;  // offset_extended
      case 0x11:
        save(in.leb128(), true);
        break;  // offset_extended_sf
      case 0xc0:
        restore(code & 0x3f);
        break;  // restore
      case 0x06:
        restore(in.leb128());
        break;  // restore_extended
      case 0x07:
        set(in.leb128(), {UnwindRule::kUndefined, 0});
        break;  // undefined
      case 0x08:
        set(in.leb128(), {UnwindRule::kUnchanged, 0});
        break;  // same_value
      case 0x0d:
        set_cfa_register();
        break;  // def_cfa_register
      case 0x0e:
        rule.cfa.offset = in.leb128();
        break;  // def_cfa_offset
      case 0x13:
        rule.cfa.offset = factored(true);
        break;  // def_cfa_offset_sf
      case 0x2e:
        in.leb128();
        break;    // GNU_args_size
      case 0x09:  // register
        set(in.leb128(), {UnwindRule::kUnsupported, 0});
        in.leb128();
        break;
      case 0x0a:  // remember_state
        if (depth == kMostStates) return false;
        states[depth++] = rule;
        break;
      case 0x0b:  // restore_state
        if (depth == 0) return false;
        rule = states[--depth];
        break;
      case 0x0c:  // def_cfa
      case 0x12:  // def_cfa_sf
        set_cfa_register();
        rule.cfa.offset = code == 0x0c ? in.leb128() : factored(true);
        break;
      case 0x0f:  // def_cfa_expression
        rule.cfa = read_expression(in, rule.is_cfa_indirect);
        break;
      case 0x10:    // expression
      case 0x16: {  // val_expression
        const uint64_t column = in.leb128();
        bool is_indirect;
        UnwindRule::Location location = read_expression(in, is_indirect);
        if (is_indirect || code == 0x16) location.base = UnwindRule::kUnsupported;
        set(column, location);
        break;
      }
      default:
        return false;
    }
  }
  return !in.memory.has_failed;
}

}  // namespace

std::optional<UnwindRule> find_unwind_rule(CheckedReader& memory, Address index, Address pc) {
  memory.has_failed = false;
  const Address description = find_description(memory, index, pc);
  if (description == 0) return std::nullopt;
  DwarfCursor in{memory, description};
  const Address end = description + 4 + in.take<uint32_t>();
  const CommonEntry common = read_common_entry({memory, description + 4 - in.take<uint32_t>()});
  UnwindRule rule;
  rule.is_signal_frame = common.is_signal_frame;
  rule.function = in.pointer(common.encoding);
  if (pc - rule.function >= in.pointer(common.encoding & 0x0f)) return std::nullopt;
  const uint64_t data_bytes = common.has_augmentation ? in.leb128() : 0;
  in.at += data_bytes;
  if (!run_instructions({memory, common.instructions}, common.end, common, pc, rule) ||
      !run_instructions(in, end, common, pc, rule)) {
    return std::nullopt;
  }
  return rule;
}

}  // namespace pynvmlx::stacks
