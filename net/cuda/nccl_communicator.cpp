#include "net/cuda/nccl_communicator.hpp"

#include "net/cuda/cuda_stream.hpp"
#include "net/cuda/nccl_handle.hpp"
#include "net/cuda/nccl_setup.hpp"

#include <future>
#include <map>
#include <thread>

namespace troupe {
namespace {

ncclDataType_t nccl_type(data_type type) {
  using enum data_type;
  static const std::map<data_type, ncclDataType_t> types{
      {opaque, ncclUint8}, {uint8, ncclUint8},     {float16, ncclFloat16}, {bfloat16, ncclBfloat16},
      {int32, ncclInt32},  {float32, ncclFloat32}, {int64, ncclInt64},     {float64, ncclFloat64}};
  return types.at(type);
}

ncclRedOp_t nccl_operator(reduction how) {
  return how == reduction::max ? ncclMax : how == reduction::min ? ncclMin : ncclSum;
}

class nccl_communicator final : public communicator {
public:
  explicit nccl_communicator(const communicator_options& options)
      : communicator(options), stream_(std::make_shared<cuda_stream>(std::max(options.device, 0))),
        nccl_(std::make_shared<nccl_handle>(options.rank, options.spare_cores)) {}

  bool overlaps() const override { return true; }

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
    staged_.clear();
  }

  /// A buffer on the host, and its copy on the device.
  struct staged_buffer {
    byte_span host; ///< Empty if nothing is to be copied back.
    std::shared_ptr<void> copy;
    std::shared_ptr<const void> owner;
  };

  void do_connect(const std::shared_ptr<rendezvous>& keys) override {
    stream_->select_device();
    choose_nccl_interface(options().address);
    nccl_->init(agree_on_nccl_id(*keys, rank()), size());
    // A link is first used by a collective, and a fault in that belongs to forming.
    do_start({collective_kind::barrier}, true);
    do_wait({});
  }

  void do_start(const collective& operation, bool /*awaited*/) override {
    using enum collective_kind;
    stream_->select_device();
    if (operation.kind >= all_to_all)
      return start_transfers(operation);
    const auto data = operation.kind == barrier
                          ? host_buffer(std::vector<uint8_t>(1), data_type::uint8)
                          : operation.data;
    if (data.count == 0)
      return;
    const bool is_root = rank() == operation.root;
    auto* whole =
        place(data, operation.kind == broadcast ? !is_root : operation.kind != reduce || is_root);
    const auto share = data.count / size();
    auto* own = whole + rank() * share * size_of(data.type);
    const auto type = nccl_type(data.type);
    const auto how = nccl_operator(operation.how);
    nccl_->launch([&](ncclComm_t comm) {
      switch (operation.kind) {
      case broadcast:
        return ncclBroadcast(whole, whole, data.count, type, operation.root, comm, queue_);
      case reduce:
        return ncclReduce(whole, whole, data.count, type, how, operation.root, comm, queue_);
      case all_gather:
        return ncclAllGather(own, whole, share, type, comm, queue_);
      case reduce_scatter:
        return ncclReduceScatter(whole, own, share, type, how, comm, queue_);
      default:
        return ncclAllReduce(whole, whole, data.count, type, how, comm, queue_);
      }
    });
  }

  void start_transfers(const collective& operation) {
    std::vector<std::tuple<int, bool, byte_span>> placed;
    for (int peer = 0; peer < size(); ++peer)
      for (const bool sends : {true, false})
        if (const auto& each = (sends ? operation.sent : operation.received)[peer];
            peer != rank() && each.count > 0)
          placed.emplace_back(peer, sends, byte_span(place(each, !sends), each.bytes().size()));
    if (placed.empty())
      return;
    nccl_->launch([&](ncclComm_t comm) {
      // The end of a group reports what has failed inside it.
      ncclGroupStart();
      for (const auto& [peer, sends, bytes] : placed) {
        if (sends)
          ncclSend(bytes.data(), bytes.size(), ncclUint8, peer, comm, queue_);
        else
          ncclRecv(bytes.data(), bytes.size(), ncclUint8, peer, comm, queue_);
      }
      return ncclGroupEnd();
    });
  }

  /// The address of `data` on the device, where it is ready for the next kernel on `queue_`.
  std::byte* place(const buffer& data, bool written) {
    void* address = data.data;
    if (const auto host = data.bytes(); data.device < 0) {
      check_cuda(cudaMalloc(&address, host.size()));
      staged_.push_back({written ? host : byte_span(), {address, cudaFree}, data.owner});
      check_cuda(cudaMemcpy(address, host.data(), host.size(), cudaMemcpyHostToDevice));
    }
    nccl_->finish_launch();
    in_flight_ = true;
    queue_ = stream_->after(static_cast<cudaStream_t>(data.stream));
    return static_cast<std::byte*>(address);
  }

  void do_hold_back(void* stream) override {
    nccl_->finish_launch();
    if (in_flight_)
      stream_->before(static_cast<cudaStream_t>(stream));
  }

  // The host sees the stream end, so whatever it queues next, on any stream, sees the results.
  void do_wait(const condition& also) override {
    if (!in_flight_ && !also)
      return;
    nccl_->finish_launch();
    nccl_->await("a collective", [&] { return (!also || also()) && stream_->idle(); });
    for (const auto& each : staged_)
      if (!each.host.empty())
        check_cuda(cudaMemcpy(each.host.data(), each.copy.get(), each.host.size(),
                              cudaMemcpyDeviceToHost));
    staged_.clear();
    in_flight_ = false;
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

  std::shared_ptr<cuda_stream> stream_;
  std::shared_ptr<nccl_handle> nccl_;
  std::vector<staged_buffer> staged_;
  cudaStream_t queue_ = nullptr;
  bool in_flight_ = false;
  std::once_flag abort_once_;
  std::chrono::steady_clock::time_point abort_due_;
  std::future<void> aborting_; ///< Last, so that it ends before the buffers are let go.
};

} // namespace

std::shared_ptr<communicator> make_communicator_on_gpu(const communicator_options& options) {
  return std::make_shared<nccl_communicator>(options);
}

} // namespace troupe
