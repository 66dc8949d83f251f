#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace pynvmlx::tracing {

using Stream = std::pair<int32_t, int32_t>;  // A device, and a stream on it.

// Those on which work was still running when we gave up on it.
using StalledStreams = std::set<Stream>;

// CUPTI completes a device's records in the order of their launches. So while the oldest runs, work
// that has finished on other streams looks unfinished too. This tells how long that has gone on.
class StallDetector {
 public:
  // For each record that is incomplete, and then once for the lot.
  void see(Stream stream, int64_t correlation);
  void end_look(const StalledStreams& given_up, int64_t now_ns);

  // As of the last look: whether that stream's work may have finished unseen, and for how long the
  // same launch has hidden any such work.
  bool is_hidden(Stream stream) const { return hidden_.count(stream) > 0; }
  int64_t hiding_for_ns() const { return hiding_for_ns_; }

 private:
  // The nodes of a graph share an id, so their number tells that some have finished.
  struct Oldest {
    int64_t correlation = INT64_MAX, records = 0;
    void add(const Oldest& other);
  };

  struct Head {
    Oldest oldest;
    int64_t since_ns = 0;
  };

  std::map<Stream, Oldest> seen_;
  std::map<int32_t, Head> heads_;
  std::set<Stream> hidden_;
  int64_t hiding_for_ns_ = 0;
};

}  // namespace pynvmlx::tracing
