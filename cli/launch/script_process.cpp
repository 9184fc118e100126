#include "cli/launch/script_process.hpp"

#include "base/child_process.hpp"
#include "cli/launch/macros.hpp"
#include "cli/launch/process_family.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

namespace troupe {
namespace {

/// A pipe; or, in place of a terminal, one that the script takes for a terminal of the same size.
std::array<unique_fd, 2> make_output(int console, bool is_shown_as_is) {
  winsize size{};
  if (!is_shown_as_is || ::ioctl(console, TIOCGWINSZ, &size) != 0)
    return make_pipe();
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  unique_fd ours(::posix_openpt(flags));
  unique_fd theirs(ours && ::unlockpt(ours.get()) == 0 ? ::ioctl(ours.get(), TIOCGPTPEER, flags)
                                                       : -1);
  termios mode{};
  if (!theirs || ::tcgetattr(theirs.get(), &mode) != 0)
    return make_pipe();
  ::cfmakeraw(&mode);
  ::tcsetattr(theirs.get(), TCSANOW, &mode);
  ::ioctl(theirs.get(), TIOCSWINSZ, &size);
  return {std::move(ours), std::move(theirs)};
}

bool prints_both_streams_to_one_place() {
  struct stat out{};
  struct stat errors{};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &errors) == 0 &&
         out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
}

} // namespace

script_process::script_process(const runner_plan& plan, const seat& place, variables environment,
                               bool waits)
    : plan_(plan), place_(place), first_environment_(std::move(environment)) {
  const auto is_shown_as_is = [&](size_t stream) {
    const auto route = plan.route_of(place.local_rank, stream);
    return route.shown && !route.to_file;
  };
  // Two pipes would lose the order between the streams.
  const bool merged = is_shown_as_is(0) && is_shown_as_is(1) &&
                      plan.job.how != job_plan::way::agent && prints_both_streams_to_one_place();
  std::array<unique_fd, 2> written;
  for (size_t stream = merged ? 1 : 0; stream < 2; ++stream) {
    auto ends = make_output(stream == 0 ? STDOUT_FILENO : STDERR_FILENO, is_shown_as_is(stream));
    outputs_[stream] = std::move(ends[0]);
    written[stream] = std::move(ends[1]);
  }
  auto go = waits ? make_pipe() : std::array<unique_fd, 2>();
  auto command = waits ? plan.waiting_command : plan.command;
  for (auto word = command.begin() + 1; word != command.end(); ++word)
    *word = expand_macros(*word, {{"local_rank", std::to_string(place.local_rank)}});
  pid_ = start_process(std::move(command), {.input = STDIN_FILENO,
                                            .output = written[merged ? 1 : 0].get(),
                                            .errors = written[1].get(),
                                            .fourth = go[0].get(),
                                            .variables = first_environment_});
  tie_ = tie_group(pid_);
  go_ = std::move(go[1]);
}

bool script_process::can_become(const seat& place, const variables& environment) const {
  const auto agrees = [](const auto& first, const auto& now) {
    return first.first == now.first && (first.first != "CUDA_VISIBLE_DEVICES" || first == now);
  };
  return alive() && place.local_rank == place_.local_rank &&
         std::ranges::equal(first_environment_, environment, agrees);
}

void script_process::begin(const seat& place, const variables& environment,
                           const std::filesystem::path& logs, const chunk_sink& job) {
  place_ = place;
  for (const size_t stream : {0U, 1U}) {
    const auto route = plan_.route_of(place.local_rank, stream);
    output_relay::targets to{
        .console = plan_.job.how != job_plan::way::agent,
        .job = job,
        .label = {.rank = place.rank, .is_error = stream == 1, .shown = route.shown}};
    if (route.to_file) {
      to.file = logs / (stream == 0 ? "stdout.log" : "stderr.log");
      to.label.prefix = tee_prefix(plan_, place);
      if (route.shown && !plan_.duplicated[stream].empty())
        to.filter.emplace(logs.parent_path() / ("filtered_" + to.file.filename().string()),
                          plan_.duplicated[stream], to.label.prefix);
    }
    if (outputs_[stream])
      relays_[stream].emplace(std::move(outputs_[stream]), std::move(to));
  }
  if (go_)
    let_go(environment);
}

/// standby.py says what it reads.
void script_process::let_go(const variables& environment) {
  const int device = plan_.own_gpus_only       ? 0
                     : place_.own_gpus.empty() ? place_.local_rank
                                               : place_.own_gpus.front();
  auto message = plan_.init_method + '\0' + std::to_string(device);
  for (const auto& [name, value] : environment)
    message += fmt::format("{}{}={}", '\0', name, value);
  // If it has died just now, it is reaped as any worker is.
  [[maybe_unused]] const auto ignored = ::write(go_.get(), message.data(), message.size());
  go_.reset();
}

void script_process::signal(int number, bool alone) {
  if (!(alone ? alive() : lingers()))
    return;
  group_signalled_ = group_signalled_ || !alone;
  if (alone) {
    ::kill(pid_, number);
    return;
  }
  const auto family = family_of(pid_);
  // That also reaches a child that is being started just now. The leader may have no group yet.
  if ((number == SIGKILL || std::ranges::none_of(family, &family_member::is_helper)) &&
      ::kill(-pid_, number) == 0) {
    if (std::ranges::any_of(family, &family_member::is_stopped))
      ::kill(-pid_, SIGCONT);
    return;
  }
  for (const auto& member : family)
    owed_signals_[member.pid] = number;
  signal_those_due();
}

void script_process::signal_those_due() {
  if (owed_signals_.empty())
    return;
  auto owed = std::exchange(owed_signals_, {});
  for (const auto& member : family_of(pid_)) {
    if (!owed.contains(member.pid))
      continue;
    if (member.is_helper)
      owed_signals_.insert(owed.extract(member.pid));
    else if (::kill(member.pid, owed.at(member.pid)) == 0 && member.is_stopped)
      ::kill(member.pid, SIGCONT);
  }
}

worker_vitals script_process::examine(std::chrono::milliseconds interval) {
  const auto is_frozen = [](const auto& each) { return each.is_stopped && !each.is_helper; };
  frozen_ms_ = alive() && std::ranges::any_of(family_of(pid_), is_frozen)
                   ? frozen_ms_ + interval.count()
                   : 0;
  std::chrono::steady_clock::time_point heard;
  for (const auto& relay : relays_)
    if (relay)
      heard = std::max(heard, relay->last_heard());
  return {(std::chrono::steady_clock::now() - heard) / std::chrono::milliseconds(1), frozen_ms_};
}

// A shell that wraps the script dies at once, while the script may be saving a checkpoint.
bool script_process::lingers() {
  // Once the group is empty, its number may come to mean another.
  group_signalled_ = group_signalled_ && (alive() || ::kill(-pid_, 0) == 0);
  if (group_signalled_)
    signal_those_due();
  return alive() || group_signalled_;
}

std::string script_process::ending() const {
  const int status = status_.value_or(0);
  return WIFSIGNALED(status) ? fmt::format("was killed by signal {} ({})", WTERMSIG(status),
                                           ::strsignal(WTERMSIG(status)))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::string script_process::finish() {
  std::string tail;
  for (auto& relay : relays_)
    tail = relay ? relay->finish() : "";
  return tail;
}

} // namespace troupe
