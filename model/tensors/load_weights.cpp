#include "model/tensors/load_weights.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

#include <ATen/ATen.h>

#include <cstring>
#include <fnmatch.h>
#include <set>

namespace troupe {
namespace {

using entry_map = std::map<std::string, safetensors_entry>;

/// One tensor of a module. It has several names if it is tied.
struct weight_target {
  at::Tensor tensor;
  std::vector<std::string> names;
};

std::vector<weight_target> targets_of(const std::vector<named_tensor>& state_dict) {
  std::vector<weight_target> targets;
  std::map<const void*, size_t> places;
  for (const auto& [name, tensor] : state_dict) {
    const auto [place, fresh] = places.emplace(tensor.unsafeGetTensorImpl(), targets.size());
    if (fresh)
      targets.push_back({tensor, {}});
    targets[place->second].names.push_back(name);
  }
  return targets;
}

/// Drops what DistributedDataParallel and torch.compile put before every name.
entry_map unwrapped(entry_map entries, const std::vector<weight_target>& targets) {
  for (const std::string prefix : {"module.", "_orig_mod.", "module."}) {
    const auto has_prefix = [&](const std::string& name) { return name.starts_with(prefix); };
    if (!std::ranges::all_of(entries, has_prefix, &entry_map::value_type::first) ||
        std::ranges::any_of(targets, [&](const auto& one) { return has_prefix(one.names[0]); }))
      continue;
    for (auto& [name, entry] : std::exchange(entries, {}))
      entries.emplace(name.substr(prefix.size()), std::move(entry));
  }
  return entries;
}

at::ScalarType stored_type(const weights_file& file, const safetensors_entry& entry) {
  static const std::map<std::string, at::ScalarType> types = {{"F64", at::kDouble},
                                                              {"F32", at::kFloat},
                                                              {"F16", at::kHalf},
                                                              {"BF16", at::kBFloat16},
                                                              {"I64", at::kLong},
                                                              {"I32", at::kInt},
                                                              {"I16", at::kShort},
                                                              {"I8", at::kChar},
                                                              {"U64", at::kUInt64},
                                                              {"U32", at::kUInt32},
                                                              {"U16", at::kUInt16},
                                                              {"U8", at::kByte},
                                                              {"BOOL", at::kBool},
                                                              {"F8_E5M2", at::kFloat8_e5m2},
                                                              {"F8_E4M3", at::kFloat8_e4m3fn}};
  const auto found = types.find(entry.type);
  if (found == types.end())
    throw input_error(printable(c10::str(file.path().string(), " holds ", entry.name, " as ",
                                         entry.type, ", which cannot be read; save it as F32")));
  return found->second;
}

/// "; `what` a, b, c and 2 more", or nothing.
std::string listed(const std::string& what, const std::vector<std::string>& items) {
  constexpr size_t most = 6;
  if (items.empty())
    return {};
  const auto shown = at::ArrayRef(items).slice(0, std::min(most, items.size()));
  return c10::str("; ", what, c10::Join(", ", shown),
                  items.size() > most ? c10::str(" and ", items.size() - most, " more") : "");
}

/// Which of a file's tensors goes where, and all that stands in the way.
class weight_plan {
public:
  weight_plan(const weights_file& file, const std::vector<named_tensor>& state_dict,
              const std::vector<std::string>& skip)
      : file_(file), skip_(skip), idle_patterns_(skip.begin(), skip.end()) {
    const auto targets = targets_of(state_dict);
    unused_ = unwrapped(file.tensors(), targets);
    for (const auto& target : targets)
      place(target);
    for (const auto& [name, entry] : unused_)
      if (!is_skipped(name))
        extra_.push_back(name);
  }

  void check(const std::string& advice) const {
    const auto name = file_.path().string();
    if (!idle_patterns_.empty())
      throw input_error(printable(c10::str("job.init-skip names ", *idle_patterns_.begin(),
                                           ", which is in neither the model nor ", name)));
    const auto faults =
        listed("it lacks ", missing_) + listed("the model has no ", extra_) + listed("", misfits_);
    if (!faults.empty())
      throw input_error(printable(name + " does not fit the model:" + faults.substr(1)) + advice);
    if (copies_.empty())
      throw input_error(printable("job.init-skip leaves nothing to load from " + name));
  }

  void carry_out() const {
    for (const auto& [tensor, entry] : copies_) {
      // The bytes may lie at any address in the file.
      const auto stored = at::empty(entry.shape, stored_type(file_, entry));
      if (entry.bytes > 0)
        std::memcpy(stored.data_ptr(), bytes_of(entry).data(), entry.bytes);
      // Through an alias, since the trainer takes a new version for a change by the model.
      tensor.variable_data().copy_(stored);
    }
  }

private:
  std::string_view bytes_of(const safetensors_entry& entry) const {
    return file_.bytes().substr(entry.offset, entry.bytes);
  }

  bool is_skipped(const std::string& name) {
    bool skipped = false;
    for (const auto& pattern : skip_) {
      if (::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
          ::fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0) {
        idle_patterns_.erase(pattern);
        skipped = true;
      }
    }
    return skipped;
  }

  /// Any one name of a tied tensor will do, as checkpoints and `save_model` keep only one.
  void place(const weight_target& target) {
    bool skipped = false;
    std::vector<safetensors_entry> found;
    for (const auto& name : target.names) {
      auto entry = unused_.extract(name);
      if (is_skipped(name))
        skipped = true;
      else if (entry)
        found.push_back(std::move(entry.mapped()));
    }
    if (found.empty()) {
      if (!skipped)
        missing_.push_back(target.names[0]);
      return;
    }
    const auto& [tensor, names] = target;
    const auto& entry = found[0];
    const auto type = stored_type(file_, entry);
    if (tensor.sizes() != entry.shape)
      misfits_.push_back(c10::str(names[0], " is ", at::IntArrayRef(entry.shape), " there but ",
                                  tensor.sizes(), " in the model"));
    else if (entry.bytes != tensor.numel() * c10::elementSize(type))
      throw input_error(printable(c10::str(file_.path().string(), " is damaged: the size of ",
                                           entry.name, " does not match its shape")));
    else if (at::isFloatingType(type) && !tensor.is_floating_point())
      misfits_.push_back(names[0] + " is " + entry.type + " there but whole numbers in the model");
    for (const auto& other : found)
      if (&other != &entry && bytes_of(other) != bytes_of(entry))
        misfits_.push_back(entry.name + " and " + other.name +
                           " differ there but are tied in the model");
    copies_.emplace_back(tensor, entry);
  }

  const weights_file& file_;
  const std::vector<std::string>& skip_;
  std::set<std::string> idle_patterns_;
  entry_map unused_;
  std::vector<std::pair<at::Tensor, safetensors_entry>> copies_;
  std::vector<std::string> missing_, extra_, misfits_;
};

} // namespace

void load_weights(const weights_file& file, const std::vector<named_tensor>& state_dict,
                  const std::vector<std::string>& skip, const std::string& advice) {
  const weight_plan plan(file, state_dict, skip);
  plan.check(advice);
  file.verify();
  plan.carry_out();
}

} // namespace troupe
