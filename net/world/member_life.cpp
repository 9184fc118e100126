// How a member joins its world, hears of the others, and ends.
#include "net/world/member.hpp"

#include "base/home.hpp"
#include "base/host_probe.hpp"
#include "base/shared_monitor.hpp"
#include "base/text.hpp"

#include <c10/util/StringUtil.h>

#include <fstream>
#include <thread>
#include <unistd.h>

namespace troupe::detail {
namespace {

constexpr size_t longest_world_name = 200;

/// Memory is shared through /proc, in which a user reaches their own processes of one namespace.
std::string own_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return c10::str(boot, std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string(),
                  ::geteuid());
}

uint64_t own_process_number() {
  static const auto number = std::stoull(random_secret().substr(0, 16), nullptr, 16);
  return number;
}

void check_member(const member_options& options) {
  if (options.world.empty() || options.world.size() > longest_world_name)
    throw input_error(c10::str("a world's name has 1 to ", longest_world_name, " bytes"));
  const auto world = "world " + in_quotes(options.world);
  if (options.size < 1 || (options.size > max_world_size && !options.plain))
    throw input_error(c10::str(world, " cannot have ", options.size, " members; a world has 1 to ",
                               max_world_size));
  if (options.rank < 0 || options.rank >= options.size)
    throw input_error(
        c10::str(world, " has no rank ", options.rank, "; its ranks are 0 to ", options.size - 1));
  if (!options.backend.empty() && !backend_named(options.backend))
    throw input_error("a world's backend is nccl, tcp (also called gloo) or shared-memory, not " +
                      in_quotes(options.backend));
  if (options.timeout.count() <= 0)
    throw input_error("a world's timeout must be more than 0");
}

} // namespace

std::shared_ptr<world_member> world_member::join(member_options options) {
  options.backend = canonical_name(options.backend);
  check_member(options);
  if (!options.backend.empty())
    options.backend = name_of(*backend_named(options.backend));
  auto self = std::make_shared<world_member>(std::move(options));
  const auto& own = self->options_;
  lock_type lock(self->mutex_);
  self->ticket_ = own.coordinator->listen([self](const to_member& news) {
    const std::lock_guard guard(self->mutex_);
    std::visit([&](const auto& each) { self->on(each); }, news);
    self->changed_.notify_all();
  });
  self->tell(world_join{self->ticket_, own.world, own.rank, own.size, own.backend,
                        !own.device.is_cpu(), own_machine(), own_process_number(),
                        c10::str("pid ", ::getpid(), " on ", printable(host_name()))});
  self->changed_.wait(lock, [&] { return self->answer_ || self->ended_; });
  if (!self->answer_)
    throw self->error(*self->ended_);
  if (!self->answer_->empty())
    throw input_error(c10::str("cannot join world ", in_quotes(own.world), " as rank ", own.rank,
                               ": ", *self->answer_));
  return self;
}

world_member::world_member(member_options options)
    : options_(std::move(options)),
      keys_(std::make_shared<remote_keys>(
          remote_keys::channel{
              .put = [this](auto& key, auto& value) { tell(world_key{ticket_, key, value}); },
              .ask = [](auto&) {}},
          ending_.get_token())),
      lanes_(2 * static_cast<size_t>(options_.size) + 1) {
  if (options_.address.empty())
    options_.address = options_.coordinator->local_address();
  for (size_t index = 0; index + 1 < lanes_.size(); ++index) {
    lanes_[index].kind = static_cast<lane_kind>(index % 2);
    lanes_[index].peer = static_cast<int>(index / 2);
  }
}

void world_member::on(const world_seated& news) {
  answer_ = news.refusal;
  torn_down_ = !news.refusal.empty();
  if (!torn_down_)
    std::thread([self = shared_from_this()] { self->live(); }).detach();
}

void world_member::on(const world_fence& news) {
  end(news.why, news.suspect);
  tell(world_fenced{ticket_});
}

void world_member::on(const world_departure& news) {
  departed_[news.rank].done = news.done;
  release_the_departed();
}

void world_member::on(const world_complete& news) {
  kind_ = news.kind;
  if (ended_)
    return;
  try {
    links_.emplace(communicator_options{.kind = kind_,
                                        .rank = options_.rank,
                                        .size = options_.size,
                                        .address = options_.address,
                                        .device = options_.device.index(),
                                        .spare_cores = options_.spare_cores,
                                        .links = news.links,
                                        .cluster_key = load_cluster_key(troupe_home()).bytes},
                   options_.device, news.processes, options_.plain);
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
  if (changed_.wait_until(lock, deadline, [this] { return links_ || ended_; }) && !ended_)
    connecting = std::jthread([this] { connect(); });
  if (!changed_.wait_until(lock, deadline, [this] { return connected_ || ended_; }))
    tell(world_fence{ticket_, c10::str("rank ", options_.rank, " gave up forming it after ",
                                       format_duration(options_.timeout))});
  if (connected_)
    connecting = {};
  changed_.wait(lock, [this] { return abort_.has_value(); });
  lock.unlock();
  // The others are about to miss the supervisor too, and should name that and not this member.
  if (links_ && !abort_->all_fenced)
    std::this_thread::sleep_for(std::chrono::seconds(1));
  if (links_)
    links_->abort(abort_->all_fenced);
  connecting = {};
  lock.lock();
  changed_.wait(lock, [this] { return std::ranges::none_of(lanes_, &lane::busy); });
  lock.unlock();
  if (links_)
    links_->close();
  lock.lock();
  torn_down_ = true;
  changed_.notify_all();
}

void world_member::connect() {
  try {
    links_->connect(keys_);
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
  tell(world_fence{ticket_, why, suspect});
  end(why, suspect);
}

void world_member::end(const std::string& why, int suspect) {
  if (ended_)
    return;
  ended_ = why;
  suspect_ = suspect;
  if (options_.on_end)
    options_.on_end(why);
  if (links_)
    links_->fence();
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
        catches_up(lane_for(lane_kind::receiving, peer), leaver.done.sends) ||
        catches_up(lane_for(lane_kind::sending, peer), leaver.done.receives) ||
        catches_up(collectives_lane(), leaver.done.collectives))
      continue;
    leaver.released = true;
    if (links_)
      links_->cut(peer);
    tell(world_release{ticket_, peer});
  }
}

void world_member::leave() {
  lock_type lock(mutex_);
  if (connected_ && !ended_ && options_.size > 1) {
    lock.unlock();
    links_->flush();
    lock.lock();
  }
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
    world_leave message{ticket_};
    for (size_t peer = 0; 2 * peer + 1 < lanes_.size(); ++peer)
      message.done.push_back(
          {lanes_[2 * peer].done, lanes_[2 * peer + 1].done, collectives_lane().done});
    tell(message);
    end(c10::str("rank ", options_.rank, " has left"), options_.rank);
  }
  changed_.wait(lock, [this] { return abort_.has_value(); });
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
