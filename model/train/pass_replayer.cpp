#include "model/train/pass_replayer.hpp"

#include "model/feed/rows.hpp"

#include <ATen/core/Tensor.h>

namespace troupe {

pass_replayer::outcome pass_replayer::run(const batch& input, double weight,
                                          const std::function<void(const batch&)>& pass) {
  // Libraries choose their kernels and make their handles in the first passes, which cannot be
  // recorded. It also keeps an epoch's short last batch from being recorded.
  constexpr int plain_passes = 3;
  pattern seen{.weight = weight};
  for (const auto& [name, tensor] : input.tensors)
    seen.tensors.emplace_back(name, tensor.scalar_type(), tensor.sizes().vec());
  repeats_ = seen == latest_ ? std::min(repeats_ + 1, plain_passes) : 0;
  latest_ = std::move(seen);

  const bool fits = graph_ && latest_ == recorded_;
  if (!fits && repeats_ < plain_passes)
    return outcome::declined;
  if (fits)
    for (const auto& [name, tensor] : input.tensors)
      inputs_[name].copy_(tensor);
  else
    record(input, pass);
  graph_->replay();
  return fits ? outcome::replayed : outcome::recorded;
}

void pass_replayer::record(const batch& input, const std::function<void(const batch&)>& pass) {
  graph_.reset();
  inputs_ = input;
  for (auto& [name, tensor] : inputs_.tensors)
    tensor = tensor.clone();
  name_usual_tensors(inputs_);
  auto graph = make_();
  graph->record([&] { pass(inputs_); });
  graph_ = std::move(graph);
  recorded_ = latest_;
}

} // namespace troupe
