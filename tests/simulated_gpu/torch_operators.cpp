// Every operator that computes: it is queued on a stream, where libtorch's CPU kernel does the
// work.
//
// The caller needs the shapes of the results at once. So the first call with given shapes waits for
// the kernel, and later ones reuse what it found. CUDA too may wait when it first uses a kernel.
#include "tests/simulated_gpu/torch_device.hpp"
#include "tests/simulated_gpu/torch_quirks.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/native_dropout_native.h>
#include <torch/library.h>

namespace troupe::testing::gpu {
namespace {

using value_list = std::vector<c10::IValue>;

/// `value` with each defined tensor in it replaced.
c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor())
    return value.toTensor().defined() ? c10::IValue(change(value.toTensor())) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList())
    return value;
  auto list = value.toList().copy();
  for (size_t at = 0; at < list.size(); ++at)
    list.set(at, map_tensors(list.get(at), change));
  return list;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// An `out` argument that the kernel may resize, as losses do with a single number.
bool is_unsized(const c10::Argument& argument, const c10::IValue& value) {
  return argument.is_out() && value.isTensor() &&
         (value.toTensor().numel() == 0 || value.toTensor().dim() == 0);
}

/// One call of an operator, with its arguments as the CPU's kernel takes them.
class operator_call {
public:
  operator_call(const c10::OperatorHandle& called, c10::ArrayRef<c10::IValue> given)
      : called_(called), work_{called.schema().name()},
        signature_(c10::toString(called.operator_name())) {
    for (const auto& value : given)
      map_tensors(value, [&](const at::Tensor& tensor) {
        card_ = tensor.is_cpu() || card_ >= 0 ? card_ : static_cast<int>(tensor.get_device());
        return tensor;
      });
    card_ = card_ < 0 ? current_card() : card_;
    for (size_t at = 0; at < given.size(); ++at)
      arguments_.push_back(for_host(called.schema().arguments()[at], given[at]));
  }

  /// Returns what the operator returns, and then its unsized `out` arguments.
  value_list run() {
    auto& queue = current_stream(card_);
    const bool depends_on_data = called_.hasTag(at::Tag::dynamic_output_shape) ||
                                 called_.hasTag(at::Tag::data_dependent_output);
    std::unique_lock lock(shapes().mutex);
    if (const auto known = shapes().of.find(signature_);
        known != shapes().of.end() && !depends_on_data) {
      const auto layouts = known->second;
      lock.unlock();
      return launch(queue, layouts, computation());
    }
    lock.unlock();

    auto found = run_now(queue);
    if (depends_on_data)
      queue.synchronize();
    lock.lock();
    shapes().of[signature_] = map_all(found, [](const at::Tensor& result) {
      return at::empty_strided(result.sizes(), result.strides(),
                               result.options().device(at::kMeta));
    });
    lock.unlock();
    work_.draw_seed = nullptr;
    work_.memory.clear();
    return launch(queue, found, [found](uint64_t) { return found; });
  }

private:
  using compute = std::function<value_list(uint64_t seed)>;

  struct shape_table {
    std::mutex mutex;
    std::unordered_map<std::string, value_list> of; ///< The results, without data, by signature.
  };

  static shape_table& shapes() {
    static auto* const table = new shape_table;
    return *table;
  }

  static value_list map_all(value_list values,
                            const std::function<at::Tensor(const at::Tensor&)>& change) {
    for (auto& value : values)
      value = map_tensors(value, change);
    return values;
  }

  void sign(c10::IntArrayRef numbers) {
    signature_
        .append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t))
        .append(";");
  }

  c10::IValue for_host(const c10::Argument& argument, const c10::IValue& value) {
    if (value.isDevice())
      return c10::Device(at::kCPU);
    if (argument.name() == "generator") {
      generator_at_ = arguments_.size();
      work_.draw_seed = std::bind_front(next_seed, value.toOptional<at::Generator>(), card_);
      return {};
    }
    // A real number, such as a rate, decides no shape unless it is a range's.
    if (value.isIntList())
      sign(value.toIntVector());
    else if (value.isInt() || value.isBool())
      sign(value.toScalar().toLong());
    else if (value.isBoolList() || value.isString() ||
             (value.isDouble() && work_.name.ends_with("range")))
      signature_ += c10::str(value);
    signature_ += value.tagKind();
    if (is_unsized(argument, value))
      unsized_.push_back(arguments_.size());
    return map_tensors(value, [&](const at::Tensor& tensor) {
      sign(tensor.sizes());
      sign(tensor.strides());
      sign(static_cast<int64_t>(tensor.scalar_type()));
      return for_host(tensor, is_written(argument), value.isOptionalTensorList());
    });
  }

  at::Tensor for_host(const at::Tensor& tensor, bool written, bool is_index) {
    if (tensor.is_cpu() && is_index)
      return for_host(copied_indices_.emplace_back(tensor.to(device())), written, is_index);
    if (tensor.is_cpu() && tensor.dim() == 0 && !written) {
      auto number = tensor.tensor_data().clone();
      number.unsafeGetTensorImpl()->set_wrapped_number(
          tensor.unsafeGetTensorImpl()->is_wrapped_number());
      return number;
    }
    TORCH_CHECK(tensor.device() == device(),
                "Expected all tensors to be on the same device, but found ", device(), " and ",
                tensor.device(), " in ", work_.name);
    // Batch norm updates its statistics although its schema does not say so.
    touch(work_, tensor, written || work_.name == "aten::native_batch_norm");
    auto& view = views_[tensor.unsafeGetTensorImpl()];
    return view.defined() ? view : view = host_view(tensor);
  }

  c10::Device device() const { return {device_type, static_cast<c10::DeviceIndex>(card_)}; }

  compute computation() const {
    return
        [called = called_, arguments = arguments_, unsized = unsized_, generator_at = generator_at_,
         quirk = quirk_of(called_, arguments_, card_)](uint64_t seed) {
          at::internal::lazy_init_num_threads();
          auto stack = arguments;
          if (generator_at)
            stack[*generator_at] = at::detail::createCPUGenerator(seed);
          value_list outs;
          for (const auto at : unsized)
            outs.push_back(stack[at] = at::empty({0}, stack[at].toTensor().options()));
          called.callBoxed(stack);
          if (quirk)
            quirk(stack.front().toTensor());
          for (size_t at = 0; at < stack.size(); ++at)
            if (called.schema().returns()[at].alias_info() != nullptr)
              stack[at] = c10::IValue();
          stack.insert(stack.end(), outs.begin(), outs.end());
          return stack;
        };
  }

  /// As on a GPU, bad shapes are the caller's exception, and a bad index is a kernel's assertion.
  value_list run_now(stream& queue) {
    if (queue.recording())
      throw error(status::while_recording);
    const auto outcome = std::make_shared<std::pair<value_list, std::exception_ptr>>();
    auto work = work_;
    work.run = [outcome, compute = computation()](uint64_t seed) {
      try {
        outcome->first = compute(seed);
      } catch (const c10::IndexError&) {
        throw;
      } catch (const std::exception&) {
        outcome->second = std::current_exception();
      }
    };
    queue.launch(std::move(work));
    queue.flush();
    if (outcome->second)
      std::rethrow_exception(outcome->second);
    return outcome->first;
  }

  /// Makes tensors on the device like those in `layouts`, and queues the kernel that fills them.
  value_list launch(stream& queue, const value_list& layouts, const compute& fill) {
    std::vector<at::Tensor> targets;
    auto results = map_all(layouts, [&](const at::Tensor& like) {
      auto result =
          at::empty_strided(like.sizes(), like.strides(), like.options().device(device()));
      touch(work_, result, true);
      targets.push_back(host_view(result));
      return result;
    });
    work_.run = [fill, targets](uint64_t seed) {
      auto target = targets.begin();
      map_all(fill(seed), [&](const at::Tensor& result) {
        TORCH_CHECK(result.sizes() == target->sizes(), "the simulation expected another shape");
        return (target++)->copy_(result);
      });
    };
    queue.launch(std::move(work_));
    return results;
  }

  c10::OperatorHandle called_;
  kernel work_;
  std::string signature_;
  int card_ = -1;
  value_list arguments_;
  std::vector<size_t> unsized_;
  std::optional<size_t> generator_at_;
  std::map<const void*, at::Tensor> views_;
  std::vector<at::Tensor> copied_indices_;
};

void run_on_stream(const c10::OperatorHandle& called, torch::jit::Stack* stack) {
  const auto& schema = called.schema();
  const auto given = torch::jit::pop(*stack, schema.arguments().size());
  const auto results = operator_call(called, given).run();
  auto next_out = schema.returns().size();
  for (size_t at = 0; at < given.size(); ++at)
    if (is_unsized(schema.arguments()[at], given[at])) {
      const auto& result = results[next_out++].toTensor();
      given[at].toTensor().resize_(result.sizes()).copy_(result);
    }
  for (size_t at = 0; at < schema.returns().size(); ++at) {
    const auto* alias = schema.returns()[at].alias_info();
    const auto source = std::ranges::find_if(schema.arguments(), [&](const auto& argument) {
      return alias != nullptr && is_written(argument) && *argument.alias_info() == *alias;
    });
    TORCH_CHECK(alias == nullptr || source != schema.arguments().end(),
                "the simulated GPU lacks the view ", schema.name());
    stack->push_back(alias == nullptr ? results[at] : given[source - schema.arguments().begin()]);
  }
}

torch::CppFunction on_stream() {
  return torch::CppFunction::makeFromBoxedFunction<run_on_stream>();
}

} // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, operators) {
  operators.fallback(on_stream());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, operators) {
  // These have kernels for all devices, which would not lead here, or only by many steps.
  for (const auto* name : {"convolution", "convolution_backward", "native_layer_norm",
                           "native_group_norm", "embedding"})
    operators.impl(name, on_stream());
  // It takes no generator, so it is left to operators that do.
  operators.impl("native_dropout", at::native::native_dropout_cpu);
}

} // namespace troupe::testing::gpu
