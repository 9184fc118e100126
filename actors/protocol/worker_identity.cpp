#include "actors/protocol/worker_identity.hpp"

#include "base/errors.hpp"

#include <nlohmann/json.hpp>

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(worker_identity, supervisor, cluster, worker, node, address,
                                   gpus, cuda_module, group)

std::string to_text(const worker_identity& identity) {
  return nlohmann::json(identity).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

worker_identity own_identity(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr)
    throw input_error("this is a worker program, which an agent starts; use `troupe run JOB.ini`");
  try {
    return nlohmann::json::parse(text).get<worker_identity>();
  } catch (const nlohmann::json::exception&) {
    throw input_error("this worker and its agent are of different versions of troupe");
  }
}

} // namespace troupe
