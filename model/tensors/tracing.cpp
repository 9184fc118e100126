#include "model/tensors/tracing.hpp"

#include "base/scope_exit.hpp"
#include <ATen/record_function.h>

#include <chrono>

namespace troupe {
namespace {

// Together they keep a step's spans within one message of about a megabyte.
constexpr size_t most_operator_spans = 10'000;
constexpr size_t most_spans = 11'000;
constexpr size_t longest_span_name = 80;

thread_local std::vector<trace_span>* open_trace = nullptr;

int64_t unix_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

struct open_span : at::ObserverContext {
  explicit open_span(size_t position) : index(position) {}

  size_t index;
};

std::unique_ptr<at::ObserverContext> begin_span(const at::RecordFunction& call) {
  const auto room = call.scope() == at::RecordScope::USER_SCOPE ? most_spans : most_operator_spans;
  if (open_trace == nullptr || open_trace->size() >= room)
    return nullptr;
  const auto name = std::string_view(call.name()).substr(0, longest_span_name);
  open_trace->push_back({std::string(name), unix_nanoseconds()});
  return std::make_unique<open_span>(open_trace->size() - 1);
}

void end_span(const at::RecordFunction& /*call*/, at::ObserverContext* context) {
  const auto* opened = static_cast<open_span*>(context);
  if (opened == nullptr || open_trace == nullptr || opened->index >= open_trace->size())
    return;
  auto& span = (*open_trace)[opened->index];
  span.length_ns = unix_nanoseconds() - span.begin_ns;
}

} // namespace

std::vector<trace_span> trace_of(const std::string& name, const std::function<void()>& work) {
  std::vector<trace_span> spans = {{name, unix_nanoseconds()}};
  {
    open_trace = &spans;
    const auto observer =
        at::addThreadLocalCallback(at::RecordFunctionCallback(begin_span, end_span));
    const scope_exit stop_observing([&] {
      at::removeCallback(observer);
      open_trace = nullptr;
    });
    work();
  }
  spans.front().length_ns = unix_nanoseconds() - spans.front().begin_ns;
  return spans;
}

} // namespace troupe
