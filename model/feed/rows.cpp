#include "model/feed/rows.hpp"

#include "base/text.hpp"

#include <ATen/ATen.h>

namespace troupe {

int64_t count_rows(const tensor_map& rows, const std::string& origin) {
  for (const auto& [name, tensor] : rows) {
    if (!tensor.defined() || tensor.dim() == 0)
      throw std::runtime_error(c10::str(origin, " gave ", in_quotes(name),
                                        " with no rows; its first size must count the samples"));
    const auto& [first_name, first] = *rows.begin();
    if (tensor.size(0) != first.size(0))
      throw std::runtime_error(c10::str(origin, " gave ", first.size(0), " rows of ",
                                        in_quotes(first_name), ", but ", tensor.size(0), " of ",
                                        in_quotes(name)));
  }
  return rows.empty() ? 0 : rows.begin()->second.size(0);
}

std::string names_in(const tensor_map& tensors) {
  std::string names;
  size_t left = tensors.size();
  for (const auto& item : tensors)
    names += in_quotes(item.first) + (--left > 1 ? ", " : left == 1 ? " and " : "");
  return names.empty() ? "none" : names;
}

void move_rows(tensor_map& rows, at::Device device) {
  for (auto& [name, tensor] : rows) {
    if (tensor.device() == device)
      continue;
    // Only from pinned memory does a copy leave the host free to go on.
    const auto staged =
        tensor.is_cpu() && !tensor.is_sparse() ? tensor.contiguous().pin_memory() : tensor;
    tensor = staged.to(device, tensor.scalar_type(), /*non_blocking=*/!device.is_cpu());
  }
}

index_range piece_of(index_range whole, int64_t index, int64_t parts, bool needs_pairs) {
  parts = needs_pairs ? std::clamp<int64_t>(whole.size() / 2, 1, parts) : parts;
  return index < parts ? whole.part(index, parts) : index_range{whole.end, whole.end};
}

void name_usual_tensors(batch& samples) {
  for (const auto& [name, tensor] : samples.tensors)
    if (name == "inputs" || name == "targets")
      (name == "inputs" ? samples.inputs : samples.targets) = tensor;
}

indexed_source from_tensors(tensor_map tensors) {
  const auto size = count_rows(tensors, "from_tensors: the caller");
  return {size, [all = std::move(tensors)](const at::Tensor& indices) {
            tensor_map rows;
            for (const auto& [name, tensor] : all)
              rows[name] = tensor.detach().index_select(0, indices.to(tensor.device()));
            return rows;
          }};
}

const at::Tensor& batch::operator[](const std::string& name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end())
    throw std::out_of_range("the batch has no tensor " + in_quotes(name) + "; it has " +
                            names_in(tensors));
  return found->second;
}

} // namespace troupe
