#include "model/files/apply_request.hpp"

#include "base/errors.hpp"

#include <nlohmann/json.hpp>

#include <fstream>
#include <sys/mman.h>

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(setting, key, value, origin, folder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(prediction_order, data, labels, label_column, id_column, out,
                                   batch, probabilities)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(sampling_order, prompt, length, temperature, top_k, seed, raw)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(apply_request, weights, recipe, job, script, output, generates,
                                   prediction, sampling)

unique_fd write_apply_request(const apply_request& order) {
  unique_fd file(::memfd_create("troupe-apply_request", 0));
  if (!file)
    throw_errno("cannot make a file in memory");
  std::string bytes;
  nlohmann::json::to_cbor(order, bytes); // Unlike JSON, it takes paths and prompts of any bytes.
  write_all(file.get(), bytes, "cannot write to a file in memory");
  return file;
}

apply_request read_apply_request(int file) {
  try {
    return nlohmann::json::from_cbor(std::ifstream("/proc/self/fd/" + std::to_string(file)))
        .get<apply_request>();
  } catch (const nlohmann::json::exception&) {
    throw input_error("the worker program and the command are of different versions of troupe");
  }
}

} // namespace troupe
