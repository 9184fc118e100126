#pragma once

#include "base/errors.hpp"
#include "model/data/sample_order.hpp"
#include "troupe/model.hpp"

#include <string>

// What all kinds of source have in common: named tensors with one row for each sample.

namespace troupe {

/// The first size of all of `rows`; 0 if there is no tensor. Throws if they differ in it, with
/// `origin` as the start of the message.
int64_t count_rows(const tensor_map& rows, const std::string& origin);

/// "a, b and c", for messages.
std::string names_in(const tensor_map& tensors);

/// Starts to copy the tensors there.
void move_rows(tensor_map& rows, at::Device device);

/// One of `parts` pieces of `whole`. If it `needs_pairs`, as batch norm does, it makes fewer pieces
/// rather than leave a sample alone.
index_range piece_of(index_range whole, int64_t index, int64_t parts, bool needs_pairs);

/// Sets `inputs` and `targets` to the tensors of those names.
void name_usual_tensors(batch& samples);

/// Calls the user's code, which may obey its stop token by throwing anything.
template <class Function>
auto call_user(const std::stop_token& stop, const Function& function) {
  try {
    return function();
  } catch (...) {
    if (stop.stop_requested())
      throw interrupted();
    throw;
  }
}

} // namespace troupe
