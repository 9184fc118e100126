// The simulated GPU as a device of libtorch: its streams, memory, generators and recordings.
#include "tests/simulated_gpu/torch_device.hpp"

#include "net/cuda/torch_gpu.hpp"
#include "tests/simulated_gpu/block_cache.hpp"
#include "tests/simulated_gpu/cuda_handles.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>

namespace troupe::testing::gpu {
namespace {

thread_local std::map<int, stream*> chosen_streams;

c10::Device torch_device(int card) {
  return {device_type, static_cast<c10::DeviceIndex>(card)};
}

int card_of(c10::DeviceIndex index) {
  return index < 0 ? current_card() : static_cast<unsigned char>(index);
}

c10::Stream torch_stream(const stream& queue) {
  return c10::Stream(c10::Stream::UNSAFE, torch_device(queue.card()), queue.id());
}

struct device_guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return device_type; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(card_count());
  }

  c10::Device getDevice() const override { return torch_device(current_card()); }
  void setDevice(c10::Device device) const override { select_card(card_of(device.index())); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { setDevice(device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    const auto before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override {
    return torch_stream(current_stream(card_of(device.index())));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return torch_stream(stream::default_of(card_of(device.index())));
  }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return torch_stream(*new stream(card_of(device.index())));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream next) const override {
    const auto before = getStream(next.device());
    chosen_streams[card_of(next.device_index())] = &stream::with_id(next.id());
    return before;
  }
  bool queryStream(const c10::Stream& queue) const override {
    return stream::with_id(queue.id()).query();
  }
  void synchronizeStream(const c10::Stream& queue) const override {
    stream::with_id(queue.id()).synchronize();
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    stream::synchronize_card(card_of(index));
  }

  void record(void** point, const c10::Stream& queue, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*point == nullptr)
      *point = new event;
    *static_cast<event*>(*point) = stream::with_id(queue.id()).record();
  }
  void block(void* point, const c10::Stream& queue) const override {
    if (point != nullptr)
      stream::with_id(queue.id()).wait(*static_cast<event*>(point));
  }
  bool queryEvent(void* point) const override {
    return point == nullptr || static_cast<event*>(point)->query();
  }
  void synchronizeEvent(void* point) const override {
    if (point != nullptr)
      static_cast<event*>(point)->synchronize();
  }
  void destroyEvent(void* point, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<event*>(point);
  }
};

struct device_allocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const int card = current_card();
    if (bytes == 0)
      return {nullptr, torch_device(card)};
    void* address = block_cache::instance().take(current_stream(card), bytes);
    return {address, address, [](void* freed) { block_cache::instance().give_back(freed); },
            torch_device(card)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    current_stream(current_card())
        .launch({"a copy", {{to, bytes, true}, {from, bytes}}, [=](uint64_t) {
                   std::memcpy(host_address(to), host_address(from), bytes);
                 }});
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    block_cache::instance().release(current_card());
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const auto used = block_cache::instance().usage_of(card_of(index));
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.reserved_bytes[0].current = static_cast<int64_t>(used.reserved);
    stats.reserved_bytes[0].peak = static_cast<int64_t>(used.peak);
    return stats;
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    block_cache::instance().reset_peak(card_of(index));
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  bool initialized() override { return true; }
  void recordStream(const c10::DataPtr& /*memory*/, c10::Stream /*queue*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "the simulated GPU has no record_stream");
  }
};

/// Host memory that a copy may use after its call has returned.
struct pinned_allocator final : c10::Allocator {
  static pinned_allocator& instance() {
    static auto* const allocator = new pinned_allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* address = c10::GetCPUAllocator()->raw_allocate(bytes);
    const std::lock_guard lock(mutex);
    blocks.insert(address);
    return {address, address, give_back, at::kCPU};
  }

  static void give_back(void* address) {
    const std::lock_guard lock(instance().mutex);
    instance().blocks.erase(address);
    c10::GetCPUAllocator()->raw_deallocate(address);
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  std::mutex mutex;
  std::set<const void*> blocks;
};

struct device_generator final : at::CPUGeneratorImpl {
  explicit device_generator(int card) {
    device_ = torch_device(card);
    key_set_ = c10::DispatchKeySet(c10::DispatchKey::PrivateUse1);
  }
};

struct device_hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return card_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return device_guard().deviceCount(); }

  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<device_generator>(card_of(index));
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    const std::lock_guard lock(mutex);
    auto& generator = generators[card_of(index)];
    return generator.defined() ? generator : generator = getNewGenerator(index);
  }

  c10::Allocator* getPinnedMemoryAllocator() const override {
    return &pinned_allocator::instance();
  }
  bool isPinnedPtr(const void* address) const override {
    const std::lock_guard lock(pinned_allocator::instance().mutex);
    return pinned_allocator::instance().blocks.contains(address);
  }

  mutable std::mutex mutex;
  mutable std::map<int, at::Generator> generators;
};

class recording final : public device_graph {
public:
  ~recording() override { block_cache::instance().close_pool(pool_); }

  void record(const std::function<void()>& work) override {
    auto& queue = current_stream(current_card());
    queue.begin_recording();
    pool_ = block_cache::instance().open_pool(queue);
    const auto afterwards = c10::make_scope_exit([&] { kernels_ = queue.end_recording(); });
    work();
  }

  void replay() override {
    for (const auto& each : kernels_)
      current_stream(current_card()).launch(each);
  }

private:
  int64_t pool_ = 0;
  std::vector<kernel> kernels_;
};

[[gnu::constructor]] void register_device() {
  c10::register_privateuse1_backend("sim");
  const c10::impl::DeviceGuardImplRegistrar guard(device_type, new device_guard);
  c10::SetAllocator(device_type, new device_allocator);
  at::RegisterPrivateUse1HooksInterface(new device_hooks);
}

} // namespace

stream& current_stream(int card) {
  const auto chosen = chosen_streams.find(card);
  return chosen != chosen_streams.end() ? *chosen->second : stream::default_of(card);
}

uint64_t next_seed(const std::optional<at::Generator>& generator, int card) {
  auto source = generator && generator->defined()
                    ? *generator
                    : at::detail::getPrivateUse1Hooks().getDefaultGenerator(
                          static_cast<c10::DeviceIndex>(card));
  TORCH_CHECK(source.device().type() == device_type, "a kernel needs a generator of its device");
  const std::lock_guard lock(source.mutex());
  return source.get<device_generator>()->random64();
}

at::Tensor host_view(const at::Tensor& tensor) {
  auto view = at::from_blob(host_address(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                            tensor.scalar_type());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

void touch(kernel& work, const at::Tensor& tensor, bool writes) {
  if (tensor.numel() > 0)
    work.memory.push_back(
        {tensor.const_data_ptr(),
         at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()),
         writes});
}

} // namespace troupe::testing::gpu

namespace troupe::torch_gpu {

c10::DeviceType type() {
  return testing::gpu::device_type;
}

cudaStream_t current_stream(int device) {
  return testing::gpu::handle_of(testing::gpu::current_stream(device));
}

std::unique_ptr<device_graph> make_graph() {
  return std::make_unique<testing::gpu::recording>();
}

} // namespace troupe::torch_gpu
