#pragma once

#include "base/file_bytes.hpp"
#include "model/files/safetensors.hpp"
#include "model/tensors/training_state.hpp"

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The name that safetensors has for an element type. Throws `input_error` if it has none.
std::string safetensors_type(at::ScalarType type);

safetensors_entry entry_for(const named_tensor& item);

/// A tensor on the host for an entry's bytes. Throws `input_error` that starts with `subject`.
at::Tensor empty_tensor_for(const safetensors_entry& entry, const std::string& subject);

/// The bytes of a safetensors file. Equal arguments give equal bytes.
file_bytes write_tensors(std::vector<named_tensor> tensors, const text_map& metadata);

/// A copy of one tensor of `file`. Throws `input_error` with `subject` as the start of the message.
at::Tensor read_tensor(std::string_view file, const safetensors_entry& entry,
                       const std::string& subject);

/// Fills contiguous `tensors` from `file`, which `index` describes. If one is missing or of another
/// shape, it fills none and throws `input_error` with `subject` as the start of the message.
void read_tensors(std::string_view file, const safetensors_index& index,
                  const std::vector<named_tensor>& tensors, const std::string& subject);

} // namespace troupe
