#pragma once

#include "model/summation.hpp"
#include "model/training_state.hpp"
#include "model/weight_shortcuts.hpp"
#include "net/comm/communicator.hpp"

#include <exception>
#include <memory>
#include <optional>
#include <vector>

namespace troupe {

/// What a step's exchange has found. Every member gets the same bits.
struct reduced_step {
  double loss = 0;
  double gradient_norm = 0; ///< In exact mode, measured only if the job clips.
  std::vector<bool> used;   ///< For each slot, whether any rank had a gradient for it.
  /// Of a split model, the squared norm of this part's gradient, which `gradient_norm` leaves out.
  /// Only twins get the same bits.
  double part_squares = 0;
};

/// How a member of a split model takes part in a step.
struct part_role {
  communicator* twins = nullptr; ///< Sums the groups of its part.
  /// Whether another part brings the same loss, and the same gradients of the common groups.
  bool muted = false;
};

/// One micro-batch's place in a step.
struct contribution {
  double weight = 1; ///< Its share of the global batch.
  int shard = 0;     ///< Always 0 outside exact mode.
  bool last = true;  ///< Whether it is this rank's last, so that buckets may leave early.
};

/// Collects gradients from autograd into flat tensors, and sums them over all ranks.
/// A step is `begin`, any number of `backward`, `start_rest`, the world's `wait`, and `result`.
class reducer {
public:
  reducer(const training_state& state, const job_settings& job, int64_t bucket_bytes);
  reducer(const reducer&) = delete;
  reducer& operator=(const reducer&) = delete;

  /// Wipes out what an interrupted exchange has left behind, once its world is closed.
  void clear();

  /// Lets `world` sum the gradients where they lie. They do not outlast its `close`.
  void expose_to(communicator& world) const;

  /// Forgets the last step. `lone_terms` promises that no rank calls `backward` more than once.
  void begin(communicator& world, bool lone_terms, part_role role = {});

  /// Adds a micro-batch's mean `loss` and its gradient.
  void backward(const at::Tensor& loss, const contribution& part);

  /// For each slot, whether `backward` has given it a gradient. A replayed pass runs no hook, so
  /// its owner repeats what the recorded one found.
  std::vector<bool> filled() const;
  void mark_filled(const std::vector<bool>& slots);

  /// Starts to reduce all that `backward` has not. It waits for the twins, if there are any.
  void start_rest();

  /// Queues what `result` needs of a GPU, whose stream must follow the exchange. It is optional.
  void queue_result();

  /// After `queue_result`, starts to give all members rank 0's. GPUs of different models round a
  /// norm differently, and members that clipped by their own would drift apart.
  void share_result() const;

  /// Waits for the device, once.
  const reduced_step& result();

  /// For each group, the mean gradient of the global batch. Valid after `result`.
  const std::vector<at::Tensor>& gradients() const { return gradients_; }

private:
  class hook;

  struct inlet {
    at::Tensor sum;                  ///< The slot's part of its group's sums.
    at::Tensor gradient;             ///< Its part of its group's gradients.
    std::shared_ptr<void> hook_site; ///< Autograd itself holds a parameter's node only weakly.
    bool filled = false;             ///< In this step.
    bool arrived = false;            ///< In this backward pass.
  };

  /// Consecutive slots that are reduced in one operation.
  struct bucket {
    at::Tensor sums;
    size_t end_slot = 0;
    reduction how = reduction::sum;
    bool of_part = false;
    at::Tensor narrow; ///< If defined, the bfloat16 copy that travels in place of `sums`.
  };

  struct bucket_plan {
    std::vector<bucket> small; ///< For a world that overlaps.
    std::vector<bucket> whole; ///< For one that does not: one for each group.
  };

  std::vector<bucket> cut_buckets(const std::vector<at::Tensor>& flat, reduction how,
                                  int64_t bucket_bytes) const;
  bucket_plan plan_buckets(const std::vector<at::Tensor>& flat, reduction how,
                           int64_t bucket_bytes) const;
  bucket_plan plan_with_tail_apart(const std::vector<at::Tensor>& flat, reduction how,
                                   int64_t bucket_bytes) const;
  /// Has `store` put a gradient into the slot's inlet, over what is there if it is the first.
  template <class Store>
  void receive(size_t slot, const Store& store) noexcept;
  void take(size_t slot, const at::Tensor& gradient);
  void take_product(size_t slot, const at::Tensor& left, const at::Tensor& right);
  void start_arrived_buckets();
  void start_bucket();

  const training_state& state_;
  std::unique_ptr<summation> summation_;
  bool measures_norm_;
  std::vector<at::Tensor> sums_; ///< By group; the last ends with the loss and the used-flags.
  std::vector<at::Tensor> gradient_sums_; ///< The same without that tail.
  std::vector<at::Tensor> gradients_;
  at::Tensor losses_;                    ///< [shards], in the tail.
  std::vector<at::Tensor> shard_losses_; ///< Its elements.
  at::Tensor used_;                      ///< [slots], in the tail.
  at::Tensor used_here_;                 ///< [slots], on the host.
  std::vector<inlet> inlets_;
  bucket_plan sum_plan_;
  /// Exact mode's short cut when each rank has one term: the terms travel, in half the bytes of
  /// their fixed-point form, and the back end sums them to the same bits.
  std::optional<bucket_plan> term_plan_;
  std::optional<bucket_plan> narrow_plan_; ///< For `job.wire = bfloat16`.
  std::optional<weight_shortcuts> shortcuts_;
  at::Tensor report_; ///< Losses, used-flags and squared norms, so that one copy fetches all.
  std::vector<at::Tensor> report_parts_; ///< The losses, the flags, and each group's norm.
  bool report_queued_ = false;
  reduced_step result_;

  communicator* world_ = nullptr;
  part_role role_;
  at::Tensor muted_loss_; ///< Counts only if it is not finite.
  bool overlaps_ = false;
  const std::vector<bucket>* buckets_ = nullptr;
  bool sends_terms_ = false;
  size_t started_buckets_ = 0;
  size_t arrived_slots_ = 0; ///< All slots before this one have arrived in this backward pass.
  bool in_backward_ = false;
  contribution part_;
  at::Tensor shard_loss_;
  std::exception_ptr failure_;
};

} // namespace troupe
