#include "model/tensors/tensor_file.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <ATen/ATen.h>

#include <algorithm>

namespace troupe {

namespace {

const std::map<at::ScalarType, std::string>& type_names() {
  static const std::map<at::ScalarType, std::string> names = {
      {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"},  {at::kBFloat16, "BF16"},
      {at::kLong, "I64"},   {at::kInt, "I32"},   {at::kShort, "I16"}, {at::kChar, "I8"},
      {at::kByte, "U8"},    {at::kBool, "BOOL"}};
  return names;
}

} // namespace

std::string safetensors_type(at::ScalarType type) {
  const auto& names = type_names();
  const auto found = names.find(type);
  if (found == names.end())
    throw input_error(c10::str("the model has a tensor of type ", type, ", which cannot be saved"));
  return found->second;
}

safetensors_entry entry_for(const named_tensor& item) {
  return {item.name, safetensors_type(item.tensor.scalar_type()), item.tensor.sizes().vec(),
          item.tensor.nbytes()};
}

file_bytes write_tensors(std::vector<named_tensor> tensors, const text_map& metadata) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const named_tensor& item) { return item.tensor.element_size(); });
  std::vector<safetensors_entry> entries;
  size_t bytes = 0;
  for (const auto& item : tensors)
    bytes += entries.emplace_back(entry_for(item)).bytes;
  file_bytes file(safetensors_header(entries, metadata));
  // Not in huge pages: in a virtual machine they can take twice as long to get as ordinary ones.
  file.reserve(file.size() + bytes);
  for (const auto& item : tensors) {
    const auto here = item.tensor.detach().cpu().contiguous();
    file.append(static_cast<const char*>(here.const_data_ptr()), here.nbytes());
  }
  return file;
}

at::Tensor empty_tensor_for(const safetensors_entry& entry, const std::string& subject) {
  const auto type =
      std::ranges::find(type_names(), entry.type, [](const auto& known) { return known.second; });
  if (type == type_names().end())
    throw input_error(c10::str(subject, " has ", printable(entry.name), " in the type ",
                               printable(entry.type), ", which is not supported"));
  if (!fills_its_shape(entry))
    throw input_error(c10::str(subject, " is damaged: the shape of ", printable(entry.name),
                               " does not fit its bytes"));
  return at::empty(entry.shape, type->first);
}

at::Tensor read_tensor(std::string_view file, const safetensors_entry& entry,
                       const std::string& subject) {
  auto tensor = empty_tensor_for(entry, subject);
  file.copy(static_cast<char*>(tensor.data_ptr()), entry.bytes, entry.offset);
  return tensor;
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
