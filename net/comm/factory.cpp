#include "config/errors.hpp"
#include "net/comm/back_ends.hpp"

namespace troupe {
namespace {

/// A world of one, where every result is already in place.
class lone_communicator final : public host_communicator {
public:
  using host_communicator::host_communicator;

  bool overlaps() const override { return false; }

private:
  void do_connect(const std::shared_ptr<rendezvous>&) override {}
  void do_all_reduce(const at::Tensor&, reduction) override {}
  void do_broadcast(const at::Tensor&, int) override {}
  void do_wait() override {}
  void do_abort() override {}
  void do_close() override {}
};

} // namespace

std::shared_ptr<communicator> make_communicator(const communicator_options& options) {
  invariant(options.rank >= 0 && options.rank < options.size, "ranks are 0 to size - 1");
  if (options.kind == backend::nccl)
    return make_nccl_communicator(options);
  if (options.size == 1)
    return std::make_shared<lone_communicator>(options);
  if (options.kind == backend::shared_memory)
    return make_shared_memory_communicator(options);
  const auto nodes = std::ssize(options.node_starts);
  return nodes > 0 && nodes < options.size ? make_tiered_communicator(options)
                                           : make_gloo_communicator(options);
}

} // namespace troupe
