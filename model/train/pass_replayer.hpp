#pragma once

#include "net/comm/device_graph.hpp"
#include "troupe/model.hpp"

#include <memory>

namespace troupe {

/// Records a pass whose batches keep one shape, and from then on replays it on each new batch.
class pass_replayer {
public:
  using graph_maker = std::function<std::unique_ptr<device_graph>()>;
  enum class outcome { declined, recorded, replayed };

  explicit pass_replayer(graph_maker make) : make_(std::move(make)) {}

  /// Does the work of `pass` on `input`, unless it declines. `weight` is a constant of the pass.
  outcome run(const batch& input, double weight, const std::function<void(const batch&)>& pass);

  /// Call it before a plain pass, whose activations may not fit beside those of the recording.
  void drop_recording() { graph_.reset(); }

private:
  /// All that a recording takes for granted.
  struct pattern {
    std::vector<std::tuple<std::string, at::ScalarType, std::vector<int64_t>>> tensors;
    double weight = 0;

    bool operator==(const pattern&) const = default;
  };

  void record(const batch& input, const std::function<void(const batch&)>& pass);

  graph_maker make_;
  pattern latest_;
  int repeats_ = 0; ///< Of `latest_`, in a row.
  pattern recorded_;
  batch inputs_; ///< The tensors that `graph_` reads.
  std::unique_ptr<device_graph> graph_;
};

} // namespace troupe
