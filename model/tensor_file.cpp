#include "model/tensor_file.hpp"

#include "config/errors.hpp"

#include <ATen/ATen.h>

#include <algorithm>

namespace troupe {

std::string safetensors_type(at::ScalarType type) {
  static const std::map<at::ScalarType, std::string> names = {
      {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"},  {at::kBFloat16, "BF16"},
      {at::kLong, "I64"},   {at::kInt, "I32"},   {at::kShort, "I16"}, {at::kChar, "I8"},
      {at::kByte, "U8"},    {at::kBool, "BOOL"}};
  const auto found = names.find(type);
  if (found == names.end())
    throw input_error(c10::str("the model has a tensor of type ", type, ", which cannot be saved"));
  return found->second;
}

std::string write_tensors(std::vector<named_tensor> tensors, const text_map& metadata) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const named_tensor& item) { return item.tensor.element_size(); });
  std::vector<safetensors_entry> entries;
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    entries.push_back({.name = name,
                       .type = safetensors_type(tensor.scalar_type()),
                       .shape = tensor.sizes().vec(),
                       .bytes = tensor.nbytes()});
    bytes += tensor.nbytes();
  }
  auto file = safetensors_header(entries, metadata);
  // Not in huge pages: in a virtual machine they can take twice as long to get as ordinary ones.
  file.reserve(file.size() + bytes);
  for (const auto& item : tensors) {
    const auto here = item.tensor.detach().cpu().contiguous();
    file.append(static_cast<const char*>(here.const_data_ptr()), here.nbytes());
  }
  return file;
}

void read_tensors(std::string_view file, const safetensors_index& index,
                  const std::vector<named_tensor>& tensors, const std::string& subject) {
  for (const auto& [name, tensor] : tensors) {
    const auto found = index.entries.find(name);
    if (found == index.entries.end() || tensor.sizes() != found->second.shape ||
        found->second.type != safetensors_type(tensor.scalar_type()) ||
        found->second.bytes != tensor.nbytes())
      throw input_error(c10::str(subject, " has no ", name, " of type ",
                                 safetensors_type(tensor.scalar_type()), " and shape ",
                                 tensor.sizes()));
  }
  for (const auto& [name, tensor] : tensors) {
    // As bytes, since the file may lie at any address.
    const auto bytes = tensor.view({tensor.numel()}).view(at::kByte);
    auto* stored = const_cast<char*>(file.data() + index.entries.at(name).offset);
    bytes.copy_(at::from_blob(stored, bytes.sizes(), at::kByte));
  }
}

} // namespace troupe
