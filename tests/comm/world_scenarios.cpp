#include "tests/comm/world_scenarios.hpp"

#include "tests/comm/scenarios.hpp"

#include <ATen/ATen.h>

#include <future>
#include <iostream>

namespace troupe::testing {
namespace among_worlds {

using namespace std::chrono_literals;
using tensors = std::vector<at::Tensor>;

/// A world that is left, and torn down, at the end of its scope.
class seat {
public:
  seat(const world_stage& on, const std::string& name, int rank, int size,
       std::chrono::milliseconds timeout = 10min) {
    auto options = on.options;
    options.world = name;
    options.rank = rank;
    options.size = size;
    options.timeout = timeout;
    member_ = detail::world_member::join(options);
    world_.emplace(member_);
  }
  seat(const seat&) = delete;
  ~seat() {
    member_->leave();
    member_->await_teardown(1min);
  }

  world* operator->() { return &*world_; }

private:
  std::shared_ptr<detail::world_member> member_;
  std::optional<world> world_;
};

/// Small whole numbers that follow from `key`, so that sums are exact in every type.
at::Tensor values(const world_stage& on, int key, int64_t rows, at::ScalarType type = at::kFloat) {
  return at::arange(rows * 2).mul(key + 1).add(key).remainder(13).view({rows, 2}).to(type).to(
      on.options.device);
}

void expect_equal(const tensors& got, const tensors& wanted, const std::string& what) {
  const auto same = [](const at::Tensor& one, const at::Tensor& other) {
    return one.scalar_type() == other.scalar_type() && one.device() == other.device() &&
           one.equal(other);
  };
  expect(std::ranges::equal(got, wanted, same), "a wrong result from " + what);
}

template <class Error>
std::string expect_error(const std::function<void()>& work, const std::string& text) {
  try {
    work();
  } catch (const Error& error) {
    std::string what = error.what();
    expect(what.find(text) != std::string::npos, "\"" + what + "\" lacks \"" + text + "\"");
    return what;
  }
  throw std::logic_error("nothing was thrown, where this was expected: " + text);
}

void await_go() {
  std::string word;
  std::cin >> word;
}

/// Starts every kind of operation before it waits for any.
void check_all_kinds(const world_stage& on, seat& world, int64_t rows, at::ScalarType type) {
  const int rank = world->rank();
  const int size = world->size();
  const int root = size - 1;
  const auto of = [&](int member, int64_t more = 0) {
    return values(on, member, rows + more, type);
  };
  const auto list = [&](const auto& make) {
    tensors all;
    for (int member = 0; member < size; ++member)
      all.push_back(make(member));
    return all;
  };
  const auto stacked = at::stack(list(of));
  const auto sum = stacked.sum(0).to(type);
  const auto ragged = list([&](int member) { return of(member, member); });

  std::vector<std::tuple<std::string, operation, tensors>> started;
  const auto add = [&](const char* name, const operation& running, const tensors& wanted) {
    started.emplace_back(name, running, wanted);
  };
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank)
      continue;
    add("receive", world->start_receive(peer), {of(peer, rank).t()});
    add("receive into", world->start_receive(of(9).t(), peer), {of(peer).t()});
    add("send", world->start_send(of(rank, peer).t(), peer), {});
    add("send", world->start_send(of(rank).t(), peer), {});
  }
  add("broadcast", world->start_broadcast(of(rank), root), {of(root)});
  add("reduce", world->start_reduce(of(rank), root), {rank == root ? sum : of(rank)});
  add("sum", world->start_all_reduce(of(rank).t()), {sum.t()});
  add("max", world->start_all_reduce(of(rank), reduce_op::max), {stacked.amax(0)});
  add("min", world->start_all_reduce(of(rank), reduce_op::min), {stacked.amin(0)});
  if (type == at::kFloat)
    add("mean", world->start_all_reduce(of(rank).mul(size), reduce_op::mean), {sum});
  add("gather", world->start_gather(ragged[rank], root), rank == root ? ragged : tensors());
  add("all_gather", world->start_all_gather(ragged[rank]), ragged);
  add("scatter", world->start_scatter(rank == root ? ragged : tensors(), root), {ragged[rank]});
  add("reduce_scatter", world->start_reduce_scatter(of(rank)), {sum.tensor_split(size)[rank]});
  add("all_to_all", world->start_all_to_all(list([&](int to) { return of(rank * 4 + to, to); })),
      list([&](int from) { return of(from * 4 + rank, rank); }));
  add("barrier", world->start_barrier(), {});
  for (const auto& [name, running, wanted] : started)
    expect_equal(running.tensors(), wanted, c10::str(name, " of ", rows, " rows of ", type));
}

void operations(const world_stage& on) {
  for (int size = on.process + 1; size <= 3; ++size) {
    seat world(on, c10::str("of ", size), on.process, size);
    for (const int64_t rows : {0, 1, 7, 200'003})
      check_all_kinds(on, world, rows, at::kFloat);
    for (const auto type : {at::kDouble, at::kBFloat16, at::kLong, at::kByte})
      check_all_kinds(on, world, 5, type);
    expect(world->backend() == on.options.backend, "it has another back end");
  }
}

void bad_input(const world_stage& on) {
  const int rank = on.process;
  seat world(on, "odd", rank, 3);
  const auto one = values(on, rank, 1);
  const auto refused = expect_error<input_error>;
  refused([&] { world->start_send(one, 3); }, "has no rank 3; its ranks are 0 to 2");
  refused([&] { world->receive(rank); }, "itself");
  refused([&] { world->start_broadcast(one, -1); }, "there is no rank -1");
  refused([&] { world->start_all_to_all({one}); }, "takes 3 tensors");
  refused([&] { world->all_reduce(one.to(at::kInt), reduce_op::mean); }, "mean of tensors of type");
  refused([&] { world->all_reduce({}); }, "dense");
  refused([&] { world->start_all_reduce(one.expand({4, -1})); }, "share memory");
  world->formed().wait();
  refused([&] { const seat second(on, "odd", rank, 3); }, "exists already");

  const auto failed = expect_error<world_error>;
  failed([&] { world->all_reduce(values(on, 0, rank == 2 ? 3 : 2)); },
         "world \"odd\": the ranks disagree: rank 0 calls all_reduce (sum) of Float[2, 2], and "
         "rank 2 calls all_reduce (sum) of Float[3, 2]");
  failed([&] { world->start_all_gather(rank == 1 ? one.to(at::kLong) : one).wait(); },
         "rank 1 calls all_gather of Long[1, 2]");
  failed([&] { world->broadcast(one, rank); }, "with root 1");
  failed([&] { rank == 0 ? world->barrier() : world->all_reduce(one); }, "rank 0 calls barrier");
  if (rank == 0)
    world->send(one, 1);
  if (rank == 1) {
    failed([&] { world->receive(values(on, 0, 4), 0); },
           "rank 0 has sent Float[1, 2], and rank 1 receives into Float[4, 2]");
    expect_equal({world->receive(0)}, {values(on, 0, 1)}, "the message that did not fit");
  }
  check_all_kinds(on, world, 3, at::kFloat);

  const auto name = c10::str("alone ", rank);
  seat alone(on, name, 0, 3, 1s);
  refused([&] { const seat other(on, name, 0, 3); }, "is taken");
  refused([&] { const seat other(on, name, 1, 2); }, "has given its size as 3, not 2");
  refused([&] { const seat other(on, name, 3, 3); }, "has no rank 3");
  failed([&] { alone->barrier(); }, "gave up forming it after 1 s; ranks 1, 2 had not joined");
}

/// Each process joins its worlds, and starts their operations, in an order of its own.
void any_order(const world_stage& on) {
  std::vector<std::tuple<std::string, int, int>> plan{{"all", on.process, 3}};
  if (on.process <= 1)
    plan.emplace_back("low", on.process, 2);
  if (on.process >= 1)
    plan.emplace_back("high", on.process - 1, 2);
  std::ranges::rotate(plan, plan.begin() + (on.process == 0 ? 0 : 1));
  std::deque<seat> worlds;
  for (const auto& [name, rank, size] : plan)
    worlds.emplace_back(on, name, rank, size);
  for (int round = 0; round < 20; ++round) {
    std::vector<operation> running;
    for (auto& world : worlds) {
      const int next = (world->rank() + 1) % world->size();
      running.push_back(world->start_all_reduce(values(on, round, 500)));
      running.push_back(world->start_send(values(on, round, 500), next));
      running.push_back(world->start_receive((world->rank() + world->size() - 1) % world->size()));
    }
    wait_all(running);
    for (size_t index = 0; index < worlds.size(); ++index)
      expect_equal({running[3 * index].tensor(), running[3 * index + 2].tensor()},
                   {values(on, round, 500) * worlds[index]->size(), values(on, round, 500)},
                   worlds[index]->name());
  }
}

/// Process 0 hears 1 in world a and 2 in world b. Process 1 is lost, and 3 takes its place.
void two_senders(const world_stage& on) {
  if (on.process != 0) {
    seat world(on, on.process == 2 ? "b" : "a", 1, 2);
    const auto stop = world->start_receive(0);
    int64_t sent = 0;
    try {
      while (!stop.ready())
        world->send(at::full({3000}, sent++, at::kLong), 0);
      world->send(at::full({1}, sent, at::kLong), 0);
    } catch (const world_error& error) {
      on.report(std::string("sender failed: ") + error.what());
    }
    return;
  }
  std::array<std::optional<seat>, 2> worlds;
  std::array<int64_t, 2> counts{};
  std::vector<operation> next;
  for (const auto* name : {"a", "b"})
    next.push_back(worlds[next.size()].emplace(on, name, 0, 2)->start_receive(1));
  const auto take = [&](size_t which) {
    const auto message = next[which].tensor();
    expect(message.eq(counts[which]++).all().item<bool>(), "a message is lost or changed");
    next[which] = (*worlds[which])->start_receive(1);
    return message.numel() > 1;
  };
  while (std::ranges::min(counts) < 20)
    take(wait_any(next));
  on.report("both arrive");
  const auto why = expect_error<world_error>(
      [&] {
        for (;;)
          take(wait_any(next));
      },
      "world \"a\": ");
  expect_error<world_error>([&] { (*worlds[0])->barrier(); }, why);
  on.report("failed: " + why);

  next[0] = worlds[0].emplace(on, "a", 0, 2)->start_receive(1);
  counts[0] = 0;
  for (const size_t which : {1, 0}) {
    for (int more = 0; more < 20; ++more)
      take(which);
    (*worlds[which])->send(at::empty({0}), 1);
    while (take(which)) {
    }
  }
}

/// All three are in two worlds, and keep both busy until one of them is lost.
void two_busy_worlds(const world_stage& on) {
  std::atomic<int> busy = 0;
  const auto churn = [&](const std::string& name) {
    seat world(on, name, on.process, 3);
    return expect_error<world_error>(
        [&] {
          for (int round = 0;; ++round) {
            const auto tensor = values(on, round, 30'000);
            world->all_reduce(tensor);
            expect_equal({tensor}, {values(on, round, 30'000) * 3}, "a busy world");
            if (round == 3 && ++busy == 2)
              on.report("both busy");
          }
        },
        "rank 2");
  };
  auto other = std::async(std::launch::async, churn, "left");
  churn("right");
  other.get();
}

void idle(const world_stage& on) {
  seat world(on, "quiet", on.process, 2);
  world->formed().wait();
  if (on.process == 1) {
    await_go();
    return world->send(values(on, 1, 1), 0);
  }
  const auto pending = world->start_receive(1);
  expect(!wait_any({pending}, 1ms), "a receive has ended with nothing sent");
  on.report("waiting");
  expect_equal({pending.tensor()}, {values(on, 1, 1)}, "a long receive");
}

/// Rank 2 says its last word and leaves, while the others still wait for more from it.
void leaving(const world_stage& on) {
  for (int round = 0; round < 10; ++round) {
    seat world(on, c10::str("brief ", round), on.process, 3);
    const auto sum = values(on, 0, 50'000);
    world->all_reduce(sum);
    expect_equal({sum}, {values(on, 0, 50'000) * 3}, "a last collective");
    if (on.process == 2) {
      const auto unanswered = world->start_receive(0);
      wait_all({world->start_send(sum, 0), world->start_send(sum, 1)});
      world->leave();
      expect_error<world_error>([&] { unanswered.wait(); }, "rank 2 has left");
      continue;
    }
    const auto barrier = world->start_barrier();
    expect_equal({world->receive(2)}, {sum}, "a last message");
    expect_error<world_error>([&] { world->receive(2); }, "rank 2 has left");
    expect_error<world_error>([&] { barrier.wait(); }, " has left");
    const auto sent = world->start_send(sum, 1 - on.process);
    expect_equal({world->receive(1 - on.process)}, {sum}, "those who stay");
    sent.wait();
    expect(!world->ended(), "a leaver has ended the world");
  }
}

void orphaned(const world_stage& on) {
  seat world(on, "orphans", on.process, 2);
  world->barrier();
  on.report("formed");
  expect_error<world_error>([&] { world->receive(1 - on.process); }, "the supervisor at");
}

} // namespace among_worlds

void play(const std::string& name, const world_stage& on) {
  using namespace among_worlds;
  const std::map<std::string, void (*)(const world_stage&)> scenarios{
      {"operations", operations},   {"bad_input", bad_input},      {"any_order", any_order},
      {"two_senders", two_senders}, {"two_busy", two_busy_worlds}, {"idle", idle},
      {"leaving", leaving},         {"orphaned", orphaned}};
  scenarios.at(name)(on);
}

} // namespace troupe::testing
