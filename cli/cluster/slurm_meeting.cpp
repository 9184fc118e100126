#include "cli/cluster/slurm_meeting.hpp"

#include "base/host_probe.hpp"
#include "base/small_files.hpp"
#include "base/text.hpp"
#include "cli/cluster/addresses.hpp"

#include <iterator>
#include <sstream>
#include <thread>

namespace troupe {
namespace {

constexpr std::string_view note_header = "troupe-slurm 1\n";

} // namespace

slurm_meeting::slurm_meeting(const std::filesystem::path& home, const slurm_task& me)
    : me_(me), folder_(home / "slurm" / as_file_name(me.step)) {}

slurm_meeting::~slurm_meeting() {
  std::error_code ignored;
  if (me_.task == 0 && me_.tasks > 1)
    std::filesystem::remove_all(folder_, ignored);
}

void slurm_meeting::announce(const endpoint& supervisor) const {
  if (me_.tasks > 1)
    publish_file(folder_ / "supervisor", std::string(note_header) + to_string(supervisor), true);
}

bool slurm_meeting::await(const std::string& name, const std::string& what,
                          const std::function<bool(std::istream&)>& accept,
                          const std::stop_token& stop) const {
  const auto deadline = std::chrono::steady_clock::now() + slurm_patience;
  while (!stop.stop_requested()) {
    // NFS remembers that a file is missing until its folder is opened again.
    std::error_code missing;
    for (const auto& folder : {folder_.parent_path().parent_path(), folder_.parent_path(), folder_})
      const std::filesystem::directory_iterator reopened(folder, missing);
    const auto note = read_small_file(folder_ / name).value_or("");
    std::istringstream words(note.substr(std::min(note.size(), note_header.size())));
    if (note.starts_with(note_header) && accept(words))
      return true;
    if (std::chrono::steady_clock::now() > deadline)
      throw std::runtime_error("task " + std::to_string(me_.task) + " waited " +
                               format_duration(slurm_patience) + " for " + what + ", by way of " +
                               (folder_ / name).string() + "; every task must run troupe, and " +
                               "all nodes must share TROUPE_HOME and reach the first");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

bool slurm_meeting::find_supervisor(const std::function<bool(const endpoint&)>& reach,
                                    const std::stop_token& stop) const {
  const auto accept = [&](std::istream& words) {
    std::string address;
    return words >> address && reach(parse_endpoint(address));
  };
  return await("supervisor", "the first task's supervisor", accept, stop);
}

std::vector<std::string> slurm_meeting::claim_gpus(const std::vector<std::string>& visible,
                                                   const std::stop_token& stop) const {
  if (me_.local_tasks == 1)
    return visible;
  const auto name_for = [&](int task) {
    return "gpus-" + std::to_string(me_.node) + "-" + std::to_string(task);
  };
  std::string note(note_header);
  for (const auto& id : visible)
    note += id + "\n";
  publish_file(folder_ / name_for(me_.local_task), note, true);
  if (visible.empty())
    return {};
  std::vector<std::vector<std::string>> seen;
  const auto accept = [&](std::istream& words) {
    seen.emplace_back(std::istream_iterator<std::string>(words),
                      std::istream_iterator<std::string>());
    return true;
  };
  for (int task = 0; task < me_.local_tasks; ++task)
    if (!await(name_for(task), "another task of its node", accept, stop))
      return {};
  return deal_gpus(seen)[static_cast<size_t>(me_.local_task)];
}

std::string slurm_listen_address(const slurm_task& me) {
  if (me.nodes.size() == 1)
    return "127.0.0.1";
  // A host's own name often stands for loopback there, so the way to a peer says more.
  const auto& peer = me.nodes[me.node == 0 ? 1 : 0];
  if (const auto address = address_toward(peer))
    return *address;
  const auto own = address_toward(host_name());
  if (!own || *own == "127.0.0.1" || *own == "::1")
    throw std::runtime_error("cannot tell this node's address: neither the name of the node " +
                             in_quotes(peer) + " nor its own gives one; add them to /etc/hosts");
  return *own;
}

} // namespace troupe
