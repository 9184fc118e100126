#include "tests/comm/process_world.hpp"

#include "tests/support/processes.hpp"

#include <boost/test/unit_test.hpp>

#include <csignal>
#include <sstream>

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

int generations_so_far = 0;

fs::path proc_folder(const child_process& process) {
  return fs::path("/proc") / std::to_string(process.pid());
}

long entries_in(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

/// The rest of the first whole line that has `start`, if there is one yet.
std::optional<std::string> rest_of_line(const std::string& text, const std::string& start) {
  const auto from = text.find(start);
  const auto to = text.find('\n', from);
  if (to == std::string::npos)
    return std::nullopt;
  const auto rest = text.substr(from + start.size(), to - from - start.size());
  return rest.substr(rest.starts_with(' ') ? 1 : 0);
}

} // namespace

std::string await_line(child_process& process, const std::string& start) {
  std::optional<std::string> rest;
  wait_until(
      "a rank to say \"" + start + "\"",
      [&] {
        const bool gone = process.has_exited();
        rest = rest_of_line(process.out(), start);
        if (gone && !rest)
          throw std::runtime_error("a rank ended unasked: " + process.transcript());
        return rest.has_value();
      },
      [&] { return process.transcript(); });
  return *rest;
}

std::string back_end() {
  const auto& suite = boost::unit_test::framework::master_test_suite();
  return suite.argc > 1 ? suite.argv[1] : "shared-memory";
}

child_process& rank_pool::at(int rank) {
  auto& process = processes_[rank];
  const auto self = fs::read_symlink("/proc/self/exe");
  const bool simulated = back_end_ == "nccl-double";
  if (!process)
    process = std::make_unique<child_process>(
        process_options{.argv = {self.parent_path() / "comm_rank", simulated ? "nccl" : back_end_},
                        // NCCL lets ranks share a GPU only if it takes them for different hosts.
                        .env = {{"NCCL_HOSTID", "rank-" + std::to_string(rank)},
                                {"NCCL_SOCKET_IFNAME", "lo"},
                                {"NCCL_IB_DISABLE", "1"},
                                {"GLOO_SOCKET_IFNAME", rank == 1 ? "lo" : ""},
                                {"TROUPE_CUDA_MODULE", simulated ? TROUPE_SIMULATED_GPU : ""},
                                {"OMP_NUM_THREADS", "1"},
                                {"TROUPE_HOME", home()},
                                {"TMPDIR", scratch_.path()}}});
  return *process;
}

std::string rank_pool::why_unusable() {
  auto& process = at(0);
  wait_until("a rank to start",
             [&] { return process.has_exited() || rest_of_line(process.out(), "ready"); });
  return process.has_exited() ? await_line(process, "unusable") : "";
}

void rank_pool::kill(int rank) {
  at(rank).signal(SIGKILL);
  at(rank).wait();
  processes_.erase(rank);
}

void rank_pool::freeze(int rank) {
  at(rank).signal(SIGSTOP);
  wait_until("a rank to stop", [&] {
    return std::ranges::all_of(
        fs::directory_iterator(proc_folder(at(rank)) / "task"), [](const auto& thread) {
          const auto state = rest_of_line(read_file(thread.path() / "status"), "State:\t");
          return !state || state->starts_with('T');
        });
  });
}

census rank_pool::census_of(int rank) {
  const auto folder = proc_folder(at(rank));
  census held{.threads = entries_in(folder / "task"),
              .descriptors = entries_in(folder / "fd"),
              .resident_kb = std::stol(*rest_of_line(read_file(folder / "status"), "VmRSS:"))};
  std::istringstream mappings(read_file(folder / "maps"));
  for (std::string line; std::getline(mappings, line);)
    held.shared_mappings += line.find("memfd:troupe") != std::string::npos ? 1 : 0;
  return held;
}

generation::generation(rank_pool& pool, int size, std::string scenario, const std::set<int>& absent)
    : pool_(pool), number_(++generations_so_far), size_(size), scenario_(std::move(scenario)) {
  for (int rank = 0; rank < size; ++rank)
    pool.at(rank);
  for (int rank = 0; rank < size; ++rank)
    await_line(pool.at(rank), "ready");
  for (int rank = 0; rank < size; ++rank)
    if (!absent.contains(rank))
      begin(rank);
}

generation::~generation() {
  for (const int rank : members_)
    pool_.kill(rank);
}

void generation::begin(int rank) {
  std::ostringstream order;
  order << "begin " << number_ << ' ' << rank << ' ' << size_ << ' ' << scenario_ << ' '
        << folder_.path().string() << '\n';
  members_.insert(rank);
  pool_.at(rank).type(order.str());
}

std::string generation::heading(const std::string& word) const {
  return "<" + std::to_string(number_) + "> " + word;
}

std::string generation::await(int rank, const std::string& word) {
  return await_line(pool_.at(rank), heading(word));
}

void generation::await_all(const std::string& word) {
  for (const int rank : members_)
    await(rank, word);
}

bool generation::has_reported(int rank, const std::string& word) {
  return rest_of_line(pool_.at(rank).out(), heading(word)).has_value();
}

void generation::fence(int rank) {
  pool_.at(rank).type("fence\n");
  await(rank, "fenced");
}

void generation::end() {
  for (const int rank : members_)
    pool_.at(rank).type("fence\n");
  await_all("fenced");
  for (const int rank : members_)
    pool_.at(rank).type("abort\n");
  await_all("closed");
  members_.clear();
}

} // namespace troupe::testing
