#include "model/errand.hpp"

#include "config/errors.hpp"

#include <nlohmann/json.hpp>

#include <fstream>
#include <sys/mman.h>

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(setting, key, value, origin, folder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(prediction_order, data, labels, label_column, out, batch,
                                   probabilities)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(sampling_order, prompt, length, temperature, top_k, seed, raw)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(errand, weights, recipe, job, script, output, generates,
                                   prediction, sampling)

unique_fd write_errand(const errand& order) {
  unique_fd file(::memfd_create("troupe-errand", 0));
  if (!file)
    throw_errno("cannot make a file in memory");
  std::string bytes;
  nlohmann::json::to_cbor(order, bytes); // Unlike JSON, it takes paths and prompts of any bytes.
  write_all(file.get(), bytes, "cannot write to a file in memory");
  return file;
}

errand read_errand(int file) {
  try {
    return nlohmann::json::from_cbor(std::ifstream("/proc/self/fd/" + std::to_string(file)))
        .get<errand>();
  } catch (const nlohmann::json::exception&) {
    throw input_error("the worker program and the command are of different versions of troupe");
  }
}

} // namespace troupe
