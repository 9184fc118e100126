#pragma once

#include "model/files/file_piece.hpp"
#include "net/store/object_store.hpp"

// The objects in `job.checkpoints` that workers write and read.

namespace troupe {

/// The most bytes of a checkpoint in one object.
inline constexpr size_t piece_bytes = size_t{16} << 20U;

/// Names the job that may write there.
inline constexpr const char* owner_key = "troupe-owner";
/// Names a job that has been submitted, and becomes the owner if it gets to train.
inline constexpr const char* heir_key = "troupe-heir";

/// A checkpoint whose objects are missing or wrong, so that trying again will not help.
class damaged_checkpoint : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The keys of an attempt's pieces sort as their bytes follow each other in the file.
std::string key_of_piece(const std::string& prefix, uint64_t offset);

file_piece put_piece(object_store& store, const std::string& prefix, uint64_t offset,
                     std::string_view bytes, const std::stop_token& stop);

/// Throws `damaged_checkpoint`, or what the store does.
std::string get_piece(object_store& store, const std::string& prefix, const file_piece& piece,
                      const std::stop_token& stop = {});

/// Throws `input_error` unless this process sees the same place as the job that is its `owner`.
void require_shared(object_store& store, const std::string& place, const std::string& owner,
                    const std::stop_token& stop);

} // namespace troupe
