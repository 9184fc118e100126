#include "actors/disk/checkpoint_store.hpp"

#include "model/files/weights_file.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <zlib.h>

#include <fstream>

namespace troupe {
namespace fs = std::filesystem;
namespace {

constexpr int manifest_version = 1;
constexpr const char* manifest_name = "manifest.json";

/// Throws with what is wrong.
checkpoint_store::checkpoint verify(int64_t step, const fs::path& folder) {
  const auto manifest =
      nlohmann::json::parse(std::ifstream(folder / manifest_name), nullptr, false);
  if (!manifest.is_object())
    throw std::runtime_error("its manifest.json is missing or damaged");
  if (const int version = manifest.at("version"); version != manifest_version)
    throw std::runtime_error(fmt::format("it has format version {}, from a later troupe", version));
  const auto& listed = manifest.at("files").at(state_file_name);

  file_digest digest;
  std::ifstream state(folder / state_file_name, std::ios::binary);
  std::string block(size_t{1} << 20U, '\0');
  while (state.read(block.data(), std::ssize(block)).gcount() > 0)
    digest.add({block.data(), static_cast<size_t>(state.gcount())});
  if (manifest.at("step") != step || digest != file_digest{listed.at("bytes"), listed.at("crc32")})
    throw std::runtime_error("its state.safetensors does not match the manifest's checksum");
  return {step, folder / state_file_name, digest.bytes};
}

} // namespace

void file_digest::add(std::string_view more) {
  bytes += more.size();
  crc32 = static_cast<uint32_t>(
      ::crc32_z(crc32, reinterpret_cast<const Bytef*>(more.data()), more.size()));
}

void file_digest::add(const file_piece& next) {
  bytes += next.place.bytes;
  crc32 = static_cast<uint32_t>(
      ::crc32_combine(crc32, next.crc32, static_cast<z_off_t>(next.place.bytes)));
}

checkpoint_store::checkpoint_store(const fs::path& out, int keep)
    : folder_(out / "checkpoints"), keep_(keep) {}

std::optional<int64_t> checkpoint_store::newest_step(const fs::path& out) {
  const auto all = checkpoints_in(out / "checkpoints");
  return all.empty() ? std::nullopt : std::optional(all.begin()->first);
}

fs::path checkpoint_store::state_of(int64_t step) const {
  return folder_ / fmt::format("{}{:09}", step_prefix, step) / state_file_name;
}

fs::path checkpoint_store::commit(staged_file& state, const file_digest& digest,
                                  int64_t step) const {
  const auto partial = folder_ / ".partial";
  const auto dropped = folder_ / ".dropped";
  // A rename first, so that a crash leaves no half of a checkpoint under a real name.
  const auto drop = [&](const fs::path& old) {
    fs::remove_all(dropped);
    fs::rename(old, dropped);
  };
  fs::remove_all(partial);
  fs::create_directories(partial);
  state.commit(partial / state_file_name);
  const nlohmann::ordered_json manifest = {
      {"format", "troupe checkpoint"},
      {"version", manifest_version},
      {"step", step},
      {"files", {{state_file_name, {{"bytes", digest.bytes}, {"crc32", digest.crc32}}}}}};
  write_durably(partial / manifest_name, manifest.dump(2) + "\n");

  auto name = state_of(step).parent_path();
  if (fs::exists(name))
    drop(name);
  fs::rename(partial, name);
  sync_folder(folder_);

  // Later steps than this one are damaged ones that the job fell back from, and do not count.
  int kept = 0;
  for (const auto& [other, folder] : checkpoints_in(folder_))
    if (other <= step && ++kept > keep_)
      drop(folder);
  fs::remove_all(dropped);
  return name;
}

std::optional<checkpoint_store::checkpoint>
checkpoint_store::newest_sound(std::vector<std::string>& complaints) const {
  for (const auto& [step, folder] : checkpoints_in(folder_)) {
    const auto complain = [&, &name = folder](const std::string& why) {
      complaints.push_back(fmt::format("cannot use the checkpoint {}: {}", name.string(), why));
    };
    try {
      return verify(step, folder);
    } catch (const nlohmann::json::exception&) {
      complain("its manifest.json is damaged");
    } catch (const std::runtime_error& error) {
      complain(error.what());
    }
  }
  return {};
}

} // namespace troupe
