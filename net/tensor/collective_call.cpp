#include "net/tensor/collective_call.hpp"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>

namespace troupe::detail {
namespace {

constexpr std::array kind_names = {"broadcast",      "reduce",     "all_reduce",
                                   "gather",         "all_gather", "scatter",
                                   "reduce_scatter", "all_to_all", "barrier"};
constexpr std::array reduction_names = {"sum", "mean", "max", "min"};

int64_t tag_of(const collective_call& call) {
  return int64_t{call.root} << 16 | static_cast<int64_t>(call.how) << 8 |
         static_cast<int64_t>(call.kind);
}

collective_call call_of(int64_t tag) {
  return {.kind = static_cast<call_kind>(tag & 0xff),
          .root = static_cast<int>(tag >> 16),
          .how = static_cast<reduce_op>(tag >> 8 & 0xff)};
}

bool is_one_of(call_kind kind, std::initializer_list<call_kind> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

bool reduces(call_kind kind) {
  using enum call_kind;
  return is_one_of(kind, {reduce, all_reduce, reduce_scatter});
}

bool has_parts(call_kind kind) {
  return is_one_of(kind, {call_kind::scatter, call_kind::all_to_all});
}

bool shapes_agree(call_kind kind, const tensor_label& one, const tensor_label& other) {
  using enum call_kind;
  return kind == scatter ||
         (one.has_rows_of(other) &&
          (is_one_of(kind, {gather, all_gather, all_to_all}) || one.shape() == other.shape()));
}

std::string in_words(const tensor_label& label) {
  using enum call_kind;
  const auto call = call_of(label.tag);
  if (call.kind > barrier)
    return "has ended its call";
  auto text = c10::str("calls ", kind_names.at(static_cast<size_t>(call.kind)));
  if (reduces(call.kind))
    text += c10::str(" (", reduction_names.at(static_cast<size_t>(call.how)), ")");
  if (!is_one_of(call.kind, {barrier, scatter}))
    text += " of " + label.text();
  if (is_one_of(call.kind, {broadcast, reduce, gather, scatter}))
    text += c10::str(" with root ", call.root);
  return text;
}

} // namespace

tensor_label tensor_label::of(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_quantized() ||
      tensor.is_nested() || tensor.is_meta())
    throw input_error("only dense tensors that hold data can be sent");
  if (tensor.dim() > max_dims)
    throw input_error(c10::str("a tensor that is sent can have ", max_dims,
                               " dimensions at most, not ", tensor.dim()));
  tensor_label label{.type = tensor.scalar_type(), .dims = static_cast<int32_t>(tensor.dim())};
  std::ranges::copy(tensor.sizes(), label.sizes.begin());
  return label;
}

void require_writable(const at::Tensor& tensor) {
  tensor_label::of(tensor);
  if (at::has_internal_overlap(tensor) == at::MemOverlap::Yes)
    throw input_error("cannot write into a tensor whose elements share memory, as those of an "
                      "expanded one do; clone it first");
}

bool tensor_label::fits(const at::Tensor& tensor) const {
  return type == tensor.scalar_type() && shape() == tensor.sizes();
}

std::string tensor_label::text() const {
  return c10::str(type, shape());
}

const char* collective_call::name() const {
  return kind_names.at(static_cast<size_t>(kind));
}

void collective_call::check(int rank, int size) const {
  if (root < 0 || root >= size)
    throw input_error(c10::str("there is no rank ", root, "; the ranks are 0 to ", size - 1));
  const auto wanted = kind == call_kind::scatter && rank != root ? 0 : size;
  if (has_parts(kind) && std::ssize(tensors) != wanted)
    throw input_error(
        c10::str(name(), " takes ", wanted, " tensors on rank ", rank, ", not ", tensors.size()));
  for (const auto& each : tensors) {
    const auto label = tensor_label::of(each);
    if (const auto first = tensor_label::of(tensors[0]); !shapes_agree(kind, first, label))
      throw input_error("the parts of all_to_all may differ only in their first size, unlike " +
                        first.text() + " and " + label.text());
    if (kind == call_kind::all_reduce ||
        kind == (rank == root ? call_kind::reduce : call_kind::broadcast))
      require_writable(each);
    if (!reduces(kind))
      continue;
    const auto type = each.scalar_type();
    const bool real = each.is_floating_point() && each.element_size() > 1;
    const bool whole =
        type == at::kBool || type == at::kByte || (isIntegralType(type, false) && each.is_signed());
    if (!real && (how == reduce_op::mean || !whole))
      throw input_error(c10::str("cannot take the ", reduction_names.at(static_cast<size_t>(how)),
                                 " of tensors of type ", type));
    if (kind == call_kind::reduce_scatter && each.dim() == 0)
      throw input_error("reduce_scatter needs a tensor with rows");
  }
}

std::vector<tensor_label> agree_on(communicator& world, const collective_call& call) {
  const int size = world.size();
  std::vector<tensor_label> both(2 * static_cast<size_t>(size)); // Those told, and those heard.
  for (int peer = 0; peer < size; ++peer) {
    if (!call.tensors.empty())
      both[peer] = tensor_label::of(call.tensors[has_parts(call.kind) ? peer : 0]);
    both[peer].tag = tag_of(call);
  }
  both[size + world.rank()] = both[world.rank()];
  const auto labels = host_buffer(std::move(both));
  collective round{collective_kind::all_to_all};
  for (int peer = 0; peer < size; ++peer) {
    round.sent.push_back(labels.share(peer, 2 * size));
    round.received.push_back(labels.share(size + peer, 2 * size));
  }
  world.run(round);

  const auto heard = labels.as<tensor_label>().subspan(size);
  for (const auto& label : heard)
    if (call_of(label.tag).kind == call_kind::call_failed)
      throw partner_failed();
  const auto& first = heard.front();
  for (int peer = 1; peer < size; ++peer)
    if (const auto& label = heard[peer];
        label.tag != first.tag || !shapes_agree(call.kind, first, label))
      throw collective_mismatch(c10::str("the ranks disagree: rank 0 ", in_words(first),
                                         ", and rank ", peer, " ", in_words(label)));
  return {heard.begin(), heard.end()};
}

} // namespace troupe::detail
