#include "model/parallel/towers.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/tensors/evaluation_mode.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/variable.h>

namespace troupe {
namespace {

/// Makes whole tensors of `size` rows on all members. Each is given by some of them as the rows at
/// `mine`, and is undefined on the others; it stays so if nobody gives it. This member's rows keep
/// their gradient.
std::vector<at::Tensor> exchange_rows(collectives& peers, const std::vector<at::Tensor>& own,
                                      index_range mine, int64_t size, at::Device device) {
  // For each: its number of dimensions, its type and its sizes.
  constexpr int64_t width = 2 + most_encoded_dims;
  const auto table = at::zeros({std::ssize(own), width}, at::kLong);
  auto* cells = table.data_ptr<int64_t>();
  for (auto* row = cells; const auto& tensor : own) {
    if (tensor.defined()) {
      row[0] = std::min(tensor.dim(), most_encoded_dims);
      row[1] = static_cast<int64_t>(tensor.scalar_type());
      std::copy_n(tensor.sizes().begin(), row[0], row + 2);
    }
    row += width;
  }
  peers.all_reduce(table, reduce_op::max);

  std::vector<at::Tensor> all;
  for (const auto* row = cells; const auto& tensor : own) {
    const auto* layout = std::exchange(row, row + width);
    auto& whole = all.emplace_back();
    if (layout[0] == 0)
      continue;
    std::vector<int64_t> shape(layout + 2, layout + 2 + layout[0]);
    shape[0] = size;
    whole = at::zeros(shape, at::device(device).dtype(static_cast<at::ScalarType>(layout[1])));
    const auto rows = whole.slice(0, mine.begin, mine.end);
    if (tensor.defined() && tensor.sizes() != rows.sizes())
      throw std::runtime_error(c10::str("a tower's workers differ in the shape of a row: ",
                                        tensor.sizes(), " here, and up to ", rows.sizes()));
    if (tensor.defined())
      rows.copy_(tensor.detach());
    peers.all_reduce(whole);
    if (tensor.defined() && tensor.requires_grad())
      whole = at::cat({whole.slice(0, 0, mine.begin), tensor, whole.slice(0, mine.end)});
  }
  return all;
}

} // namespace

std::vector<tower> choose_towers(const model& built, const job_settings& job) {
  const auto known = names_of_towers(built.towers);
  const auto has =
      "the model " + in_quotes(job.model) +
      (known.empty() ? " has no towers" : " has the towers " + printable(c10::Join(", ", known)));
  std::vector<tower> chosen;
  for (const auto& wanted : job.towers) {
    const auto found = std::ranges::find(built.towers, wanted.name, &tower::name);
    if (found == built.towers.end())
      throw input_error(in_quotes(wanted.name) + " is unknown: " + has);
    chosen.push_back(*found);
  }
  if (chosen.size() != known.size())
    throw input_error("each tower needs workers, and " + has);
  return chosen;
}

scored_pass tower_pass::run(index_range range, bool training) const {
  const auto part = static_cast<size_t>(seat.part);
  const auto piece = core.piece_of(range, seat.data_rank, seat.data_size);
  const index_range mine = {piece.begin - range.begin, piece.end - range.begin};
  std::vector<at::Tensor> own(towers.size() + 1); // The last is for the targets.
  if (piece.size() > 0) {
    std::optional<evaluation_mode> alone;
    if (core.needs_pairs && piece.size() == 1)
      alone.emplace(core.built.module);
    const auto samples = core.load(piece, training, scope);
    core.run_user(mix_seed({core.seed_for(piece, training), part}), scope,
                  [&] { own[part] = encode_with(towers[part], samples); });
    if (part == 0)
      own.back() = samples.targets;
  }
  // Each member brings its share of the loss, but the whole gradient of its own rows.
  if (auto& rows = own[part]; rows.defined() && rows.requires_grad()) {
    rows = rows.view_as(rows);
    rows.register_hook([count = peers.size()](const at::Tensor& share) { return share * count; });
  }

  const auto all = exchange_rows(peers, own, mine, range.size(), core.device);
  tensor_map encoded;
  for (size_t each = 0; each < towers.size(); ++each)
    encoded[towers[each].name] = all[each];
  const auto labels = labels_only({.step = core.state->counters.step,
                                   .rank = peers.rank(),
                                   .training = training,
                                   .stop = scope.stop},
                                  all.back());
  scored_pass pass{.targets = labels.targets};
  core.run_user(core.seed_for(range, training), scope,
                [&] { pass.output = core.built.join(encoded, labels); });
  training_core::require_loss(pass.output);
  return pass;
}

void tower_pass::learn() const {
  core.sums->backward(run({0, core.batch_size()}, true).output.loss,
                      {.weight = 1.0 / peers.size()});
}

} // namespace troupe
