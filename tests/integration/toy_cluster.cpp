#include "tests/integration/toy_cluster.hpp"

#include "tests/model/idx_files.hpp"

#include <fmt/format.h>

namespace troupe::testing {

json toy_job::trains_on(size_t workers) {
  const auto resumed =
      events.next("resumed", [&](const json& event) { return event["world_size"] == workers; });
  for (auto& ranked : events.all("ranked"))
    if (ranked["generation"] == resumed["generation"])
      return ranked;
  throw std::runtime_error("a generation trains that was never ranked");
}

int64_t toy_job::steps_on() {
  events.skip_to_end();
  return events.next("step")["step"];
}

std::string toy_job::gap_in_steps() {
  int64_t expected = 1;
  for (const auto& event : events.all("step"))
    if (event["step"] != expected++)
      return fmt::format("step {} was due, but came {}", expected - 1, event.dump());
  return expected > 1 ? "" : "there is no step at all";
}

toy_cluster::toy_cluster() {
  write_data(folder, toy_images(samples), toy_images(50, 2));
  std::filesystem::create_directory(folder / "faults");
  env["TEST_FAULTS"] = folder / "faults";
}

void toy_cluster::start_nodes(int count, const arguments& supervisor_options) {
  supervisor = &start_supervisor(supervisor_options);
  for (int node = 0; node < count; ++node)
    agents.push_back(&start_agent(std::string(1, static_cast<char>('a' + node))));
}

void toy_cluster::use_faulty_disk() {
  env["LD_PRELOAD"] = FAULTY_DISK;
  env["ASAN_OPTIONS"] = "verify_asan_link_order=0";
}

arguments toy_cluster::quick_heartbeats() const {
  return {"--config-file", folder.write("quick.ini", "[middleman]\nheartbeat-interval = 100ms\n"
                                                     "connection-timeout = 2s\n")};
}

std::filesystem::path toy_cluster::write_job(const settings& changes) {
  auto all = changes;
  all.insert({{"job.program", TROUPE_TEST_WORKER},
              {"job.model", "tangled"},
              {"job.eval-every", "0"}, // Or a clock would decide whether a fault strikes a step.
              {"job.device", "cpu"},
              {"job.steps", "1000000000"},
              {"job.batch", "22"},
              {"job.threads", "1"},
              {"job.log-every", "1"},
              {"data.train", "train-images"},
              {"data.train-labels", "train-labels"},
              {"data.test", "test-images"},
              {"data.test-labels", "test-labels"}});
  std::string text;
  std::string section;
  for (const auto& [key, value] : all) {
    const auto dot = key.find('.');
    if (std::exchange(section, key.substr(0, dot)) != key.substr(0, dot))
      text += fmt::format("[{}]\n", section);
    text += fmt::format("{} = {}\n", key.substr(dot + 1), value);
  }
  return folder.write(fmt::format("job-{}.ini", ++jobs_), text);
}

toy_job toy_cluster::submit(const settings& changes, const arguments& more) {
  const auto file = write_job(changes);
  arguments words{"run", file, "--detach"};
  words.insert(words.end(), more.begin(), more.end());
  if (std::ranges::count(words, "--out") == 0)
    words.insert(words.end(), {"--out", folder / fmt::format("out-{}", jobs_)});
  const std::filesystem::path out = *std::next(std::ranges::find(words, "--out"));
  event_follower events(out);
  events.skip_to_end();
  return {must_run(words), file, out, std::move(events)};
}

void toy_cluster::wait_until_fired(const std::string& fault) const {
  wait_until("the fault " + fault,
             [&] { return std::filesystem::remove(folder / "faults" / (fault + ".fired")); });
}

json toy_cluster::status_saying(const toy_job& job, const std::string& text) const {
  json seen;
  wait_until(
      "a status that says: " + text,
      [&] {
        seen = status(job.id);
        return contains(seen["reason"], text);
      },
      [&] { return seen.dump(); });
  return seen;
}

json toy_cluster::plain_result(const toy_job& job) {
  auto& oracle = start_with({.argv = {TROUPE_TEST_WORKER, job.file, std::to_string(samples)}});
  if (oracle.wait() != 0)
    throw std::runtime_error(oracle.transcript());
  return json::parse(oracle.out());
}

bool contains(const json& text, const std::string& part) {
  return text.is_string() && text.get<std::string>().find(part) != std::string::npos;
}

std::vector<int> sorted(std::vector<int> pids) {
  std::ranges::sort(pids);
  return pids;
}

} // namespace troupe::testing
