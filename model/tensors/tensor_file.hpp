#pragma once

#include "model/files/file_part.hpp"
#include "model/files/file_source.hpp"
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

/// Tensors for a safetensors file, as one of the workers that write it has them.
struct tensors_to_save {
  std::vector<named_tensor> common; ///< The same on all those workers.
  std::vector<named_tensor> own;    ///< Only the first worker's count.
  text_map metadata;
  /// For tensors in `common` that are not shared out evenly, the pieces that this worker saves. Of
  /// the tensor itself only the shape and the type count.
  std::map<std::string, std::vector<tensor_piece>> pieces;
};

/// Equal arguments give equal bytes, and the file does not depend on how it is shared out.
file_part write_part(tensors_to_save given, const state_share& share);

/// The bytes of a whole safetensors file.
file_bytes write_tensors(std::vector<named_tensor> tensors, const text_map& metadata);

/// Tells tensors that have the same bytes from others, within one build of the program.
uint64_t digest_of(const at::Tensor& tensor);

/// Throws `input_error` with `subject` as its start, unless the file has each of `tensors` in its
/// type and shape.
void require_tensors(const safetensors_index& index, const std::vector<named_tensor>& tensors,
                     const std::string& subject);

/// What fills a contiguous piece of the tensor that `entry` describes.
landing landing_for(const safetensors_entry& entry, const tensor_piece& piece);

/// Fills contiguous `tensors` from `file`, which `index` describes. If one is missing or of another
/// shape, it fills none and throws as `require_tensors` does.
void read_tensors(const file_source& file, const safetensors_index& index,
                  const std::vector<named_tensor>& tensors, const std::string& subject);

} // namespace troupe
