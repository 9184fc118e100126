#pragma once

#include "troupe/collectives.hpp"
#include "troupe/errors.hpp"

#include <chrono>
#include <memory>
#include <optional>

// Named worlds. A process can be in any number of them, and each fails alone.
// Any thread may make these calls. Bad arguments throw `input_error`, and start nothing.

namespace troupe {

namespace detail {
class world_member;
struct operation_state;
} // namespace detail

/// An operation failed. `what()` names the world, and `suspect()` is the rank that is lost or has
/// left, if one is.
class world_error : public communication_error {
public:
  using communication_error::communication_error;
};

/// Something that a world has started. Copies share it, and dropping it cancels nothing.
class operation {
public:
  explicit operation(std::shared_ptr<detail::operation_state> state) : state_(std::move(state)) {}

  /// Whether it has ended, well or not.
  bool ready() const { return wait_for({}); }

  /// Waits until that is so, and returns false if `timeout` passes first.
  bool wait_for(std::chrono::milliseconds timeout) const;

  /// Waits for its end, and throws `world_error` if it has failed.
  void wait() const;

  /// Both wait, and give its result. `tensor` is undefined for one that has none.
  at::Tensor tensor() const;
  std::vector<at::Tensor> tensors() const;

private:
  friend void wait_all(const std::vector<operation>& operations);
  friend std::optional<size_t> wait_any(const std::vector<operation>& operations,
                                        std::chrono::milliseconds timeout);

  std::shared_ptr<detail::operation_state> state_;
};

/// Returns when all have succeeded, or throws as soon as one has failed.
void wait_all(const std::vector<operation>& operations);

/// The position of the one that ended first, well or not; or nothing after `timeout`.
std::optional<size_t> wait_any(const std::vector<operation>& operations,
                               std::chrono::milliseconds timeout);
inline size_t wait_any(const std::vector<operation>& operations) {
  return *wait_any(operations, std::chrono::milliseconds::max());
}

/// This process's seat in a world. Copies share it.
///
/// Messages from one rank to another arrive in order. All members start the same collectives in the
/// same order. Neither kind waits for the other, and neither has a deadline. Leave a tensor alone
/// until its operation has ended. New tensors are on the member's device.
class world final : public collectives {
public:
  explicit world(std::shared_ptr<detail::world_member> member) : member_(std::move(member)) {}

  const std::string& name() const;
  int rank() const override;
  int size() const override;

  /// Ends when all members have joined and are connected. Operations may start before that.
  operation formed() const;

  /// `nccl`, `tcp` or `shared-memory`. It waits for `formed`.
  std::string backend() const;

  /// Why it has ended, or nothing while it works.
  std::optional<std::string> ended() const;

  /// Ends this process's part. The others can go on sending to each other, and still get what was
  /// sent to them. Idle receives fail; any other unfinished operation breaks the world for all.
  void leave() const;

  operation start_send(const at::Tensor& tensor, int to) const;
  /// The result is the next tensor from that rank, whatever its shape.
  operation start_receive(int from) const;
  /// In place. A tensor of another shape or type fails it, and is kept for the next receive.
  operation start_receive(const at::Tensor& into, int from) const;

  // In place, and the result is `tensor`. A failure leaves it as it was.
  operation start_broadcast(const at::Tensor& tensor, int root) const;
  operation start_reduce(const at::Tensor& tensor, int root, reduce_op how = reduce_op::sum) const;
  operation start_all_reduce(const at::Tensor& tensor, reduce_op how = reduce_op::sum) const;

  // The results are a tensor from each rank; `gather` has them on `root` alone. First sizes may
  // differ.
  operation start_gather(const at::Tensor& tensor, int root) const;
  operation start_all_gather(const at::Tensor& tensor) const;
  operation start_all_to_all(const std::vector<at::Tensor>& parts) const;

  /// The result is this rank's one of `root`'s `parts`. The others give none.
  operation start_scatter(const std::vector<at::Tensor>& parts, int root) const;
  /// The result is this rank's rows of the combined tensor, as `tensor_split` deals them.
  operation start_reduce_scatter(const at::Tensor& tensor, reduce_op how = reduce_op::sum) const;
  operation start_barrier() const;

  // The same as starting and waiting, but quicker.
  void send(const at::Tensor& tensor, int to) const;
  at::Tensor receive(int from) const;
  void receive(const at::Tensor& into, int from) const;
  using collectives::all_reduce;
  void all_reduce(const at::Tensor& tensor, reduce_op how) override;
  void broadcast(const at::Tensor& tensor, int root) override;
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor) override;
  void barrier() override;
  std::weak_ptr<const void> connection() const override;

private:
  std::shared_ptr<detail::world_member> member_;
};

struct world_options {
  /// `nccl`, `tcp` (or `gloo`) or `shared-memory`, the same for all members. By default NCCL if
  /// every member has a GPU, else shared memory on one machine and TCP on several.
  std::string backend{};
  /// HOST:PORT. By default a worker's own, else `TROUPE_SUPERVISOR`, else the only one that runs.
  std::string supervisor{};
  /// By default that of a group's worker, and else the CPU.
  std::optional<at::Device> device{};
  /// For all members to join.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
};

/// Takes a seat, and returns without waiting for the other members. The process keeps it until
/// `leave` or its exit. The name of a world that has ended can be used again.
world join_world(const std::string& name, int rank, int size, const world_options& options = {});

/// The world that this process has joined under `name`, and not left.
world find_world(const std::string& name);

} // namespace troupe
