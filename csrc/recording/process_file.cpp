#include "recording/process_file.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "base/clock.h"
#include "recording/identity.h"
#include "rows.h"

namespace pynvmlx::recording {
namespace {

// Small enough to be decoded inside a processor's cache.
constexpr size_t kRowsInChunk = 1 << 14;
constexpr size_t kNameBytesInChunk = 1 << 20;

// A queue that moves is not worth writing down; one whose head has stood this long is.
constexpr int64_t kStalledNs = 3 * kSecond;

// The first file is read whole and never deleted, so it lists only one window in this time.
constexpr int64_t kListingPeriodNs = 600 * kSecond;

std::string stem_in(const std::string& folder, uint64_t source) {
  char nonce[17];
  std::snprintf(nonce, sizeof nonce, "%016" PRIx64, source);
  const std::string host = plain_host_name();
  const std::string start = host.empty() || host[0] == '.' ? "/host" : "/";  // Never hidden.
  return folder + start + host + "-" + std::to_string(getpid()) + "-" + nonce;
}

}  // namespace

ProcessFile::ProcessFile(const std::string& folder, size_t most_backlog_bytes, bool keeps_source)
    : source_(random_number()),
      most_backlog_bytes_(most_backlog_bytes),
      stem_(stem_in(folder, source_)),
      file_(AppendFile::create(stem_ + ".pnx")),
      rows_(file_),
      stacks_(source_, keeps_source) {
  file_->append(file_header());
}

void ProcessFile::add_facts(const json::Object& facts) {
  file_->append(text_chunk("facts", source_, facts.text()));
}

void ProcessFile::add_interval(const Interval& interval) {
  json::Object fields;
  fields.set("index", interval.index).set("capture", interval.capture);
  fields.set("start_ns", interval.start_ns).set("end_ns", interval.end_ns);
  fields.set("cost_ns", interval.cost_ns).set("part", interval.part).set("offset", interval.offset);
  fields.set("bytes", interval.bytes);
  if (!interval.problem.empty()) fields.set("problem", interval.problem);
  if (interval.capture >= 0 || monotonic_ns() >= listing_due_ns_) {
    listed_interval_ = interval.index;
    listing_due_ns_ = monotonic_ns() + kListingPeriodNs;
  }
  (interval.index == listed_interval_ ? file_ : rows_)
      ->append(text_chunk("interval", source_, fields.text()));
}

std::string ProcessFile::part_path() const {
  return stem_ + ".part" + std::to_string(parts_) + ".pnx";
}

void ProcessFile::begin_part(int64_t kept_from_ns) {
  if (parts_ > 0) {
    write_progress();
    rows_->close(0);
    earlier_parts_.emplace_back(part_path(), end_ns_);
  }
  ++parts_;
  rows_ = AppendFile::create(part_path());
  const auto facts = json::Object().set("part", parts_).set("part_start_ns", end_ns_);
  rows_->append(file_header() + text_chunk("facts", source_, facts.text()));
  for (; !earlier_parts_.empty() && earlier_parts_[0].second < kept_from_ns;
       earlier_parts_.pop_front()) {
    unlink(earlier_parts_[0].first.c_str());
  }
}

// They are never dropped, since later rows need them.
void ProcessFile::add_names(const std::vector<std::string>& names) {
  for (auto name = names.begin(); name != names.end();) {
    json::Object chunk;
    chunk.set("first", names_);
    json::List list;
    for (; name != names.end() && list.bytes() < kNameBytesInChunk; ++name, ++names_) {
      list.add(json::quote(*name));
    }
    file_->append(text_chunk("names", source_, chunk.set("names", list).text()));
  }
}

void ProcessFile::add_rows(const char* kind, const Layout& layout, std::string_view rows) {
  for (size_t at = 0; at < rows.size(); at += kRowsInChunk * layout.row_bytes) {
    const size_t count = std::min(kRowsInChunk, (rows.size() - at) / layout.row_bytes);
    if (has_room()) {
      rows_->append(rows_chunk(kind, source_, layout, &rows[at], count));
    } else {
      losses_["unwritten"] += count;
    }
  }
}

template <class Row>
void ProcessFile::add_table(const char* kind, const RowVector<Row>& rows) {
  if (rows.size() > 0) add_rows(kind, Layout::of<Row>(), rows.bytes());
}

template <class Row>
void ProcessFile::add_snapshot(const char* kind, std::string_view rows, std::string& last) {
  rows = rows.substr(0, kMostRowsInChunk * sizeof(Row));
  if (rows == last || (!rows.empty() && !has_room())) return;
  rows_->append(
      rows_chunk(kind, source_, Layout::of<Row>(), rows.data(), rows.size() / sizeof(Row)));
  last = rows;
}

void ProcessFile::add_open_ranges(const RowVector<RangesRow>& other_ranges) {
  std::string open;
  for (const RangesRow& row : other_ranges) {
    if (row.end_ns < 0) open.append(reinterpret_cast<const char*>(&row), sizeof row);
  }
  add_snapshot<RangesRow>("open_ranges", open, open_ranges_);
}

void ProcessFile::add_waiting(const RowVector<KernelsRow>& kernels) {
  const int64_t oldest = kernels.size() > 0 ? kernels.begin()->correlation : -1,
                now = monotonic_ns();
  // In a graph all the nodes share one id, so only their number tells that some have finished.
  if (oldest != oldest_waiting_ || kernels.bytes().size() < waiting_.size()) {
    oldest_waiting_ = oldest;
    waiting_since_ns_ = now;
    add_snapshot<KernelsRow>("waiting", {}, waiting_);
  } else if (now - waiting_since_ns_ >= kStalledNs) {
    waiting_since_ns_ = now;
    add_snapshot<KernelsRow>("waiting", kernels.bytes(), waiting_);
  }
}

// In this order, a file that is cut anywhere has every row's name and stack, and no kernel twice.
void ProcessFile::add_trace(tracing::TraceData& data) {
  add_names(data.new_names);
  for (std::string& chunk : stacks_.encode(data)) file_->append(std::move(chunk));
  if (data.waiting) add_waiting(*data.waiting);
  if (data.held_back) losses_["held_back"] = *data.held_back;
  add_table("ranges", std::exchange(data.rows.ranges, {}));
  add_table("other_ranges", data.cut_ranges);
  add_open_ranges(data.other_ranges);
  data.rows.for_each([&](const char* kind, const auto& rows) { add_table(kind, rows); });
  for (const std::string& note : data.notes) add_note(note);
  for (const auto& [kind, count] : data.losses.by_name()) losses_[kind] += count;
  if (data.losses.read_too_early > 0) {
    add_note(std::to_string(data.losses.read_too_early) +
             " records were read while CUPTI held them back, and it changed their times afterwards."
             " They keep the earlier times. Later records are not read early.");
  }
  end_ns_ = data.end_ns;
}

void ProcessFile::add_samples(const Layout& layout, std::string_view rows,
                              const sampling::SamplerStats& stats) {
  add_rows("samples", layout, rows);
  losses_["samples_missed"] = stats.missed;
  losses_["samples_overwritten"] = stats.overwritten;
  losses_["sample_errors"] = stats.errors;
}

void ProcessFile::add_note(const std::string& sentence) {
  if (std::count(notes_.begin(), notes_.end(), sentence) == 0) notes_.push_back(sentence);
}

void ProcessFile::add_progress() {
  if (has_room()) write_progress();
}

void ProcessFile::write_progress() {
  json::Object facts, losses;
  for (const auto& [kind, count] : losses_) {
    if (count > 0) losses.set(kind, count);
  }
  if (notes_told_ < notes_.size()) {
    json::List notes;
    for (const std::string& note : notes_) notes.add(json::quote(note));
    add_facts(json::Object().set("notes", notes));
    while (notes_told_ < notes_.size()) tell_user(notes_[notes_told_++]);
  }
  rows_->append(
      text_chunk("facts", source_, facts.set("end_ns", end_ns_).set("losses", losses).text()));
}

void ProcessFile::wait_until_written(int64_t timeout_ns) const {
  const int64_t deadline = monotonic_ns() + timeout_ns;
  while (file_->backlog() + rows_->backlog() > 0 && monotonic_ns() < deadline)
    sleep_for(kMillisecond);
}

void ProcessFile::close(int64_t timeout_ns) {
  write_progress();
  const int64_t deadline = monotonic_ns() + timeout_ns;
  if (rows_ != file_) file_->close(timeout_ns);
  rows_->append(text_chunk("end", source_, {}));
  rows_->close(deadline - monotonic_ns());
}

}  // namespace pynvmlx::recording
