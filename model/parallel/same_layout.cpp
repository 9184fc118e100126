#include "model/parallel/same_layout.hpp"

#include "troupe/errors.hpp"

#include <ATen/ATen.h>

namespace troupe {

int64_t layout_mark(const std::vector<at::Tensor>& tensors) {
  std::vector<int64_t> numbers;
  for (const auto& each : tensors) {
    numbers.insert(numbers.end(), each.sizes().begin(), each.sizes().end());
    numbers.push_back(-1 - static_cast<int64_t>(each.scalar_type()));
  }
  return static_cast<int64_t>(std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)}));
}

void require_same_layout(collectives& peers, int64_t mark) {
  const auto marks = peers.all_gather(at::full({1}, mark, at::kLong));
  for (size_t rank = 1; rank < marks.size(); ++rank)
    if (!marks[rank].equal(marks[0]))
      throw input_error(c10::str("the tensors of rank ", rank,
                                 " differ from those of rank 0 in number, shape or type; build the "
                                 "same model on all ranks"));
}

} // namespace troupe
