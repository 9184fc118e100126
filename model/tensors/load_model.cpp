#include "model/tensors/load_weights.hpp"
#include "troupe/model.hpp"

namespace troupe {

void load_model(torch::nn::Module& module, const std::filesystem::path& path,
                const std::string& prefix) {
  const weights_file file(path);
  auto tensors = state_dict_of(module);
  std::vector<std::string> others;
  if (!prefix.empty()) {
    for (auto& each : tensors)
      each.name = prefix + "." + each.name;
    for (const auto& [name, entry] : file.tensors())
      if (!name.starts_with(prefix + "."))
        others.push_back(name);
  }
  load_weights(file, tensors, others);
}

} // namespace troupe
