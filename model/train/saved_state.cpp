#include "model/train/saved_state.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/files/recipe.hpp"
#include "model/tensors/tensor_file.hpp"
#include "model/train/identity.hpp"

#include <ATen/ATen.h>

#include <fmt/format.h>

#include <charconv>
#include <numeric>

namespace troupe {
namespace {

constexpr const char* state_format = "2";

/// The tensors of a file: the block's, and a view of each number in `updates`.
std::vector<named_tensor> saved_tensors(const training_state& state,
                                        std::vector<int64_t>& updates) {
  auto tensors = state.contents();
  for (size_t slot = 0; slot < updates.size(); ++slot)
    tensors.push_back({"optimizer.step." + state.slots()[slot].name,
                       at::from_blob(&updates[slot], {}, at::kLong)});
  return tensors;
}

slice_list slices_of(const state_share& share) {
  slice_list all(slice_count);
  std::iota(all.begin(), all.end(), 0);
  return share.sliced ? share.slices : all;
}

int64_t saved_count(text_map& metadata, const std::string& key) {
  const auto& text = metadata[key];
  int64_t count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  if (count < 0)
    throw input_error(c10::str(saved_subject, " is damaged: its ", key, " is not a count"));
  return count;
}

} // namespace

text_map state_metadata(const progress& counters, const std::string& identity) {
  return {{"troupe_state", state_format},
          {"step", std::to_string(counters.step)},
          {"skipped", std::to_string(counters.skipped)},
          {"skipped_in_a_row", std::to_string(counters.skipped_in_a_row)},
          {"best_step", std::to_string(counters.best.step)},
          {"best_loss", fmt::format("{}", counters.best.loss)},
          {"identity", identity}};
}

progress read_progress(text_map metadata, const std::string& identity, int64_t last_step) {
  const auto& format = metadata["troupe_state"];
  if (format.empty())
    throw input_error("this safetensors file is not a saved training state");
  if (format != "1" && format != state_format)
    throw input_error(c10::str(saved_subject, " has format ", printable(format),
                               ", but this version of troupe reads formats 1 to ", state_format));
  const auto& saved = metadata["identity"];
  if (const auto own = with_samples_as_in(identity, saved); with_samples_as_in(saved, own) != own)
    throw input_error(c10::str(saved_subject, " belongs to another job: ",
                               describe_difference(saved, "there", own, "here")));

  progress counters{.step = saved_count(metadata, "step"),
                    .skipped = saved_count(metadata, "skipped"),
                    .skipped_in_a_row = saved_count(metadata, "skipped_in_a_row")};
  if (format != "1") {
    const auto& loss = metadata["best_loss"];
    std::from_chars(loss.data(), loss.data() + loss.size(), counters.best.loss);
    counters.best.step = saved_count(metadata, "best_step");
  }
  if (counters.step > last_step)
    throw input_error(c10::str(saved_subject, " is at step ", counters.step,
                               ", but this job ends at step ", last_step,
                               "; raise job.steps or job.epochs"));
  if (counters.skipped == last_step)
    throw input_error(
        c10::str(saved_subject, " has skipped all ", last_step,
                 " steps of the job, and so has learnt nothing; choose another --out"));
  return counters;
}

file_part save_state(const training_state& state, const std::string& identity,
                     const std::string& recipe_text, const state_share& share,
                     const tensor_map& whole) {
  auto metadata = state_metadata(state.counters, identity);
  metadata[recipe::metadata_key] = recipe_text;
  metadata["frozen"] = state.frozen_slots();
  auto updates = state.counters.updates;
  auto tensors = saved_tensors(state, updates);
  for (auto& [name, tensor] : tensors)
    if (const auto found = whole.find(name); found != whole.end())
      tensor = found->second;
  tensors_to_save all{.common = std::move(tensors), .metadata = metadata};
  // Only the weights of its own slices are sure to be those of the latest step.
  if (state.is_sliced())
    all.pieces = state.pieces_in(slices_of(share));
  return write_part(std::move(all), share);
}

void load_state(const file_source& file, const std::string& identity, int64_t last_step,
                const state_share& share, training_state& state) {
  const auto index = file.index(saved_subject);
  auto counters = read_progress(index.metadata, identity, last_step);
  counters.updates = state.counters.updates;
  const auto tensors = saved_tensors(state, counters.updates);
  require_tensors(index, tensors, saved_subject);
  std::map<std::string, std::vector<tensor_piece>> pieces;
  if (state.is_sliced()) {
    state.keep_slices({});
    for (const auto slice : slices_of(share))
      state.add_slice(slice, state.make_slice(slice));
    pieces = state.pieces_in(state.slices());
  }
  std::vector<landing> landings;
  for (const auto& [name, tensor] : tensors) {
    const bool is_whole = name.starts_with("model.") || !pieces.contains(name);
    for (const auto& piece : is_whole ? std::vector{tensor_piece{0, tensor}} : pieces.at(name))
      landings.push_back(landing_for(index.entries.at(name), piece));
  }
  file.read(std::move(landings));
  state.counters = std::move(counters);
  if (const auto frozen = index.metadata.find("frozen"); frozen != index.metadata.end())
    state.freeze(frozen->second);
}

} // namespace troupe
