#include "cli/launch/meeting.hpp"

#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "base/text.hpp"
#include "cli/cluster/addresses.hpp"
#include "cli/launch/console_output.hpp"
#include "cli/launch/node_address.hpp"
#include "net/tcp.hpp"

#include <fmt/format.h>

#include <thread>

namespace troupe {
namespace {

using namespace std::chrono_literals;

bool has_cluster_key() {
  return find_cluster_key(troupe_home()).has_value();
}

} // namespace

void require_cluster_key(const endpoint& supervisor) {
  if (!has_cluster_key())
    throw input_error(fmt::format(
        "this node has no cluster key, so it cannot join {0}; copy cluster.key from that host's "
        "TROUPE_HOME (by default ~/.troupe) to {1}, with mode 600, or set TROUPE_HOME to a folder "
        "that all nodes share",
        to_string(supervisor), printable(troupe_home().string())));
}

meeting::meeting(job_plan& plan, const std::function<void()>& wake) : plan_(plan), wake_(wake) {
  if (plan.how == job_plan::way::alone) {
    connect(host_at({"127.0.0.1", 0}));
  } else if (plan.how == job_plan::way::endpoint) {
    meet_at_endpoint();
  } else if (plan.how == job_plan::way::slurm) {
    meet_through_slurm();
  } else {
    connect(plan.meeting);
  }
}

endpoint meeting::host_at(const endpoint& listen) {
  supervisor_.emplace(listen, plan_.settings, [](const std::string&) {});
  return local_address_of(supervisor_->address());
}

void meeting::connect(const endpoint& supervisor) {
  link_.emplace(supervisor, plan_.settings, wake_);
  auto offer = plan_.offer;
  if (offer.address.empty())
    offer.address = link_->local_address();
  offer.hosts = hosts();
  link_->join(plan_.job, {offer, plan_.terms});
}

bool meeting::lend_port() {
  if (door_is_open_)
    door_->stop_listening();
  return std::exchange(door_is_open_, false);
}

void meeting::reclaim_port() {
  if (!door_ || door_is_open_)
    return;
  door_->listen({meeting_listen_address(plan_.meeting.host), plan_.meeting.port},
                [this](unique_fd plain) { supervisor_->admit(std::move(plain)); });
  door_is_open_ = true;
}

bool meeting::leave() {
  link_.reset();
  return supervisor_ && !supervisor_->close_if_unused(plan_.terms.run_id);
}

bool meeting::is_needed() {
  return !supervisor_->close_if_unused({});
}

/// Of several launchers on the endpoint's machine, the first hosts.
bool meeting::try_hosting() {
  const auto& point = plan_.meeting;
  if (file_) {
    if (!file_->claim())
      return false;
    const auto name = plan_.offer.address.empty() ? host_name() : plan_.offer.address;
    file_->announce({name, host_at({meeting_listen_address(name), 0}).port});
    return true;
  }
  if (!plan_.hosts.value_or(can_listen_on(point.host)))
    return false;
  try {
    host_at({meeting_listen_address(point.host), plan_.is_static ? uint16_t{0} : point.port});
    if (plan_.is_static)
      door_.emplace(load_cluster_key(troupe_home()));
    reclaim_port();
    return true;
  } catch (const input_error&) {
    door_.reset();
    supervisor_.reset();
    if (plan_.hosts)
      throw;
    return false;
  }
}

void meeting::meet_at_endpoint() {
  auto& point = plan_.meeting;
  if (!plan_.meeting_file.empty())
    file_.emplace(plan_.meeting_file);
  const bool had_key = has_cluster_key();
  const auto began = std::chrono::steady_clock::now();
  bool told = false;
  for (auto pause = 10ms;; pause = std::min(pause * 2, 500ms)) {
    if (try_hosting()) {
      if (!had_key)
        say(fmt::format("made the cluster key {}; nodes that do not share that folder need a copy",
                        printable(find_cluster_key(troupe_home()).value_or("").string())));
      return connect(local_address_of(supervisor_->address()));
    }
    try {
      if (file_)
        point = file_->announced();
      // Where nodes share their home, the host makes the key before it listens.
      if (!has_cluster_key())
        tcp_connect(point, std::chrono::steady_clock::now() + 2s);
      require_cluster_key(point);
      return connect(point);
    } catch (const gate_error& error) {
      const std::chrono::milliseconds patience(plan_.terms.join_ms);
      const auto waited = std::chrono::steady_clock::now() - began;
      if (waited >= patience)
        throw std::runtime_error(fmt::format("gave up on the endpoint after {}: {}",
                                             format_duration(patience), error.what()));
      if (waited >= 2s && !std::exchange(told, true))
        say(fmt::format("{} (trying for up to {})", error.what(), format_duration(patience)));
    }
    std::this_thread::sleep_for(pause);
  }
}

void meeting::meet_through_slurm() {
  const auto& me = *plan_.task;
  slurm_.emplace(troupe_home(), me);
  if (me.task == 0) {
    const auto own = host_at({slurm_listen_address(me), 0});
    slurm_->announce(own);
    return connect(own);
  }
  const auto reach = [this](const endpoint& announced) {
    try {
      connect(announced);
      return true;
    } catch (const gate_error&) {
      return false;
    }
  };
  slurm_->find_supervisor(reach, {});
}

} // namespace troupe
