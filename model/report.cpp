#include "troupe/report.hpp"

#include "model/scalar_board.hpp"
#include "net/step_meter.hpp"

namespace troupe {

void report_scalar(const std::string& name, double value) {
  scalar_board::of_this_process().report(name, value);
}

loading_data::loading_data() : before_(static_cast<int>(step_meter::enter(activity::data))) {}

loading_data::~loading_data() {
  step_meter::enter(static_cast<activity>(before_));
}

} // namespace troupe
