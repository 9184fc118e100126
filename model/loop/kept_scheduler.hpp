#pragma once

#include "model/loop/kept_item.hpp"

namespace troupe {

std::unique_ptr<kept_item> keep_scheduler(const std::string& name,
                                          torch::optim::LRScheduler& scheduler);

/// While it lives, a step of any other scheduler on this thread throws `training_error`.
class only_schedulers {
public:
  explicit only_schedulers(const std::vector<const void*>& kept);
  only_schedulers(const only_schedulers&) = delete;
  only_schedulers& operator=(const only_schedulers&) = delete;
  ~only_schedulers();
};

} // namespace troupe
