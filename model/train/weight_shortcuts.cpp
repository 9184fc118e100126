#include "model/train/weight_shortcuts.hpp"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/generated/Functions.h>

#include <typeinfo>

namespace troupe {

/// A node that computes the gradients of `input` times a matrix.
struct matrix_product {
  torch::autograd::Node* node = nullptr;
  const torch::autograd::SavedVariable* input = nullptr;
  size_t matrix_edge = 0;
};

namespace {

namespace generated = torch::autograd::generated;
using torch::autograd::Node;
using torch::autograd::SavedVariable;

/// A smaller gradient is copied in less time than the graph is searched.
constexpr int64_t least_shortcut_elements = 8192;

template <class Exact>
Exact* as_node(Node* node) {
  return node != nullptr && typeid(*node) == typeid(Exact) ? static_cast<Exact*>(node) : nullptr;
}

std::optional<matrix_product> as_product(Node* node) {
  if (auto* with_bias = as_node<generated::AddmmBackward0>(node))
    if (with_bias->alpha.equal(1) && with_bias->mat1_layout == at::kStrided)
      return matrix_product{node, &with_bias->mat1_, 2};
  if (auto* plain = as_node<generated::MmBackward0>(node))
    if (plain->self_layout == at::kStrided)
      return matrix_product{node, &plain->self_, 1};
  return std::nullopt;
}

class product_hook final : public torch::autograd::FunctionPreHook {
public:
  product_hook(const weight_shortcuts::receiver& receive, size_t slot, const SavedVariable& input)
      : receive_(receive), slot_(slot), input_(input) {}

  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& gradients) override {
    if (gradients[0].defined())
      receive_(slot_, gradients[0].t(), input_.unpack());
    return gradients;
  }

private:
  const weight_shortcuts::receiver& receive_;
  size_t slot_;
  const SavedVariable& input_;
};

} // namespace

struct weight_shortcuts::state {
  void survey(Node* root) {
    uses.clear();
    products.clear();
    for (unseen.assign(1, root); !unseen.empty();) {
      auto* node = unseen.back();
      unseen.pop_back();
      if (const auto product = as_product(node))
        products.push_back(*product);
      for (const auto& edge : node->next_edges())
        if (edge.is_valid() && ++uses[edge.function.get()] == 1)
          unseen.push_back(edge.function.get());
    }
  }

  /// Whether nothing but one edge and `own_hooks` would miss the node.
  bool is_private(Node* node, size_t own_hooks) const {
    return uses.at(node) == 1 && node->pre_hooks().size() == own_hooks &&
           node->tensor_pre_hooks().empty() && node->retains_grad_hooks().empty() &&
           node->post_hooks().empty();
  }

  receiver receive;
  ska::flat_hash_map<const Node*, size_t> slots; ///< By accumulator.
  // These three only keep their memory from one step to the next.
  ska::flat_hash_map<const Node*, int> uses;
  std::vector<Node*> unseen;
  std::vector<matrix_product> products;
};

weight_shortcuts::weight_shortcuts(const std::vector<at::Tensor>& parameters, receiver receive)
    : state_(std::make_unique<state>()) {
  state_->receive = std::move(receive);
  for (size_t slot = 0; slot < parameters.size(); ++slot)
    if (parameters[slot].dim() == 2 && parameters[slot].numel() >= least_shortcut_elements)
      state_->slots[torch::autograd::impl::grad_accumulator(parameters[slot]).get()] = slot;
}

weight_shortcuts::~weight_shortcuts() = default;

void weight_shortcuts::take_over(const at::Tensor& loss) {
  auto& self = *state_;
  if (self.slots.empty() || !loss.grad_fn())
    return;
  self.survey(loss.grad_fn().get());
  for (const auto& [node, input, matrix_edge] : self.products) {
    auto& edge = node->next_edges()[matrix_edge];
    auto* transpose = as_node<generated::TBackward0>(edge.function.get());
    if (transpose == nullptr || !node->post_hooks().empty() || !self.is_private(transpose, 0))
      continue;
    auto* accumulator = transpose->next_edge(0).function.get();
    const auto found = self.slots.find(accumulator);
    if (found == self.slots.end() || !self.is_private(accumulator, 1))
      continue;
    node->add_pre_hook(std::make_unique<product_hook>(self.receive, found->second, *input));
    edge = {}; // A node leaves out the gradient of an edge that leads nowhere.
  }
}

} // namespace troupe
