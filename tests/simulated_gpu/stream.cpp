#include "tests/simulated_gpu/stream.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <ranges>
#include <utility>

namespace troupe::testing::gpu {
namespace {

constexpr std::chrono::milliseconds lateness{1};

thread_local int64_t waits_so_far = 0;
thread_local bool is_polling = false;

struct stream_table {
  std::mutex mutex; ///< Guards every stream.
  std::condition_variable advanced;
  std::map<int64_t, stream*> by_id;
  int64_t last_id = 0;
};

stream_table& streams() {
  static auto* const table = new stream_table;
  return *table;
}

bool conflict(const access& one, const access& other) {
  const auto begin = [](const access& of) { return reinterpret_cast<uintptr_t>(of.address); };
  return (one.writes || other.writes) && begin(one) < begin(other) + other.bytes &&
         begin(other) < begin(one) + one.bytes;
}

} // namespace

int64_t host_waits() {
  return waits_so_far;
}

bool event::query() const {
  waits_so_far += std::exchange(is_polling, true) ? 0 : 1;
  return stream::reach(*this, false, true);
}

void event::synchronize() const {
  ++waits_so_far;
  stream::reach(*this, true, true);
}

stream::stream(int card) : card_(card) {
  const std::lock_guard lock(streams().mutex);
  id_ = ++streams().last_id;
  streams().by_id[id_] = this;
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

stream::~stream() {
  thread_.request_stop();
  thread_.join();
  const std::lock_guard lock(streams().mutex);
  streams().by_id.erase(id_);
  for (const auto& [id, other] : streams().by_id)
    other->follows_.erase(id_);
}

stream& stream::default_of(int card) {
  static std::mutex mutex;
  static auto* const defaults = new std::map<int, stream>;
  const std::lock_guard lock(mutex);
  return defaults->try_emplace(card, card).first->second;
}

stream& stream::with_id(int64_t id) {
  const std::lock_guard lock(streams().mutex);
  return *streams().by_id.at(id);
}

void stream::launch(kernel work) {
  is_polling = false;
  require_sound(card_);
  if (recorded_)
    return recorded_->push_back(std::move(work));
  const auto seed = work.draw_seed ? work.draw_seed() : 0;
  const std::lock_guard lock(streams().mutex);
  require_ordered(work);
  for (const auto& memory : work.memory)
    unsettled_.push_back({launched_ + 1, memory, work.name});
  enqueue([work = std::move(work), seed, card = card_] {
    if (!std::ranges::all_of(work.memory, is_device_address, &access::address))
      return spoil(card, status::illegal_address);
    try {
      work.run(seed);
    } catch (const std::exception& failure) {
      std::fprintf(stderr, "%s: %s\n", work.name.c_str(), failure.what());
      spoil(card, status::assertion);
    }
  });
}

void stream::require_ordered(const kernel& work) const {
  for (const auto& [id, other] : streams().by_id) {
    if (other == this)
      continue;
    const auto known = follows_.contains(id) ? follows_.at(id) : 0;
    for (const auto& past : std::views::reverse(other->unsettled_)) {
      if (past.launch <= known)
        break;
      if (std::ranges::any_of(work.memory, std::bind_front(conflict, past.memory)))
        throw std::logic_error("a wait between streams is missing: " + work.name +
                               " uses the memory of " + past.kernel);
    }
  }
}

void stream::enqueue(std::function<void()> task) {
  queue_.push_back(std::move(task));
  follows_[id_] = ++launched_;
  if (queue_.size() == 1)
    wake_.notify_one();
}

event stream::record() const {
  require_sound(card_);
  const std::lock_guard lock(streams().mutex);
  event point{id_, follows_};
  point.after[id_] = launched_;
  return point;
}

void stream::wait(const event& point) {
  require_sound(card_);
  if (point.stream == id_ || fault_fires("drop-waits"))
    return;
  const std::lock_guard lock(streams().mutex);
  for (const auto& [id, launch] : point.after)
    follows_[id] = std::max(follows_[id], launch);
  enqueue([point] {
    try {
      reach(point, true, false);
    } catch (const error&) {
      return; // The host learns of it.
    }
  });
}

bool stream::query() const {
  if (recorded_)
    throw error(status::while_recording);
  return record().query();
}

void stream::synchronize() const {
  if (recorded_)
    throw error(status::while_recording);
  record().synchronize();
}

void stream::flush() const {
  if (recorded_)
    throw error(status::while_recording);
  reach(record(), true, false);
}

bool stream::reach(const event& point, bool blocks, bool orders) {
  auto& table = streams();
  std::unique_lock lock(table.mutex);
  const auto passed = [&] {
    const auto found = table.by_id.find(point.stream);
    if (found == table.by_id.end())
      return true;
    auto& owner = *found->second;
    require_sound(owner.card_);
    const auto launch = point.after.at(point.stream);
    if (owner.finished_ < launch && owner.wanted_.insert(launch).second)
      owner.wake_.notify_one();
    return owner.finished_ >= launch;
  };
  if (blocks)
    table.advanced.wait(lock, passed);
  else if (!passed())
    return false;
  for (const auto& [id, launch] : point.after)
    if (const auto found = table.by_id.find(id); orders && found != table.by_id.end())
      for (auto& past = found->second->unsettled_; !past.empty() && past.front().launch <= launch;)
        past.pop_front();
  return true;
}

void stream::synchronize_card(int card) {
  require_sound(card);
  std::vector<event> ends;
  {
    const std::lock_guard lock(streams().mutex);
    for (const auto& [id, each] : streams().by_id)
      if (each->card_ == card)
        ends.push_back({id, {{id, each->launched_}}});
  }
  for (const auto& end : ends)
    end.synchronize();
}

void stream::begin_recording() {
  if (this == &default_of(card_))
    throw error(status::while_recording);
  recorded_.emplace();
}

std::vector<kernel> stream::end_recording() {
  return std::exchange(recorded_, {}).value();
}

void stream::work(const std::stop_token& stop) {
  std::unique_lock lock(streams().mutex);
  while (wake_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    wake_.wait_for(lock, stop, lateness, [this] { return !wanted_.empty(); });
    auto tasks = std::exchange(queue_, {});
    lock.unlock();
    look_for_faults(card_);
    for (auto& task : tasks) {
      if (card_status(card_) == status::ok)
        task();
      task = nullptr;
      lock.lock();
      // Waking the host after each kernel would take longer than most kernels do.
      if (wanted_.erase(++finished_) > 0 || card_status(card_) != status::ok)
        streams().advanced.notify_all();
      lock.unlock();
    }
    lock.lock();
  }
}

} // namespace troupe::testing::gpu
