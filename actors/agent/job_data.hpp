#pragma once

#include "actors/protocol/messages.hpp"
#include "model/data/decoded_data_set.hpp"

#include <thread>

namespace troupe {

/// A job's data on this node: decoded once, on a thread of its own, and kept for all its workers.
class job_data {
public:
  /// `done` runs on that thread.
  job_data(const open_data& request, std::function<void(const data_opened&)> done);

private:
  data_opened decode(const open_data& request, const std::stop_token& stop);

  std::optional<decoded_data_set> files_;
  std::jthread decoder_;
};

} // namespace troupe
