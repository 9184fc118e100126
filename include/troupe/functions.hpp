#pragma once

#include "troupe/collectives.hpp"
#include "troupe/group_report.hpp"
#include "troupe/remote_call.hpp"

#include <functional>
#include <stop_token>
#include <vector>

// The worker's half of a worker group: what a driver can call, and what that code can ask.

namespace troupe {
namespace detail {

/// Unpacks the arguments, and returns what runs the call on the worker's object, if it needs one.
using bound_call = std::function<void(std::shared_ptr<void>& object, packer& result)>;
using procedure = std::function<bound_call(unpacker& arguments)>;

void register_procedure(const std::string& owner, const std::string& name, procedure bind);
void check_argument_count(size_t given, size_t wanted);
[[noreturn]] void blame_argument(size_t number, const type_mismatch& error);
void report_to_driver(const metric_map& metrics, const std::optional<group_checkpoint>& checkpoint);

template <class Result, class... Arguments, class Body>
procedure make_procedure(Body body) {
  return [shared = std::make_shared<Body>(std::move(body))](unpacker& in) -> bound_call {
    check_argument_count(in.list(), sizeof...(Arguments));
    const auto values = std::make_shared<std::tuple<std::remove_cvref_t<Arguments>...>>();
    size_t number = 0;
    try {
      std::apply([&](auto&... each) { ((++number, unpack(in, each)), ...); }, *values);
    } catch (const type_mismatch& error) {
      blame_argument(number, error);
    }
    return [shared, values](std::shared_ptr<void>& object, packer& out) {
      const auto call = [&](auto&... each) -> Result {
        return (*shared)(object, static_cast<Arguments&&>(each)...);
      };
      if constexpr (std::is_void_v<Result>) {
        std::apply(call, *values);
        out.nothing();
      } else {
        pack(out, std::apply(call, *values));
      }
    };
  };
}

template <class Result, class... Arguments>
procedure procedure_of(std::function<Result(Arguments...)> function) {
  return make_procedure<Result, Arguments...>(
      [function = std::move(function)](std::shared_ptr<void>&, Arguments&&... each) -> Result {
        return function(std::forward<Arguments>(each)...);
      });
}

} // namespace detail

/// Lets drivers call `function`, whose parameters are not `auto`. Throws `std::invalid_argument`
/// if the name is empty or taken.
template <class Function>
void register_function(const std::string& name, Function function) {
  detail::register_procedure("", name, detail::procedure_of(std::function(std::move(function))));
}

/// Registers the methods of a worker class.
template <class Class>
class class_methods {
public:
  explicit class_methods(std::string class_name) : class_name_(std::move(class_name)) {}

  template <class Result, class Owner, class... Arguments>
  class_methods method(const std::string& name, Result (Owner::*member)(Arguments...)) const {
    return add<Result, Arguments...>(name, member);
  }

  template <class Result, class Owner, class... Arguments>
  class_methods method(const std::string& name, Result (Owner::*member)(Arguments...) const) const {
    return add<Result, Arguments...>(name, member);
  }

private:
  template <class Result, class... Arguments, class Member>
  class_methods add(const std::string& name, Member member) const {
    const auto body = [member](std::shared_ptr<void>& object, Arguments&&... each) -> Result {
      return (static_cast<Class*>(object.get())->*member)(std::forward<Arguments>(each)...);
    };
    detail::register_procedure(class_name_, name,
                               detail::make_procedure<Result, Arguments...>(body));
    return *this;
  }

  std::string class_name_;
};

/// Lets a group give each worker one `Class`, made from `Arguments`. Its methods are then called
/// as functions are, and hide functions of the same name.
template <class Class, class... Arguments>
class_methods<Class> register_class(const std::string& name) {
  const auto body = [](std::shared_ptr<void>& object, Arguments&&... each) {
    object = std::make_shared<Class>(std::forward<Arguments>(each)...);
  };
  detail::register_procedure(name, "", detail::make_procedure<void, Arguments...>(body));
  return class_methods<Class>(name);
}

/// What code that runs in a group's worker can ask, during a call. Elsewhere, these throw
/// `std::logic_error`.
namespace this_worker {

/// Its place in its group.
worker_ranks ranks();

/// Its first GPU, or else the CPU. Throws `input_error` if that GPU cannot be used.
at::Device device();

/// All the GPUs that are reserved for it, as this process numbers them.
std::vector<at::Device> gpus();

/// Asks the running call to end, once it is cancelled.
std::stop_token stop_token();

/// The process group that it has joined or, in a graph, the workers that make this call together.
/// It is valid for this call. Throws `std::logic_error` if there is none.
collectives& process_group();

/// Returns when the driver has the metrics, and its `on_report` has run. It waits for no other
/// worker. Throws `std::runtime_error` if that throws, or past 1,000 names of 100 bytes each.
inline void report(const metric_map& metrics) {
  detail::report_to_driver(metrics, {});
}

/// The same, and a copy of `state` becomes the checkpoint of the whole group.
template <class State>
void report(const metric_map& metrics, const State& state) {
  detail::report_to_driver(metrics, group_checkpoint::of(state));
}

/// The group's latest checkpoint, if it has one. Within a call, all workers get the one that was
/// the latest when the first of them asked.
std::optional<group_checkpoint> checkpoint();

} // namespace this_worker
} // namespace troupe
