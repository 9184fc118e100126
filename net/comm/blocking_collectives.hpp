#pragma once

#include "net/comm/communicator.hpp"
#include "troupe/collectives.hpp"

namespace troupe {

/// The public collectives, on a connected communicator. They work on copies, since an interrupted
/// operation may write junk until its communicator is closed: destroy this only after that.
class blocking_collectives final : public collectives {
public:
  /// `device` is where `world` wants its tensors.
  blocking_collectives(communicator& world, at::Device device) : world_(world), device_(device) {}

  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }

  using collectives::all_reduce;
  void all_reduce(const at::Tensor& tensor, reduce_op how) override;
  void broadcast(const at::Tensor& tensor, int root) override;
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor) override;
  void barrier() override;

private:
  at::Tensor lend(at::Tensor tensor);
  at::Tensor lend_copy(const at::Tensor& tensor, at::ScalarType type);
  void finish();

  communicator& world_;
  at::Device device_;
  std::vector<at::Tensor> lent_;
};

} // namespace troupe
