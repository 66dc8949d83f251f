#include "storage/sample_ring.h"

#include <algorithm>
#include <cstring>

namespace pynvmlx {

SampleRing::SampleRing(size_t width, size_t max_rows, int64_t keep_ns)
    : width_(width),
      max_rows_(std::max<size_t>(max_rows, 1)),
      chunk_rows_(std::clamp<size_t>(max_rows / 64, 1, 1024)),
      keep_ns_(keep_ns) {}

bool SampleRing::append(const Cell* row) {
  std::lock_guard lock(mutex_);
  if (end_ == chunks_start_ + chunks_.size() * chunk_rows_) {
    try {
      chunks_.push_back(std::shared_ptr<Cell[]>(new Cell[chunk_rows_ * width_]));
    } catch (const std::bad_alloc&) {
      return false;
    }
  }
  std::copy_n(row, width_, row_at(end_++));
  while (row[0].integer - row_at(first_)[0].integer > keep_ns_) drop_oldest(expired_);
  if (end_ - first_ > max_rows_) drop_oldest(overwritten_);
  return true;
}

void SampleRing::drop_oldest(int64_t& unread_counter) {
  if (unread_ == first_++) {
    ++unread_;
    ++unread_counter;
  }
  if (first_ - chunks_start_ == chunk_rows_) {
    chunks_.pop_front();
    chunks_start_ = first_;
  }
}

Cell* SampleRing::row_at(size_t number) const {
  const size_t offset = number - chunks_start_;
  return chunks_[offset / chunk_rows_].get() + offset % chunk_rows_ * width_;
}

SampleRing::Span SampleRing::span_from(size_t number) const {
  const size_t offset = number - chunks_start_;
  return {{chunks_.begin() + offset / chunk_rows_, chunks_.end()},
          width_,
          chunk_rows_,
          offset % chunk_rows_,
          end_ - number};
}

SampleRing::Span SampleRing::take_unread() {
  std::lock_guard lock(mutex_);
  Span span = span_from(unread_);
  unread_ = end_;
  return span;
}

void SampleRing::put_back(const Span& unread) {
  std::lock_guard lock(mutex_);
  const size_t still_here = std::min(unread.count, unread_ - first_);
  unread_ -= still_here;
  overwritten_ += unread.count - still_here;
}

SampleRing::Span SampleRing::since(int64_t time_ns) const {
  std::lock_guard lock(mutex_);
  size_t low = first_, high = end_;
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    if (row_at(middle)[0].integer < time_ns) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return span_from(low);
}

SampleRing::Span SampleRing::latest() const {
  std::lock_guard lock(mutex_);
  return span_from(end_ > first_ ? end_ - 1 : end_);
}

int64_t SampleRing::expired() const {
  std::lock_guard lock(mutex_);
  return expired_;
}

int64_t SampleRing::overwritten() const {
  std::lock_guard lock(mutex_);
  return overwritten_;
}

Block merge_by_time(const std::vector<SampleRing::Span>& spans) {
  size_t cells = 0;
  for (const auto& span : spans) cells += span.count * span.width;
  Block table(cells * sizeof(Cell));
  std::vector<size_t> next(spans.size(), 0);
  for (char* out = table.data(); out != table.data() + table.size();) {
    const Cell* earliest = nullptr;
    size_t source = 0;
    for (size_t i = 0; i < spans.size(); ++i) {
      if (next[i] == spans[i].count) continue;
      const Cell* row = spans[i].row(next[i]);
      if (!earliest || row[0].integer < earliest[0].integer) earliest = row, source = i;
    }
    const size_t bytes = spans[source].width * sizeof(Cell);
    std::memcpy(out, earliest, bytes);
    out += bytes;
    ++next[source];
  }
  return table;
}

}  // namespace pynvmlx
