#include "cli/launch/meeting.hpp"

#include "base/errors.hpp"
#include "base/home.hpp"
#include "base/text.hpp"
#include "cli/cluster/addresses.hpp"
#include "cli/launch/console_output.hpp"
#include "net/gate.hpp"
#include "net/tcp.hpp"

#include <fmt/format.h>

#include <thread>
#include <unistd.h>

namespace troupe {
namespace {

using namespace std::chrono_literals;

bool has_cluster_key() {
  std::error_code ignored;
  return exists(troupe_home() / "cluster.key", ignored);
}

bool has_writable_home() {
  try {
    std::error_code ignored;
    if (create_directories(troupe_home(), ignored))
      permissions(troupe_home(), std::filesystem::perms::owner_all);
    return ::access(troupe_home().c_str(), W_OK) == 0;
  } catch (const input_error&) {
    return false;
  }
}

/// Returns what removes it.
std::shared_ptr<void> use_temporary_home() {
  std::string home = std::filesystem::temp_directory_path() / "troupe-home_XXXXXX";
  if (::mkdtemp(home.data()) == nullptr)
    throw_errno("cannot make " + printable(home));
  ::setenv("TROUPE_HOME", home.c_str(), 1);
  say("this user has no home to write to; `status` finds the job with TROUPE_HOME=" +
      printable(home));
  return {nullptr, [home](void*) {
            std::error_code ignored;
            std::filesystem::remove_all(home, ignored);
          }};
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
    // It shares its key with nobody, so any folder will do.
    if (!has_writable_home())
      temporary_home_ = use_temporary_home();
    connect(host_at({"127.0.0.1", 0}));
  } else if (plan.how == job_plan::way::endpoint) {
    meet_at_endpoint();
  } else if (plan.how == job_plan::way::slurm) {
    meet_through_slurm();
  } else {
    connect(plan.meeting);
  }
  if (plan.offer.address.empty())
    plan.offer.address = link_->local_address();
  plan.offer.hosts = hosts();
  link_->join(plan.job, {plan.offer, plan.terms});
}

endpoint meeting::host_at(const endpoint& listen) {
  supervisor_.emplace(listen, plan_.settings, [](const std::string&) {});
  return local_address_of(supervisor_->address());
}

void meeting::connect(const endpoint& supervisor) {
  link_.emplace(supervisor, plan_.settings, wake_);
  plan_.offer.supervisor_host = supervisor.host;
}

void meeting::meet_at_endpoint() {
  const auto& point = plan_.meeting;
  const endpoint listen{listen_address_for(point.host), point.port};
  const bool had_key = has_cluster_key();
  const auto began = std::chrono::steady_clock::now();
  bool told = false;
  for (auto pause = 10ms;; pause = std::min(pause * 2, 500ms)) {
    try {
      // Of several launchers on the endpoint's machine, the first hosts.
      if (plan_.hosts.value_or(can_listen_on(point.host))) {
        const auto own = host_at(listen);
        if (!had_key)
          say(fmt::format(
              "made the cluster key {}; nodes that do not share that folder need a copy",
              printable((troupe_home() / "cluster.key").string())));
        return connect(own);
      }
    } catch (const input_error&) {
      if (plan_.hosts || supervisor_)
        throw;
    }
    try {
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
