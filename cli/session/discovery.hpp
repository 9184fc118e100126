#pragma once

#include "cli/session/command.hpp"
#include "config/cluster_plan.hpp"
#include "net/endpoint.hpp"

#include <optional>

namespace troupe {

/// What a command line says about its cluster.
struct cluster_choice {
  cluster_plan plan;
  std::optional<endpoint> supervisor; ///< If one is named.
};

/// `--supervisor` wins over the address in `--config-file`, and that over `TROUPE_SUPERVISOR`.
cluster_choice read_cluster_choice(const invocation& given, bool use_environment = true);

/// For the commands that may host a supervisor. `read_cluster_choice` reads it.
parameter metrics_option();

/// Throws `input_error` if that option is given to a command that hosts no supervisor.
void refuse_metrics_unless(bool hosts_supervisor, const invocation& given);

/// `parse_endpoint`, with an error that says where the text came from.
endpoint read_endpoint(const std::string& origin, const std::string& text);

/// The named supervisor; else the only live one in `TROUPE_HOME`; else none.
/// Throws `input_error`, with a list, if there are several.
std::optional<endpoint> look_for_supervisor(const cluster_choice& choice);

/// The same, but it throws if there is none.
endpoint find_supervisor(const cluster_choice& choice);

} // namespace troupe
