// The program of the tests' groups. Run by itself, it is a driver that holds a group until killed.
#include "tests/groups/tensor_calls.hpp"
#include "troupe/executor.hpp"
#include "troupe/functions.hpp"
#include "troupe/program.hpp"
#include "troupe/report.hpp"

#include <ATen/ops/full.h>

#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <iostream>
#include <thread>
#include <unistd.h>

namespace {

namespace self = troupe::this_worker;
using path = std::filesystem::path;
using troupe::register_function;

/// Tests read these lines to learn what has run, and where.
void note(const path& log, const std::string& what) {
  std::ofstream(log, std::ios::app) << what + " " + std::to_string(::getpid()) + "\n";
}

bool first_to_claim(const path& file) {
  return ::open(file.c_str(), O_CREAT | O_EXCL | O_WRONLY, 0600) >= 0;
}

void nap_until(const std::function<bool()>& holds) {
  while (!holds())
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

double sum_of_ranks() {
  auto& world = self::process_group();
  const auto sum = at::full({1000}, world.rank() + 1.0, at::kDouble);
  world.all_reduce(sum);
  return sum.const_data_ptr<double>()[999];
}

class tally {
public:
  tally(int start, path log) : count_(start), log_(std::move(log)) { note(log_, "made"); }
  tally(const tally&) = delete;
  tally& operator=(const tally&) = delete;
  ~tally() { note(log_, "destroyed"); }

  int add(int amount) { return count_ += amount; }
  int count() const noexcept { return count_; }

private:
  int count_;
  path log_;
};

void register_plain_calls() {
  register_function("nothing", [] {});
  register_function("ranks", self::ranks);
  register_function("pid", [] { return ::getpid(); });
  register_function("label", [](const std::string& text, int times) {
    return text + std::to_string(times * self::ranks().rank);
  });
  register_function("scale",
                    [](const at::Tensor& tensor) { return tensor.mul(self::ranks().rank); });
  register_function("remember", [held = 0](std::optional<int> value) mutable {
    return held = value.value_or(held);
  });
  register_function("variable", [](const std::string& name) {
    const char* value = std::getenv(name.c_str());
    return std::string(value != nullptr ? value : "unset");
  });
  register_function("gpus", [] {
    std::vector<int> indices;
    for (const auto& each : self::gpus())
      indices.push_back(each.index());
    return indices;
  });
  register_function("print", [](const std::string& text) { std::cout << text << std::flush; });
  register_function("note", note);
  troupe::register_class<tally, int, path>("tally")
      .method("add", &tally::add)
      .method("count", &tally::count);
}

void register_waits() {
  register_function("wait_for_file", [](const path& log, const path& file) {
    note(log, "waiting");
    nap_until([&] { return exists(file); });
    note(log, "finished");
  });
  register_function("wait_for_stop", [](const path& log) {
    note(log, "waiting");
    nap_until([] { return self::stop_token().stop_requested(); });
  });
  register_function("tidy_up_after_stop", [](const path& log) {
    note(log, "waiting");
    nap_until([] { return self::stop_token().stop_requested(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    note(log, "tidied");
  });
  register_function("hang", [](const path& log) {
    note(log, "hanging");
    nap_until([] { return false; });
  });
}

void register_faults() {
  register_function("throw_in", [](int rank, const path& release) {
    if (self::ranks().rank == rank)
      throw std::runtime_error("no \x1b luck");
    nap_until([&] { return exists(release); });
  });
  register_function("fork", [] {
    const int child = ::fork();
    if (child == 0)
      nap_until([] { return false; });
    return child;
  });
  register_function("die", [] { ::raise(SIGKILL); });
  register_function("die_once", [](const path& fired) {
    if (first_to_claim(fired))
      ::raise(SIGKILL);
  });
  register_function("hang_or_die_once", [](const path& fired, const path& log) {
    if (exists(fired))
      return;
    if (self::ranks().rank == 0) {
      note(log, "hanging");
      nap_until([] { return false; });
    }
    nap_until([&] { return exists(log); });
    first_to_claim(fired);
    ::raise(SIGKILL);
  });
}

void register_collectives() {
  register_function("sum", sum_of_ranks);
  register_function("sum_but_rank_one_dies_once", [](const path& fired) {
    if (self::ranks().rank == 1 && first_to_claim(fired))
      ::raise(SIGKILL);
    return sum_of_ranks();
  });
  register_function("sum_but_rank_one_throws", [] {
    if (self::ranks().rank == 1)
      throw std::runtime_error("not today");
    return sum_of_ranks();
  });
  register_function("barrier", [](const path& log) {
    note(log, "waiting");
    self::process_group().barrier();
  });
}

/// Adds the sum of the ranks to a tensor in each step, and returns the step that it began with.
int count_steps(int steps, const path& fired) {
  std::pair state(0, at::full({}, 0.0));
  if (const auto saved = self::checkpoint())
    state = saved->as<decltype(state)>();
  auto& [step, total] = state;
  const int first = step;
  while (step < steps) {
    self::process_group().barrier(); // Rank 0 has then reported the last step.
    if (step == 3 && self::ranks().rank == 1 && first_to_claim(fired))
      ::raise(SIGKILL);
    total.add_(sum_of_ranks());
    if (++step; self::ranks().rank == 0)
      self::report({{"step", step}}, state);
    else
      troupe::report_scalar("total", total.item<double>());
  }
  return first;
}

void register_reports() {
  register_function("count_steps", count_steps);
  register_function("report", [](const troupe::metric_map& metrics) { self::report(metrics); });
  register_function("report_scalars", [](int count, const path& log) {
    for (int value = 0; value < count; ++value) {
      troupe::report_scalar("value", value);
      note(log, "reported");
    }
  });
  // Rank 1 asks only when rank 0 has reported the next.
  register_function("advance_checkpoint", [](const path& file) {
    if (self::ranks().rank == 1)
      nap_until([&] { return exists(file); });
    const int found = self::checkpoint().value().as<int>();
    if (self::ranks().rank == 0)
      self::report({}, found + 1);
    first_to_claim(file);
    return found;
  });
}

} // namespace

int main() {
  register_plain_calls();
  register_waits();
  register_faults();
  register_collectives();
  register_reports();
  troupe::testing::register_tensor_calls();
  troupe::serve_if_worker();

  troupe::worker_group group(troupe::cluster(), {.workers = 2, .resources = {{"disk", 1}}});
  group.start();
  std::cout << "started\n" << std::flush;
  ::pause();
}
