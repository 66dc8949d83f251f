#include "recording/append_file.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/clock.h"

namespace pynvmlx::recording {

std::shared_ptr<AppendFile> AppendFile::create(std::string path) {
  std::shared_ptr<AppendFile> file(new AppendFile(std::move(path)));
  spawn("pynvmlx-write", [file] {
    try {
      file->run();
    } catch (const std::bad_alloc&) {
      // The file is left without its end, which is how a reader learns of it.
    }
    file->is_closed_.set();
  });
  return file;
}

void AppendFile::append(std::string bytes) {
  {
    std::lock_guard lock(mutex_);
    queue_.push_back(std::move(bytes));
    backlog_ += queue_.back().size();
  }
  has_news_.set();
}

size_t AppendFile::backlog() const {
  std::lock_guard lock(mutex_);
  return backlog_;
}

void AppendFile::close(int64_t timeout_ns) {
  is_closing_.set();
  has_news_.set();
  is_closed_.wait_for(timeout_ns);
}

void AppendFile::run() {
  bool has_warned = false;
  for (bool is_last = false; !is_last;) {
    has_news_.wait_until(kNever);
    has_news_.clear();
    is_last = is_closing_.is_set();
    if (write_backlog()) continue;
    const std::string cause = std::generic_category().message(errno);
    if (!std::exchange(has_warned, true)) {
      tell_user("cannot write " + path_ + " (" + cause +
                "). The job goes on, and so does the recording if writing works again.");
    }
    is_closing_.wait_for(kSecond);
    has_news_.set();
  }
  file_.reset();  // On NFS it is closing that shows the data to other hosts.
}

bool AppendFile::write_backlog() {
  for (;;) {
    if (!write(unwritten_)) return false;
    std::lock_guard lock(mutex_);
    backlog_ -= unwritten_.size();
    unwritten_.clear();
    unwritten_from_ = 0;
    if (queue_.empty()) return true;
    unwritten_ = std::move(queue_.front());
    queue_.pop_front();
  }
}

bool AppendFile::write(const std::string& bytes) {
  while (unwritten_from_ < bytes.size()) {
    const int number = descriptor();
    if (number < 0) return false;
    const ssize_t size = ::write(number, &bytes[unwritten_from_], bytes.size() - unwritten_from_);
    if (size <= 0 && errno != EINTR) return false;
    if (size > 0) unwritten_from_ += size;
  }
  return true;
}

int AppendFile::descriptor() {
  if (const int number = file_.get(); number >= 0) return number;
  int flags = O_WRONLY | O_APPEND | O_CLOEXEC;
  if (!exists_) {
    flags |= O_CREAT | O_EXCL;
    std::error_code ignored;  // A host that shares no file system has no folder yet.
    std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
  }
  const int opened = open(path_.c_str(), flags, 0666);
  if (opened < 0) return -1;
  exists_ = true;
  file_.reset(opened);
  return file_.get();
}

}  // namespace pynvmlx::recording
