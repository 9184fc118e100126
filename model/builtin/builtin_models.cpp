#include "troupe/program.hpp"

#include "model/builtin/cnn.hpp"
#include "model/builtin/gpt.hpp"
#include "model/builtin/mlp.hpp"
#include "model/builtin/two_tower.hpp"

#include <mutex>

namespace troupe {

void register_builtin_models() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_model("mlp", make_mlp);
    register_model("cnn", make_cnn);
    register_model("gpt", make_gpt);
    register_model("two-tower", make_two_tower);
  });
}

} // namespace troupe
