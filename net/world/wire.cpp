#include "net/world/wire.hpp"

#include "net/comm/host_operation.hpp"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>

#include <numeric>

namespace troupe::detail {
namespace {

bool is_plain_on_host(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

std::vector<int> places_by_number(const std::vector<std::string>& processes) {
  std::vector<int> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int rank) { return processes[rank]; });
  std::vector<int> places(order.size());
  for (int place = 0; place < std::ssize(order); ++place)
    places[order[place]] = place;
  return places;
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

world_wire::world_wire(const communicator_options& options, at::Device device,
                       const std::vector<std::string>& processes)
    : options_(options), device_(device), places_(places_by_number(processes)),
      channels_(options.kind == backend::shared_memory ? make_shared_rings(options)
                                                       : make_gloo_channels(options)),
      kept_(options.size), told_(options.size), heard_(options.size) {
  if (options.kind != backend::nccl)
    return;
  nccl_ = make_communicator(options);
  nccl_collectives_.emplace(*nccl_, device);
}

void world_wire::connect(const std::shared_ptr<rendezvous>& keys) {
  channels_->connect(keys);
  run({collective_kind::barrier});
  if (nccl_)
    on_device([&] { nccl_->connect(keys); });
}

at::Tensor world_wire::carried(const at::Tensor& tensor) const {
  if (!nccl_ && is_plain_on_host(tensor))
    return tensor;
  return tensor.detach().resolve_conj().resolve_neg().to(carrier()).contiguous();
}

at::Tensor world_wire::empty_for(const tensor_label& label) const {
  return at::empty(label.shape(), at::device(carrier()).dtype(label.type));
}

bool world_wire::can_send_at_once(const at::Tensor& tensor, int to) const {
  return channels_->has_room(to, sizeof(tensor_label) + tensor.nbytes());
}

void world_wire::send(const tagged_tensor& message, int to) {
  auto label = tensor_label::of(message.tensor);
  label.tag = message.tag;
  const auto tensor = carried(message.tensor);
  const std::array<byte_transfer, 2> both{{{to, true, std::as_writable_bytes(std::span(&label, 1))},
                                           {to, true, nccl_ ? byte_span() : host_bytes(tensor)}}};
  channels_->exchange(channel::messages, both);
  if (!nccl_)
    return;
  // No kernel runs until the receive has begun, so a wait here holds up no other world.
  pass_token(channel::replies, to, false);
  turn_.take(fenced_.get_token());
  if (comes_before(to))
    pass_token(channel::messages, to, true);
  on_device({to, true, &tensor});
}

tagged_tensor world_wire::receive(const at::Tensor& into, int from,
                                  const std::function<void()>& begun) {
  auto& kept = kept_[from];
  if (!kept.tensor.defined()) {
    tensor_label label;
    const byte_transfer ahead{from, false, std::as_writable_bytes(std::span(&label, 1))};
    channels_->exchange(channel::messages, {&ahead, 1});
    begun();
    const bool in_place = !nccl_ && into.defined() && label.fits(into) && is_plain_on_host(into);
    const auto tensor = in_place ? into : empty_for(label);
    if (!nccl_) {
      const byte_transfer body{from, false, host_bytes(tensor)};
      channels_->exchange(channel::messages, {&body, 1});
    } else {
      if (comes_before(from))
        turn_.take(fenced_.get_token());
      pass_token(channel::replies, from, true);
      if (!comes_before(from)) {
        pass_token(channel::messages, from, false);
        turn_.take(fenced_.get_token());
      }
      on_device({from, false, &tensor});
    }
    if (in_place)
      return {into, label.tag};
    kept = {tensor, label.tag};
  }
  if (!into.defined())
    return {std::exchange(kept.tensor, {}).to(device_), kept.tag};
  if (const auto label = tensor_label::of(kept.tensor); !label.fits(into))
    throw collective_mismatch(c10::str("rank ", from, " has sent ", label.text(), ", and rank ",
                                       rank(), " receives into ", tensor_label::of(into).text()));
  into.detach().copy_(std::exchange(kept.tensor, {}));
  return {into, kept.tag};
}

void world_wire::pass_token(channel on, int peer, bool sends) {
  std::byte token{};
  const byte_transfer transfer{peer, sends, {&token, 1}};
  channels_->exchange(on, {&transfer, 1});
}

void world_wire::on_device(const tensor_transfer& transfer) {
  nccl_->start_transfers({&transfer, 1});
  nccl_->wait();
  turn_.give_back();
}

void world_wire::on_device(const std::function<void()>& work) {
  const auto pass = [this](int place, bool sends) {
    if (const auto at = std::ranges::find(places_, place); at != places_.end())
      pass_token(channel::collectives, static_cast<int>(at - places_.begin()), sends);
  };
  pass(places_[rank()] - 1, false);
  turn_.take(fenced_.get_token());
  pass(places_[rank()] + 1, true);
  work();
  turn_.give_back();
}

void world_wire::move(const std::vector<tensor_transfer>& transfers) {
  if (nccl_)
    return on_device([&] {
      nccl_->start_transfers(transfers);
      nccl_->wait();
    });
  std::vector<byte_transfer> plain;
  plain.reserve(transfers.size());
  for (const auto& each : transfers)
    plain.push_back({each.peer, each.sends, host_bytes(*each.tensor)});
  channels_->exchange(channel::collectives, plain);
}

void world_wire::fence() {
  if (nccl_)
    nccl_->fence();
  fenced_.request_stop();
  channels_->interrupt();
}

void world_wire::abort() {
  if (!nccl_)
    return;
  turn_.take_for_good();
  nccl_->abort();
}

void world_wire::close() {
  if (nccl_) {
    nccl_->close();
    nccl_collectives_.reset();
    turn_.give_back_for_good();
  }
  channels_->close();
  kept_.clear();
}

} // namespace troupe::detail
