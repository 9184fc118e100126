#include "actors/job/file_server.hpp"

#include "base/errors.hpp"
#include "model/files/recipe.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

constexpr std::string_view upload_prefix = ".upload-";

/// Keeps what a checkpoint says of its model beside `model.safetensors`, which is to hold no more
/// than the weights.
void copy_recipe(const std::filesystem::path& checkpoint, const std::filesystem::path& copy) {
  std::string text;
  try {
    text = text_map(weights_file(checkpoint).metadata())[recipe::metadata_key];
  } catch (const input_error&) {
    return; // What a worker calls its state is stored in any case.
  }
  std::ifstream old(copy);
  if (!text.empty() && text != std::string(std::istreambuf_iterator<char>(old), {}))
    write_durably(copy, text);
}

} // namespace

file_server::file_server(const std::filesystem::path& out, folder_ownership ownership,
                         int keep_checkpoints)
    : out_(out), ownership_(std::move(ownership)), checkpoints_(out, keep_checkpoints) {
  // What a supervisor that was killed had half received.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(out_, ignored))
    if (entry.path().filename().string().starts_with(upload_prefix))
      std::filesystem::remove(entry.path(), ignored);
}

file_server::receipt file_server::take(const file_chunk& chunk) try {
  if (!ownership_.holds())
    throw std::runtime_error(out_.string() + " was deleted");
  if (chunk.offset == 0)
    abandon(chunk.worker);
  const auto temporary = out_ / fmt::format("{}{}", upload_prefix, chunk.worker);
  auto& [file, digest] = uploads_.try_emplace(chunk.worker, temporary).first->second;
  if (digest.bytes != chunk.offset)
    throw std::runtime_error("a part of it was lost on the way");
  file.append(chunk.bytes);
  digest.add(chunk.bytes);
  if (digest.bytes < chunk.total)
    return {};

  auto path = out_ / (chunk.kind == file_kind::model ? "model.safetensors" : "best.safetensors");
  if (chunk.kind != file_kind::checkpoint) {
    file.commit(path);
  } else {
    copy_recipe(temporary, out_ / recipe::file_name);
    path = checkpoints_.commit(file, digest, chunk.step);
  }
  abandon(chunk.worker);
  return {.path = path};
} catch (const std::runtime_error& error) {
  abandon(chunk.worker);
  return {.error = error.what()};
}

file_server::delivery file_server::fetch(const chunk_wanted& wanted) {
  delivery result;
  if (wanted.offset == 0) {
    offered_ = checkpoints_.newest_sound(result.complaints);
    offered_state_ = offered_ ? std::ifstream(offered_->state, std::ios::binary) : std::ifstream();
  }
  if (!offered_ || wanted.offset > offered_->bytes)
    return result;

  std::string bytes(std::min<uint64_t>(chunk_bytes, offered_->bytes - wanted.offset), '\0');
  offered_state_.seekg(static_cast<std::streamoff>(wanted.offset));
  if (!offered_state_.read(bytes.data(), std::ssize(bytes))) {
    result.complaints.push_back("cannot read " + offered_->state.string());
    return result;
  }
  if (wanted.offset + bytes.size() == offered_->bytes)
    offered_state_.close();
  result.chunk = file_chunk{.worker = wanted.worker,
                            .transfer = wanted.transfer,
                            .step = offered_->step,
                            .offset = wanted.offset,
                            .total = offered_->bytes,
                            .bytes = std::move(bytes)};
  return result;
}

} // namespace troupe
