#include "net/world/world_links.hpp"

#include "net/tensor/tensor_buffer.hpp"

#include <ATen/ATen.h>

#include <numeric>

namespace troupe::detail {
namespace {

bool is_plain_on_host(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

std::vector<int> places_by_number(const std::vector<uint64_t>& processes) {
  std::vector<int> order(processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int rank) { return processes[rank]; });
  std::vector<int> places(order.size());
  for (int place = 0; place < std::ssize(order); ++place)
    places[order[place]] = place;
  return places;
}

byte_span host_bytes(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

} // namespace

world_links::world_links(const communicator_options& options, at::Device device,
                         const std::vector<uint64_t>& processes, bool plain)
    : device_(device), plain_(plain), places_(places_by_number(processes)), kept_(options.size) {
  const bool on_gpu = options.kind == backend::nccl && !plain;
  auto on_host = options;
  on_host.kind = on_gpu ? backend::tcp : options.kind;
  on_host.channels = on_gpu ? 3 : plain ? 1 : 2;
  host_ = make_communicator(on_host);
  data_ = on_gpu ? make_communicator(options) : host_;
}

void world_links::connect(const std::shared_ptr<rendezvous>& keys) {
  host_->connect(keys);
  if (takes_turns())
    on_device([&] { data_->connect(keys); });
}

bool world_links::can_send_at_once(const at::Tensor& tensor, int to) const {
  return messages().has_room(to, sizeof(tensor_label) + tensor.nbytes());
}

void world_links::send(const tagged_tensor& message, int to) {
  auto label = tensor_label::of(message.tensor);
  label.tag = message.tag;
  const auto tensor = carried(message.tensor, takes_turns() ? device_ : at::kCPU);
  const std::array<byte_transfer, 2> both{
      {{to, true, std::as_writable_bytes(std::span(&label, 1))},
       {to, true, takes_turns() ? byte_span() : host_bytes(tensor)}}};
  messages().exchange(channel::messages, both, {});
  if (!takes_turns())
    return;
  // No kernel runs until the receive has begun, so a wait here holds up no other world.
  pass_token(channel::replies, to, false);
  turn_.take(fenced_.get_token());
  // A small send can end before its receive has begun. If the receiver then gave its turn to a
  // collective first, the two would launch their kernels in different orders.
  if (comes_before(to)) {
    pass_token(channel::messages, to, true);
    pass_token(channel::replies, to, false);
  }
  transfer_on_device(tensor, to, true);
}

tagged_tensor world_links::receive(const at::Tensor& into, int from,
                                   const std::function<void()>& begun) {
  auto& kept = kept_[from];
  if (!kept.tensor.defined()) {
    tensor_label label;
    const byte_transfer ahead{from, false, std::as_writable_bytes(std::span(&label, 1))};
    messages().exchange(channel::messages, {&ahead, 1}, {});
    begun();
    const bool in_place =
        !takes_turns() && into.defined() && label.fits(into) && is_plain_on_host(into);
    const auto tensor =
        in_place ? into
                 : at::empty(label.shape(),
                             at::device(takes_turns() ? device_ : at::kCPU).dtype(label.type));
    if (!takes_turns()) {
      const byte_transfer body{from, false, host_bytes(tensor)};
      messages().exchange(channel::messages, {&body, 1}, {});
    } else {
      if (comes_before(from))
        turn_.take(fenced_.get_token());
      pass_token(channel::replies, from, true);
      if (!comes_before(from)) {
        pass_token(channel::messages, from, false);
        turn_.take(fenced_.get_token());
        pass_token(channel::replies, from, true);
      }
      transfer_on_device(tensor, from, false);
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

void world_links::pass_token(channel on, int peer, bool sends) {
  std::byte token{};
  const byte_transfer transfer{peer, sends, {&token, 1}};
  messages().exchange(on, {&transfer, 1}, {});
}

void world_links::transfer_on_device(const at::Tensor& tensor, int peer, bool sends) {
  const std::vector<buffer> none(places_.size());
  collective operation{.kind = collective_kind::send_receive, .sent = none, .received = none};
  (sends ? operation.sent : operation.received)[peer] = buffer_of(tensor);
  data_->run(operation);
  turn_.give_back();
}

void world_links::on_device(const std::function<void()>& work) {
  const auto pass = [this](int place, bool sends) {
    if (const auto at = std::ranges::find(places_, place); at != places_.end())
      pass_token(channel::collectives, static_cast<int>(at - places_.begin()), sends);
  };
  pass(places_[rank()] - 1, false);
  turn_.take(fenced_.get_token());
  pass(places_[rank()] + 1, true);
  // For the same reason as in `send`, nobody begins until all have their turn.
  pass(places_[rank()] + 1, false);
  pass(places_[rank()] - 1, true);
  work();
  turn_.give_back();
}

tensor_list world_links::run(const collective_call& call) {
  if (plain_)
    return perform_unchecked(*data_, call, device_);
  const auto labels = agree_on(*host_, call);
  tensor_list results;
  const auto work = [&] { results = perform(*data_, call, device_, labels); };
  if (call.kind < call_kind::barrier)
    takes_turns() ? on_device(work) : work();
  return results;
}

// On the host an abort is harmless, since peers notice nothing until the links are closed.
void world_links::fence() {
  data_->fence();
  fenced_.request_stop();
  if (host_->host_transport() != nullptr)
    host_->abort();
}

void world_links::abort(bool all_fenced) {
  if (takes_turns() && !all_fenced)
    messages().hang_up();
  if (takes_turns())
    turn_.take_for_good();
  data_->abort();
}

void world_links::close() {
  data_->close();
  if (takes_turns()) {
    turn_.give_back_for_good();
    host_->close();
  }
  kept_.clear();
}

} // namespace troupe::detail
