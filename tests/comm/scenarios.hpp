#pragma once

#include "net/comm/communicator.hpp"

#include <functional>
#include <string>

namespace troupe::testing {

/// What one rank of the conformance suite has to work with.
struct stage {
  communicator& comm;
  rendezvous& keys;
  bool on_gpu;
  std::function<void(const std::string&)> report;
};

/// Throws `std::logic_error` with `what` unless `holds`.
void expect(bool holds, const std::string& what);

/// Plays this rank's part in the scenario `name`. Throws `std::logic_error` on a wrong result.
void play(const std::string& name, const stage& on);

} // namespace troupe::testing
