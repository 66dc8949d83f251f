#include "recording/append_file.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/clock.h"

namespace pynvmlx::recording {
namespace {

constexpr int kFlags = O_RDWR | O_APPEND | O_CLOEXEC;

bool is_deleted(const Descriptor& descriptor) {
  struct stat status;
  return fstat(descriptor.get(), &status) == 0 && status.st_nlink == 0;
}

bool copy_whole(int from, int to) {
  std::string block(1 << 20, 0);
  for (off_t at = 0;;) {
    const ssize_t size = pread(from, block.data(), block.size(), at);
    if (size <= 0) return size == 0;
    const ssize_t written = write(to, block.data(), size);
    if (written <= 0) return false;
    at += written;
  }
}

}  // namespace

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
    size_ += queue_.back().size();
  }
  has_data_.set();
}

size_t AppendFile::backlog() const {
  std::lock_guard lock(mutex_);
  return backlog_;
}

size_t AppendFile::size() const {
  std::lock_guard lock(mutex_);
  return size_;
}

void AppendFile::close(int64_t timeout_ns) {
  is_closing_.set();
  has_data_.set();
  is_closed_.wait_for(timeout_ns);
}

void AppendFile::run() {
  bool has_warned = false;
  for (bool is_last = false; !is_last;) {
    has_data_.wait_until(kNever);
    has_data_.clear();
    is_last = is_closing_.is_set();
    restore_if_deleted(is_last);
    if (write_backlog()) continue;
    const std::string cause = std::generic_category().message(errno);
    if (!std::exchange(has_warned, true)) {
      const std::string folder = std::filesystem::path(path_).parent_path();
      tell_user("cannot write to the folder " + folder + " (" + cause +
                "). The job goes on, and so does the recording if writing works again.");
    }
    is_closing_.wait_for(kSecond);
    has_data_.set();
  }
  folder_.reset();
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

// While the old folder is there, a new file in it could make the program's rmdir fail. A folder
// that stays away was not wanted, and is not made again.
void AppendFile::restore_if_deleted(bool is_last) {
  // Some file systems count no links.
  if (!is_deleted(file_) || access(path_.c_str(), F_OK) == 0) return;
  if (!std::exchange(has_told_of_deletion_, true)) {
    tell_user(path_ + " was deleted. It is written again at the exit, if its folder is there.");
  }
  if (!is_last && !is_deleted(folder_)) return;
  Descriptor fresh;
  fresh.reset(open(path_.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
  if (fresh.get() < 0) return;
  if (copy_whole(file_.get(), fresh.get())) {
    file_.reset();  // The next write opens the new one.
  } else {
    unlink(path_.c_str());
  }
}

int AppendFile::descriptor() {
  if (const int number = file_.get(); number >= 0) return number;
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  int flags = kFlags;
  if (!exists_) {
    flags |= O_CREAT | O_EXCL;
    std::error_code ignored;  // A host that shares no file system has no folder yet.
    std::filesystem::create_directories(folder, ignored);
  }
  const int opened = open(path_.c_str(), flags, 0666);
  if (opened < 0) return -1;
  exists_ = true;
  folder_.reset(open(folder.c_str(), O_PATH | O_CLOEXEC));
  file_.reset(opened);
  return file_.get();
}

}  // namespace pynvmlx::recording
