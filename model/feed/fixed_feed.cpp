#include "model/feed/fixed_feed.hpp"

#include "base/step_meter.hpp"
#include "base/text.hpp"
#include "model/feed/rows.hpp"
#include "model/tensors/runtime.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

namespace troupe {
namespace {

/// Keeps a source's random numbers apart from those of the forward pass on the same samples.
constexpr uint64_t source_stream = 1;

uint64_t seed_of_samples(uint64_t seed, int64_t step, int64_t position) {
  return mix_seed(
      {seed, static_cast<uint64_t>(step), static_cast<uint64_t>(position), source_stream});
}

indexed_source source_of(const sample_set& set, const batch_format& format) {
  return {set.inputs.samples(), [&set, format](const at::Tensor& indices) {
            const std::span samples(indices.const_data_ptr<int64_t>(),
                                    static_cast<size_t>(indices.numel()));
            tensor_map rows{{"inputs", load_inputs(set, samples, format)}};
            if (set.labels)
              rows["targets"] = load_targets(set, samples, format);
            return rows;
          }};
}

void prefetch(const sample_set& set, std::span<const int64_t> samples) {
  set.inputs.prefetch(samples);
  if (set.labels)
    set.labels->prefetch(samples);
}

} // namespace

fixed_feed::fixed_feed(source samples, const std::string& role, const job_settings& job)
    : samples_(std::move(samples)), origin_("the model's " + role + " source"), seed_(job.seed),
      batch_(job.batch) {
  const auto* indexed = std::get_if<indexed_source>(&samples_);
  const auto* computed = std::get_if<function_source>(&samples_);
  if (indexed == nullptr && computed == nullptr)
    throw input_error(origin_ + " cannot be a stream; give it a data set or a function");
  if (indexed != nullptr ? !indexed->get : !computed->sample)
    throw input_error(origin_ + " has no function to call");
  if (indexed == nullptr && role == "train")
    return;
  size_ = indexed != nullptr ? indexed->size : computed->size;
  if (size_ <= 0)
    throw input_error(origin_ + " has no samples: its size is " + std::to_string(size_));
  if (indexed != nullptr)
    order_.emplace(size_, job.batch, job.seed, job.shuffle);
}

fixed_feed::fixed_feed(const sample_set& set, const batch_format& format, const std::string& role,
                       const job_settings& job)
    : fixed_feed(source_of(set, format), role, job) {
  reads_files_ = true;
  if (set.inputs.is_on_disk() || (set.labels && set.labels->is_on_disk()))
    on_disk_ = &set;
}

void fixed_feed::announce(int64_t step, index_range positions) {
  if (on_disk_ == nullptr || !order_)
    return;
  const timed_as loading(activity::data);
  order_->select(step, positions, indices_);
  prefetch(*on_disk_, indices_);
  announced_.at(step % 2) = {step, positions};
}

tensor_map fixed_feed::for_step(int64_t step, index_range positions) {
  if (!order_)
    return compute(step, positions);
  order_->select(step, positions, indices_);
  return fetch(step, positions);
}

tensor_map fixed_feed::in_order(index_range range) {
  if (!order_)
    return compute(-1, range);
  indices_.resize(static_cast<size_t>(range.size()));
  std::iota(indices_.begin(), indices_.end(), range.begin);
  return fetch(-1, range);
}

tensor_map fixed_feed::fetch(int64_t step, index_range positions) {
  const auto covers = [&](const auto& known) {
    const auto& [its_step, range] = known;
    return its_step == step && range.begin <= positions.begin && positions.end <= range.end;
  };
  if (on_disk_ != nullptr && std::ranges::none_of(announced_, covers))
    prefetch(*on_disk_, indices_);
  std::optional<random_stream> stream(std::in_place, seed_of_samples(seed_, step, positions.begin),
                                      at::kCPU);
  // Files draw no numbers. Loading them may wait for the GPU, and so for a rank on another thread.
  if (reads_files_)
    stream.reset();
  auto rows = std::get<indexed_source>(samples_).get(at::tensor(indices_, at::kLong));
  if (const auto count = count_rows(rows, origin_); count != positions.size())
    throw std::runtime_error(
        c10::str(origin_, " gave ", count, " samples for ", positions.size(), " indices"));
  return rows;
}

tensor_map fixed_feed::compute(int64_t step, index_range positions) const {
  std::map<std::string, std::vector<at::Tensor>> columns;
  for (auto index = positions.begin; index < positions.end; ++index) {
    const random_stream stream(seed_of_samples(seed_, step, index), at::kCPU);
    const auto sample = std::get<function_source>(samples_).sample(seed_, step, index);
    const auto refuse = [&](const auto&... what) {
      throw std::runtime_error(c10::str(origin_, " gave sample ", index, " ", what...));
    };
    for (const auto& [name, tensor] : sample) {
      auto& column = columns[name];
      if (!tensor.defined())
        refuse("an undefined ", in_quotes(name));
      if (!column.empty() && tensor.sizes() != column[0].sizes())
        refuse("the shape ", tensor.sizes(), " for ", in_quotes(name), ", and an earlier one ",
               column[0].sizes(), "; pad them to one shape");
      column.push_back(tensor.clone()); // The function may use its memory again.
    }
    const auto lags = [&](const auto& column) {
      return std::ssize(column.second) <= index - positions.begin;
    };
    if (sample.empty() || std::ranges::any_of(columns, lags))
      refuse("the tensors ", names_in(sample), "; every sample needs the same ones");
  }
  tensor_map rows;
  for (const auto& [name, column] : columns)
    rows[name] = at::stack(column);
  return rows;
}

std::string describe_source(const source& samples) {
  if (const auto* indexed = std::get_if<indexed_source>(&samples))
    return c10::str("a data set of ", indexed->size, " samples");
  return std::holds_alternative<function_source>(samples) ? "a function" : "a stream";
}

} // namespace troupe
