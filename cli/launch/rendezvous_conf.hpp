#pragma once

#include "cli/launch/job_plan.hpp"

namespace troupe {

/// The entries of `--rdzv-conf`.
class rendezvous_conf {
public:
  /// Throws `input_error`, as do the others.
  explicit rendezvous_conf(const invocation& given);

  /// Whether `--rdzv-endpoint` names a file.
  bool meets_in_file() const;

  /// As torchrun does, it takes any key. It remarks on those that torchrun would not use either.
  void apply_to(job_plan& plan) const;

private:
  const setting* find(const std::string& key) const;

  std::map<std::string, setting> entries_;
};

} // namespace troupe
