#include "model/tensors/tensor_file.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/data/sample_order.hpp"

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

/// Those of a contiguous tensor.
at::Tensor bytes_in(const at::Tensor& tensor) {
  return tensor.detach().view({tensor.numel()}).view(at::kByte);
}

/// Shows `look` some `bytes` from any device, a bounded number at a time.
void for_host_bytes(const at::Tensor& bytes,
                    const std::function<void(size_t done, std::string_view)>& look) {
  constexpr int64_t most = int64_t{32} << 20;
  for (int64_t done = 0; done < bytes.numel(); done += most) {
    const auto here = bytes.slice(0, done, done + most).cpu();
    look(done, {static_cast<const char*>(here.const_data_ptr()), here.nbytes()});
  }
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

file_part write_part(tensors_to_save given, const state_share& share) {
  std::vector<named_tensor> tensors;
  // The format allows no gaps, so only this order keeps every tensor aligned.
  for (auto* some : {&given.common, &given.own}) {
    std::ranges::stable_sort(*some, std::greater(),
                             [](const named_tensor& item) { return item.tensor.element_size(); });
    tensors.insert(tensors.end(), some->begin(), some->end());
  }
  std::vector<safetensors_entry> entries;
  std::vector<bool> sliced;
  for (const auto& item : tensors) {
    entries.push_back(entry_for(item));
    sliced.push_back(given.pieces.contains(item.name));
  }
  part_writer writer(entries, given.metadata, given.common.size(), share.index, share.count);

  std::map<std::pair<size_t, size_t>, at::Tensor> spans; // By entry and first byte.
  for (const auto& [entry, begin, bytes] : writer.even_spans(sliced))
    spans[{entry, begin}] =
        bytes_in(tensors[entry].tensor.contiguous())
            .narrow(0, static_cast<int64_t>(begin), static_cast<int64_t>(bytes));
  for (size_t entry = 0; entry < tensors.size(); ++entry)
    if (sliced[entry])
      for (const auto& [first, elements] : given.pieces.at(tensors[entry].name))
        spans[{entry, first * elements.element_size()}] = bytes_in(elements);
  size_t total = 0;
  for (const auto& [place, bytes] : spans)
    total += bytes.nbytes();
  // Not in huge pages: in a virtual machine they can take twice as long to get as ordinary ones.
  writer.reserve(total);
  for (const auto& span : spans)
    for_host_bytes(span.second, [&](size_t done, std::string_view bytes) {
      writer.append(span.first.first, span.first.second + done, bytes);
    });
  return writer.finish();
}

file_bytes write_tensors(std::vector<named_tensor> tensors, const text_map& metadata) {
  return write_part({.common = std::move(tensors), .metadata = metadata}, {}).bytes;
}

uint64_t digest_of(const at::Tensor& tensor) {
  uint64_t digest = tensor.nbytes();
  for_host_bytes(bytes_in(tensor.contiguous()), [&](size_t, std::string_view bytes) {
    digest = mix_seed({digest, std::hash<std::string_view>()(bytes)});
  });
  return digest;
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

void require_tensors(const safetensors_index& index, const std::vector<named_tensor>& tensors,
                     const std::string& subject) {
  for (const auto& [name, tensor] : tensors) {
    const auto found = index.entries.find(name);
    if (found == index.entries.end() || tensor.sizes() != found->second.shape ||
        found->second.type != safetensors_type(tensor.scalar_type()) ||
        found->second.bytes != tensor.nbytes())
      throw input_error(c10::str(subject, " has no ", name, " of type ",
                                 safetensors_type(tensor.scalar_type()), " and shape ",
                                 tensor.sizes()));
  }
}

landing landing_for(const safetensors_entry& entry, const tensor_piece& piece) {
  // As bytes, since the file's may lie at any address.
  const auto bytes = bytes_in(piece.elements);
  return {{entry.offset + piece.first * piece.elements.element_size(), bytes.nbytes()},
          [bytes](size_t done, std::string_view more) {
            bytes.narrow(0, static_cast<int64_t>(done), std::ssize(more))
                .copy_(
                    at::from_blob(const_cast<char*>(more.data()), {std::ssize(more)}, at::kByte));
          }};
}

void read_tensors(const file_source& file, const safetensors_index& index,
                  const std::vector<named_tensor>& tensors, const std::string& subject) {
  require_tensors(index, tensors, subject);
  std::vector<landing> landings;
  landings.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors)
    landings.push_back(landing_for(index.entries.at(name), {0, tensor}));
  file.read(std::move(landings));
}

} // namespace troupe
