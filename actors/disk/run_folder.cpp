#include "actors/disk/run_folder.hpp"

#include "actors/disk/checkpoint_store.hpp"
#include "base/errors.hpp"
#include "base/staged_file.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fcntl.h>
#include <sstream>
#include <sys/stat.h>
#include <unistd.h>

namespace troupe {
namespace fs = std::filesystem;
namespace {

/// A log past this size is moved aside, which bounds a worker that prints in every step.
constexpr off_t most_log_bytes = off_t{256} << 20U;

fs::path make_dated_folder(const fs::path& parent) {
  fs::create_directories(parent);
  const auto stamp = fmt::format("{:%Y-%m-%d_%H-%M-%S}", fmt::localtime(std::time(nullptr)));
  for (int number = 1;; ++number) {
    auto folder = parent / (number == 1 ? stamp : fmt::format("{}_{}", stamp, number));
    if (fs::create_directory(folder))
      return folder;
  }
}

} // namespace

run_folder::run_folder(const fs::path& out, mode how, bool is_saved_elsewhere) : path_(out) {
  try {
    if (how == mode::new_folder)
      path_ = make_dated_folder(out);
    made_folder_ = fs::create_directories(path_) || how == mode::new_folder;
    open_events(how, is_saved_elsewhere);
    note_ownership();
    read_past();
  } catch (const std::system_error& error) {
    throw input_error(fmt::format("cannot write to {}: {}; choose another --out", out.string(),
                                  error.code().message()));
  }
}

void run_folder::open_events(mode how, bool is_saved_elsewhere) {
  const bool fresh = how == mode::fresh || how == mode::new_folder;
  const bool has_model = fs::exists(path_ / "model.safetensors");
  const bool has_checkpoint = is_saved_elsewhere || checkpoint_store::has_any(path_);
  const auto taken = [&] {
    return input_error(fmt::format("{} already holds a run; choose another --out{}", path_.string(),
                                   has_checkpoint ? ", or go on with it by --resume" : ""));
  };
  if ((fresh && has_checkpoint) || (has_model && !has_checkpoint && how != mode::adopt))
    throw taken();
  const int flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | (fresh ? O_EXCL : 0);
  events_ = unique_fd(::open((path_ / "events.jsonl").c_str(), flags, 0666));
  if (!events_ && errno == EEXIST)
    throw taken();
  if (!events_)
    throw_errno("events.jsonl");
  if (!try_lock(events_))
    throw input_error(fmt::format("a running job writes to {}; cancel it first", path_.string()));
}

bool folder_ownership::holds() const {
  struct stat now = {};
  return ::stat(events.c_str(), &now) == 0 ? now.st_ino == inode : errno != ENOENT;
}

void run_folder::note_ownership() {
  struct stat open = {};
  ::fstat(events_.get(), &open);
  ownership_ = {path_ / "events.jsonl", open.st_ino};
}

void run_folder::restore() {
  auto folder = path_;
  unique_fd events;
  for (int number = 2; !events; ++number) {
    fs::create_directories(folder);
    const auto name = folder / "events.jsonl";
    events =
        unique_fd(::open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666));
    if (!events && errno != EEXIST)
      throw_errno(name);
    if (!events)
      folder = fmt::format("{}_{}", (path_ / "").parent_path().string(), number);
  }
  try_lock(events);
  const auto old = std::exchange(events_, std::move(events));
  path_ = folder;
  note_ownership();
  event_bytes_ = 0;
  std::string block(size_t{1} << 20U, '\0');
  for (ssize_t count = 0;
       (count = ::pread(old.get(), block.data(), block.size(), event_bytes_)) > 0;)
    append_events({block.data(), static_cast<size_t>(count)});
}

void run_folder::read_past() {
  // The `ranked` event of the largest job fits several times.
  constexpr off_t tail_bytes = off_t{4} << 20U;
  const auto size = ::lseek(events_.get(), 0, SEEK_END);
  std::string tail(static_cast<size_t>(std::clamp<off_t>(size, 0, tail_bytes)), '\0');
  if (size < 0 || ::pread(events_.get(), tail.data(), tail.size(), size - std::ssize(tail)) < 0)
    throw_errno("events.jsonl");
  past_.bytes = event_bytes_ = size;
  if (!tail.empty() && tail.back() != '\n') // A crash cut the last line short.
    append_events("\n");

  std::istringstream lines(tail);
  for (std::string line; std::getline(lines, line);) {
    const auto event = nlohmann::json::parse(line, nullptr, false);
    const auto has_number = [&](const char* key) {
      return event.contains(key) && event[key].is_number_integer();
    };
    if (has_number("step") && event.value("event", nlohmann::json()) == "checkpoint" &&
        event.value("path", nlohmann::json()).is_string()) {
      past_.checkpoint = event["path"].get<std::string>();
      past_.checkpoint_step = event["step"].get<int64_t>();
    }
    if (!has_number("generation") || !has_number("step"))
      continue;
    past_.generation = std::max(past_.generation, event["generation"].get<int64_t>());
    past_.step = event["step"].get<int64_t>();
    if (event.value("event", nlohmann::json()) == "step" &&
        event.value("time", nlohmann::json()).is_number())
      past_.step_time = event["time"].get<double>();
  }
}

void run_folder::append_events(std::string_view lines) {
  try {
    write_all(events_.get(), lines, "cannot write " + (path_ / "events.jsonl").string());
    event_bytes_ += std::ssize(lines);
  } catch (const std::system_error&) {
    [[maybe_unused]] const int ignored = ::ftruncate(events_.get(), event_bytes_);
    throw;
  }
}

void run_folder::append_log(worker_id worker, std::string_view text) const {
  std::error_code ignored;
  const auto name = path_ / "logs" / fmt::format("worker-{}.log", worker);
  fs::create_directories(name.parent_path(), ignored);
  const unique_fd log(::open(name.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (log && ::write(log.get(), text.data(), text.size()) > 0 &&
      ::lseek(log.get(), 0, SEEK_CUR) > most_log_bytes)
    fs::rename(name, name.string() + ".old", ignored);
}

void run_folder::discard() {
  if (!ownership_.holds())
    return;
  std::error_code ignored;
  if (past_.bytes > 0 || checkpoint_store::has_any(path_))
    fs::resize_file(path_ / "events.jsonl", static_cast<uintmax_t>(past_.bytes), ignored);
  else if (made_folder_)
    fs::remove_all(path_, ignored);
  else
    fs::remove(path_ / "events.jsonl", ignored);
}

} // namespace troupe
