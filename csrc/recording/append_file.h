#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "base/descriptor.h"
#include "base/threads.h"

namespace pynvmlx::recording {

// A new file that grows on a thread of its own, so that no one else waits for the file system.
// After a failure it goes on from where it stopped, since a full disk may get room again.
// If the program deletes it, it is put back once that cannot get in the program's way.
class AppendFile {
 public:
  static std::shared_ptr<AppendFile> create(std::string path);

  void append(std::string bytes);

  // How many bytes are waiting to be written.
  size_t backlog() const;

  // How many have been appended.
  size_t size() const;

  // Waits until all is written, or a last attempt has failed, or the time is up.
  void close(int64_t timeout_ns);

 private:
  explicit AppendFile(std::string path) : path_(std::move(path)) {}

  void run();
  bool write_backlog();
  bool write(const std::string& bytes);
  int descriptor();
  void restore_if_deleted(bool is_last);

  const std::string path_;
  Flag has_data_, is_closing_, is_closed_;

  mutable std::mutex mutex_;
  std::deque<std::string> queue_;
  size_t backlog_ = 0, size_ = 0;

  // Only the writer's thread uses these.
  Descriptor file_, folder_;
  bool exists_ = false, has_told_of_deletion_ = false;
  std::string unwritten_;
  size_t unwritten_from_ = 0;
};

}  // namespace pynvmlx::recording
