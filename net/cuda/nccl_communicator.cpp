#include "net/cuda/nccl_communicator.hpp"

#include "net/cuda/nccl_handle.hpp"
#include "net/cuda/nccl_setup.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

#include <thread>
#include <vector>

namespace troupe {
namespace {

ncclDataType_t nccl_type(at::ScalarType type) {
  switch (type) {
  case at::kFloat:
    return ncclFloat32;
  case at::kDouble:
    return ncclFloat64;
  case at::kBFloat16:
    return ncclBfloat16;
  case at::kHalf:
    return ncclFloat16;
  case at::kLong:
    return ncclInt64;
  case at::kInt:
    return ncclInt32;
  case at::kByte:
    return ncclUint8;
  default:
    throw std::invalid_argument(std::string("NCCL cannot combine ") + c10::toString(type));
  }
}

class nccl_communicator final : public communicator {
public:
  nccl_communicator(const communicator_options& options, std::unique_ptr<device_stream> stream)
      : communicator(options), address_(options.address), stream_(std::move(stream)),
        nccl_(options.spare_cores) {}

  bool overlaps() const override { return true; }

  void hold_back_device() override {
    if (!in_flight_.empty())
      stream_->before_current_stream();
  }

private:
  void do_close() override {
    if (aborter_.joinable())
      aborter_.join();
    stream_->close();
    in_flight_.clear();
  }

  std::shared_ptr<communicator> make_branch(const communicator_options& options) const override {
    return make_nccl_communicator(options, stream_->another());
  }

  struct operand {
    at::Tensor given;
    at::Tensor on_device;
  };

  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    stream_->select_device();
    choose_nccl_interface(address_);
    nccl_.init(agree_on_nccl_id(*keys, rank()), rank(), size());
    // NCCL connects peers on first use, and a fault in that belongs to forming.
    do_all_reduce(at::ones({1}, at::kInt), reduction::sum);
    do_wait();
  }

  void do_all_reduce(const at::Tensor& tensor, reduction how) override {
    if (how == reduction::fixed_point_sum)
      throw std::invalid_argument("NCCL has no fixed-point sum");
    start("all_reduce", tensor, [&](void* data, ncclComm_t comm, cudaStream_t stream) {
      return ncclAllReduce(data, data, tensor.numel(), nccl_type(tensor.scalar_type()),
                           how == reduction::sum ? ncclSum : ncclMax, comm, stream);
    });
  }

  void do_broadcast(const at::Tensor& tensor, int root) override {
    start("broadcast", tensor, [&](void* data, ncclComm_t comm, cudaStream_t stream) {
      return ncclBroadcast(data, data, tensor.nbytes(), ncclUint8, root, comm, stream);
    });
  }

  void do_transfers(std::span<const tensor_transfer> transfers) override {
    stream_->select_device();
    std::vector<std::pair<tensor_transfer, void*>> placed;
    for (const auto& each : transfers)
      if (each.tensor->numel() > 0)
        placed.emplace_back(each, hold(*each.tensor, !each.sends));
    if (placed.empty())
      return;
    auto* stream = stream_->after_current_stream();
    nccl_.launch("send and receive", [&](ncclComm_t comm) {
      // The end of a group reports what has failed inside it.
      ncclGroupStart();
      for (const auto& [each, data] : placed) {
        if (each.sends)
          ncclSend(data, each.tensor->nbytes(), ncclUint8, each.peer, comm, stream);
        else
          ncclRecv(data, each.tensor->nbytes(), ncclUint8, each.peer, comm, stream);
      }
      return ncclGroupEnd();
    });
  }

  // Holding the tensor keeps libtorch's allocator, which knows nothing of this stream, from
  // handing its memory out again.
  void* hold(const at::Tensor& tensor, bool written) {
    const auto placed = stream_->on_device(tensor);
    in_flight_.push_back({written ? tensor : placed, placed});
    return placed.data_ptr();
  }

  template <class Call>
  void start(const char* what, const at::Tensor& tensor, const Call& call) {
    if (tensor.numel() == 0)
      return;
    stream_->select_device();
    void* data = hold(tensor, true);
    auto* stream = stream_->after_current_stream();
    nccl_.launch(what, [&](ncclComm_t comm) { return call(data, comm, stream); });
  }

  // The host sees the stream end, so whatever it queues next, on any stream, sees the results.
  void do_wait() override {
    if (in_flight_.empty())
      return;
    nccl_.await("a collective", [&] { return stream_->idle(); });
    for (const auto& [given, on_device] : in_flight_)
      if (!given.is_same(on_device))
        given.detach().copy_(on_device);
    in_flight_.clear();
  }

  // On a thread of its own: the caller must not block, and the owner may be stuck in a CUDA
  // synchronization behind a kernel that only the abort can end.
  void do_abort() override {
    std::call_once(abort_once_, [&] {
      aborter_ = std::jthread([this] { nccl_.abort([this] { stream_->select_device(); }); });
    });
  }

  std::string address_;
  std::unique_ptr<device_stream> stream_;
  nccl_handle nccl_;
  std::vector<operand> in_flight_;
  std::once_flag abort_once_;
  std::jthread aborter_; ///< Last, so that it ends before what it uses.
};

} // namespace

std::shared_ptr<communicator> make_nccl_communicator(const communicator_options& options,
                                                     std::unique_ptr<device_stream> stream) {
  return std::make_shared<nccl_communicator>(options, std::move(stream));
}

} // namespace troupe
