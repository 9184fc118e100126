// A collective is a round of labels, in which each member hears what all the others have called,
// and then the tensors. So members that disagree find out on any back end, and all alike.
#include "net/world/wire.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

namespace troupe::detail {
namespace {

/// Above this, each member combines only a share of a tensor, which takes one more round.
constexpr size_t small_reduction_bytes = size_t{128} << 10;

constexpr std::array kind_names = {"broadcast",      "reduce",     "all_reduce",
                                   "gather",         "all_gather", "scatter",
                                   "reduce_scatter", "all_to_all", "barrier"};
constexpr std::array reduction_names = {"sum", "mean", "max", "min"};

int64_t tag_of(const collective_call& call) {
  return int64_t{call.root} << 16 | static_cast<int64_t>(call.how) << 8 |
         static_cast<int64_t>(call.kind);
}

collective_call call_of(int64_t tag) {
  return {.kind = static_cast<collective_kind>(tag & 0xff),
          .root = static_cast<int>(tag >> 16),
          .how = static_cast<reduce_op>(tag >> 8 & 0xff)};
}

bool is_one_of(collective_kind kind, std::initializer_list<collective_kind> kinds) {
  return std::ranges::find(kinds, kind) != kinds.end();
}

bool reduces(collective_kind kind) {
  using enum collective_kind;
  return is_one_of(kind, {reduce, all_reduce, reduce_scatter});
}

bool has_parts(collective_kind kind) {
  return is_one_of(kind, {collective_kind::scatter, collective_kind::all_to_all});
}

bool shapes_agree(collective_kind kind, const tensor_label& one, const tensor_label& other) {
  using enum collective_kind;
  if (kind == scatter)
    return true;
  const size_t free = is_one_of(kind, {gather, all_gather, all_to_all}) && one.dims > 0 ? 1 : 0;
  return one.type == other.type && one.dims == other.dims &&
         one.shape().slice(free) == other.shape().slice(free);
}

std::string in_words(const tensor_label& label) {
  using enum collective_kind;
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

/// In the order of the ranks, so that whoever does it gets the same bits.
at::Tensor combined(const tensor_list& terms, reduce_op how) {
  const auto type = terms.front().scalar_type();
  const bool narrow = type == at::kHalf || type == at::kBFloat16;
  auto total = terms.front().to(narrow ? at::kFloat : type, false, /*copy=*/true);
  for (const auto& term : std::span(terms).subspan(1)) {
    if (how == reduce_op::max)
      at::maximum_out(total, total, term);
    else if (how == reduce_op::min)
      at::minimum_out(total, total, term);
    else
      total.add_(term);
  }
  if (how == reduce_op::mean)
    total.div_(std::ssize(terms));
  return total.to(type);
}

} // namespace

void collective_call::check(int rank, int size) const {
  if (root < 0 || root >= size)
    throw input_error(c10::str("there is no rank ", root, "; the ranks are 0 to ", size - 1));
  const auto wanted = kind == collective_kind::scatter && rank != root ? 0 : size;
  if (has_parts(kind) && std::ssize(tensors) != wanted)
    throw input_error(c10::str(kind_names.at(static_cast<size_t>(kind)), " takes ", wanted,
                               " tensors on rank ", rank, ", not ", tensors.size()));
  for (const auto& each : tensors) {
    const auto label = tensor_label::of(each);
    if (const auto first = tensor_label::of(tensors[0]); !shapes_agree(kind, first, label))
      throw input_error("the parts of all_to_all may differ only in their first size, unlike " +
                        first.text() + " and " + label.text());
    if (kind == collective_kind::all_reduce ||
        kind == (rank == root ? collective_kind::reduce : collective_kind::broadcast))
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
    if (kind == collective_kind::reduce_scatter && each.dim() == 0)
      throw input_error("reduce_scatter needs a tensor with rows");
  }
}

void world_wire::agree(const collective_call& call) {
  std::vector<byte_transfer> transfers;
  for (int peer = 0; peer < size(); ++peer) {
    auto& label = told_[peer];
    label = call.tensors.empty() ? tensor_label()
                                 : tensor_label::of(call.tensors[has_parts(call.kind) ? peer : 0]);
    label.tag = tag_of(call);
    if (peer == rank()) {
      heard_[peer] = label;
      continue;
    }
    transfers.push_back({peer, true, std::as_writable_bytes(std::span(&label, 1))});
    transfers.push_back({peer, false, std::as_writable_bytes(std::span(&heard_[peer], 1))});
  }
  channels_->exchange(channel::collectives, transfers);
  require_agreement(call.kind);
}

void world_wire::require_agreement(collective_kind kind) const {
  for (const auto& label : heard_)
    if (call_of(label.tag).kind == collective_kind::call_failed)
      throw partner_failed();
  const auto& first = heard_.front();
  for (int peer = 1; peer < size(); ++peer)
    if (const auto& label = heard_[peer];
        label.tag != first.tag || !shapes_agree(kind, first, label))
      throw collective_mismatch(c10::str("the ranks disagree: rank 0 ", in_words(first),
                                         ", and rank ", peer, " ", in_words(label)));
}

/// Sends and receives what is defined in the two lists, which have a place for each rank.
tensor_list world_wire::trade(const tensor_list& outgoing, tensor_list incoming) {
  std::vector<tensor_transfer> transfers;
  for (int distance = 1; distance < size(); ++distance) {
    const int to = (rank() + distance) % size();
    const int from = (rank() + size() - distance) % size();
    if (outgoing[to].defined())
      transfers.push_back({to, true, &outgoing[to]});
    if (incoming[from].defined())
      transfers.push_back({from, false, &incoming[from]});
  }
  move(transfers);
  return incoming;
}

/// Sends `outgoing` and, if it `receives`, gets what each rank has announced.
tensor_list world_wire::collect(const tensor_list& outgoing, bool receives) {
  tensor_list incoming(size());
  for (int peer = 0; receives && peer < size(); ++peer)
    incoming[peer] = peer == rank() ? outgoing[peer].detach().clone() : empty_for(heard_[peer]);
  incoming = trade(outgoing, std::move(incoming));
  if (!receives)
    return {};
  for (auto& each : incoming)
    each = each.to(device_);
  return incoming;
}

/// Sends each rank its one of `pieces`, and combines all ranks' pieces for this one, if any.
at::Tensor world_wire::reduce_own(const tensor_list& pieces, reduce_op how) {
  const auto& own = pieces[rank()];
  tensor_list terms(size());
  for (int peer = 0; own.defined() && peer < size(); ++peer)
    terms[peer] = peer == rank() ? own : at::empty(own.sizes(), own.options());
  terms = trade(pieces, std::move(terms));
  return own.defined() ? combined(terms, how) : own;
}

/// The result of `reduce` or `all_reduce`; undefined for a rank that gets none.
at::Tensor world_wire::reduced(const collective_call& call) {
  const auto input = carried(call.tensors[0]).detach();
  const auto gets = [&](int member) {
    return call.kind == collective_kind::all_reduce || member == call.root;
  };
  if (nccl_) {
    auto result = input.clone();
    on_device([&] { nccl_collectives_->all_reduce(result, call.how); });
    return gets(rank()) ? result : at::Tensor();
  }
  const auto for_those_who_get = [&](const at::Tensor& tensor) {
    tensor_list all(size());
    for (int peer = 0; peer < size(); ++peer)
      all[peer] = gets(peer) ? tensor : at::Tensor();
    return all;
  };
  if (size() <= 2 || input.nbytes() * size() <= small_reduction_bytes)
    return reduce_own(for_those_who_get(input), call.how);
  const auto share = reduce_own(input.view({-1}).tensor_split(size()), call.how);
  if (!gets(rank())) {
    trade(for_those_who_get(share), tensor_list(size()));
    return {};
  }
  auto result = at::empty(input.sizes(), input.options());
  trade(for_those_who_get(share), result.view({-1}).tensor_split(size()))[rank()].copy_(share);
  return result;
}

/// What the root of `broadcast` or `scatter` has for this rank.
at::Tensor world_wire::spread(const collective_call& call) {
  tensor_list outgoing(size());
  tensor_list incoming(size());
  const bool whole = call.kind == collective_kind::broadcast;
  for (int peer = 0; rank() == call.root && peer < size(); ++peer)
    outgoing[peer] = whole && peer > 0 ? outgoing[0] : carried(call.tensors[whole ? 0 : peer]);
  auto own = rank() == call.root ? outgoing[rank()] : empty_for(heard_[call.root]);
  incoming[call.root] = own;
  if (nccl_ && whole)
    on_device([&] {
      nccl_->start_broadcast(own, call.root);
      nccl_->wait();
    });
  else
    trade(outgoing, incoming);
  return own;
}

tensor_list world_wire::run(const collective_call& call) {
  using enum collective_kind;
  agree(call);
  const at::NoGradGuard no_grad;
  tensor_list outgoing(size());
  switch (call.kind) {
  case broadcast:
    if (const auto result = spread(call); rank() != call.root)
      call.tensors[0].detach().copy_(result);
    return call.tensors;
  case scatter:
    return {spread(call).detach().to(device_, heard_[call.root].type, false, rank() == call.root)};
  case reduce:
  case all_reduce:
    if (const auto result = reduced(call); result.defined())
      call.tensors[0].detach().copy_(result);
    return call.tensors;
  case reduce_scatter:
    return {reduce_own(carried(call.tensors[0]).tensor_split(size()), call.how).to(device_)};
  case gather:
    outgoing[call.root] = carried(call.tensors[0]);
    return collect(outgoing, rank() == call.root);
  case all_gather:
    return collect(tensor_list(size(), carried(call.tensors[0])), true);
  case all_to_all:
    std::ranges::transform(call.tensors, outgoing.begin(),
                           [this](const at::Tensor& each) { return carried(each); });
    return collect(outgoing, true);
  default:
    return {};
  }
}

} // namespace troupe::detail
