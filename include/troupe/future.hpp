#pragma once

#include "troupe/remote_call.hpp"

#include <chrono>
#include <functional>
#include <vector>

namespace troupe {

/// A call failed in a worker. `what()` names the call, the rank, the node and the message.
class remote_error : public std::runtime_error {
public:
  remote_error(const std::string& what, int rank, const std::string& message)
      : std::runtime_error(what), rank_(rank), message_(message) {}

  int rank() const { return rank_; }
  std::string message() const { return message_.what(); }

private:
  int rank_;
  std::runtime_error message_;
};

/// The worker died, froze or could not be reached, and its state is gone.
class worker_lost : public remote_error {
public:
  using remote_error::remote_error;
};

class call_cancelled : public remote_error {
public:
  using remote_error::remote_error;
};

namespace detail {

class pending_call;

inline constexpr std::chrono::seconds default_grace{5};

/// What futures of all types share.
class future_base {
public:
  explicit future_base(std::shared_ptr<pending_call> call) : call_(std::move(call)) {}

  /// Whether `get` would return or throw at once.
  bool ready() const { return wait_for({}); }

  /// Waits until that is so, and returns false if `timeout` passes first.
  bool wait_for(std::chrono::milliseconds timeout) const;

  /// Drops the call where it has not begun, and sets its stop token where it runs. It does not
  /// wait, and the workers keep their state.
  void cancel() const;

  /// Cancels, then kills and replaces each worker in which the call still runs after `grace`.
  /// Returns as soon as it runs nowhere and the replacements are set up.
  void cancel_by_force(std::chrono::milliseconds grace = default_grace) const;

protected:
  /// Waits, and passes on each worker's result in the order of their ranks, or throws.
  void read(const std::function<void(unpacker&)>& take) const;

private:
  std::shared_ptr<pending_call> call_;
};

} // namespace detail

/// The result of a call. Copies share it, any thread may use it, and dropping it cancels nothing.
template <class Result>
class future : public detail::future_base {
public:
  /// `from_each` says that `Result` is a vector with an element from each worker.
  future(std::shared_ptr<detail::pending_call> call, bool from_each)
      : future_base(std::move(call)), from_each_(from_each) {}

  /// Waits for all the call's workers, or throws `remote_error` as soon as one fails. Throws
  /// `std::invalid_argument` for a result of another type.
  Result get() const {
    if constexpr (std::is_void_v<Result>) {
      read([](detail::unpacker&) {});
    } else {
      Result result{};
      read([&](detail::unpacker& in) { take(in, result); });
      return result;
    }
  }

private:
  template <class Whole>
  void take(detail::unpacker& in, Whole& whole) const {
    detail::unpack(in, whole);
  }

  template <class Element>
  void take(detail::unpacker& in, std::vector<Element>& all) const {
    if (!from_each_)
      return detail::unpack(in, all);
    Element element{};
    detail::unpack(in, element);
    all.push_back(std::move(element));
  }

  bool from_each_;
};

/// What a call on all workers returns: their results in the order of their ranks, if any.
template <class Result>
using results = std::conditional_t<std::is_void_v<Result>, void, std::vector<Result>>;

} // namespace troupe
