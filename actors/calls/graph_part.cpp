#include "actors/calls/graph_part.hpp"

#include "actors/calls/named_worlds.hpp"
#include "actors/worker/compute_thread.hpp"
#include "base/host_probe.hpp"
#include "base/text.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

namespace troupe {
namespace {

using detail::call_kind;

// The tag of a value's first message. Any other is the number of tensors that follow its bytes.
constexpr int64_t missing_value = -1;
constexpr int64_t lone_tensor = -2;

const std::string& lone_tensor_bytes() {
  static const auto bytes = [] {
    std::vector<at::Tensor> aside;
    detail::packer out(aside);
    out.tensor(at::empty({0}));
    return out.take();
  }();
  return bytes;
}

} // namespace

/// The collectives of one call. It ends with a round of its own, which a partner that is still in
/// a collective meets in its place. So none of them waits for one that has returned or thrown.
class graph_part::call_partners final : public detail::collectives_by_call<> {
public:
  explicit call_partners(detail::world_member& member) : member_(member) {}

  int rank() const override { return member_.options().rank; }
  int size() const override { return member_.options().size; }
  std::weak_ptr<const void> connection() const override { return member_.weak_from_this(); }

  /// Throws `collective_mismatch` unless the call has gone well everywhere.
  void close(bool failed) { run({failed ? call_kind::call_failed : call_kind::call_ended}); }

private:
  // All partners meet a mismatch in the same round, which is then their last.
  detail::tensor_list run(const detail::collective_call& call) override {
    if (mismatch_)
      std::rethrow_exception(mismatch_);
    try {
      return member_.run(call);
    } catch (const collective_mismatch&) {
      mismatch_ = std::current_exception();
      throw;
    }
  }

  detail::world_member& member_;
  std::exception_ptr mismatch_;
};

void graph_part::connect() {
  std::vector<operation> forming;
  for (const auto& seat : program_.seats) {
    auto options = own_member_options(
        {.backend = seat.backend, .timeout = std::chrono::milliseconds(program_.timeout_ms)});
    options.world = seat.world;
    options.rank = seat.rank;
    options.size = seat.size;
    options.spare_cores = program_.host_threads <= probe_cpus();
    const auto member = detail::world_member::join(std::move(options));
    forming.push_back(member->formed());
    const std::lock_guard lock(mutex_);
    members_.push_back(member);
    if (ended_)
      member->give_up(*ended_);
  }
  wait_all(forming);
}

void graph_part::end(const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (ended_)
    return;
  ended_ = why;
  for (const auto& each : members_)
    each->give_up(why);
}

collectives& graph_part::partners() const {
  if (partners_ == nullptr)
    throw std::logic_error("in a graph, only a call that is added with call_together has a process "
                           "group, since the order of its collectives must be known");
  return *partners_;
}

call_outcome graph_part::execute(std::string_view input, const caller& call,
                                 const std::stop_token& stop) {
  slots_.assign(static_cast<size_t>(program_.slots), {});
  slots_[0] = {std::string(input), {}};
  call_outcome outcome;
  const auto skip_the_rest = [&] {
    if (outcome.kind == signal_kind::returned)
      outcome = {signal_kind::interrupted, share("an earlier call has failed")};
  };
  for (const auto& step : program_.steps) {
    try {
      if (const std::lock_guard lock(mutex_); ended_)
        throw std::runtime_error(*ended_);
      for (const auto& [seat, index] : step.receives) {
        slots_[index] = receive(seat);
        if (!slots_[index])
          skip_the_rest();
      }
      if (stop.stop_requested())
        skip_the_rest();
      slots_[step.slot] = run_step(step, call, outcome);
      for (const int seat : step.sends)
        send(slots_[step.slot], seat);
    } catch (const std::exception& error) {
      end(headline(error));
      outcome = {signal_kind::interrupted,
                 share("the graph has ended, at " + in_quotes(step.name) + ": " + headline(error))};
      break;
    }
  }
  std::vector<loose_value> outputs;
  outputs.reserve(program_.outputs.size());
  for (const int index : program_.outputs)
    outputs.push_back(slots_[index].value_or(loose_value()));
  slots_.clear();
  return outcome.kind == signal_kind::returned ? call_outcome{outcome.kind, packed(outputs)}
                                               : outcome;
}

graph_part::slot graph_part::run_step(const graph_step& step, const caller& call,
                                      call_outcome& outcome) {
  std::optional<call_partners> together;
  if (step.partners >= 0)
    together.emplace(*members_[step.partners]);
  slot result;
  const auto attempt = [&](const auto& work) {
    const auto fail = [&](signal_kind kind, const std::string& why) {
      if (outcome.kind == signal_kind::returned)
        outcome = {kind, share(in_quotes(step.name) + " threw: " + why)};
      result.reset();
    };
    try {
      work();
    } catch (const detail::partner_failed& error) {
      fail(signal_kind::interrupted, error.what());
    } catch (const std::exception& error) {
      fail(signal_kind::threw, headline(error));
    } catch (...) {
      fail(signal_kind::threw, "something that is not a std::exception");
    }
  };
  partners_ = together ? &*together : nullptr;
  if (outcome.kind == signal_kind::returned)
    attempt([&] { result = call(step.function, arguments_of(step)); });
  partners_ = nullptr;
  if (!together)
    return result;
  attempt([&] { together->close(!result); });
  if (const auto why = members_[step.partners]->ended(); why && !result)
    throw std::runtime_error(*why);
  return result;
}

// Each call gets tensors of its own, as it would from another worker.
loose_value graph_part::arguments_of(const graph_step& step) const {
  loose_value all;
  for (const auto& piece : step.arguments)
    all.append(piece.slot < 0 ? loose_value{piece.bytes} : *slots_[piece.slot]);
  for (auto& tensor : all.tensors)
    tensor = tensor.clone();
  return all;
}

graph_part::slot graph_part::receive(int seat) {
  auto& edge = *members_[seat];
  const int peer = 1 - edge.options().rank;
  const auto [first, tag] = edge.receive({}, peer);
  if (tag == missing_value)
    return {};
  if (tag == lone_tensor)
    return loose_value{lone_tensor_bytes(), {first}};
  const auto bytes = first.cpu();
  loose_value value{{static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()}};
  while (std::ssize(value.tensors) < tag)
    value.tensors.push_back(edge.receive({}, peer).tensor);
  return value;
}

// A send that fails breaks its world, and the receiver reports that.
void graph_part::send(const slot& value, int seat) {
  auto& edge = *members_[seat];
  const int peer = 1 - edge.options().rank;
  if (!value) {
    edge.start_send({at::empty({0}), missing_value}, peer);
  } else if (value->bytes == lone_tensor_bytes()) {
    edge.start_send({value->tensors.front(), lone_tensor}, peer);
  } else {
    const auto bytes = at::from_blob(const_cast<char*>(value->bytes.data()),
                                     {std::ssize(value->bytes)}, at::kByte);
    edge.start_send({bytes.clone(), std::ssize(value->tensors)}, peer);
    for (const auto& tensor : value->tensors)
      edge.start_send({tensor}, peer);
  }
}

} // namespace troupe
