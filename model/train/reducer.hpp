#pragma once

#include "model/exchange/gradient_exchange.hpp"
#include "model/tensors/training_state.hpp"
#include "model/train/summation.hpp"
#include "model/train/weight_shortcuts.hpp"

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
  /// Only replicas get the same bits.
  double part_squares = 0;
  double weight = 0; ///< The sums of what `reducer::tally` was told, as are the next two.
  int64_t samples = 0;
  int64_t check = 0;
};

/// How a member of a split model takes part in a step.
struct part_role {
  communicator* data_group = nullptr; ///< Sums the groups of its part.
  /// Whether another part brings the same loss, and the same gradients of the common groups.
  bool muted = false;
};

/// One micro-batch's place in a step.
struct contribution {
  double weight = 1; ///< Its share of the global batch.
  int shard = 0;     ///< Always 0 outside exact mode.
  bool last = true;  ///< Whether it is this rank's last, so that buckets may leave early.
};

/// Collects gradients into flat tensors, and sums them over all ranks: for the trainer, and for
/// loops. A step is `begin`, any number of `backward` or one `take_gradients`, and `finish`.
class reducer {
public:
  /// With `hooks` it can be given `backward`. A `bucket_bytes` of 0 is for the device's default.
  reducer(parameter_layout layout, at::Device device, const job_settings& job, int64_t bucket_bytes,
          bool hooks = true);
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

  /// Adds the gradients that the parameters hold from a pass of the user's own, times `weight`.
  void take_gradients(double weight);

  /// Numbers to be summed beside the gradients, by members that do not know their share.
  void tally(double weight, int64_t samples, int64_t check = 0);

  /// Reduces all that `backward` has not. `start_more` may start other collectives for the same
  /// wait, and `meanwhile` runs before that wait. It is the step's one wait for a GPU.
  const reduced_step& finish(const std::function<void()>& start_more = {},
                             const std::function<void()>& meanwhile = {});

  /// For each group, the mean gradient of the global batch. Valid after `finish`.
  const std::vector<at::Tensor>& gradients() const { return gradients_; }

  /// After `finish`: gives the parameters those gradients over the tallied weight, or none if no
  /// member had one. If it `lends` them, they must be dropped before the next step.
  void give_gradients(bool lends) const;

private:
  class hook;

  struct inlet {
    at::Tensor sum;                  ///< The slot's part of its group's sums.
    at::Tensor gradient;             ///< Its part of its group's gradients.
    std::shared_ptr<void> hook_site; ///< Autograd itself holds a parameter's node only weakly.
    bool filled = false;             ///< In this step.
  };

  /// What travels in a step. Unless it is the sums, the tail follows on its own.
  enum class cargo {
    sums,
    /// Exact mode's short cut when each rank has one term: the terms travel, in half the bytes of
    /// their fixed-point form, and the back end sums them to the same bits.
    terms,
    narrow, ///< For `job.wire = bfloat16`.
  };

  /// Has `store` put a gradient into the slot's inlet, over what is there if it is the first.
  template <class Store>
  void receive(size_t slot, const Store& store) noexcept;
  void take(size_t slot, const at::Tensor& gradient);
  void take_product(size_t slot, const at::Tensor& left, const at::Tensor& right);
  const at::Tensor& travelling(size_t group) const;
  buffer pack(const gradient_bucket& bucket) const;
  void queue_result();

  parameter_layout layout_;
  at::Device device_;
  std::unique_ptr<summation> summation_;
  bool measures_norm_;
  bool clips_;
  bool may_send_terms_;
  std::vector<at::Tensor> sums_;          ///< By group; the last ends with the tail.
  std::vector<at::Tensor> gradient_sums_; ///< The same without the tail.
  std::vector<at::Tensor> gradients_;
  std::vector<at::Tensor> narrow_; ///< By group: a bfloat16 copy of float32 sums, or the sums.
  at::Tensor tail_;                ///< The losses, and then the counts.
  at::Tensor losses_;              ///< [shards]
  std::vector<at::Tensor> shard_losses_; ///< Its elements.
  at::Tensor counts_;      ///< [slots + 3]: the ranks that used each slot, and what was tallied.
  at::Tensor counts_here_; ///< This rank's, on the host.
  std::vector<inlet> inlets_;
  std::optional<weight_shortcuts> shortcuts_;
  at::Tensor report_; ///< Losses, counts and squared norms, so that one copy fetches all.
  std::vector<at::Tensor> report_parts_; ///< The losses, the counts, and each group's norm.
  at::Tensor report_here_;
  reduced_step result_;
  gradient_exchange exchange_;
  /// Set during `backward`. Hooks hold it, since a graph that the user keeps can outlive this.
  std::shared_ptr<reducer*> listening_ = std::make_shared<reducer*>();

  communicator* world_ = nullptr;
  part_role role_;
  at::Tensor muted_loss_; ///< Counts only if it is not finite.
  cargo cargo_ = cargo::sums;
  contribution part_;
  at::Tensor shard_loss_;
  std::exception_ptr failure_;
};

} // namespace troupe
