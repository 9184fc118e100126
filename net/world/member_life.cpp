// How a member joins its world, hears of the others, and ends.
#include "net/world/member.hpp"

#include "config/text.hpp"
#include "net/host_probe.hpp"
#include "net/shared_monitor.hpp"

#include <c10/util/StringUtil.h>

#include <fstream>
#include <random>
#include <sstream>
#include <thread>
#include <unistd.h>

namespace troupe::detail {
namespace {

constexpr size_t longest_world_name = 200;

/// Memory is handed over through a socket that only one user of one network namespace may use.
std::string own_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return c10::str(boot, std::filesystem::read_symlink("/proc/self/ns/net", unknown).string(),
                  ::geteuid());
}

const std::string& own_process_number() {
  static const auto number = [] {
    std::random_device random;
    return c10::str(random(), "-", random(), "-", random());
  }();
  return number;
}

std::optional<backend> backend_named(const std::string& name) {
  for (const auto kind : {backend::shared_memory, backend::gloo, backend::nccl})
    if (name == name_of(kind))
      return kind;
  return {};
}

void check_member(const member_options& options) {
  if (options.world.empty() || options.world.size() > longest_world_name)
    throw input_error(c10::str("a world's name has 1 to ", longest_world_name, " bytes"));
  const auto world = "world " + in_quotes(options.world);
  if (options.size < 1 || options.size > max_world_size)
    throw input_error(c10::str(world, " cannot have ", options.size, " members; a world has 1 to ",
                               max_world_size));
  if (options.rank < 0 || options.rank >= options.size)
    throw input_error(
        c10::str(world, " has no rank ", options.rank, "; its ranks are 0 to ", options.size - 1));
  if (!options.backend.empty() && !backend_named(options.backend))
    throw input_error("a world's backend is nccl, gloo or shared-memory, not " +
                      in_quotes(options.backend));
  if (options.timeout.count() <= 0)
    throw input_error("a world's timeout must be more than 0");
}

} // namespace

std::shared_ptr<world_member> world_member::join(member_options options) {
  options.backend = canonical_name(options.backend);
  check_member(options);
  auto& board = board_link::to(options.supervisor);
  auto self = std::make_shared<world_member>(std::move(options), board);
  const auto& own = self->options_;
  lock_type lock(self->mutex_);
  self->ticket_ = board.listen([self](auto kind, const auto& fields) { self->on(kind, fields); });
  self->tell(board_signal::join,
             seat_request{own.world, own.rank, own.size, own.backend, !own.device.is_cpu(),
                          own_machine(), own_process_number(),
                          c10::str("pid ", ::getpid(), " on ", printable(host_name()))}
                 .fields());
  self->changed_.wait(lock, [&] { return self->answer_ || self->ended_; });
  if (!self->answer_)
    throw self->error(*self->ended_);
  if (!self->answer_->empty())
    throw input_error(c10::str("cannot join world ", in_quotes(own.world), " as rank ", own.rank,
                               ": ", *self->answer_));
  return self;
}

world_member::world_member(member_options options, board_link& board)
    : options_(std::move(options)), board_(board),
      keys_(std::make_shared<remote_keys>(
          remote_keys::channel{
              .put = [this](auto& key, auto& value) { tell(board_signal::key_put, {key, value}); },
              .ask = [](auto&) {}},
          ending_.get_token())),
      lanes_(2 * static_cast<size_t>(options_.size) + 1) {
  if (options_.address.empty())
    options_.address = board.local_address();
  for (size_t index = 0; index + 1 < lanes_.size(); ++index) {
    lanes_[index].kind = static_cast<lane_kind>(index % 2);
    lanes_[index].peer = static_cast<int>(index / 2);
  }
}

void world_member::on(board_signal kind, const field_list& fields) {
  if (kind == board_signal::key_put)
    return keys_->deliver(fields.at(0), fields.at(1));
  const std::lock_guard lock(mutex_);
  if (kind == board_signal::refused) {
    answer_ = fields.at(0);
  } else if (kind == board_signal::seated) {
    answer_ = "";
    torn_down_ = false;
    std::thread([self = shared_from_this()] { self->live(); }).detach();
  } else if (kind == board_signal::complete) {
    begin_forming(fields);
  } else if (kind == board_signal::fence) {
    end(fields.at(0), std::stoi(fields.at(1)));
    tell(board_signal::fenced, {""});
  } else if (kind == board_signal::abort) {
    aborted_ = true;
  } else {
    auto& done = departed_[std::stoi(fields.at(0))].done;
    std::istringstream(fields.at(1)) >> done[0] >> done[1] >> done[2];
    release_the_departed();
  }
  changed_.notify_all();
}

void world_member::begin_forming(const field_list& fields) {
  kind_ = *backend_named(fields.at(0));
  if (ended_)
    return;
  try {
    wire_.emplace(communicator_options{.kind = kind_,
                                       .rank = options_.rank,
                                       .size = options_.size,
                                       .address = options_.address,
                                       .device = options_.device.index(),
                                       .spare_cores = options_.spare_cores},
                  options_.device, field_list(fields.begin() + 1, fields.end()));
  } catch (const std::exception& failure) {
    ask_for_fence(c10::str("rank ", options_.rank, " cannot connect: ", failure.what()),
                  options_.rank);
  }
}

/// The life of the thread that watches the deadline for forming, and later tears down.
void world_member::live() {
  ::pthread_setname_np(::pthread_self(), "troupe-world");
  const auto deadline = deadline_after(options_.timeout);
  lock_type lock(mutex_);
  std::jthread connecting;
  if (changed_.wait_until(lock, deadline, [this] { return wire_ || ended_; }) && !ended_)
    connecting = std::jthread([this] { connect(); });
  if (!changed_.wait_until(lock, deadline, [this] { return connected_ || ended_; }))
    tell(board_signal::broken,
         {c10::str("rank ", options_.rank, " gave up forming it after ", spell(options_.timeout)),
          "-1"});
  if (connected_)
    connecting = {};
  changed_.wait(lock, [this] { return aborted_; });
  lock.unlock();
  if (wire_)
    wire_->abort();
  connecting = {};
  lock.lock();
  changed_.wait(lock, [this] { return std::ranges::none_of(lanes_, &lane::busy); });
  lock.unlock();
  if (wire_)
    wire_->close();
  lock.lock();
  torn_down_ = true;
  changed_.notify_all();
}

void world_member::connect() {
  try {
    wire_->connect(keys_);
  } catch (const std::exception& failure) {
    const auto* lost = dynamic_cast<const communication_error*>(&failure);
    return give_up(c10::str("rank ", options_.rank, " cannot connect: ", failure.what()),
                   lost != nullptr ? lost->suspect() : -1);
  }
  const std::lock_guard lock(mutex_);
  connected_ = true;
  formed_->end({}, nullptr);
  for (auto& each : lanes_)
    each.wake.notify_one();
  release_the_departed();
  changed_.notify_all();
}

void world_member::give_up(const std::string& why, int suspect) {
  const std::lock_guard lock(mutex_);
  ask_for_fence(why, suspect);
}

void world_member::ask_for_fence(const std::string& why, int suspect) {
  if (ended_)
    return;
  tell(board_signal::broken, {why, std::to_string(suspect)});
  end(why, suspect);
}

void world_member::end(const std::string& why, int suspect) {
  if (ended_)
    return;
  ended_ = why;
  suspect_ = suspect;
  if (wire_)
    wire_->fence();
  ending_.request_stop();
  const auto failure = std::make_exception_ptr(error(why, suspect));
  formed_->end({}, failure);
  for (auto& each : lanes_) {
    for (const auto& waiting : std::exchange(each.queue, {}))
      waiting.state->end({}, failure);
    each.wake.notify_one();
  }
  changed_.notify_all();
}

/// An operation that has ended for the one who left may still be ending here, and needs its
/// connections until then.
void world_member::release_the_departed() {
  for (auto& [peer, leaver] : departed_) {
    const auto catches_up = [](const lane& own, int64_t theirs) {
      return own.busy && own.done < theirs;
    };
    if (leaver.released || (!connected_ && !ended_) ||
        catches_up(lane_for(lane_kind::receiving, peer), leaver.done[0]) ||
        catches_up(lane_for(lane_kind::sending, peer), leaver.done[1]) ||
        catches_up(collectives_lane(), leaver.done[2]))
      continue;
    leaver.released = true;
    if (wire_)
      wire_->cut(peer);
    tell(board_signal::released, {std::to_string(peer)});
  }
}

void world_member::leave() {
  lock_type lock(mutex_);
  left_ = true;
  bool unfinished = !connected_;
  for (auto& each : lanes_) {
    const bool receives = each.kind == lane_kind::receiving;
    unfinished = (each.busy && !(receives && each.idle_receive.exchange(false))) ||
                 (!receives && !each.queue.empty()) || unfinished;
  }
  if (unfinished) {
    ask_for_fence(c10::str("rank ", options_.rank, " has left ",
                           connected_ ? "in the middle of an operation" : "before it had formed"),
                  options_.rank);
  } else if (!ended_) {
    field_list last_words;
    for (size_t peer = 0; 2 * peer + 1 < lanes_.size(); ++peer)
      last_words.push_back(c10::str(lanes_[2 * peer].done, " ", lanes_[2 * peer + 1].done, " ",
                                    collectives_lane().done));
    tell(board_signal::leave, last_words);
    end(c10::str("rank ", options_.rank, " has left"), options_.rank);
  }
  changed_.wait(lock, [this] { return aborted_; });
}

void world_member::await_teardown(std::chrono::milliseconds patience) {
  lock_type lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return torn_down_; });
}

backend world_member::kind() const {
  const std::lock_guard lock(mutex_);
  return kind_;
}

std::optional<std::string> world_member::ended() const {
  const std::lock_guard lock(mutex_);
  return ended_;
}

bool world_member::has_left() const {
  const std::lock_guard lock(mutex_);
  return left_;
}

} // namespace troupe::detail
