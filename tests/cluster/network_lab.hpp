#pragma once

#include "tests/support/test_cluster.hpp"

namespace troupe::testing {

/// Hosts in network namespaces, joined by a bridge on host 0. They have no other network, and no
/// names: each lives as long as a process of this test does.
class network_lab {
public:
  /// Why no lab can be made here; empty if one can.
  static std::string obstacle();

  explicit network_lab(int hosts);

  static std::string address_of(int host) { return "10.77.0." + std::to_string(host + 1); }

  /// The words that make a command run on `host`.
  arguments on(int host) const;

  /// Has `host` silently drop all that it would exchange with `peers`, an address or a range.
  void cut(int host, const std::string& peers) const;

  /// Limits what `host` sends to a `rate` such as "8mbit".
  void slow_down(int host, const std::string& rate) const;

  void heal(int host) const;

private:
  void add_host();
  void run_on(int host, const arguments& argv, std::string_view input) const;

  std::vector<std::unique_ptr<child_process>> anchors_;
};

} // namespace troupe::testing
