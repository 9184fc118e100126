#include "tests/comm/nccl_double.hpp"

#include "net/comm/back_ends.hpp"
#include "net/comm/host_channels.hpp"
#include "net/comm/host_operation.hpp"
#include "net/cuda/nccl_communicator.hpp"
#include "tests/comm/folder_rendezvous.hpp"

#include <ATen/ops/from_blob.h>

#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <random>

using namespace troupe;
using namespace troupe::testing;
using namespace troupe::testing::nccl_double;

namespace {

switches the_switches;
counters the_counters;
std::atomic<int> queued_kernels = 0;
thread_local bool device_selected = false;

std::mutex registry_mutex;
std::vector<std::string> violations;
std::map<ncclComm_t, std::shared_ptr<ncclComm>> registry;

void rule(bool kept, const char* statement) {
  const std::lock_guard lock(registry_mutex);
  if (!kept)
    violations.emplace_back(statement);
}

void spin_while(const std::function<bool()>& holds) {
  while (holds())
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void stay_while(const std::atomic<bool>& held) {
  if (held)
    ++the_counters.held_calls;
  spin_while([&] { return held.load(); });
}

bool ended(const std::shared_future<void>& task) {
  return !task.valid() || task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

} // namespace

// The two types that NCCL's and CUDA's headers leave opaque.
// NOLINTBEGIN(readability-identifier-naming)
struct CUstream_st final : device_stream {
  std::unique_ptr<device_stream> another() const override {
    return std::make_unique<CUstream_st>();
  }
  void select_device() override { device_selected = true; }
  at::Tensor on_device(const at::Tensor& tensor) override { return tensor; }
  cudaStream_t after_current_stream() override {
    follows_inputs = true;
    return this;
  }
  void before_current_stream() override {} // The host has no stream to hold back.
  bool idle() override {
    stay_while(the_switches.hold_idle);
    return ended(last);
  }
  void close() override {
    spin_while([&] { return !ended(last); });
    last = {};
  }

  void enqueue(std::function<void()> kernel) {
    ++queued_kernels;
    last = std::async(std::launch::async, [before = last, kernel = std::move(kernel)]() mutable {
      if (before.valid())
        std::exchange(before, {}).wait();
      std::exchange(kernel, {})();
      --queued_kernels;
    });
  }

  bool follows_inputs = false;
  std::shared_future<void> last;
};

struct ncclComm {
  std::filesystem::path folder;
  std::shared_ptr<folder_rendezvous> keys;
  std::shared_ptr<communicator> wire;
  std::unique_ptr<host_channels> pairs;
  std::shared_future<void> joining;
  std::function<void()> deferred_launch;
  int polls_left = 0;
  bool ready = false;
  std::atomic<bool> joined = false;
  std::atomic<bool> aborted = false;
  std::atomic<int> kernels = 0;
  std::atomic<int> threads_inside = 0;
};
// NOLINTEND(readability-identifier-naming)

namespace {

/// One call's stay inside a communicator. It is empty if the communicator is gone.
struct visit {
  explicit visit(ncclComm_t handle) {
    {
      const std::lock_guard lock(registry_mutex);
      if (const auto found = registry.find(handle); found != registry.end())
        comm = found->second;
    }
    rule(comm && !comm->aborted, "no call follows the abort");
    if (comm)
      rule(++comm->threads_inside == 1, "one thread is inside at a time");
  }
  ~visit() {
    if (comm)
      --comm->threads_inside;
  }

  std::shared_ptr<ncclComm> comm;
};

/// Does `exchange` with the peers, and says whether it worked. It fails only by an abort.
bool reach_peers(ncclComm& comm, const std::function<void()>& exchange) {
  try {
    exchange();
    return true;
  } catch (const std::runtime_error&) {
    spin_while([&] { return !comm.aborted; });
    return false;
  }
}

bool alone_on_device(ncclComm_t handle) {
  const std::lock_guard lock(registry_mutex);
  return !the_switches.one_rank_a_process || std::ranges::all_of(registry, [&](const auto& other) {
    return other.first == handle || other.second->kernels == 0;
  });
}

/// The sends and receives since `ncclGroupStart`.
struct open_group {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<byte_transfer> transfers;
};

thread_local std::optional<open_group> group;

ncclResult_t add_to_group(const byte_transfer& transfer, ncclComm_t handle, cudaStream_t stream) {
  rule(group.has_value(), "the double sends and receives in a group");
  group->comm = handle;
  group->stream = stream;
  group->transfers.push_back(transfer);
  return ncclSuccess;
}

ncclResult_t launch(ncclComm_t handle, cudaStream_t stream, const std::vector<byte_span>& outputs,
                    const std::function<void(communicator&)>& start) {
  const visit call(handle);
  if (!call.comm)
    return ncclInvalidArgument;
  rule(std::exchange(handle->ready, false), "a call waits until the last one has succeeded");
  rule(device_selected, "the device is current");
  rule(std::exchange(stream->follows_inputs, false), "a kernel waits for its inputs");
  rule(alone_on_device(handle), "no kernel runs beside another communicator's");
  const auto kernel = [=] {
    ++the_counters.kernels_started;
    spin_while([&] {
      return the_switches.hold_kernels && !handle->aborted && !the_switches.peer_aborted;
    });
    if (the_switches.peer_aborted || !reach_peers(*handle, [&] {
          start(*handle->wire);
          handle->wire->wait();
        })) {
      for (const auto output : outputs)
        std::ranges::fill(output, std::byte{junk});
      ++the_counters.junk_results;
    }
    --handle->kernels;
  };
  // The kernel is not on the stream until a poll has succeeded.
  handle->polls_left = the_switches.polls_in_progress;
  handle->deferred_launch = [=] {
    ++handle->kernels;
    stream->enqueue(kernel);
  };
  return the_switches.call_result;
}

at::Tensor view_of(void* data, size_t count, ncclDataType_t type) {
  static const std::map<ncclDataType_t, at::ScalarType> types{
      {ncclFloat32, at::kFloat}, {ncclFloat64, at::kDouble}, {ncclBfloat16, at::kBFloat16},
      {ncclFloat16, at::kHalf},  {ncclInt64, at::kLong},     {ncclInt32, at::kInt},
      {ncclUint8, at::kByte}};
  return at::from_blob(data, {static_cast<int64_t>(count)}, types.at(type));
}

} // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = the_switches.version;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "unhandled system error";
}

const char* ncclGetLastError(ncclComm_t) {
  return "as the test wished";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  const auto name = "troupe-nccl-" + std::to_string(random()) + std::to_string(random());
  *id = {};
  name.copy(id->internal, sizeof id->internal - 1);
  std::filesystem::create_directory(std::filesystem::temp_directory_path() / name);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  rule(config->blocking == 0, "the communicator is non-blocking");
  rule(device_selected, "the device is current");
  const auto comm = std::make_shared<ncclComm>();
  comm->folder = std::filesystem::temp_directory_path() / id.internal;
  comm->keys = std::make_shared<folder_rendezvous>(comm->folder);
  comm->wire = make_communicator({.rank = rank, .size = size});
  comm->pairs = make_shared_rings({.rank = rank, .size = size});
  comm->polls_left = the_switches.polls_in_progress;
  comm->joining = std::async(std::launch::async, [raw = comm.get()] {
    raw->joined = reach_peers(*raw, [&] {
      raw->pairs->connect(std::make_shared<prefixed_keys>(raw->keys, "pairs"));
      raw->wire->connect(raw->keys);
    });
  });
  ++the_counters.live_communicators;
  const std::lock_guard lock(registry_mutex);
  *handle = registry.emplace(comm.get(), comm).first->first;
  return the_switches.call_result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  const visit call(handle);
  if (!call.comm)
    return ncclInvalidArgument;
  stay_while(the_switches.hold_polls);
  *state = the_switches.async_error;
  if (*state != ncclSuccess)
    return ncclSuccess;
  if (!handle->joined || handle->polls_left-- > 0) {
    ++the_counters.in_progress_answers;
    *state = ncclInProgress;
    return ncclSuccess;
  }
  if (handle->deferred_launch)
    std::exchange(handle->deferred_launch, {})();
  handle->ready = true;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t handle, cudaStream_t stream) {
  rule(input == output && (how == ncclSum || how == ncclMax), "the double sums or maxes in place");
  const auto tensor = view_of(output, count, type);
  return launch(handle, stream, {host_bytes(tensor)}, [=](communicator& wire) {
    wire.start_all_reduce(tensor, how == ncclSum ? reduction::sum : reduction::max);
  });
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  rule(input == output, "the double broadcasts in place");
  const auto tensor = view_of(output, count, type);
  return launch(handle, stream, {host_bytes(tensor)},
                [=](communicator& wire) { wire.start_broadcast(tensor, root); });
}

ncclResult_t ncclGroupStart() {
  group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return add_to_group({peer, true, host_bytes(view_of(const_cast<void*>(input), count, type))},
                      handle, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return add_to_group({peer, false, host_bytes(view_of(output, count, type))}, handle, stream);
}

ncclResult_t ncclGroupEnd() {
  const auto whole = *std::exchange(group, {});
  std::vector<byte_span> outputs;
  for (const auto& each : whole.transfers)
    if (!each.sends)
      outputs.push_back(each.bytes);
  return launch(whole.comm, whole.stream, outputs, [=](communicator&) {
    whole.comm->pairs->exchange(channel::collectives, whole.transfers);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  ++the_counters.aborts_started;
  const visit call(handle);
  if (!call.comm)
    return ncclInvalidArgument;
  rule(device_selected, "the device is current");
  stay_while(the_switches.hold_abort);
  handle->aborted = true;
  handle->keys->abort();
  handle->wire->abort();
  handle->pairs->interrupt();
  spin_while([&] { return handle->kernels > 0 || !ended(handle->joining); });
  handle->wire->close();
  handle->pairs->close();
  std::error_code raced_with_a_peer;
  std::filesystem::remove_all(handle->folder, raced_with_a_peer);
  --the_counters.live_communicators;
  const std::lock_guard lock(registry_mutex);
  registry.erase(handle);
  return ncclSuccess;
}

namespace troupe::testing::nccl_double {

switches& control() {
  return the_switches;
}
counters& seen() {
  return the_counters;
}

void reset() {
  std::construct_at(&the_switches);
  std::construct_at(&the_counters);
}

std::vector<std::string> take_violations() {
  const std::lock_guard lock(registry_mutex);
  return std::exchange(violations, {});
}

void synchronize_device() {
  spin_while([] { return queued_kernels > 0; });
}

std::shared_ptr<communicator> make(const communicator_options& options) {
  return make_nccl_communicator(options, std::make_unique<CUstream_st>());
}

} // namespace troupe::testing::nccl_double
