#include "tests/comm/scenarios.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include "net/comm/cuda_loader.hpp"
#include "tests/comm/mappings.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include <array>
#include <csignal>
#include <future>
#include <map>
#include <sys/resource.h>

namespace troupe::testing {

void expect(bool holds, const std::string& what) {
  if (!holds)
    throw std::logic_error(what);
}

namespace {

at::Tensor placed(const stage& on, const at::Tensor& tensor) {
  return on.on_gpu ? tensor.to(at::Device(gpu_type(), 0)) : tensor.clone();
}

/// A copy of a row, in the middle of an exposed storage.
at::Tensor placed_exposed(const stage& on, const at::Tensor& row) {
  const auto whole = placed(on, row.new_zeros({row.numel() + 5}));
  expose(on.comm, whole);
  return whole.narrow(0, 3, row.numel()).copy_(row);
}

/// Rank `rank`'s input, which every rank can work out. Its sums are exact in every type.
at::Tensor input_of(int rank, int64_t length, at::ScalarType type) {
  const auto generator = at::detail::createCPUGenerator(length * 64 + rank);
  const int64_t low = type == at::kByte ? 0 : -20;
  auto input = at::randint(low, 20, {length}, generator, at::kLong);
  return type == at::kLong ? input.mul((int64_t{1} << 55) + 1) : input.to(type);
}

/// Operations that are all in flight at once, and what each must yield.
class batch {
public:
  explicit batch(const stage& on, bool exposed = false) : on_(on), exposed_(exposed) {}

  void all_reduce(int64_t length, at::ScalarType type, reduction how) {
    auto wanted = input_of(0, length, type);
    for (int rank = 1; rank < on_.comm.size(); ++rank) {
      const auto next = input_of(rank, length, type);
      wanted = how == reduction::sum   ? wanted.add(next)
               : how == reduction::max ? wanted.maximum(next)
                                       : wanted.minimum(next);
    }
    on_.comm.start_all_reduce(buffer_of(add(wanted)), how);
  }

  void broadcast(int64_t length, at::ScalarType type, int root) {
    on_.comm.start_broadcast(buffer_of(add(input_of(root, length, type))), root);
  }

  void check() {
    on_.comm.wait();
    for (const auto& [result, wanted] : pairs_)
      expect(result.cpu().equal(wanted), "a wrong result for " + std::to_string(wanted.numel()) +
                                             " of " + c10::toString(wanted.scalar_type()));
    pairs_.clear();
  }

private:
  at::Tensor add(const at::Tensor& wanted) {
    const auto own = input_of(on_.comm.rank(), wanted.numel(), wanted.scalar_type());
    const auto given = exposed_ ? placed_exposed(on_, own) : placed(on_, own);
    return pairs_.emplace_back(given, wanted).first;
  }

  const stage& on_;
  bool exposed_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs_;
};

void once(const stage& on) {
  batch work(on);
  work.all_reduce(1000, at::kFloat, reduction::sum);
  work.check();
}

void types(const stage& on) {
  batch work(on);
  for (const auto type :
       {at::kFloat, at::kDouble, at::kBFloat16, at::kHalf, at::kLong, at::kInt, at::kByte})
    for (const auto how : {reduction::sum, reduction::max, reduction::min})
      for (const int64_t length : {0, 131, 50'021})
        work.all_reduce(length, type, how);
  work.check();
}

// On both sides of where the CPU back ends change method, and of their chunks' ends.
void lengths(const stage& on) {
  batch work(on);
  for (const int64_t length : {1, 2, 33, 8192, 8193, 262'144, 262'145, 1'048'576, 4'200'001})
    work.all_reduce(length, at::kFloat, reduction::sum);
  work.check();
}

void broadcasts(const stage& on) {
  batch work(on);
  for (int root = 0; root < on.comm.size(); ++root)
    for (const auto type : {at::kBool, at::kShort, at::kComplexDouble})
      for (const int64_t length : {0, 1, 50'021})
        work.broadcast(length, type, root);
  work.broadcast(2'100'001, at::kLong, on.comm.size() - 1);
  work.check();
}

// `reduce`, `all_gather`, `reduce_scatter`, a broadcast to one member, and a barrier, all at once.
void shares(const stage& on) {
  using enum collective_kind;
  const int rank = on.comm.rank();
  const int size = on.comm.size();
  for (const int64_t length : {0, 3, 700'001}) {
    const auto of = [&](int member) { return input_of(member, length * size, at::kInt); };
    const auto share = [&](const at::Tensor& whole, int member) {
      return whole.narrow(0, member * length, length);
    };
    const auto sum = of(0);
    const auto gathered = of(0);
    for (int member = 1; member < size; ++member) {
      sum.add_(of(member));
      share(gathered, member).copy_(share(of(member), member));
    }
    const auto scattered = of(rank);
    share(scattered, rank).copy_(share(sum, rank));
    const auto started = [&](collective operation) {
      auto tensor = placed(on, of(rank));
      operation.data = buffer_of(tensor);
      on.comm.start(operation);
      return tensor;
    };
    const auto reduced = started({.kind = reduce, .root = size - 1});
    const auto all = started({all_gather});
    on.comm.start({barrier});
    const auto own = started({reduce_scatter});
    const auto sent = started({.kind = broadcast, .root = size - 1, .receivers = {0}});
    on.comm.wait();
    expect(reduced.cpu().equal(rank == size - 1 ? sum : of(rank)), "reduce is off");
    expect(all.cpu().equal(gathered), "all_gather is off");
    expect(own.cpu().equal(scattered), "reduce_scatter is off");
    expect(rank != 0 || sent.cpu().equal(of(size - 1)), "a broadcast to one member is off");
  }
}

// Every pair has a length of its own. Only ranks 0 and 1 then send and receive.
void transfers(const stage& on) {
  const int rank = on.comm.rank();
  const auto message = [](int from, int to) {
    return input_of(from, int64_t{(from + 2 * to) % 3} * 400'001, at::kFloat);
  };
  const auto check = [&](collective_kind kind, int members) {
    const std::vector<buffer> none(on.comm.size());
    collective operation{.kind = kind, .sent = none, .received = none};
    std::map<int, at::Tensor> got;
    for (int peer = 0; peer < members; ++peer) {
      if (peer == rank)
        continue;
      operation.sent[peer] = buffer_of(placed(on, message(rank, peer)));
      operation.received[peer] = buffer_of(got[peer] = placed(on, message(peer, rank).zero_()));
    }
    on.comm.start(operation);
    on.comm.wait();
    for (const auto& [peer, tensor] : got)
      expect(tensor.cpu().equal(message(peer, rank)), "a transfer is off");
  };
  check(collective_kind::all_to_all, on.comm.size());
  if (rank < 2 && on.comm.options().node_starts.empty())
    check(collective_kind::send_receive, 2);
  once(on);
}

void exposed(const stage& on) {
  batch work(on, true);
  for (const int64_t length : {0, 1, 33, 1019, 1020, 300'001}) {
    for (const auto type : {at::kFloat, at::kBFloat16, at::kLong})
      for (const auto how : {reduction::sum, reduction::max})
        work.all_reduce(length, type, how);
    for (int root = 0; root < on.comm.size(); ++root)
      work.broadcast(length, at::kShort, root);
  }
  work.check();
  once(on);
}

void exposed_past_limit(const stage& on) {
  std::signal(SIGXFSZ, SIG_IGN); // As a worker does.
  const auto ones = at::full({1000}, 1, at::kInt);
  // A limit on files applies only to a call that extends one, as the last rank's always does.
  const bool limited = on.comm.rank() == on.comm.size() - 1;
  const auto under = [&](auto resource, rlim_t most) {
    rlimit usual{};
    ::getrlimit(resource, &usual);
    const rlimit low{limited ? most : usual.rlim_cur, usual.rlim_max};
    ::setrlimit(resource, &low);
    auto tensor = placed_exposed(on, ones);
    ::setrlimit(resource, &usual);
    expect(!is_shared_memory(tensor.const_data_ptr()), "a limit did not apply");
    return tensor;
  };
  const std::array tensors = {under(RLIMIT_FSIZE, 4096), under(RLIMIT_AS, rlim_t{1} << 60),
                              under(RLIMIT_DATA, rlim_t{1} << 60), placed_exposed(on, ones)};
  expect(is_shared_memory(tensors.back().const_data_ptr()), "a limit outlasted its time");
  for (const auto& tensor : tensors) {
    on.comm.start_all_reduce(buffer_of(tensor));
    on.comm.wait();
    expect(tensor.eq(on.comm.size()).all().item<bool>(), "a sum is off");
  }
}

// Rounding makes these sums depend on the order of their terms.
void rounding(const stage& on) {
  std::string bytes;
  for (const int64_t length : {1001, 300'001}) {
    const auto noise = [&](int rank) {
      return at::randn({length}, at::detail::createCPUGenerator(rank));
    };
    auto wanted = noise(0).to(at::kDouble);
    for (int rank = 1; rank < on.comm.size(); ++rank)
      wanted.add_(noise(rank));
    const auto sum = placed(on, noise(on.comm.rank()));
    const auto in_place = placed_exposed(on, sum);
    on.comm.start_all_reduce(buffer_of(sum));
    on.comm.start_all_reduce(buffer_of(in_place));
    on.comm.wait();
    expect(on.on_gpu || in_place.equal(sum), "exposing a tensor changed its sum");
    const auto result = sum.cpu();
    expect(result.to(at::kDouble).allclose(wanted, 0, 1e-5), "a sum is off");
    bytes.append(static_cast<const char*>(result.data_ptr()), result.nbytes());
  }
  on.report("digest " + std::to_string(std::hash<std::string>()(bytes)));
}

void from_hook(const stage& on) {
  batch work(on);
  std::async(std::launch::async, [&] { work.all_reduce(1000, at::kFloat, reduction::sum); }).get();
  work.all_reduce(10, at::kLong, reduction::max);
  work.check();
}

void host_tensors(const stage& on) {
  once({on.comm, on.keys, false, on.report});
}

// It spends nearly all its time inside collectives, and checks every one that succeeds.
void endless(const stage& on) {
  const int size = on.comm.size();
  const auto small = placed(on, at::full({100}, 0, at::kInt));
  const auto zeros = at::full({1'500'000}, 0, at::kInt);
  const std::array both_ways = {placed_exposed(on, zeros), placed(on, zeros)};
  for (int step = 0;; ++step) {
    const int root = step % size;
    const auto& large = both_ways.at(step % 2);
    small.fill_(step + on.comm.rank());
    large.fill_(step + on.comm.rank());
    on.comm.start_all_reduce(buffer_of(large));
    on.comm.start_broadcast(buffer_of(small), root);
    on.comm.wait();
    const auto [low, high] = large.aminmax();
    const int sum = step * size + size * (size - 1) / 2;
    expect(low.item<int>() == sum && high.item<int>() == sum &&
               small.eq(step + root).all().item<bool>(),
           "junk counted as success");
    if (step == 0)
      on.report("looping");
  }
}

// Rank 0 calls `wait` only when the test says so.
void late_wait(const stage& on) {
  batch work(on);
  work.all_reduce(1000, at::kFloat, reduction::sum);
  on.comm.hold_back(nullptr); // NCCL promises no launch before it is asked about one.
  if (on.comm.rank() == 2)    // With tiers it is alone on its node, so no rank needs its `wait`.
    on.keys.get("go");
  work.check();
}

// Rank 0 starts only when the test says so.
void late_start(const stage& on) {
  on.report("starting");
  if (on.comm.rank() == 0)
    on.keys.get("go");
  once(on);
}

void other_length(const stage& on) {
  on.comm.start_all_reduce(buffer_of(at::full({on.comm.rank() == 0 ? 2000 : 1000}, 1, at::kFloat)));
  on.comm.wait();
}

void other_type(const stage& on) {
  on.comm.start_all_reduce(
      buffer_of(at::full({1000}, 1, on.comm.rank() == 0 ? at::kInt : at::kFloat)));
  on.comm.wait();
}

void bad_arguments(const stage& on) {
  const auto refuses = [](const std::string& cause, const std::function<void()>& call) {
    std::string message;
    try {
      call();
    } catch (const std::invalid_argument& error) {
      message = error.what();
    }
    expect(message.find(cause) != std::string::npos, "no refusal that says " + cause);
  };
  const auto square = placed(on, at::full({4, 4}, 1, at::kFloat));
  refuses("contiguous", [&] { on.comm.start_all_reduce(buffer_of(square.t())); });
  refuses("contiguous", [&] { on.comm.start_broadcast(buffer_of(at::Tensor()), 0); });
  refuses("can be reduced", [&] { on.comm.start_all_reduce(buffer_of(square.to(at::kBool))); });
  refuses("each rank", [&] { on.comm.start({collective_kind::all_to_all}); });
  refuses("rank -1", [&] { on.comm.start_broadcast(buffer_of(square), -1); });
  refuses("world of", [&] { on.comm.start_broadcast(buffer_of(square), on.comm.size()); });
  once(on);
}

} // namespace

void play(const std::string& name, const stage& on) {
  static const std::map<std::string, void (*)(const stage&)> scenarios{
      {"once", once},
      {"types", types},
      {"lengths", lengths},
      {"broadcasts", broadcasts},
      {"shares", shares},
      {"transfers", transfers},
      {"exposed", exposed},
      {"exposed_past_limit", exposed_past_limit},
      {"rounding", rounding},
      {"from_hook", from_hook},
      {"host_tensors", host_tensors},
      {"endless", endless},
      {"late_wait", late_wait},
      {"late_start", late_start},
      {"other_length", other_length},
      {"other_type", other_type},
      {"bad_arguments", bad_arguments}};
  scenarios.at(name)(on);
}

} // namespace troupe::testing
