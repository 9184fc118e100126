#include "actors/calls/call_runner.hpp"

#include "actors/calls/procedures.hpp"
#include "actors/worker/program_id.hpp"
#include "base/scope_exit.hpp"
#include "model/tensors/runtime.hpp"

#include <ATen/Parallel.h>
#include <c10/util/StringUtil.h>

#include <cstdio>
#include <unistd.h>

namespace troupe {
namespace {

call_runner* own_runner = nullptr;

const call_runner& running_worker() {
  if (own_runner == nullptr)
    throw std::logic_error("troupe::this_worker is for code that runs in a group's worker");
  return *own_runner;
}

} // namespace

call_runner::call_runner(const compute_thread& compute, report_line& reports)
    : compute_(compute), reports_(reports) {
  own_runner = this;
}

call_outcome call_runner::run(const frame& work,
                              const std::shared_ptr<process_group_member>& joining,
                              const std::stop_token& stop) {
  // The driver sends one only while the process group that was formed last works.
  if (static_cast<signal_kind>(work.kind) == signal_kind::member_call)
    if (const auto why = world_->ended())
      return not_started(*why);
  stop_ = stop;
  call_outcome failure{signal_kind::threw};
  const bool forms = static_cast<signal_kind>(work.kind) == signal_kind::form;
  const auto joined = forms ? joining : world_;
  began_ = forms;
  try {
    return {signal_kind::returned, perform(work, joining)};
  } catch (const communication_error& error) {
    const bool is_cause = !joined || joined->timed_out();
    failure = {is_cause ? signal_kind::threw : signal_kind::interrupted, share(error.what())};
  } catch (const std::exception& error) {
    failure.bytes = share(headline(error));
  } catch (...) {
    failure.bytes = share("something that is not a std::exception");
  }
  halt_if_gpu_spoilt();
  if (!began_)
    failure.kind = signal_kind::refused;
  else if (joined)
    joined->give_up(c10::str("rank ", joined->rank(), " threw: ", *failure.bytes));
  return failure;
}

call_outcome call_runner::run(const frame& work, graph_part& part, const std::stop_token& stop) {
  stop_ = stop;
  const auto call = [this](const std::string& function, const loose_value& arguments) {
    detail::unpacker in(arguments.bytes, arguments.tensors);
    loose_value result;
    detail::packer out(result.tensors);
    find_procedure(class_name_, function)(in)(object_, out);
    reports_.flush();
    result.bytes = out.take();
    return result;
  };
  call_outcome outcome;
  try {
    if (static_cast<signal_kind>(work.kind) == signal_kind::compile) {
      for (const auto& step : part.program().steps)
        find_procedure(class_name_, step.function);
      part.connect();
      return {};
    }
    graph_ = &part;
    const scope_exit afterwards([this] { graph_ = nullptr; });
    outcome = part.execute(read_execution(work.bytes).second, call, stop);
  } catch (const world_error& error) {
    outcome = {signal_kind::interrupted, share(error.what())};
  } catch (const std::exception& error) {
    outcome = {signal_kind::threw, share(headline(error))};
  }
  if (outcome.kind != signal_kind::returned)
    halt_if_gpu_spoilt();
  return outcome;
}

void call_runner::halt_if_gpu_spoilt() const {
  for (const int device : assigned_.devices)
    compute_.halt_if_spoilt(device);
}

collectives& call_runner::process_group() const {
  if (graph_ != nullptr)
    return graph_->partners();
  if (!world_)
    throw std::logic_error(
        "this worker is in no process group; make a troupe::process_group first");
  return *world_;
}

shared_bytes call_runner::perform(const frame& work,
                                  const std::shared_ptr<process_group_member>& joining) {
  switch (static_cast<signal_kind>(work.kind)) {
  case signal_kind::assign:
    if (assigned_.ranks.rank < 0)
      at::set_num_threads(unpacked<assignment>(work.bytes).threads);
    assigned_ = unpacked<assignment>(work.bytes);
    return work.id == 0 ? nullptr : packed(program_id());
  case signal_kind::form:
    if (world_)
      std::exchange(world_, nullptr)->leave();
    joining->connect();
    world_ = joining;
    return {};
  case signal_kind::leave:
    if (world_ && world_->number() == unpacked<uint64_t>(work.bytes))
      std::exchange(world_, nullptr)->leave();
    return {};
  case signal_kind::stop:
    object_.reset();
    std::fflush(nullptr);
    ::_exit(0);
  default:
    return invoke(work);
  }
}

shared_bytes call_runner::invoke(const frame& work) {
  const bool builds = static_cast<signal_kind>(work.kind) == signal_kind::build;
  detail::unpacker in(work.bytes);
  const std::string name(in.text());
  const auto call = (builds ? find_constructor(name) : find_procedure(class_name_, name))(in);
  began_ = true;
  detail::packer result;
  call(object_, result);
  reports_.flush();
  if (builds)
    class_name_ = name;
  return share(result.take());
}

worker_ranks this_worker::ranks() {
  return running_worker().assigned().ranks;
}

std::vector<at::Device> this_worker::gpus() {
  std::vector<at::Device> all;
  for (const int index : running_worker().assigned().devices)
    all.push_back(device_at(index));
  return all;
}

at::Device this_worker::device() {
  running_worker().require_cuda();
  const auto all = gpus();
  return all.empty() ? at::Device(at::kCPU) : all.front();
}

std::stop_token this_worker::stop_token() {
  return running_worker().stop();
}

void detail::report_to_driver(const metric_map& metrics,
                              const std::optional<group_checkpoint>& checkpoint) {
  running_worker().reports().report(metrics, checkpoint);
}

std::optional<group_checkpoint> this_worker::checkpoint() {
  return running_worker().reports().fetch_checkpoint();
}

collectives& this_worker::process_group() {
  return running_worker().process_group();
}

} // namespace troupe
