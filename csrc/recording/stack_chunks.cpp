#include "recording/stack_chunks.h"

#include "recording/chunks.h"
#include "recording/json.h"
#include "recording/source_lines.h"

namespace pynvmlx::recording {
namespace {

constexpr size_t kJsonBytesInChunk = 1 << 20;

json::Object described(const stacks::Frame& frame) {
  json::Object object;
  object.set("kind", frame.kind_name());
  if (frame.kind == stacks::Frame::kNative) {
    return object.set("module", frame.module)
        .set("build_id", frame.build_id)
        .set("address", frame.address);
  }
  if (!frame.module.empty()) object.set("module", frame.module);
  object.set("function", frame.function).set("file", frame.file).set("line", frame.line);
  return object.set("first_line", frame.first_line).set("is_user", frame.is_user);
}

}  // namespace

StackChunks::StackChunks(uint64_t source, bool keeps_source)
    : source_(source), keeps_source_(keeps_source) {}

std::vector<std::string> StackChunks::encode(const tracing::TraceData& data) {
  std::vector<std::string> chunks;
  SourceLines lines;
  for (auto frame = data.new_frames.begin(); frame != data.new_frames.end();) {
    json::Object chunk;
    chunk.set("first", frames_);
    json::List list;
    for (; frame != data.new_frames.end() && list.bytes() < kJsonBytesInChunk; ++frame, ++frames_) {
      json::Object object = described(*frame);
      const auto text = keeps_source_ ? lines.text(*frame) : "";
      if (!text.empty()) object.set("source", text);
      list.add(object.text());
    }
    chunks.push_back(text_chunk("frames", source_, chunk.set("frames", list).text()));
  }
  for (auto stack = data.new_stacks.begin(); stack != data.new_stacks.end();) {
    json::Object chunk;
    chunk.set("first", stacks_);
    json::List parents, frames;
    for (; stack != data.new_stacks.end() && parents.bytes() < kJsonBytesInChunk;
         ++stack, ++stacks_) {
      parents.add(std::to_string(stack->parent));
      frames.add(std::to_string(stack->frame));
    }
    chunk.set("parents", parents).set("frames", frames);
    chunks.push_back(text_chunk("stacks", source_, chunk.text()));
  }
  return chunks;
}

}  // namespace pynvmlx::recording
