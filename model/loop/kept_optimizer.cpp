// The state of torch::optim's optimizers as named tensors.
#include "model/loop/kept_item.hpp"

#include "base/text.hpp"
#include "model/train/identity.hpp"

#include <torch/optim.h>

#include <deque>
#include <sstream>

namespace troupe {
namespace {

namespace optim = torch::optim;

// Each of these visits what an optimizer keeps of one parameter, by PyTorch's names.

void each_field(optim::SGDParamState& state, const auto& visit) {
  visit("momentum_buffer", state.momentum_buffer());
}

template <class State>
  requires std::same_as<State, optim::AdamParamState> || std::same_as<State, optim::AdamWParamState>
void each_field(State& state, const auto& visit) {
  visit("step", state.step());
  visit("exp_avg", state.exp_avg());
  visit("exp_avg_sq", state.exp_avg_sq());
  visit("max_exp_avg_sq", state.max_exp_avg_sq());
}

void each_field(optim::RMSpropParamState& state, const auto& visit) {
  visit("step", state.step());
  visit("square_avg", state.square_avg());
  visit("momentum_buffer", state.momentum_buffer());
  visit("grad_avg", state.grad_avg());
}

void each_field(optim::AdagradParamState& state, const auto& visit) {
  visit("step", state.step());
  visit("sum", state.sum());
}

/// libtorch's own `save` fails on this one. Its field `al` is scratch memory.
void each_field(optim::LBFGSParamState& state, const auto& visit) {
  visit("func_evals", state.func_evals());
  visit("n_iter", state.n_iter());
  visit("t", state.t());
  visit("prev_loss", state.prev_loss());
  visit("d", state.d());
  visit("H_diag", state.H_diag());
  visit("prev_flat_grad", state.prev_flat_grad());
  visit("old_dirs", state.old_dirs());
  visit("old_stps", state.old_stps());
  visit("ro", state.ro());
}

using tensor_history = std::deque<at::Tensor>;

template <class Field>
void collect_field(Field& field, const std::string& key, tensor_map& into) {
  if constexpr (std::is_arithmetic_v<Field>) {
    into[key] = at::from_blob(&field, {}, c10::CppTypeToScalarType<Field>::value);
  } else if constexpr (std::same_as<Field, tensor_history>) {
    for (size_t index = 0; index < field.size(); ++index)
      into[key + "." + std::to_string(index)] = field[index];
  } else if (field.defined()) {
    into[key] = field;
  }
}

template <class Field>
void adopt_field(Field& field, const std::string& key, const tensor_map& from, at::Device device) {
  if constexpr (std::same_as<Field, tensor_history>) {
    field.clear();
    for (auto at = from.find(key + ".0"); at != from.end();
         at = from.find(key + "." + std::to_string(field.size())))
      assign_tensor(field.emplace_back(), at->second, device);
  } else if (!from.contains(key)) {
    field = Field();
  } else if constexpr (std::is_arithmetic_v<Field>) {
    field = from.at(key).item<Field>();
  } else {
    assign_tensor(field, from.at(key), device);
  }
}

class kept_optimizer : public kept_item {
public:
  kept_optimizer(std::string name, std::string kind, optim::Optimizer& optimizer)
      : name_(std::move(name)), kind_(std::move(kind)), optimizer_(optimizer) {}

  std::string describe() const final {
    return identity_line("the kept " + name_,
                         c10::str(kind_, " for ", parameters_in(optimizer_).size(), " tensors in ",
                                  optimizer_.param_groups().size(), " groups"));
  }

protected:
  const std::string& name() const { return name_; }
  optim::Optimizer& optimizer() const { return optimizer_; }

  template <class... Parts>
  std::string key(const Parts&... parts) const {
    return (key_of_kept(name_) + ... + ("." + std::string(parts)));
  }

private:
  std::string name_;
  std::string kind_;
  optim::Optimizer& optimizer_;
};

/// One of those whose fields are known, and so can be copied straight from memory.
template <class State>
class plain_optimizer final : public kept_optimizer {
public:
  using kept_optimizer::kept_optimizer;

  void collect(tensor_map& into) override {
    into[key("lr")] = at::tensor(rates_of(optimizer()), at::kDouble);
    int64_t index = 0;
    for (const auto& parameter : parameters_in(optimizer())) {
      const auto number = std::to_string(index++);
      const auto found = optimizer().state().find(parameter.unsafeGetTensorImpl());
      if (found == optimizer().state().end())
        continue;
      each_field(static_cast<State&>(*found->second), [&](const char* label, auto& field) {
        collect_field(field, key(number, label), into);
      });
    }
  }

  void adopt(const tensor_map& from) override {
    int64_t index = 0;
    for (auto& group : optimizer().param_groups())
      group.options().set_lr(kept_tensor(from, key("lr"))[index++].template item<double>());
    index = 0;
    for (const auto& parameter : parameters_in(optimizer())) {
      const auto number = std::to_string(index++);
      auto& state = optimizer().state()[parameter.unsafeGetTensorImpl()];
      if (!state)
        state = std::make_unique<State>();
      bool any = false;
      each_field(static_cast<State&>(*state), [&](const char* label, auto& field) {
        any = any || from.contains(key(number, label));
        adopt_field(field, key(number, label), from, parameter.device());
      });
      // An optimizer makes a parameter's state at its first update, and only if there is none.
      if (!any)
        optimizer().state().erase(parameter.unsafeGetTensorImpl());
    }
  }
};

/// Any other, through its own `save` and `load`.
class archived_optimizer final : public kept_optimizer {
public:
  using kept_optimizer::kept_optimizer;

  void collect(tensor_map& into) override {
    torch::serialize::OutputArchive archive;
    optimizer().save(archive);
    std::ostringstream stream;
    archive.save_to(stream);
    auto bytes = std::move(stream).str();
    const auto packed = at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).clone();
    if (!optimizer().state().empty() && !std::exchange(checked_, true) &&
        unpack(packed).keys().empty())
      throw input_error("the optimizer " + in_quotes(name()) +
                        " has state but saves none; override its save and load");
    into[key("archive")] = packed;
  }

  void adopt(const tensor_map& from) override {
    auto archive = unpack(kept_tensor(from, key("archive")));
    optimizer().state().clear();
    optimizer().load(archive);
  }

private:
  torch::serialize::InputArchive unpack(const at::Tensor& packed) const {
    const auto parameters = parameters_in(optimizer());
    torch::serialize::InputArchive archive;
    archive.load_from(static_cast<const char*>(packed.const_data_ptr()), packed.nbytes(),
                      parameters.empty() ? at::Device(at::kCPU) : parameters.front().device());
    return archive;
  }

  bool checked_ = false;
};

} // namespace

std::vector<at::Tensor> parameters_in(const optim::Optimizer& optimizer) {
  std::vector<at::Tensor> all;
  for (const auto& group : optimizer.param_groups())
    all.insert(all.end(), group.params().begin(), group.params().end());
  return all;
}

std::vector<double> rates_of(const optim::Optimizer& optimizer) {
  std::vector<double> rates;
  for (const auto& group : optimizer.param_groups())
    rates.push_back(group.options().get_lr());
  return rates;
}

std::unique_ptr<kept_item> keep_optimizer(const std::string& name, optim::Optimizer& optimizer) {
  // A class that derives from one of these may keep more.
  const auto& type = typeid(optimizer);
  if (type == typeid(optim::SGD))
    return std::make_unique<plain_optimizer<optim::SGDParamState>>(name, "SGD", optimizer);
  if (type == typeid(optim::Adam))
    return std::make_unique<plain_optimizer<optim::AdamParamState>>(name, "Adam", optimizer);
  if (type == typeid(optim::AdamW))
    return std::make_unique<plain_optimizer<optim::AdamWParamState>>(name, "AdamW", optimizer);
  if (type == typeid(optim::RMSprop))
    return std::make_unique<plain_optimizer<optim::RMSpropParamState>>(name, "RMSprop", optimizer);
  if (type == typeid(optim::Adagrad))
    return std::make_unique<plain_optimizer<optim::AdagradParamState>>(name, "Adagrad", optimizer);
  if (type == typeid(optim::LBFGS))
    return std::make_unique<plain_optimizer<optim::LBFGSParamState>>(name, "LBFGS", optimizer);
  return std::make_unique<archived_optimizer>(name, "an optimizer that saves itself", optimizer);
}

} // namespace troupe
