#include "model/files/weights_file.hpp"

#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <sys/stat.h>

namespace troupe {
namespace fs = std::filesystem;
namespace {

/// The state of the checkpoint with the highest step; empty if there is none.
fs::path newest_state(const fs::path& checkpoints) {
  const auto all = checkpoints_in(checkpoints);
  return all.empty() ? fs::path() : all.begin()->second / state_file_name;
}

} // namespace

fs::path find_weights(const fs::path& path) {
  std::error_code missing;
  if (!fs::is_directory(path, missing))
    return path;
  if (fs::exists(path / state_file_name, missing))
    return path / state_file_name;
  auto model = path / "model.safetensors";
  auto state = newest_state(path / "checkpoints");
  // A run that was resumed after its end has checkpoints that are newer than its model.
  if (fs::exists(model, missing) &&
      fs::last_write_time(model, missing) >= fs::last_write_time(state, missing))
    return model;
  if (state.empty())
    state = newest_state(path);
  if (state.empty())
    throw input_error(
        printable(path.string()) +
        " holds no model.safetensors and no checkpoint; name the --out of a run. If that had "
        "job.checkpoints, join the pieces there as docs/large-models.md shows");
  return state;
}

std::map<int64_t, fs::path, std::greater<>> checkpoints_in(const fs::path& folder) {
  std::map<int64_t, fs::path, std::greater<>> found;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder, missing)) {
    const auto name = entry.path().filename().string();
    const auto* end = name.data() + name.size();
    int64_t step = -1;
    if (name.starts_with(step_prefix) &&
        std::from_chars(name.data() + step_prefix.size(), end, step).ptr == end && step >= 0)
      found.emplace(step, entry.path());
  }
  return found;
}

weights_file::weights_file(const fs::path& path) : path_(find_weights(path)) {
  const auto name = printable(path_.string());
  const unique_fd file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0)
    throw input_error("cannot read " + name + ": " + std::strerror(errno));
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    throw input_error(name + " is empty, or not an ordinary file");
  size_ = static_cast<size_t>(status.st_size);
  mapping_ = map_file(file.get(), size_, "cannot map " + name);

  // Eight bytes of length come before the JSON, and could be anything.
  const bool has_header = bytes().size() > 8 && bytes()[8] == '{';
  if (!has_header && (bytes().starts_with("PK\x03\x04") || bytes().starts_with("\x80\x02")))
    throw input_error(name + " is one of PyTorch's own files, not a safetensors file; write one " +
                      "with safetensors.torch.save_model(module, \"weights.safetensors\")");
  index_ = parse_safetensors(bytes(), name);
  if (!is_checkpoint())
    return;
  constexpr std::string_view prefix = "model.";
  for (auto& [key, entry] : std::exchange(index_.entries, {}))
    if (key.starts_with(prefix))
      index_.entries.emplace(key.substr(prefix.size()), std::move(entry));
}

void weights_file::verify() const {
  if (!is_checkpoint())
    return;
  const auto manifest =
      nlohmann::json::parse(std::ifstream(path_.parent_path() / "manifest.json"), nullptr, false);
  const auto listed = "/files"_json_pointer / path_.filename().string() / "crc32";
  if (manifest.contains(listed) && manifest[listed] != checksum_of(bytes()))
    throw input_error(printable(path_.string()) +
                      " does not match its manifest's checksum; name an older checkpoint");
}

} // namespace troupe
