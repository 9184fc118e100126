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
  for (auto& each : early_)
    if (const auto found = std::ranges::find(each.ranges, positions);
        each.step == step && found != each.ranges.end()) {
      // The model may change its batch, and a step may be run again.
      const auto at = static_cast<size_t>(found - each.ranges.begin());
      *found = {};
      return each.rows.get()[at];
    }
  order_->select(step, positions, indices_);
  return fetch(step, positions);
}

void fixed_feed::load_ahead(int64_t first, int64_t end, const pieces& pieces_of, bool takes_turns) {
  const auto* indexed = std::get_if<indexed_source>(&samples_);
  if (indexed == nullptr || !order_ || !draws_ || (*draws_ && !takes_turns))
    return;
  early_.remove_if([&](const early_step& each) {
    return each.step + 1 < first &&
           each.rows.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  for (auto step = first; step < std::min(end, first + indexed->threads); ++step) {
    const auto ranges = pieces_of(step);
    const auto is_it = [&](const early_step& each) {
      return each.step == step && each.ranges == ranges;
    };
    if (std::ranges::any_of(early_, is_it))
      continue;
    const auto load_all = [this, step, ranges, seeds = *draws_] {
      std::vector<tensor_map> loaded;
      std::vector<int64_t> indices;
      for (const auto range : ranges) {
        order_->select(step, range, indices);
        const auto seed = seed_of_samples(seed_, step, range.begin);
        loaded.push_back(load(indices, seeds ? std::optional(seed) : std::nullopt));
      }
      return loaded;
    };
    early_.push_back({step, ranges, std::async(std::launch::async, load_all)});
  }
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
  // Files draw no numbers. Loading them may wait for the GPU, and so for a rank on another thread.
  if (reads_files_)
    return load(indices_, std::nullopt);
  const random_stream stream(seed_of_samples(seed_, step, positions.begin), at::kCPU);
  if (draws_ || step < 0 || std::get<indexed_source>(samples_).threads <= 0)
    return load(indices_, std::nullopt);
  const auto& generator = at::globalContext().defaultGenerator(at::kCPU);
  const auto before = generator.get_state();
  auto rows = load(indices_, std::nullopt);
  draws_ = !generator.get_state().equal(before);
  return rows;
}

tensor_map fixed_feed::load(const std::vector<int64_t>& indices,
                            std::optional<uint64_t> seed) const {
  std::optional<random_stream> stream;
  if (seed)
    stream.emplace(*seed, at::kCPU);
  auto rows = std::get<indexed_source>(samples_).get(at::tensor(indices, at::kLong));
  if (const auto count = count_rows(rows, origin_); count != std::ssize(indices))
    throw std::runtime_error(
        c10::str(origin_, " gave ", count, " samples for ", indices.size(), " indices"));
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
