#include "tests/simulated_gpu/nccl_double.hpp"

#include "tests/simulated_gpu/cuda_handles.hpp"
#include "tests/simulated_gpu/nccl_peers.hpp"

#include <cstring>
#include <functional>
#include <future>
#include <map>
#include <mutex>

using namespace troupe;
using namespace troupe::testing;
using namespace troupe::testing::nccl_double;

namespace {

switches the_switches;
counters the_counters;

struct communicator_table {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<ncclComm>> by_handle;
};

communicator_table& communicators() {
  static auto* const table = new communicator_table;
  return *table;
}

void rule(bool kept, const char* statement) {
  if (kept)
    return;
  std::fprintf(stderr, "this rule of NCCL was broken: %s\n", statement);
  std::abort();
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

// NOLINTNEXTLINE(readability-identifier-naming): NCCL's header leaves this type opaque.
struct ncclComm {
  ncclComm(const ncclUniqueId& id, int rank, int size) : others(id, rank, size, card) {}

  /// Returns whether there was room.
  bool connect_algorithm(bool for_large) {
    auto& buffer = buffers[for_large ? 1 : 0];
    if (buffer == nullptr && gpu::free_bytes(card) >= algorithm_bytes)
      buffer = gpu::allocate(card, algorithm_bytes);
    return buffer != nullptr;
  }

  void fail(ncclResult_t result, const char* why) {
    detail = why;
    failure = result;
  }

  int card = gpu::current_card();
  peers others;
  std::array<void*, 2> buffers{};
  std::shared_future<void> joining;
  std::function<void()> deferred_launch;
  int polls_left = 0;
  bool ready = false;
  std::atomic<ncclResult_t> failure = ncclSuccess;
  std::atomic<const char*> detail = "as the test wished";
  std::atomic<bool> joined = false;
  std::atomic<bool> aborted = false;
  std::atomic<int> kernels = 0;
  std::atomic<int> threads_inside = 0;
};

namespace {

/// One call's stay inside a communicator.
struct visit {
  explicit visit(ncclComm_t handle) {
    const std::lock_guard lock(communicators().mutex);
    const auto found = communicators().by_handle.find(handle);
    rule(found != communicators().by_handle.end() && !handle->aborted, "no call follows the abort");
    comm = found->second;
    rule(++comm->threads_inside == 1, "one thread is inside at a time");
  }
  ~visit() { --comm->threads_inside; }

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

void join_peers(ncclComm& comm) {
  comm.others.connect();
  const char* late = std::getenv("NCCL_RUNTIME_CONNECT");
  if (comm.others.share_a_gpu())
    comm.fail(ncclInvalidUsage, "Duplicate GPU detected");
  else if (late != nullptr && *late == '0' &&
           !(comm.connect_algorithm(false) && comm.connect_algorithm(true)))
    comm.fail(ncclUnhandledCudaError, "out of memory");
}

bool alone_on_device(ncclComm_t handle) {
  const std::lock_guard lock(communicators().mutex);
  return std::ranges::all_of(communicators().by_handle, [&](const auto& other) {
    return other.first == handle || other.first->card != handle->card || other.first->kernels == 0;
  });
}

void run_kernel(ncclComm& comm, const std::vector<gpu::access>& memory,
                const std::function<void(peers&)>& exchange) {
  ++the_counters.kernels_started;
  const auto fault = comm.others.link_fault();
  if (fault)
    comm.fail(*fault, "a link is down");
  spin_while([&] {
    return (fault || the_switches.hold_kernels) && !comm.aborted && !the_switches.peer_aborted;
  });
  if (!fault && !the_switches.peer_aborted && reach_peers(comm, [&] { exchange(comm.others); }))
    return;
  for (const auto& each : memory)
    if (each.writes)
      std::memset(gpu::host_address(each.address), junk, each.bytes);
  ++the_counters.junk_results;
}

ncclResult_t launch(ncclComm_t handle, cudaStream_t stream, const std::vector<gpu::access>& memory,
                    const std::function<void(peers&)>& exchange) {
  constexpr size_t large = size_t{64} << 10U;
  const visit call(handle);
  rule(std::exchange(handle->ready, false), "a call waits until the last one has succeeded");
  rule(gpu::current_card() == handle->card, "the device is current");
  rule(gpu::stream_of(stream).card() == handle->card, "the stream is of that device");
  rule(std::ranges::all_of(memory, gpu::is_device_address, &gpu::access::address),
       "buffers are on the device");
  if (gpu::card_status(handle->card) != gpu::status::ok ||
      !handle->connect_algorithm(memory.front().bytes >= large))
    return ncclUnhandledCudaError;
  rule(alone_on_device(handle), "no kernel runs beside another communicator's");
  // The kernel is not on the stream until a poll has succeeded.
  handle->polls_left = the_switches.polls_in_progress;
  handle->deferred_launch = [=] {
    ++handle->kernels;
    // A spoilt card drops the kernel without running it.
    const std::shared_ptr<ncclComm> queued(handle, [](ncclComm_t comm) { --comm->kernels; });
    gpu::stream_of(stream).launch(
        {"a collective", memory, [=](uint64_t) { run_kernel(*queued, memory, exchange); }});
  };
  return the_switches.call_result;
}

buffer view_of(const void* data, size_t count, ncclDataType_t type) {
  using enum data_type;
  static const std::map<ncclDataType_t, data_type> types{
      {ncclFloat32, float32}, {ncclFloat64, float64}, {ncclBfloat16, bfloat16},
      {ncclFloat16, float16}, {ncclInt64, int64},     {ncclInt32, int32},
      {ncclUint8, uint8}};
  return {gpu::host_address(data), count, types.at(type)};
}

/// Launches a collective in place on `whole`.
ncclResult_t launch_on(const void* whole, collective_kind kind, size_t count, ncclDataType_t type,
                       ncclRedOp_t how, int root, ncclComm_t handle, cudaStream_t stream) {
  static const std::map<ncclRedOp_t, reduction> reductions{
      {ncclSum, reduction::sum}, {ncclMax, reduction::max}, {ncclMin, reduction::min}};
  const collective operation{kind, view_of(whole, count, type), reductions.at(how), root};
  const bool is_root = root == handle->others.collectives().rank();
  const bool writes =
      kind == collective_kind::broadcast ? !is_root : kind != collective_kind::reduce || is_root;
  return launch(handle, stream, {{whole, operation.data.bytes().size(), writes}},
                [=](peers& others) { others.collectives().run(operation); });
}

/// The same for a collective of which `own` is this rank's share, of `count` elements.
ncclResult_t launch_on_shares(const void* whole, const void* own, collective_kind kind,
                              size_t count, ncclDataType_t type, ncclRedOp_t how, ncclComm_t handle,
                              cudaStream_t stream) {
  const auto& world = handle->others.collectives();
  const auto all = count * world.size();
  rule(view_of(whole, all, type).share(world.rank(), world.size()).data == gpu::host_address(own),
       "in place, a rank's share lies at its rank");
  return launch_on(whole, kind, all, type, how, 0, handle, stream);
}

/// The sends and receives since `ncclGroupStart`.
struct open_group {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<gpu::access> memory;
  collective transfers{collective_kind::send_receive};
};

thread_local std::optional<open_group> group;

ncclResult_t add_to_group(const void* data, size_t count, ncclDataType_t type, int peer, bool sends,
                          ncclComm_t handle, cudaStream_t stream) {
  rule(group.has_value(), "the double sends and receives in a group");
  group->comm = handle;
  group->stream = stream;
  auto& transfers = group->transfers;
  for (auto* list : {&transfers.sent, &transfers.received})
    list->resize(handle->others.collectives().size());
  const auto& view = (sends ? transfers.sent : transfers.received).at(peer) =
      view_of(data, count, type);
  group->memory.push_back({data, view.bytes().size(), !sends});
  return ncclSuccess;
}

} // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = the_switches.version;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError          ? "remote process exited"
         : result == ncclInvalidUsage       ? "invalid usage"
         : result == ncclUnhandledCudaError ? "unhandled cuda error"
                                            : "unhandled system error";
}

const char* ncclGetLastError(ncclComm_t handle) {
  return handle->detail;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = peers::make_id();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  rule(config->blocking == 0, "the communicator is non-blocking");
  const auto comm = std::make_shared<ncclComm>(id, rank, size);
  comm->polls_left = the_switches.polls_in_progress;
  comm->joining = std::async(std::launch::async, [raw = comm.get()] {
    raw->joined = reach_peers(*raw, [&] { join_peers(*raw); });
  });
  ++the_counters.live_communicators;
  const std::lock_guard lock(communicators().mutex);
  *handle = communicators().by_handle.emplace(comm.get(), comm).first->first;
  return the_switches.call_result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  const visit call(handle);
  stay_while(the_switches.hold_polls);
  const bool joined = handle->joined;
  *state = handle->failure != ncclSuccess ? handle->failure : the_switches.async_error;
  if (*state != ncclSuccess)
    return ncclSuccess;
  if (!joined || handle->polls_left-- > 0) {
    ++the_counters.in_progress_answers;
    *state = ncclInProgress;
    return ncclSuccess;
  }
  try {
    if (handle->deferred_launch)
      std::exchange(handle->deferred_launch, {})();
  } catch (const gpu::error&) {
    *state = handle->failure = ncclUnhandledCudaError;
  }
  handle->ready = true;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t handle, cudaStream_t stream) {
  rule(input == output, "the double works in place");
  return launch_on(output, collective_kind::all_reduce, count, type, how, 0, handle, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t how, int root, ncclComm_t handle, cudaStream_t stream) {
  rule(input == output, "the double works in place");
  return launch_on(output, collective_kind::reduce, count, type, how, root, handle, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  rule(input == output, "the double works in place");
  return launch_on(output, collective_kind::broadcast, count, type, ncclSum, root, handle, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return launch_on_shares(output, input, collective_kind::all_gather, count, type, ncclSum, handle,
                          stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t how, ncclComm_t handle, cudaStream_t stream) {
  return launch_on_shares(input, output, collective_kind::reduce_scatter, count, type, how, handle,
                          stream);
}

ncclResult_t ncclGroupStart() {
  group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return add_to_group(input, count, type, peer, true, handle, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return add_to_group(output, count, type, peer, false, handle, stream);
}

ncclResult_t ncclGroupEnd() {
  const auto whole = *std::exchange(group, {});
  return launch(whole.comm, whole.stream, whole.memory,
                [=](peers& others) { others.collectives().run(whole.transfers); });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  ++the_counters.aborts_started;
  const visit call(handle);
  rule(gpu::current_card() == handle->card, "the device is current");
  stay_while(the_switches.hold_abort);
  handle->aborted = true;
  handle->others.interrupt();
  spin_while([&] { return handle->kernels > 0 || !ended(handle->joining); });
  handle->others.close();
  for (void* buffer : handle->buffers)
    if (buffer != nullptr)
      gpu::deallocate(handle->card, buffer, algorithm_bytes);
  --the_counters.live_communicators;
  const std::lock_guard lock(communicators().mutex);
  communicators().by_handle.erase(handle);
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

} // namespace troupe::testing::nccl_double
