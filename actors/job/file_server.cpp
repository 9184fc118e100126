#include "actors/job/file_server.hpp"

#include "base/errors.hpp"
#include "model/files/recipe.hpp"

#include <fmt/format.h>

#include <fstream>

namespace troupe {
namespace {

constexpr std::string_view upload_prefix = ".upload-";

/// Keeps what a checkpoint says of its model beside `model.safetensors`, which is to hold no more
/// than the weights.
void keep_recipe(const std::function<text_map()>& metadata, const std::filesystem::path& out) {
  std::string text;
  try {
    text = metadata()[recipe::metadata_key];
  } catch (const std::runtime_error&) {
    return; // What a worker calls its state is stored in any case.
  }
  std::ifstream old(out / recipe::file_name);
  if (!text.empty() && text != std::string(std::istreambuf_iterator<char>(old), {}))
    write_durably(out / recipe::file_name, text);
}

} // namespace

void copy_recipe(const checkpoint_shelf& shelf, const shelved_checkpoint& checkpoint,
                 const std::filesystem::path& out) {
  keep_recipe([&] { return shelf.source_of(checkpoint).index("it").metadata; }, out);
}

file_server::file_server(const std::filesystem::path& out, folder_ownership ownership,
                         int keep_checkpoints, std::shared_ptr<const checkpoint_shelf> shelf)
    : out_(out), ownership_(std::move(ownership)), checkpoints_(out, keep_checkpoints),
      shelf_(std::move(shelf)) {
  // What a supervisor that was killed had half received.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(out_, ignored))
    if (entry.path().filename().string().starts_with(upload_prefix))
      std::filesystem::remove(entry.path(), ignored);
}

file_piece file_server::take(const file_chunk& chunk, worker_id first) {
  if (!ownership_.holds())
    throw std::runtime_error(out_.string() + " was deleted");
  uploads_.try_emplace(chunk.attempt, out_ / fmt::format("{}{}", upload_prefix, first))
      .first->second.write_at(chunk.offset, chunk.bytes);
  return {{chunk.offset, chunk.bytes.size()}, checksum_of(chunk.bytes)};
}

file_server::receipt file_server::commit(file_attempt whole) {
  const auto& [worker, parcel, kind, id, outline] = whole.first();
  if (!put_in_order(whole.pieces))
    throw std::runtime_error("the workers' parts of it do not fit together");
  chosen_.reset();
  if (!whole.prefix.empty())
    return shelve({id.step, whole.prefix, whole.pieces});

  const auto found = uploads_.find(whole.number);
  if (found == uploads_.end() || !ownership_.holds())
    throw std::runtime_error(out_.string() + " was deleted");
  auto& file = found->second;
  if (kind != file_kind::checkpoint) {
    auto path = out_ / (kind == file_kind::model ? "model.safetensors" : "best.safetensors");
    file.commit(path);
    return {path};
  }
  const auto temporary = out_ / fmt::format("{}{}", upload_prefix, worker);
  keep_recipe([&] { return weights_file(temporary).metadata(); }, out_);
  file_digest digest;
  for (const auto& piece : whole.pieces)
    digest.add(piece);
  return {checkpoints_.commit(file, digest, id.step)};
}

file_server::receipt file_server::shelve(const shelved_checkpoint& checkpoint) const {
  receipt made{shelf_->commit(checkpoint)};
  try {
    if (ownership_.holds())
      copy_recipe(*shelf_, checkpoint, out_);
    shelf_->prune(checkpoint);
  } catch (const std::runtime_error& error) {
    made.complaint = std::string("older checkpoints were not removed: ") + error.what();
  }
  return made;
}

file_server::choice file_server::choose() {
  choice made{chosen_};
  if (chosen_)
    return made;
  const auto shelved = shelf_ ? shelf_->newest(damaged_, made.complaints) : std::nullopt;
  // Checking one in `--out` reads all of it.
  const auto local = !shelved || checkpoint_store::newest_step(out_) > shelved->step
                         ? checkpoints_.newest_sound(made.complaints)
                         : std::nullopt;
  if (local && (!shelved || local->step > shelved->step))
    chosen_ = {local->step, local->bytes};
  else if (shelved)
    chosen_ = {shelved->step, shelved->pieces.back().place.end(), shelved->prefix, shelved->pieces};
  made.found = chosen_;
  return made;
}

void file_server::reject() {
  if (chosen_)
    damaged_.insert(chosen_->prefix);
  chosen_.reset();
}

std::string file_server::read(const chunk_wanted& wanted) const {
  const auto path = checkpoints_.state_of(wanted.step);
  std::string bytes(std::min<uint64_t>(wanted.place.bytes, chunk_bytes), '\0');
  if (!std::ifstream(path, std::ios::binary)
           .seekg(static_cast<std::streamoff>(wanted.place.offset))
           .read(bytes.data(), std::ssize(bytes)))
    throw std::runtime_error("cannot read " + path.string());
  return bytes;
}

} // namespace troupe
