#include "net/comm/fixed_point.hpp"
#include "net/comm/transport.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// Combines inside each node through shared memory. A node's first rank, its leader, goes on over
/// TCP with the other leaders, and hands the results round in its node in `wait`.
class tiered_communicator final : public communicator {
public:
  explicit tiered_communicator(const communicator_options& options)
      : communicator(options), starts_(options.node_starts), node_(node_of(options.rank)) {
    auto across = options;
    across.rank = node_;
    across.size = static_cast<int>(starts_.size());
    across.rank_names = starts_;
    const int end = node_ + 1 < across.size ? starts_[node_ + 1] : size();
    neighbours_ = make_host_communicator({.rank = rank() - starts_[node_],
                                          .size = end - starts_[node_],
                                          .spare_cores = options.spare_cores});
    if (neighbours_->rank() == 0)
      leaders_ = make_host_communicator(across);
  }

  bool overlaps() const override { return true; }

  int unreached_rank() const override {
    const int node = leaders_ ? leaders_->unreached_rank() : -1;
    return node < 0 ? -1 : starts_[node];
  }

private:
  struct unfinished {
    buffer given;
    buffer travelling; ///< The same, or its fixed-point form.
  };

  int node_of(int member) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, member) - starts_.begin()) - 1;
  }

  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    neighbours_->connect(std::make_shared<prefixed_keys>(keys, "node " + std::to_string(node_)));
    if (leaders_)
      leaders_->connect(keys);
    // The others must not count as connected before their leader is.
    neighbours_->run({collective_kind::barrier});
  }

  std::shared_ptr<std::byte> do_allocate_shared(size_t bytes) override {
    return neighbours_->allocate_shared(bytes);
  }

  void do_start(const collective& operation, bool /*awaited*/) override {
    const auto& data = operation.data;
    switch (operation.kind) {
    case collective_kind::barrier:
      return all_reduce({.type = data_type::uint8}, reduction::sum);
    case collective_kind::all_reduce:
      return all_reduce(data, operation.how);
    case collective_kind::broadcast:
      return broadcast(data, operation.root);
    case collective_kind::all_gather:
      for (int member = 0; member < size(); ++member)
        broadcast(data.share(member, size()), member);
      return;
    case collective_kind::send_receive:
      throw std::invalid_argument("sends and receives need a link to every peer; use a branch");
    default:
      do_wait({});
      if (all_linked_ == nullptr)
        all_linked_ = &branch("all linked", rank(), size(), false);
      all_linked_->run(operation);
    }
  }

  void all_reduce(const buffer& data, reduction how) {
    auto travelling = data;
    // Rounding a node's sum back to float32 would make the total depend on the nodes.
    if (how == reduction::fixed_point_sum) {
      travelling = host_buffer(std::vector<uint64_t>(data.count), data_type::int64);
      std::ranges::transform(data.as<float>(), travelling.as<uint64_t>().begin(),
                             [](float term) { return fixed_point::from_real(term); });
      how = reduction::sum;
    }
    unfinished_.push_back({data, travelling});
    neighbours_->start_all_reduce(travelling, how);
    await(*neighbours_);
    if (leaders_)
      leaders_->start_all_reduce(travelling, how);
  }

  void broadcast(const buffer& data, int root) {
    if (node_of(root) == node_) {
      neighbours_->start_broadcast(data, root - starts_[node_]);
      await(*neighbours_);
    } else {
      unfinished_.push_back({data, data});
    }
    if (leaders_)
      leaders_->start_broadcast(data, node_of(root));
  }

  void do_wait(const condition& /*also*/) override {
    if (leaders_)
      await(*leaders_);
    for (const auto& [given, travelling] : unfinished_) {
      if (leaders_ && given.type != travelling.type)
        std::ranges::transform(
            travelling.as<uint64_t>(), given.as<float>().begin(),
            [](uint64_t sum) { return static_cast<float>(fixed_point::to_real(sum)); });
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
    if (leaders_)
      leaders_->abort();
  }

  // The leaders' thread may still be using the neighbours' memory.
  void do_close() override {
    if (leaders_)
      leaders_->close();
    neighbours_->close();
    unfinished_.clear();
  }

  std::vector<int> starts_;
  int node_;
  std::shared_ptr<communicator> neighbours_;
  std::shared_ptr<communicator> leaders_; ///< Null unless this rank is one.
  communicator* all_linked_ = nullptr;    ///< Made when an operation first needs it.
  std::vector<unfinished> unfinished_;
};

} // namespace

std::shared_ptr<communicator> make_tiered_communicator(const communicator_options& options) {
  return std::make_shared<tiered_communicator>(options);
}

} // namespace troupe
