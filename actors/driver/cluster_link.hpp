#pragma once

#include "actors/client/client.hpp"
#include "actors/client/hosting.hpp"
#include "troupe/cluster.hpp"

namespace troupe::detail {

/// What all of a driver's handles to one cluster share.
class cluster_link {
public:
  explicit cluster_link(const cluster_options& options);
  cluster_link(const cluster_link&) = delete;
  cluster_link& operator=(const cluster_link&) = delete;
  ~cluster_link();

  client& calls() { return *client_; }
  const endpoint& address() const { return address_; }
  bool is_hosted() const { return supervisor_.has_value(); }

private:
  std::optional<hosted_supervisor> supervisor_;
  endpoint address_;
  std::optional<agent_service> agent_;
  std::optional<client> client_;
};

/// An amount of a resource, in thousandths. Throws `input_error`, which names it as `what`.
milli as_amount(const std::string& what, double amount);

/// The path of this process's executable.
std::string own_program();

} // namespace troupe::detail
