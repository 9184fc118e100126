// `run` as the tasks of `srun`, with the variables that Slurm 22.05 sets.

#include "base/errors.hpp"
#include "cli/cluster/slurm.hpp"
#include "tests/commands/checks.hpp"
#include "tests/integration/toy_cluster.hpp"

#include <csignal>
#include <set>

namespace troupe::testing {
namespace {

using variables = std::map<std::string, std::string>;
using names = std::vector<std::string>;

/// For one task on each of two nodes.
variables step_variables(const std::string& job, int task) {
  return {{"SLURM_JOB_ID", job},
          {"SLURM_STEP_ID", "0"},
          {"SLURM_STEP_NUM_TASKS", "2"},
          {"SLURM_STEP_NODELIST", "127.0.0.[1-2]"},
          {"SLURM_STEP_TASKS_PER_NODE", "1(x2)"},
          {"SLURM_PROCID", std::to_string(task)},
          {"SLURM_NODEID", std::to_string(task)},
          {"SLURM_LOCALID", "0"},
          {"SLURM_CPUS_ON_NODE", "1"}};
}

std::optional<slurm_task> task_with(variables changes) {
  changes.merge(step_variables("7", 1));
  return read_slurm_task(
      [&](const char* name) { return changes.contains(name) ? changes[name].c_str() : nullptr; });
}

struct allocation : toy_cluster {
  /// The second task starts first, since Slurm promises no order.
  std::array<child_process*, 2> srun(const std::string& job, const arguments& words) {
    std::array<child_process*, 2> tasks{};
    for (const int task : {1, 0}) {
      auto options = options_for(words);
      options.env.merge(step_variables(job, task));
      tasks.at(static_cast<size_t>(task)) = &start_with(options);
    }
    return tasks;
  }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(slurm, allocation)

BOOST_AUTO_TEST_CASE(node_lists_expand_as_scontrol_expands_them) {
  BOOST_TEST(expand_node_list("a,lx[15,32-33]") == (names{"a", "lx15", "lx32", "lx33"}));
  BOOST_TEST(expand_node_list("r[0-1]n[09-10]") == (names{"r0n09", "r0n10", "r1n09", "r1n10"}));
  for (const auto* bad : {"", "a,", "n[1", "n[3-1]", "n]", "n[1-999999]", "a[1-999]b[1-999]"})
    BOOST_CHECK_THROW(expand_node_list(bad), input_error);
}

BOOST_AUTO_TEST_CASE(a_task_gets_its_share_of_its_node_and_a_batch_script_is_no_task) {
  const auto task = task_with({{"SLURM_STEP_NUM_TASKS", "5"},
                               {"SLURM_STEP_TASKS_PER_NODE", "3,2"},
                               {"SLURM_CPUS_ON_NODE", "9"}})
                        .value_or(slurm_task{});
  BOOST_TEST(task.cpus.value_or(0) == 4500);
  BOOST_TEST(task.agent_name() == "127.0.0.2.0");
  BOOST_TEST(!task.has_gpus);
  BOOST_TEST(!task_with({{"SLURM_STEP_ID", ""}}).has_value());
  BOOST_TEST(!task_with({{"SLURM_STEP_ID", "4294967290"}}).has_value());
  BOOST_CHECK_THROW(task_with({{"SLURM_NODEID", "2"}}), input_error);
}

BOOST_AUTO_TEST_CASE(each_gpu_goes_to_one_task_that_sees_it) {
  BOOST_TEST(
      (deal_gpus({{"0", "1", "2"}, {"0", "1", "2"}}) == std::vector<names>{{"0", "2"}, {"1"}}));
  BOOST_TEST((deal_gpus({{"3"}, {}, {"5"}}) == std::vector<names>{{"3"}, {}, {"5"}}));
}

BOOST_AUTO_TEST_CASE(two_jobs_share_their_nodes_and_a_home_and_each_keeps_to_its_own_tasks) {
  order("hold-at-5");
  const auto file = write_job({{"job.workers", "auto"}, {"job.steps", "10"}});
  const auto first = srun("7", {"run", file, "--out", "7"});
  const auto second = srun("8", {"run", file, "--out", "8"});
  std::set<std::string> supervisors;
  for (const auto* out : {"7", "8"}) {
    event_follower events(folder / out);
    env["TROUPE_SUPERVISOR"] = events.next("started")["supervisor"];
    supervisors.insert(env["TROUPE_SUPERVISOR"]);
    BOOST_TEST(events.next("ranked")["workers"][1]["node"] == "127.0.0.2");
    const auto nodes = status()["nodes"];
    BOOST_TEST(nodes.size() == 2U);
    BOOST_TEST(nodes[1]["cpus"] == 1);
  }
  BOOST_TEST(supervisors.size() == 2U);
  lift("hold-at-5");
  for (auto* task : {first[0], first[1], second[0], second[1]})
    BOOST_TEST(task->wait() == 0, task->transcript());
  BOOST_TEST(first[1]->out() + first[1]->err() == "");
  wait_for_no_descendants();
}

BOOST_AUTO_TEST_CASE(the_time_limit_ends_in_a_checkpoint_and_the_same_script_goes_on_from_it) {
  const arguments script{"run", write_job({{"job.workers", "2"}}), "--out", "out", "--resume"};
  const auto tasks = srun("7", script);
  event_follower events(folder / "out");
  events.next("step");
  for (const int pid : live_descendants())
    send_signal(pid, SIGTERM);
  const auto saved = events.next("checkpoint")["step"];
  BOOST_TEST(tasks[0]->wait() == 130);
  wait_for_no_descendants();
  BOOST_TEST(events.all("step").back()["step"] == saved);

  events.skip_to_end();
  srun("7", script);
  wait_until("the second start", [&] { return events.all("started").size() == 2; });
  BOOST_TEST(events.next("ranked")["step"] == saved);
}

BOOST_AUTO_TEST_CASE(bad_input_on_the_first_task_ends_all_of_them) {
  const auto tasks = srun("7", {"run", write_job({{"data.train", "missing"}})});
  BOOST_TEST(tasks[0]->wait() == 2);
  BOOST_TEST(holds(tasks[0]->err(), "missing"));
  BOOST_TEST(tasks[1]->wait() == 0);
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
