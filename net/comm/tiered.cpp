#include "net/comm/back_ends.hpp"
#include "net/comm/fixed_point.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace troupe {
namespace {

at::Tensor in_fixed_point(const at::Tensor& terms) {
  auto fixed = at::empty({terms.numel()}, at::kLong);
  const auto* first = terms.const_data_ptr<float>();
  std::transform(first, first + terms.numel(), fixed.data_ptr<int64_t>(),
                 [](float term) { return static_cast<int64_t>(fixed_point::from_real(term)); });
  return fixed;
}

void round_back(const at::Tensor& fixed, const at::Tensor& sums) {
  const auto* first = fixed.const_data_ptr<int64_t>();
  std::transform(first, first + fixed.numel(), sums.data_ptr<float>(), [](int64_t sum) {
    return static_cast<float>(fixed_point::to_real(static_cast<uint64_t>(sum)));
  });
}

/// Combines inside each node through shared memory. A node's first rank, its speaker, goes on over
/// Gloo with the other speakers, and hands the results round at home in `wait`.
class tiered_communicator final : public host_communicator {
public:
  explicit tiered_communicator(const communicator_options& options)
      : host_communicator(options), starts_(options.node_starts), node_(node_of(options.rank)) {
    const int nodes = static_cast<int>(starts_.size());
    const int end = node_ + 1 < nodes ? starts_[node_ + 1] : size();
    neighbours_ = make_communicator({.rank = rank() - starts_[node_],
                                     .size = end - starts_[node_],
                                     .spare_cores = options.spare_cores});
    if (neighbours_->rank() == 0)
      speakers_ = make_communicator({.kind = backend::gloo,
                                     .rank = node_,
                                     .size = nodes,
                                     .address = options.address,
                                     .rank_names = starts_});
  }

  bool overlaps() const override { return true; }

  int unreached_rank() const override {
    const int node = speakers_ ? speakers_->unreached_rank() : -1;
    return node < 0 ? -1 : starts_[node];
  }

private:
  struct unfinished {
    at::Tensor given;
    at::Tensor travelling; ///< The same, or its fixed-point form.
  };

  int node_of(int member) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, member) - starts_.begin()) - 1;
  }

  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    neighbours_->connect(std::make_shared<prefixed_keys>(keys, "node " + std::to_string(node_)));
    if (speakers_)
      speakers_->connect(keys);
    // The others must not count as connected before their speaker is.
    neighbours_->start_broadcast(at::empty({0}, at::kByte), 0);
    await(*neighbours_);
  }

  void do_expose(const at::Tensor& tensor) override { neighbours_->expose(tensor); }

  void do_all_reduce(const at::Tensor& tensor, reduction how) override {
    // Rounding a node's sum back to float32 would make the total depend on the nodes.
    const bool fixed = how == reduction::fixed_point_sum;
    const auto travelling = fixed ? in_fixed_point(tensor) : tensor;
    unfinished_.push_back({tensor, travelling});
    neighbours_->start_all_reduce(travelling, fixed ? reduction::sum : how);
    await(*neighbours_);
    if (speakers_)
      speakers_->start_all_reduce(travelling, fixed ? reduction::sum : how);
  }

  void do_broadcast(const at::Tensor& tensor, int root) override {
    if (node_of(root) == node_) {
      neighbours_->start_broadcast(tensor, root - starts_[node_]);
      await(*neighbours_);
    } else {
      unfinished_.push_back({tensor, tensor});
    }
    if (speakers_)
      speakers_->start_broadcast(tensor, node_of(root));
  }

  void do_wait() override {
    if (speakers_)
      await(*speakers_);
    for (const auto& [given, travelling] : unfinished_) {
      if (speakers_ && !given.is_same(travelling))
        round_back(travelling, given);
      neighbours_->start_broadcast(given, 0);
    }
    await(*neighbours_);
    unfinished_.clear();
  }

  void await(communicator& tier) const {
    try {
      tier.wait();
    } catch (const collective_mismatch&) {
      throw collective_mismatch("rank " + std::to_string(rank()) +
                                " and another disagree on the kind, type or size of a collective");
    }
  }

  void do_abort() override {
    neighbours_->abort();
    if (speakers_)
      speakers_->abort();
  }

  void do_close() override {
    neighbours_->close();
    if (speakers_)
      speakers_->close();
    unfinished_.clear();
  }

  std::vector<int> starts_;
  int node_;
  std::shared_ptr<communicator> neighbours_;
  std::shared_ptr<communicator> speakers_; ///< Null unless this rank is one.
  std::vector<unfinished> unfinished_;
};

} // namespace

std::shared_ptr<communicator> make_tiered_communicator(const communicator_options& options) {
  return std::make_shared<tiered_communicator>(options);
}

} // namespace troupe
