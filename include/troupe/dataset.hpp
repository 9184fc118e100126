#pragma once

#include "troupe/source.hpp"

#include <ATen/ops/stack.h>

#include <list>
#include <memory>
#include <mutex>
#include <vector>

namespace troupe {
namespace detail {

template <class Example>
tensor_map rows_of(const Example& stacked) {
  if constexpr (requires { stacked.target; })
    return {{"inputs", stacked.data}, {"targets", stacked.target}};
  else
    return {{"inputs", stacked.data}};
}

template <class Example>
tensor_map rows_of(const std::vector<Example>& examples) {
  std::map<std::string, std::vector<at::Tensor>> columns;
  for (const auto& example : examples)
    for (const auto& [name, tensor] : rows_of(example))
      columns[name].push_back(tensor);
  tensor_map rows;
  for (const auto& [name, column] : columns)
    rows[name] = at::stack(column);
  return rows;
}

/// Lends each thread a copy, as libtorch's loader does.
template <class Dataset>
class dataset_copies {
public:
  explicit dataset_copies(Dataset original) : original_(std::move(original)) {}

  tensor_map get(const at::Tensor& indices) {
    const auto* first = indices.const_data_ptr<int64_t>();
    const std::vector<size_t> wanted(first, first + indices.numel());
    std::list<Dataset> own;
    std::unique_lock lock(mutex_);
    if (idle_.empty())
      own.push_back(original_);
    else
      own.splice(own.end(), idle_, idle_.begin());
    lock.unlock();
    auto rows = rows_of(own.front().get_batch(wanted));
    lock.lock();
    idle_.splice(idle_.end(), own);
    return rows;
  }

private:
  const Dataset original_;
  std::mutex mutex_;
  std::list<Dataset> idle_;
};

} // namespace detail

/// A `torch::data` data set with its transforms, as "inputs" and "targets". It may be stacked or
/// not. `threads` steps are loaded ahead.
template <class Dataset>
indexed_source from_dataset(Dataset dataset, int threads = 2) {
  const auto size = static_cast<int64_t>(dataset.size().value_or(0));
  const auto copies = std::make_shared<detail::dataset_copies<Dataset>>(std::move(dataset));
  return {size, [copies](const at::Tensor& indices) { return copies->get(indices); }, threads};
}

} // namespace troupe
