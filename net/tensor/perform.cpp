// Carries out collectives on tensors. An interrupted operation may leave junk, so a communicator is
// only ever given new tensors to write to.
#include "net/tensor/collective_call.hpp"
#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

namespace troupe::detail {
namespace {

class call_performer {
public:
  call_performer(communicator& world, const collective_call& call, at::Device device)
      : world_(world), call_(call), is_root_(world.rank() == call.root),
        carrier_(world.options().kind == backend::nccl ? device : at::kCPU) {}

  void broadcast() const {
    const auto& given = call_.tensors[0];
    const auto data = is_root_ ? carried(given, carrier_) : empty_for(tensor_label::of(given));
    world_.run({.kind = collective_kind::broadcast, .data = buffer_of(data), .root = call_.root});
    if (!is_root_)
      given.detach().copy_(data);
  }

  void reduce(collective_kind kind) const {
    const auto& given = call_.tensors[0];
    const auto terms = empty_for_terms(given.sizes()).copy_(given);
    combine(kind, terms);
    if (is_root_ || kind == collective_kind::all_reduce)
      given.detach().copy_(finished(terms));
  }

  /// The members' rows may differ in number by one, so the shorter shares are padded.
  at::Tensor reduce_scatter() const {
    const auto shares = call_.tensors[0].tensor_split(world_.size());
    auto shape = shares[0].sizes().vec();
    shape.insert(shape.begin(), world_.size());
    const auto terms = empty_for_terms(shape);
    const auto rows_of = [&](int member) {
      return terms[member].narrow(0, 0, shares[member].size(0));
    };
    for (int member = 0; member < world_.size(); ++member)
      rows_of(member).copy_(shares[member]);
    combine(collective_kind::reduce_scatter, terms);
    return finished(rows_of(world_.rank())).to(shares[0].scalar_type(), false, /*copy=*/true);
  }

  tensor_list all_gather(const std::vector<tensor_label>& labels) const {
    const auto& own = call_.tensors[0];
    if (std::ranges::all_of(labels, [&](const tensor_label& each) { return each.fits(own); })) {
      auto shape = own.sizes().vec();
      shape.insert(shape.begin(), world_.size());
      const auto all = at::empty(shape, at::device(carrier_).dtype(own.scalar_type()));
      all[world_.rank()].copy_(own);
      world_.run({collective_kind::all_gather, buffer_of(all)});
      return all.unbind();
    }
    tensor_list parts;
    for (int root = 0; root < world_.size(); ++root) {
      parts.push_back(empty_for(labels[root]));
      if (root == world_.rank())
        parts.back().copy_(own);
      world_.start_broadcast(buffer_of(parts.back()), root);
    }
    world_.wait();
    return parts;
  }

  /// `gather`, `scatter` or `all_to_all`.
  tensor_list trade(const std::vector<tensor_label>& labels) const {
    const bool gathers = call_.kind == call_kind::gather;
    const bool scatters = call_.kind == call_kind::scatter;
    const auto flows = [&](int from, int to) {
      return gathers ? to == call_.root : !scatters || from == call_.root;
    };
    const std::vector<buffer> none(world_.size());
    collective operation{.kind = collective_kind::all_to_all, .sent = none, .received = none};
    tensor_list results;
    for (int peer = 0; peer < world_.size(); ++peer) {
      const auto part = [&] { return call_.tensors[gathers ? 0 : peer]; };
      if (flows(peer, world_.rank()))
        operation.received[peer] = buffer_of(results.emplace_back(empty_for(labels[peer])));
      if (flows(world_.rank(), peer) && peer == world_.rank())
        results.back().copy_(part());
      else if (flows(world_.rank(), peer))
        operation.sent[peer] = buffer_of(carried(part(), carrier_));
    }
    world_.run(operation);
    return results;
  }

private:
  at::Tensor empty_for(const tensor_label& label) const {
    return at::empty(label.shape(), at::device(carrier_).dtype(label.type));
  }

  /// Back ends combine neither flags nor the narrow signed types, and a sum of halves could
  /// overflow on its way to a mean.
  at::Tensor empty_for_terms(at::IntArrayRef shape) const {
    auto type = call_.tensors[0].scalar_type();
    if (type == at::kBool || type == at::kChar || type == at::kShort)
      type = at::kInt;
    else if (call_.how == reduce_op::mean)
      type = c10::promoteTypes(type, at::kFloat);
    return at::empty(shape, at::device(carrier_).dtype(type));
  }

  void combine(collective_kind kind, const at::Tensor& terms) const {
    const auto how = call_.how == reduce_op::max   ? reduction::max
                     : call_.how == reduce_op::min ? reduction::min
                                                   : reduction::sum;
    world_.run({kind, buffer_of(terms), how, call_.root});
  }

  at::Tensor finished(const at::Tensor& total) const {
    return call_.how == reduce_op::mean ? total.div_(world_.size()) : total;
  }

  communicator& world_;
  const collective_call& call_;
  bool is_root_;
  at::Device carrier_;
};

} // namespace

at::Tensor carried(const at::Tensor& tensor, at::Device device) {
  if (tensor.device() == device && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg())
    return tensor;
  return tensor.detach().resolve_conj().resolve_neg().to(device).contiguous();
}

tensor_list perform(communicator& world, const collective_call& call, at::Device device,
                    const std::vector<tensor_label>& labels) {
  using enum call_kind;
  const at::NoGradGuard no_grad;
  const call_performer performer(world, call, device);
  tensor_list made;
  switch (call.kind) {
  case broadcast:
    performer.broadcast();
    return call.tensors;
  case reduce:
  case all_reduce:
    performer.reduce(call.kind == reduce ? collective_kind::reduce : collective_kind::all_reduce);
    return call.tensors;
  case reduce_scatter:
    made = {performer.reduce_scatter()};
    break;
  case all_gather:
    made = performer.all_gather(labels);
    break;
  case gather:
  case scatter:
  case all_to_all:
    made = performer.trade(labels);
    break;
  default:
    world.run({collective_kind::barrier});
  }
  for (auto& each : made)
    each = each.to(device);
  return made;
}

tensor_list perform_unchecked(communicator& world, const collective_call& call, at::Device device) {
  if (call.kind != call_kind::all_gather)
    return perform(world, call, device, {});
  const int size = world.size();
  const auto own = tensor_label::of(call.tensors[0]);
  const auto labels = host_buffer(std::vector(size, own));
  world.run({collective_kind::all_gather, labels});
  const auto heard = labels.as<tensor_label>();
  for (int peer = 0; peer < size; ++peer)
    if (!heard[peer].has_rows_of(own))
      throw collective_mismatch(world.rank(), peer);
  return perform(world, call, device, {heard.begin(), heard.end()});
}

} // namespace troupe::detail
