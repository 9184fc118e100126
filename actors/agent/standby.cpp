#include "actors/agent/standby.hpp"

#include "actors/protocol/worker_identity.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace troupe {
namespace {

unique_fd make_file() {
  unique_fd file(::memfd_create("troupe-standby", MFD_CLOEXEC));
  if (!file || ::fcntl(file.get(), F_SETFL, O_APPEND) != 0)
    throw_errno("memfd_create");
  return file;
}

std::string path_of(const unique_fd& file) {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), file.get());
}

} // namespace

standby::standby(process_keeper& keeper) : keeper_(keeper), mailbox_(make_file()) {}

standby::~standby() {
  if (spare_)
    keeper_.kill(spare_->child);
}

process_keeper::child_id standby::start(process_spec worker) {
  worker.environment["TROUPE_STANDBY"] = path_of(mailbox_);
  auto next = worker;
  const auto identity = next.environment.extract(worker_variable).mapped();
  const bool fits = spare_ && spare_->environment == next.environment;
  if (spare_ && !fits)
    keeper_.kill(spare_->child);
  const auto child = fits ? spare_->child : keeper_.start(std::move(worker));
  if (fits)
    write_all(mailbox_.get(), fmt::format("{} {}\n", spares_, identity), "a standby's mailbox");
  spare_ = {.environment = next.environment};
  next.environment["TROUPE_SPARE"] = std::to_string(++spares_);
  spare_->child = keeper_.start(std::move(next));
  return child;
}

void standby::note_exit(process_keeper::child_id child) {
  if (spare_ && spare_->child == child)
    spare_.reset();
}

} // namespace troupe
