// A leader receives from two senders, each in a world of its own. One sender is killed: the other's
// messages keep coming, and a new sender joins in a third world.
#include <troupe/troupe.hpp>

#include <ATen/ops/full.h>

#include <csignal>
#include <iostream>

namespace {

/// Runs in a worker: it sends 0, 1, 2 and so on, each when the leader has taken the one before.
void send_numbers(const std::string& name) {
  const auto world = troupe::join_world(name, /*rank=*/1, /*size=*/2);
  try {
    for (int64_t number = 0;; ++number) {
      world.send(at::full({1024}, number, at::kLong), 0);
      world.receive(0);
    }
  } catch (const troupe::world_error&) {
    world.leave(); // The leader has left.
  }
}

/// Rank 0 of all the worlds. It is no worker, so it has to name the supervisor.
class leader {
public:
  explicit leader(std::string supervisor) : supervisor_(std::move(supervisor)) {}
  leader(const leader&) = delete;
  leader& operator=(const leader&) = delete;
  ~leader() {
    for (const auto& world : worlds_)
      world.leave();
  }

  void join(const std::string& name) {
    worlds_.push_back(troupe::join_world(name, 0, 2, {.supervisor = supervisor_}));
    receives_.push_back(worlds_.back().start_receive(1));
  }

  /// Takes the next message from whichever world has one, or the news that a world has failed.
  void receive() {
    const auto which = troupe::wait_any(receives_);
    const auto& world = worlds_[which];
    try {
      if (receives_[which].tensor()[0].item<int64_t>() != counts_[world.name()]++)
        throw std::runtime_error("a message was lost");
      world.send(at::full({}, 1), 1);
      receives_[which] = world.start_receive(1);
    } catch (const troupe::world_error& error) {
      std::cout << error.what() << '\n';
      worlds_.erase(worlds_.begin() + static_cast<std::ptrdiff_t>(which));
      receives_.erase(receives_.begin() + static_cast<std::ptrdiff_t>(which));
    }
  }

  /// Receives `count` more in every world that works.
  void receive_from_all(int64_t count) {
    auto before = counts_;
    const auto lags = [&](const troupe::world& world) {
      return counts_[world.name()] < before[world.name()] + count;
    };
    while (std::ranges::any_of(worlds_, lags))
      receive();
    for (const auto& world : worlds_)
      std::cout << world.name() << ": " << counts_[world.name()] << " messages, none lost\n";
  }

  size_t size() const { return worlds_.size(); }

private:
  std::string supervisor_;
  std::vector<troupe::world> worlds_;
  std::vector<troupe::operation> receives_;
  std::map<std::string, int64_t> counts_;
};

bool lead() {
  const troupe::cluster cluster;
  troupe::worker_group senders(cluster, {.workers = 2, .cpus = 0.25});
  senders.start();
  leader self(cluster.address());
  const auto connect = [&](int rank, const std::string& name) {
    senders.execute_single_async(rank, "send_numbers", name);
    self.join(name);
  };
  connect(0, "first");
  connect(1, "second");
  self.receive_from_all(100);

  ::kill(senders.workers()[1].pid(), SIGKILL);
  self.receive_from_all(100);
  const bool one_failed = self.size() == 1;

  senders.replace_workers({1});
  connect(1, "third");
  self.receive_from_all(100);
  return one_failed && self.size() == 2;
}

} // namespace

int main() {
  troupe::register_function("send_numbers", send_numbers);
  troupe::serve_if_worker();
  try {
    return lead() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
