#include "tests/model/toy_models.hpp"

#include "tests/model/idx_files.hpp"
#include "troupe/program.hpp"

#include <ATen/ATen.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>

#include <limits>
#include <mutex>

namespace troupe::testing {
namespace {

constexpr int64_t toy_width = toy_images::features;
constexpr int64_t toy_classes = toy_images::classes;

model_probe current_probe;

/// `fc1`, whatever `middle` does, and `fc2`.
struct sandwich {
  using layer = std::function<at::Tensor(const at::Tensor&, const batch&)>;

  torch::nn::Linear add(const std::string& name, int64_t outputs = toy_width) const {
    return module->register_module(name, torch::nn::Linear(toy_width, outputs));
  }

  model around(const layer& middle) const {
    auto forward = [middle, root = module, first = fc1,
                    last = add("fc2", toy_classes)](const batch& samples) mutable {
      const auto hidden = middle(first(samples.inputs.flatten(1)).tanh(), samples);
      const auto logits = last(hidden.to(last->weight.scalar_type()));
      model_output output{at::cross_entropy_loss(logits, samples.targets), logits};
      if (current_probe)
        current_probe(samples, *root, output);
      return output;
    };
    return {.module = module, .forward = forward, .classes = toy_classes};
  }

  std::shared_ptr<torch::nn::Module> module = std::make_shared<torch::nn::Module>("toy");
  torch::nn::Linear fc1 = add("fc1");
};

/// Has a layer that every third step uses, one that no step uses, a frozen one and a tied one.
model make_tangled(const model_context& context) {
  const sandwich net;
  auto sometimes = net.add("sometimes");
  net.add("never");
  auto frozen = net.add("frozen");
  frozen->weight.set_requires_grad(false);
  const auto tied = net.module->register_parameter("tied", net.fc1->weight);
  auto built = net.around([=](at::Tensor hidden, const batch& samples) mutable {
    if (samples.step % 3 == 1)
      hidden = hidden + sometimes(hidden);
    return hidden + frozen(hidden).mm(tied).tanh();
  });
  if (context.options.text("type", "float32") == "float64")
    built.module->to(at::kDouble);
  return built;
}

/// Has a layer that only samples of class 3 use, so that it is unused on some ranks of a step.
model make_routed(const model_context& /*context*/) {
  const sandwich net;
  return net.around(
      [expert = net.add("expert")](const at::Tensor& hidden, const batch& samples) mutable {
        const auto chosen = samples.targets.eq(3);
        return chosen.any().item<bool>() ? hidden + expert(hidden) * chosen.unsqueeze(1) : hidden;
      });
}

/// Has parameters of two types, and one whose gradient is sparse if `model.sparse` is 1.
model make_mixed(const model_context& context) {
  const sandwich net;
  auto wide = net.add("wide");
  wide->to(at::kDouble);
  const auto table = net.module->register_parameter("table", at::randn({2, toy_width}));
  const bool sparse = context.options.integer("sparse", 0, 0, 1) == 1;
  return net.around([=](const at::Tensor& hidden, const batch& samples) mutable {
    const auto rows = samples.inputs.flatten(1).select(1, 0).gt(0.25).to(at::kLong);
    return wide((hidden + at::embedding(table, rows, -1, false, sparse)).to(at::kDouble));
  });
}

/// Has dropout, batch norm and two constant buffers.
model make_normed(const model_context& context) {
  const sandwich net;
  auto norm = net.module->register_module("norm", torch::nn::BatchNorm1d(toy_width));
  auto dropout = net.module->register_module("dropout", torch::nn::Dropout(0.25));
  net.module->register_buffer("floor", at::tensor({0.1, -std::numeric_limits<double>::infinity()}));
  net.module->register_buffer("mask", at::ones({3}, at::kBool));
  if (context.options.integer("fixed-norm", 0, 0, 1) == 1)
    norm->eval();
  return net.around([=](const at::Tensor& hidden, const batch& /*samples*/) mutable {
    // Batch norm refuses a lone sample, so it sees each twice.
    return dropout->forward(norm->forward(hidden.repeat({2, 1})).narrow(0, 0, hidden.size(0)));
  });
}

/// Has layers to split, of a width that divides unevenly, and batch norm and dropout beside them.
model make_splittable(const model_context& context) {
  const sandwich net;
  auto up = net.add("up", 7);
  torch::nn::Linear down = net.module->register_module("down", torch::nn::Linear(7, toy_width));
  auto sometimes = net.add("sometimes");
  torch::nn::BatchNorm1d norm =
      net.module->register_module("norm", torch::nn::BatchNorm1d(toy_width));
  const bool noisy = context.options.boolean("noisy", false);
  auto built = net.around([=](at::Tensor hidden, const batch& samples) mutable {
    const auto drop = [&](const at::Tensor& all) { return at::dropout(all, 0.25, noisy); };
    if (samples.step % 3 == 1)
      hidden = hidden + sometimes(hidden);
    hidden = drop(down(drop(up(hidden).tanh())));
    return noisy ? norm(hidden.repeat({2, 1})).narrow(0, 0, hidden.size(0)) : hidden;
  });
  built.split = {
      {"up", split_by::column}, {"down", split_by::row}, {.layers = "sometimes", .gathered = true}};
  return built;
}

/// Two towers of unlike widths. Both use one common layer, and their join has another.
model make_paired(const model_context& /*context*/) {
  const sandwich net;
  auto left = net.add("left", 3);
  auto right = net.add("right", 5);
  torch::nn::Linear head = net.module->register_module("head", torch::nn::Linear(8, toy_classes));
  const auto through = [first = net.fc1](torch::nn::Linear own) {
    return [=](const batch& samples) mutable {
      model_output unused;
      if (current_probe)
        current_probe(samples, *own, unused);
      return own(first.ptr()->forward(samples.inputs.flatten(1)).tanh());
    };
  };
  const auto join = [=](const tensor_map& encoded, const batch& samples) mutable -> model_output {
    const auto both = at::cat({encoded.at("left"), encoded.at("right")}, 1);
    // The mean makes each sample's loss depend on all the others. All of it would cancel the
    // biases, whose gradients would then be rounding noise, which AdamW scales up.
    const auto logits = head((both - both.mean(0) / 2).tanh());
    return {at::cross_entropy_loss(logits, samples.targets), logits};
  };
  return {.module = net.module,
          .classes = toy_classes,
          .towers = {{"left", through(left)}, {"right", through(right)}},
          .join = join};
}

model make_untrainable(const model_context& context) {
  auto built = make_routed(context);
  for (const auto& parameter : built.module->parameters())
    parameter.set_requires_grad(false);
  return built;
}

model make_aliased(const model_context& context) {
  auto built = make_routed(context);
  built.module->register_parameter("alias", built.module->parameters().front().detach());
  return built;
}

model make_halved(const model_context& context) {
  auto built = make_routed(context);
  built.module->to(at::kBFloat16);
  return built;
}

} // namespace

void register_toy_models() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_builtin_models();
    register_model("tangled", make_tangled);
    register_model("routed", make_routed);
    register_model("mixed", make_mixed);
    register_model("normed", make_normed);
    register_model("splittable", make_splittable);
    register_model("paired", make_paired);
    register_model("untrainable", make_untrainable);
    register_model("aliased", make_aliased);
    register_model("halved", make_halved);
  });
}

scoped_probe::scoped_probe(model_probe probe) {
  current_probe = std::move(probe);
}

scoped_probe::~scoped_probe() {
  current_probe = nullptr;
}

} // namespace troupe::testing
