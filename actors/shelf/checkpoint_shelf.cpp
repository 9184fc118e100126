#include "actors/shelf/checkpoint_shelf.hpp"

#include "base/home.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <ranges>

namespace troupe {
namespace {

constexpr int shelved_manifest_version = 2;
constexpr std::string_view attempt_prefix = "attempt-";
constexpr std::string_view manifest_file = "manifest.json";

std::string folder_of(int64_t step) {
  return fmt::format("{}{:09}/", checkpoint_prefix, step);
}

std::string manifest_key(int64_t step) {
  return folder_of(step).append(manifest_file);
}

/// What a listing shows of one step.
struct listed_step {
  bool has_manifest = false;
  std::map<std::string, std::vector<std::string>> attempts; ///< The keys under each prefix.
};

/// Keys that troupe would not have made are left out, and so are never removed.
std::map<int64_t, listed_step, std::greater<>> list_steps(object_store& store) {
  std::map<int64_t, listed_step, std::greater<>> found;
  for (auto& key : store.list(std::string(checkpoint_prefix))) {
    int64_t step = -1;
    std::from_chars(key.data() + checkpoint_prefix.size(), key.data() + key.size(), step);
    const auto folder = folder_of(step);
    if (key == manifest_key(step))
      found[step].has_manifest = true;
    else if (key.starts_with(folder + std::string(attempt_prefix)))
      found[step].attempts[key.substr(0, key.rfind('/') + 1)].push_back(key);
  }
  return found;
}

} // namespace

bool put_in_order(std::vector<file_piece>& pieces) {
  std::ranges::sort(pieces, {}, [](const file_piece& each) { return each.place.offset; });
  uint64_t end = 0;
  return std::ranges::all_of(pieces, [&](const file_piece& each) {
    return std::exchange(end, each.place.end()) == each.place.offset;
  });
}

shelved_checkpoint parse_manifest(std::string_view text, int64_t step) try {
  const auto manifest = nlohmann::json::parse(text);
  if (const int64_t version = manifest.at("version"); version != shelved_manifest_version)
    throw damaged_checkpoint(fmt::format("it has format version {}, from a later troupe", version));
  const std::string attempt = manifest.at("attempt");
  shelved_checkpoint read{step, folder_of(step) + attempt + "/"};
  uint64_t offset = 0;
  bool is_sound = manifest.at("step") == step && attempt.starts_with(attempt_prefix) &&
                  attempt.find_first_not_of("-0123456789abcdefmpt") == attempt.npos;
  for (const auto& piece : manifest.at("pieces")) {
    const uint64_t bytes = piece.at("bytes");
    is_sound = is_sound && bytes > 0 && bytes <= piece_bytes;
    read.pieces.push_back({{std::exchange(offset, offset + bytes), bytes}, piece.at("crc32")});
  }
  if (!is_sound || offset == 0 || manifest.at("bytes") != offset)
    throw damaged_checkpoint("its manifest.json is damaged");
  return read;
} catch (const nlohmann::json::exception&) {
  throw damaged_checkpoint("its manifest.json is damaged");
}

checkpoint_shelf::checkpoint_shelf(std::string place, std::string owner, int keep,
                                   const s3_limits& limits)
    : place_(std::move(place)), owner_(std::move(owner)), keep_(keep),
      store_(open_object_store(place_, limits)) {}

std::string checkpoint_shelf::new_prefix(int64_t step) {
  constexpr size_t digits = 16;
  return fmt::format("{}{}{}/", folder_of(step), attempt_prefix, random_secret().substr(0, digits));
}

std::string checkpoint_shelf::name_of(int64_t step) const {
  auto name = place_ + (place_.ends_with('/') ? "" : "/") + folder_of(step);
  name.pop_back();
  return name;
}

std::vector<int64_t> checkpoint_shelf::steps() const {
  std::vector<int64_t> all;
  for (const auto& [step, listed] : list_steps(*store_))
    if (listed.has_manifest)
      all.push_back(step);
  return all;
}

void checkpoint_shelf::announce() const {
  store_->put(heir_key, owner_);
}

void checkpoint_shelf::claim() const {
  store_->put(owner_key, owner_);
  if (store_->get(heir_key) == owner_)
    store_->remove({heir_key});
}

std::string checkpoint_shelf::commit(const shelved_checkpoint& whole) const {
  if (const auto present_owner = store_->get(owner_key); present_owner != owner_) {
    if (present_owner && store_->get(heir_key) != owner_) {
      store_->remove(store_->list(whole.prefix));
      throw std::runtime_error("another job has taken over " + place_);
    }
    claim(); // Someone has cleared the place out, or this job's earlier claim has failed.
  }
  // A node that joined later may have a folder of that name all to itself.
  const auto present = store_->list(whole.prefix);
  auto pieces = nlohmann::ordered_json::array();
  for (const auto& [place, crc32] : whole.pieces) {
    if (!std::ranges::binary_search(present, key_of_piece(whole.prefix, place.offset)))
      throw std::runtime_error("the supervisor does not see all that the workers have written to " +
                               place_ + ", which all nodes must share");
    pieces.push_back({{"bytes", place.bytes}, {"crc32", crc32}});
  }
  const auto start = folder_of(whole.step).size();
  const nlohmann::ordered_json manifest = {
      {"format", "troupe checkpoint"},
      {"version", shelved_manifest_version},
      {"step", whole.step},
      {"bytes", whole.pieces.back().place.end()},
      {"attempt", whole.prefix.substr(start, whole.prefix.size() - start - 1)},
      {"pieces", std::move(pieces)}};
  store_->put(manifest_key(whole.step), manifest.dump() + "\n");
  return name_of(whole.step);
}

void checkpoint_shelf::prune(const shelved_checkpoint& newest) const {
  std::vector<std::string> manifests;
  std::vector<std::string> pieces;
  int kept = 0;
  for (auto& [step, listed] : list_steps(*store_)) {
    auto& attempts = listed.attempts;
    // Later steps than the newest are damaged ones that the job fell back from, and do not count.
    if (listed.has_manifest && step <= newest.step && ++kept > keep_) {
      manifests.push_back(manifest_key(step));
    } else if (step == newest.step) {
      attempts.erase(newest.prefix);
    } else if (listed.has_manifest && attempts.size() == 1) {
      continue;
    } else if (listed.has_manifest) {
      try {
        attempts.erase(read(step).prefix);
      } catch (const damaged_checkpoint&) {
        continue;
      }
    }
    for (const auto& [prefix, keys] : attempts)
      pieces.insert(pieces.end(), keys.begin(), keys.end());
  }
  // In this order, no manifest ever names a piece that is gone.
  store_->remove(manifests);
  store_->remove(pieces);
}

shelved_checkpoint checkpoint_shelf::read(int64_t step) const {
  return parse_manifest(store_->get(manifest_key(step)).value_or(""), step);
}

std::optional<shelved_checkpoint>
checkpoint_shelf::newest(const std::set<std::string>& damaged,
                         std::vector<std::string>& complaints) const {
  for (const auto other : steps()) {
    try {
      if (auto found = read(other); !damaged.contains(found.prefix))
        return found;
    } catch (const damaged_checkpoint& error) {
      complaints.push_back(
          fmt::format("cannot use the checkpoint {}: {}", name_of(other), error.what()));
    }
  }
  return {};
}

file_source checkpoint_shelf::source_of(const shelved_checkpoint& checkpoint) const {
  const auto places = std::views::transform(checkpoint.pieces, &file_piece::place);
  return {{places.begin(), places.end()}, [store = store_, checkpoint](size_t block) {
            return get_piece(*store, checkpoint.prefix, checkpoint.pieces[block]);
          }};
}

} // namespace troupe
