#include "stacks/unwinder.h"

namespace pynvmlx::stacks {

void Unwinder::use(const std::shared_ptr<const modules::UnwindIndex>& index) {
  if (index == index_) return;
  index_ = index;
  rules_.fill({});
  code_.forget();
}

std::optional<UnwindRule> Unwinder::rule_at(Address pc) {
  CachedRule& cached = rules_[pc % rules_.size()];
  if (cached.pc == pc) return cached.rule;
  const Address table = index_->table_of(pc);
  if (table == 0) return std::nullopt;
  cached = {pc, find_unwind_rule(code_, table, pc)};
  return cached.rule;
}

// Appends frames. If one needs the frame pointer, it is not appended, and `registers` are its own.
Unwinder::End Unwinder::follow(Registers& registers) {
  while (depth < addresses.size()) {
    const std::optional<UnwindRule> rule = rule_at(registers.pc);
    if (rule && rule->cfa.base == UnwindRule::kFp && !registers.fp) return End::kNeedsFramePointer;
    addresses[depth++] = registers.pc;
    if (!rule) return End::kLost;
    if (rule->return_address.base == UnwindRule::kUndefined) return End::kComplete;
    std::optional<Address> cfa;
    const auto locate = [&](UnwindRule::Location location) -> std::optional<Address> {
      if (location.base == UnwindRule::kSp) return registers.sp + location.offset;
      if (location.base == UnwindRule::kCfa && cfa) return *cfa + location.offset;
      if (location.base == UnwindRule::kFp && registers.fp) return *registers.fp + location.offset;
      return std::nullopt;
    };
    const auto load = [&](UnwindRule::Location location) -> std::optional<Address> {
      const std::optional<Address> place = locate(location);
      if (!place) return std::nullopt;
      stack_.has_failed = false;
      const auto value = stack_.at<Address>(*place);
      return stack_.has_failed ? std::nullopt : std::optional(value);
    };
    cfa = rule->is_cfa_indirect ? load(rule->cfa) : locate(rule->cfa);
    const std::optional<Address> next = load(rule->return_address);
    // Only a signal's frame may lead to another stack.
    if (!cfa || !next || (*cfa <= registers.sp && !rule->is_signal_frame)) return End::kLost;
    if (rule->frame_pointer.base != UnwindRule::kUnchanged) {
      registers.fp = load(rule->frame_pointer);
    }
    registers.sp = *cfa;
    registers.pc = rule->is_signal_frame ? *next : *next - 1;
  }
  return End::kLost;
}

// The least distance from the stack pointer to the frame pointer: the saved registers, and what
// the prologue's `sub $N, %rsp` reserves.
Address Unwinder::fixed_frame_bytes(const UnwindRule& rule, Address pc) {
  constexpr Address kPrologueBytes = 48;
  constexpr uint32_t kSubtractByte = 0xec8348, kSubtractWord = 0xec8148;
  const Address saved = std::max<int64_t>(rule.saved_bytes, 16) - 16;
  for (Address at = rule.function; at < std::min(rule.function + kPrologueBytes, pc); ++at) {
    const uint32_t opcode = code_.at<uint32_t>(at) & 0xffffff;
    if (opcode == kSubtractByte) return saved + std::max<int>(code_.at<int8_t>(at + 3), 0);
    if (opcode == kSubtractWord) return saved + std::max(code_.at<int32_t>(at + 3), 0);
  }
  return saved;
}

// A frame's unused words hold the return addresses of earlier calls. So a direct call of another
// function counts only where the return address is expected, and is then taken for a tail call.
bool Unwinder::may_return_from(Address function, Address return_address, bool is_expected) {
  constexpr uint8_t kDirectCall = 0xe8, kIndirect = 0xff;
  constexpr uint32_t kEndBranch = 0xfa1e0ff3;
  if (index_->table_of(return_address) == 0) return false;
  if (code_.at<uint8_t>(return_address - 5) == kDirectCall) {
    Address target = return_address + code_.at<int32_t>(return_address - 4);
    if (is_expected || target == function) return true;
    // An entry of the PLT, which leads to another module.
    if (code_.at<uint32_t>(target) == kEndBranch) target += 4;
    if (code_.at<uint8_t>(target) == 0xf2) ++target;
    return code_.at<uint16_t>(target) == 0x25ff &&
           code_.at<Address>(target + 6 + code_.at<int32_t>(target + 2)) == function;
  }
  for (const Address bytes : {2, 3, 4, 6, 7}) {
    if (code_.at<uint8_t>(return_address - bytes) == kIndirect &&
        (code_.at<uint8_t>(return_address - bytes + 1) & 0x38) == 0x10) {
      return true;
    }
  }
  return false;
}

// A frame pointer points just below its function's return address. This takes the first place
// that holds a plausible one, and from which the rest of the stack unwinds.
bool Unwinder::search_frame_pointer(const Registers& registers) {
  constexpr Address kMostBytes = 256 << 10;
  constexpr int kMostAttempts = 64;
  const UnwindRule rule = rule_at(registers.pc).value_or(UnwindRule{});
  const Address first = registers.sp + fixed_frame_bytes(rule, registers.pc);
  const size_t known = depth;
  int attempts = 0;
  for (Address fp = first; fp < first + kMostBytes && attempts < kMostAttempts; fp += 8) {
    stack_.has_failed = false;
    const auto return_address = stack_.at<Address>(fp + 8);
    if (stack_.has_failed) break;
    if (!may_return_from(rule.function, return_address, fp == first)) continue;
    Registers guess{registers.pc, registers.sp, fp};
    // A stray copy of the outermost return address would also end the stack.
    const bool is_whole = follow(guess) == End::kComplete && (fp == first || depth > known + 2);
    if (is_whole || depth == addresses.size()) return true;
    depth = known;
    ++attempts;
  }
  addresses[depth++] = registers.pc;
  return false;
}

void Unwinder::unwind(Registers registers) {
  stack_.forget();
  depth = 0;
  const End end = follow(registers);
  is_complete = end == End::kComplete;
  if (end == End::kNeedsFramePointer) {
    is_complete = search_frame_pointer(registers) && depth < addresses.size();
  }
}

}  // namespace pynvmlx::stacks
