#include "model/torchscript/script_file.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "model/files/safetensors.hpp"

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cstring>
#include <filesystem>
#include <sstream>
#include <unistd.h>

namespace troupe {
namespace {

namespace jit = torch::jit;

constexpr const char* how_to_export =
    "; export the module with torch.jit.script(module).save(\"model.pt\")";
constexpr const char* keys_record = "state_dict_keys";

void require_readable(const std::string& path, const std::string& name) {
  std::error_code ignored;
  if (::access(path.c_str(), R_OK) != 0)
    throw input_error("job.model: cannot read the TorchScript file " + name + ": " +
                      std::strerror(errno) + how_to_export);
  if (!std::filesystem::is_regular_file(path, ignored))
    throw input_error("job.model: " + name + " is not a file" + how_to_export);
}

/// Refuses PyTorch's other kinds of file, and sums up the code in this one.
uint32_t checksum_of_code(const std::string& path, const std::string& name) {
  std::optional<caffe2::serialize::PyTorchStreamReader> archive;
  try {
    archive.emplace(path);
  } catch (const c10::Error&) {
    throw input_error("job.model: " + name + " is not a TorchScript file, or is cut short" +
                      how_to_export +
                      (name.ends_with(".safetensors") ? ", and name weights in job.init" : ""));
  }
  if (archive->hasRecord("archive_format") || archive->hasRecord("models/model.json"))
    throw input_error("job.model: " + name + " comes from torch.export, whose files libtorch " +
                      "cannot train" + how_to_export);
  if (!archive->hasRecord("constants.pkl"))
    throw input_error("job.model: " + name + " comes from torch.save, which keeps weights but " +
                      "no code" + how_to_export);
  auto records = archive->getAllRecords();
  std::ranges::sort(records);
  std::string code;
  for (const auto& record : records) {
    if (!record.starts_with("code/") || !record.ends_with(".py"))
      continue;
    const auto [bytes, size] = archive->getRecord(record);
    code.append(static_cast<const char*>(bytes.get()), size);
  }
  return checksum_of(code);
}

void visit_nodes(const jit::Block& block, const std::function<void(const jit::Node&)>& visit) {
  for (const auto* node : block.nodes()) {
    visit(*node);
    for (const auto* inner : node->blocks())
      visit_nodes(*inner, visit);
  }
}

/// Whether the operation has two modes that differ, and is given a constant to choose between them.
bool has_fixed_mode(const jit::Node& node) {
  const auto* schema = node.maybeSchema();
  if (schema == nullptr)
    return false;
  bool fixed = false;
  for (size_t at = 0; at < std::min(schema->arguments().size(), node.inputs().size()); ++at) {
    const auto& argument = schema->arguments()[at].name();
    const auto constant = jit::toIValue(node.inputs()[at]);
    if (!constant)
      continue;
    if ((argument == "p" || argument == "dropout") && *constant == c10::IValue(0.0))
      return false;
    if (argument == "running_mean" && constant->isNone())
      return false;
    fixed = fixed || argument == "train" || argument == "training";
  }
  return fixed;
}

void study_forward(script_file& file) {
  const auto method = file.module.find_method("forward");
  if (!method)
    throw input_error("job.model: the module in " + file.name + " has no forward method");
  const auto graph = method->graph()->copy();
  jit::Inline(*graph);
  bool reads_mode = false;
  visit_nodes(*graph->block(), [&](const jit::Node& node) {
    if (node.kind() == c10::prim::SetAttr)
      file.assigned.insert(node.s(c10::attr::name));
    else if (node.kind() == c10::prim::GetAttr)
      reads_mode = reads_mode || node.s(c10::attr::name) == "training";
    else if (has_fixed_mode(node))
      file.fixed_operation = node.kind().toUnqualString();
  });
  // A trace never asks for the mode. In code that does, a constant is the author's choice.
  if (reads_mode)
    file.fixed_operation.clear();
}

} // namespace

script_file::script_file(const std::string& path) : name(printable(path)) {
  require_readable(path, name);
  jit::ExtraFilesMap extras = {{keys_record, ""}};
  try {
    code_checksum = checksum_of_code(path, name);
    module = jit::load(path, at::kCPU, extras);
    study_forward(*this);
  } catch (const input_error&) {
    throw;
  } catch (const std::exception& error) {
    throw input_error("job.model: cannot load " + name + " (" + script_complaint(error) +
                      "); export it with the PyTorch that this libtorch comes from, and " +
                      "without operations of other libraries");
  }
  std::istringstream lines(extras[keys_record]);
  for (std::string line; std::getline(lines, line);) {
    if (!state_dict_keys)
      state_dict_keys.emplace();
    state_dict_keys->insert(line);
  }
}

std::string script_complaint(const std::exception& error) {
  std::string_view text = error.what();
  text = text.substr(0, text.find("\nException raised from"));
  text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  // The interpreter puts its traceback first, and the compiler last.
  if (text.find("Traceback of TorchScript") != text.npos)
    return printable(text.substr(text.rfind('\n') + 1));
  return printable(text.substr(0, text.find('\n')));
}

} // namespace troupe
