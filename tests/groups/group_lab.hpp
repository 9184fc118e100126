#pragma once

#include "tests/support/test_cluster.hpp"
#include "troupe/errors.hpp"
#include "troupe/executor.hpp"

#include <boost/test/unit_test.hpp>

#include <fstream>

namespace troupe::testing {

using namespace std::chrono_literals;
using ints = std::vector<int>;
using texts = std::vector<std::string>;

/// A real supervisor, and this program as the driver. A test adds the nodes.
struct group_lab : test_cluster {
  explicit group_lab(const std::string& settings = "") {
    ::setenv("TROUPE_HOME", env.at("TROUPE_HOME").c_str(), 1);
    std::ofstream(folder / "cluster.ini") << "[middleman]\n" << settings;
    supervisor = &start_supervisor({"--config-file", folder / "cluster.ini"});
    driver.emplace(cluster_options{.supervisor = address});
  }

  static group_options with(group_options options) {
    options.program = TROUPE_GROUP_WORKER;
    return options;
  }

  std::unique_ptr<worker_group> started(const group_options& options) const {
    auto group = std::make_unique<worker_group>(*driver, with(options));
    group->start();
    return group;
  }

  /// The pids that have written `what` to the log, in order.
  ints noted(const std::string& what) const {
    std::ifstream lines(log);
    ints pids;
    std::string word;
    for (int pid = 0; lines >> word >> pid;)
      if (word == what)
        pids.push_back(pid);
    return pids;
  }

  void wait_for_notes(const std::string& what, size_t count) const {
    wait_until(what, [&] { return noted(what).size() >= count; });
  }

  void touch_release() const { std::ofstream(release) << ""; }
  double free_cpus() const { return driver->nodes().at(0).free_cpus; }

  std::filesystem::path log = folder / "log";
  std::filesystem::path release = folder / "release";
  std::filesystem::path fired = folder / "fired";
  child_process* supervisor = nullptr;
  std::optional<cluster> driver;
};

struct one_node : group_lab {
  one_node() { start_agent("a", {"--cpus", "4", "--gpus", "", "--resource", "disk=2"}); }
};

inline ints pids_of(const worker_group& group) {
  ints pids;
  for (const auto& each : group.workers())
    pids.push_back(each.pid());
  return pids;
}

/// Runs `work`, which must throw an `Error` whose message holds `text`.
template <class Error, class Work>
Error thrown_by(const Work& work, const std::string& text) {
  try {
    work();
  } catch (const Error& error) {
    const std::string what = error.what();
    BOOST_TEST(what.find(text) != std::string::npos, "\"" << what << "\" lacks \"" << text << "\"");
    return error;
  }
  throw std::runtime_error("nothing was thrown, where this was expected: " + text);
}

} // namespace troupe::testing
