#include "net/world/board_link.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto board_connect_timeout = 10s;

/// A supervisor that is only suspended is given three times what it gives a member.
constexpr int most_quiet_spells = 3;

/// Without the board, this is all that lets every member fence before any aborts.
constexpr auto unaided_fence_time = 500ms;

} // namespace

board_link& board_link::to(const endpoint& supervisor) {
  // Never destroyed, since worlds are left while the process exits.
  static auto& mutex = *new std::mutex;
  static auto& links = *new std::map<std::string, board_link>;
  const std::lock_guard lock(mutex);
  auto& link = links.try_emplace(to_string(supervisor), supervisor).first->second;
  link.connect();
  return link;
}

board_link::board_link(const endpoint& supervisor) : supervisor_(supervisor) {
  loop_.after(timeout_, [this] { watch(); });
}

void board_link::connect() {
  std::unique_lock lock(mutex_);
  if (link_)
    return;
  lock.unlock();
  gate_ = std::make_unique<gate>(load_cluster_key(troupe_home()));
  auto passage = gate_->connect(supervisor_, board_connect_timeout, gate::door::side);
  lock.lock();
  local_address_ = passage.local_address;
  link_ = loop_.attach(
      std::move(passage.plain), [this](const frame& given) { take(given); },
      [this] { on_closed(); });
}

uint64_t board_link::listen(listener hear) {
  const std::lock_guard lock(mutex_);
  if (!link_)
    throw gate_error("the supervisor at " + to_string(supervisor_) + " has hung up", false);
  listeners_[++last_ticket_] = std::move(hear);
  return last_ticket_;
}

void board_link::send(uint64_t ticket, board_signal kind, const field_list& fields) {
  const std::lock_guard lock(mutex_);
  if (link_)
    send_fields(*link_, kind, ticket, fields);
}

void board_link::take(const frame& given) {
  quiet_spells_ = 0;
  const auto kind = static_cast<board_signal>(given.kind);
  const auto fields = decode_fields(given.bytes);
  if (kind != board_signal::beat)
    return tell(given.id, kind, fields);
  timeout_ = std::chrono::milliseconds(std::stoll(fields.at(0)));
  send(0, kind);
}

void board_link::tell(uint64_t ticket, board_signal kind, const field_list& fields) {
  std::unique_lock lock(mutex_);
  const auto found = listeners_.find(ticket);
  if (found == listeners_.end())
    return;
  const auto hear = found->second;
  if (kind == board_signal::refused || kind == board_signal::abort)
    listeners_.erase(found);
  lock.unlock();
  hear(kind, fields);
}

void board_link::on_closed() {
  std::unique_lock lock(mutex_);
  link_.reset();
  const auto orphans = std::exchange(listeners_, {});
  lock.unlock();
  for (const auto& [ticket, hear] : orphans) {
    hear(board_signal::fence, {"the supervisor at " + to_string(supervisor_) + " is lost", "-1"});
    loop_.after(unaided_fence_time, [hear = hear] { hear(board_signal::abort, {}); });
  }
}

void board_link::watch() {
  const std::lock_guard lock(mutex_);
  quiet_spells_ = link_ ? quiet_spells_ + 1 : 0;
  if (quiet_spells_ > most_quiet_spells)
    link_->close();
  loop_.after(timeout_, [this] { watch(); });
}

} // namespace troupe
