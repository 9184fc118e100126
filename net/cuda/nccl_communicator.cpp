#include "net/cuda/nccl_communicator.hpp"

#include "net/cuda/cuda_stream.hpp"
#include "net/cuda/nccl_handle.hpp"
#include "net/cuda/nccl_setup.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

#include <future>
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
  explicit nccl_communicator(const communicator_options& options)
      : communicator(options), address_(options.address),
        stream_(std::make_shared<cuda_stream>(options.device)),
        nccl_(std::make_shared<nccl_handle>(options.rank, options.spare_cores)) {}

  bool overlaps() const override { return true; }

  void hold_back_device() override {
    if (!in_flight_.empty())
      stream_->before_current_stream();
  }

private:
  // NCCL's abort ends its kernels at once, but may then wait until every peer on this host has
  // aborted or died. Once no kernel can follow, that wait need not hold up the next generation.
  void do_close() override {
    if (!aborting_.valid())
      return;
    if (aborting_.wait_until(abort_due_) == std::future_status::timeout && !nccl_->may_launch()) {
      stream_->drain();
      std::thread([aborting = std::move(aborting_), stream = stream_] {
        aborting.wait();
        stream->close();
      }).detach();
    } else {
      aborting_.get();
      stream_->close();
    }
    in_flight_.clear();
  }

  std::shared_ptr<communicator> make_branch(const communicator_options& options) const override {
    return make_communicator_on_gpu(options);
  }

  struct operand {
    at::Tensor given;
    at::Tensor on_device;
  };

  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    stream_->select_device();
    choose_nccl_interface(address_);
    nccl_->init(agree_on_nccl_id(*keys, rank()), size());
    // A link is first used by a collective, and a fault in that belongs to forming.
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
    nccl_->launch("send and receive", [&](ncclComm_t comm) {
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
    nccl_->launch(what, [&](ncclComm_t comm) { return call(data, comm, stream); });
  }

  // The host sees the stream end, so whatever it queues next, on any stream, sees the results.
  void do_wait() override {
    if (in_flight_.empty())
      return;
    nccl_->await("a collective", [&] { return stream_->idle(); });
    for (const auto& [given, on_device] : in_flight_)
      if (!given.is_same(on_device))
        given.detach().copy_(on_device);
    in_flight_.clear();
  }

  std::optional<communication_error> do_poll_failure() override { return nccl_->poll_failure(); }

  // On a thread of its own: the caller must not block, and the owner may be stuck in a CUDA
  // synchronization behind a kernel that only the abort can end.
  void do_abort() override {
    std::call_once(abort_once_, [&] {
      abort_due_ = std::chrono::steady_clock::now() + nccl_abort_patience;
      aborting_ = std::async(std::launch::async, [nccl = nccl_, stream = stream_] {
        nccl->abort([&] { stream->select_device(); });
      });
    });
  }

  std::string address_;
  std::shared_ptr<cuda_stream> stream_;
  std::shared_ptr<nccl_handle> nccl_;
  std::vector<operand> in_flight_;
  std::once_flag abort_once_;
  std::chrono::steady_clock::time_point abort_due_;
  std::future<void> aborting_; ///< Last, so that it ends before the tensors are let go.
};

} // namespace

std::shared_ptr<communicator> make_communicator_on_gpu(const communicator_options& options) {
  return std::make_shared<nccl_communicator>(options);
}

} // namespace troupe
