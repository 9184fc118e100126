#pragma once

#include "config/job_settings.hpp"
#include "model/data/sample_order.hpp"
#include "model/feed/batch_loader.hpp"
#include "troupe/source.hpp"

#include <array>
#include <future>
#include <list>
#include <optional>

namespace troupe {

/// Samples that the seed and the step decide, whoever asks for them: a data set or a function.
class fixed_feed {
public:
  /// `role` is `train` or `test`. Throws `input_error`.
  fixed_feed(source samples, const std::string& role, const job_settings& job);

  /// The rows of a job's files, as "inputs" and "targets". `set` must outlive this.
  fixed_feed(const sample_set& set, const batch_format& format, const std::string& role,
             const job_settings& job);

  /// How many there are; 0 for a function that is trained on.
  int64_t size() const { return size_; }

  /// 0 for a function.
  int64_t steps_per_epoch() const { return order_ ? order_->steps_per_epoch() : 0; }

  int64_t batch_size(int64_t step) const { return order_ ? order_->batch_size(step) : batch_; }

  /// The samples at `positions` of the global batch of `step`.
  tensor_map for_step(int64_t step, index_range positions);

  /// Has the disk read those samples in the background, if they are in a job's files.
  void announce(int64_t step, index_range positions);

  /// The ranges of a step's global batch that this worker will ask for.
  using pieces = std::function<std::vector<index_range>(int64_t step)>;

  /// Has threads load the steps from `first` up to `end`, as far as the source wants that. A source
  /// that draws libtorch's random numbers needs `takes_turns`: all other drawing holds a
  /// `random_stream`.
  void load_ahead(int64_t first, int64_t end, const pieces& pieces_of, bool takes_turns);

  /// Consecutive samples, for scoring.
  tensor_map in_order(index_range range);

private:
  struct early_step {
    int64_t step = 0;
    std::vector<index_range> ranges;
    std::shared_future<std::vector<tensor_map>> rows;
  };

  tensor_map load(const std::vector<int64_t>& indices, std::optional<uint64_t> seed) const;
  tensor_map fetch(int64_t step, index_range positions);
  tensor_map compute(int64_t step, index_range positions) const;

  source samples_;
  std::string origin_;
  uint64_t seed_;
  int64_t batch_;
  int64_t size_ = 0;
  std::optional<sample_order> order_;
  std::vector<int64_t> indices_;
  bool reads_files_ = false;
  const sample_set* on_disk_ = nullptr;
  std::array<std::pair<int64_t, index_range>, 2> announced_; ///< For even steps, and for odd.
  std::optional<bool> draws_; ///< Whether the source uses libtorch's generator, once that is known.
  std::list<early_step> early_; ///< Last, since its threads use the rest.
};

/// The kind and size of a source, for a job's identity.
std::string describe_source(const source& samples);

} // namespace troupe
