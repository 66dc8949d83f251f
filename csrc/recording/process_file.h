#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "recording/append_file.h"
#include "recording/chunks.h"
#include "recording/interval.h"
#include "recording/json.h"
#include "recording/stack_chunks.h"
#include "sampling/sampler.h"
#include "tracing/session/trace_data.h"

namespace pynvmlx::recording {

// One process's .pnx file: which chunks go into it, and what is dropped when writing falls behind.
// One thread at a time may use it.
//
// A long recording has its rows in further files, its parts. So its latest rows can be found
// without reading the rest, and its oldest can be deleted.
class ProcessFile {
 public:
  ProcessFile(const std::string& folder, size_t most_backlog_bytes, bool keeps_source);

  void add_facts(const json::Object& facts);
  void add_trace(tracing::TraceData& data);
  void add_interval(const Interval& interval);

  // Later rows go into a new part. Parts whose rows all precede `kept_from_ns` are deleted.
  void begin_part(int64_t kept_from_ns);
  int64_t part() const { return parts_; }
  int64_t part_bytes() const { return rows_->size(); }
  void add_samples(const Layout& layout, std::string_view rows,
                   const sampling::SamplerStats& stats);

  // Tells the reader of a problem; the user hears of it at the next add_progress().
  void add_note(const std::string& sentence);
  void count_as_untraced() { losses_["untraced"] = 1; }

  // Writes how far the rows reach, and the losses and notes so far.
  void add_progress();

  void wait_until_written(int64_t timeout_ns) const;
  void close(int64_t timeout_ns);

  bool has_room() const { return rows_->backlog() <= most_backlog_bytes_; }

 private:
  void add_names(const std::vector<std::string>& names);
  void add_rows(const char* kind, const Layout& layout, std::string_view rows);
  template <class Row>
  void add_table(const char* kind, const RowVector<Row>& rows);
  template <class Row>
  void add_snapshot(const char* kind, std::string_view rows, std::string& last);
  void add_open_ranges(const RowVector<RangesRow>& other_ranges);
  void add_waiting(const RowVector<KernelsRow>& kernels);
  void write_progress();
  std::string part_path() const;

  const uint64_t source_;
  const size_t most_backlog_bytes_;
  const std::string stem_;  // The path without ".pnx".
  const std::shared_ptr<AppendFile> file_;
  std::shared_ptr<AppendFile> rows_;  // The latest part, or else the file itself.
  int64_t listed_interval_ = -1, listing_due_ns_ = 0;
  int64_t parts_ = 0;
  std::deque<std::pair<std::string, int64_t>> earlier_parts_;  // Their paths, and when they ended.

  StackChunks stacks_;
  size_t names_ = 0;
  int64_t end_ns_ = -1;
  std::map<std::string, int64_t> losses_;
  std::vector<std::string> notes_;
  size_t notes_told_ = 0;

  // What was going on, in case the process never gets to its end.
  std::string open_ranges_, waiting_;
  int64_t oldest_waiting_ = -1, waiting_since_ns_ = 0;
};

}  // namespace pynvmlx::recording
