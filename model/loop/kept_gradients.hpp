#pragma once

#include "model/loop/kept_item.hpp"

namespace troupe {

/// What a loop's parameters have beside their values: whether they are frozen, and gradients that
/// no update has used yet, as when a loop adds up those of several steps.
class kept_gradients final : public kept_item {
public:
  explicit kept_gradients(const std::vector<at::Tensor>& parameters);

  void collect(tensor_map& into) override;
  void adopt(const tensor_map& from) override;
  std::string describe() const override { return {}; }

  void begin_step();
  void note_averaged(const std::vector<at::Tensor>& parameters);

  /// What becomes of a gradient at the end of a step. Of the members' verdicts, the last counts.
  enum class verdict : uint8_t { spent, level, to_average };
  std::vector<verdict> judge() const;

  /// Takes the verdicts of all members, and returns the parameters that are yet to be averaged.
  std::vector<at::Tensor> settle(const std::vector<verdict>& agreed);

private:
  /// A parameter as it was when its gradient was last averaged, or else when the step began.
  struct mark {
    at::Tensor parameter;
    size_t value = 0;
    at::Tensor gradient;
    int64_t gradient_version = 0;
    bool averaged = false; ///< In this step.
    bool pending = false;

    void renew();
  };

  std::vector<mark> marks_;
};

} // namespace troupe
