// What a group hears of its workers.
#include "actors/groups/roster.hpp"

#include "base/text.hpp"

#include <cstdio>

namespace troupe::detail {

reservation_callbacks roster::listener() {
  return {
      .changed = [this](int64_t request, const auto& granted) { on_changed(request, granted); },
      .lacking =
          [this](const std::string& reason) {
            std::fprintf(stderr, "troupe: a worker group waits: %s\n", reason.c_str());
            const group_lock lock;
            shortage_ = reason;
            group_lock::notify();
          },
      .online =
          [this](worker_id id, int pid, uint16_t port) {
            const group_lock lock;
            if (const auto found = unreaped_.find(id); found != unreaped_.end()) {
              found->second->pid = pid;
              found->second->port = port;
              group_lock::notify();
            }
          },
      .gone = [this](worker_id id, const std::string& cause) { on_gone(id, cause); },
      .output = [this](worker_id id, const std::string& text) { on_output(id, text, false); },
      .supervisor_lost =
          [this] {
            const group_lock lock;
            supervisor_lost_ = true;
            for (const auto& [id, each] : unreaped_)
              each->lose("was given up with the supervisor at " +
                         to_string(plan_.cluster->address()));
            group_lock::notify();
          },
  };
}

void roster::on_changed(int64_t request, const std::vector<lease>& granted) {
  const group_lock lock;
  answered_ = request;
  for (const auto& terms : granted) {
    if (request != request_) {
      unwanted_.push_back(terms.worker);
      continue;
    }
    const auto& worker = newcomers_.emplace_back(std::make_shared<remote_worker>());
    worker->terms = terms;
    worker->home = weak_from_this();
    worker->reports = plan_.reports;
    worker->cluster = to_string(plan_.cluster->address());
    worker->seniority = terms.worker;
    unreaped_[terms.worker] = worker;
  }
  group_lock::notify();
}

void roster::on_gone(worker_id id, const std::string& cause) {
  on_output(id, "", true);
  const group_lock lock;
  if (const auto found = unreaped_.extract(id)) {
    auto& worker = *found.mapped();
    worker.reaped = true;
    worker.lose(worker.end_reason.empty() || !worker.unanswered.empty() ? cause
                                                                        : worker.end_reason);
    group_lock::notify();
  }
}

/// Only its agent knows how a worker ended, and is given a moment to say so.
void roster::on_hang_up(const std::weak_ptr<remote_worker>& weak) {
  loop_.after(std::chrono::seconds(2), [weak] {
    const group_lock lock;
    if (const auto worker = weak.lock())
      worker->lose("closed its connection");
  });
}

void roster::on_output(worker_id id, const std::string& text, bool last) {
  constexpr size_t longest_line = size_t{1} << 16U;
  std::vector<std::string> lines;
  group_lock lock;
  const auto found = unreaped_.find(id);
  if (found == unreaped_.end())
    return;
  const int rank = found->second->ranks.rank;
  auto& open = found->second->open_line;
  for (const char each : text) {
    if (each != '\n')
      open += each;
    if (each == '\n' || open.size() == longest_line)
      lines.push_back(std::exchange(open, {}));
  }
  if (last && !open.empty())
    lines.push_back(std::exchange(open, {}));
  lock.unlock();
  for (const auto& line : lines) {
    if (plan_.options.on_output)
      plan_.options.on_output(rank, line);
    else
      std::fprintf(stderr, "[rank %d] %s\n", rank, printable(line).c_str());
  }
}

} // namespace troupe::detail
