#include "tests/support/s3_server.hpp"

#include "tests/support/processes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <sstream>

namespace troupe::testing {
namespace fs = std::filesystem;

s3_server::s3_server(const fs::path& certificates) {
  if (std::getenv("ISOLATED") == nullptr)
    throw std::logic_error("an S3 server needs a network namespace; run this test through ctest "
                           "or tests/support/with_s3.sh");
  if (!certificates.empty())
    fs::copy(certificates, folder_ / "certs");
  restart();
  std::istringstream printed(process_->out());
  for (std::string line; std::getline(printed, line) && line.starts_with("AWS_");)
    environment_[line.substr(0, line.find('='))] = line.substr(line.find('=') + 1);
}

void s3_server::kill() {
  process_->signal(SIGKILL);
  process_->wait();
}

void s3_server::restart() {
  if (process_)
    kill();
  process_.emplace(process_options{.argv = {S3_SERVER_SCRIPT, folder_.path(), port_.address()}});
  process_->wait_for_line("API: ");
}

void s3_server::freeze() const {
  process_->signal(SIGSTOP);
  wait_until("every thread of the S3 server has stopped", [&] {
    return std::ranges::all_of(
        fs::directory_iterator(fmt::format("/proc/{}/task", process_->pid())),
        [](const auto& task) {
          return read_file(task.path() / "stat").find(") T ") != std::string::npos;
        });
  });
}

void s3_server::thaw() const {
  process_->signal(SIGCONT);
}

bool s3_server::has_unread_request() const {
  const auto own_port = fmt::format(":{:04X}", std::stoi(port_.number()));
  std::istringstream table(read_file("/proc/net/tcp") + read_file("/proc/net/tcp6"));
  std::string number, local, remote, state, queues, rest;
  while (table >> number >> local >> remote >> state >> queues && std::getline(table, rest))
    if (local.ends_with(own_port) && state == "01" && !queues.ends_with(":00000000"))
      return true;
  return false;
}

} // namespace troupe::testing
