#include "config/cluster_plan.hpp"

#include "base/text.hpp"
#include "base/text_file.hpp"
#include "config/values.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <cctype>
#include <map>
#include <set>
#include <sstream>

namespace troupe {
namespace {

constexpr std::string_view node_prefix = "node.";

/// Whether `text` has only letters, digits and `signs`, and could not pass for an option.
bool is_plain_name(std::string_view text, std::string_view signs) {
  return !text.empty() && text[0] != '-' && std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || signs.find(c) != signs.npos;
  });
}

/// The entries of a list with commas or blanks between them, each as a setting of its own.
std::vector<setting> list_entries(setting given) {
  std::ranges::replace(given.value, ',', ' ');
  std::istringstream words(given.value);
  std::vector<setting> entries;
  while (words >> given.value)
    entries.push_back(given);
  return entries;
}

std::string as_ssh_host(const setting& given) {
  // An ssh configuration can paste the name into a command line.
  if (!is_plain_name(given.value, ".-_:@"))
    refuse_value(given, "a host's name or address, or USER@HOST");
  return given.value;
}

std::string as_ip_address(const setting& given) {
  in6_addr parsed{};
  if (::inet_pton(AF_INET, given.value.c_str(), &parsed) != 1 &&
      ::inet_pton(AF_INET6, given.value.c_str(), &parsed) != 1)
    refuse_value(given, "an IP address");
  return given.value;
}

std::string as_gpu_list(const setting& given) {
  if (is_word(given, "none"))
    return "none";
  std::set<int64_t> seen;
  std::string list;
  for (const auto& entry : list_entries(given)) {
    const auto gpu = as_integer(entry, 0, 1023);
    if (!seen.insert(gpu).second)
      refuse_value(given, "a list that names each GPU once");
    list += (list.empty() ? "" : ",") + std::to_string(gpu);
  }
  return list.empty() ? "none" : list;
}

std::string as_amount(const setting& given) {
  return std::to_string(as_number(given, 0, 1e9));
}

std::string as_resource(setting entry) {
  const auto equals = entry.value.find('=');
  if (equals == 0 || equals == std::string::npos)
    refuse_value(entry, "a list of NAME=N");
  const auto name = entry.value.substr(0, equals + 1);
  entry.value.erase(0, equals + 1);
  return name + as_amount(entry);
}

void add_host_rules(std::vector<key_rule>& rules, const std::string& section, host_plan& place) {
  using in = const setting&;
  const auto program = [](in s) {
    return s.value.find('/') == s.value.npos ? s.value : as_path(s);
  };
  if (section != "hosts")
    rules.push_back({section + ".host", [&](in s) { place.host = as_ssh_host(s); }});
  rules.push_back({section + ".ssh", [&](in s) { place.ssh = s; }});
  rules.push_back({section + ".troupe", [&place, program](in s) { place.troupe = program(s); }});
  rules.push_back({section + ".home", [&](in s) { place.home = as_path(s); }});
  rules.push_back({section + ".env", [&](in s) { place.env.push_back(s); }});
}

void inherit(host_plan& place, const host_plan& defaults) {
  if (place.ssh.value.empty())
    place.ssh = defaults.ssh;
  if (place.troupe.empty())
    place.troupe = defaults.troupe;
  if (place.home.empty())
    place.home = defaults.home;
  place.env.insert(place.env.begin(), defaults.env.begin(), defaults.env.end());
}

/// `settings` have keys such as `node.host`.
node_plan parse_node(const std::string& name, const setting_list& settings) {
  using in = const setting&;
  node_plan node{.name = name, .place = {.host = name}, .agent_options = {"--name=" + name}};
  const auto option = [&](const std::string& word) { node.agent_options.push_back(word); };
  std::vector<key_rule> rules{
      {"node.address", [&](in s) { option("--address=" + as_ip_address(s)); }},
      {"node.cpus", [&](in s) { option("--cpus=" + as_amount(s)); }},
      {"node.gpus", [&](in s) { option("--gpus=" + as_gpu_list(s)); }},
      {"node.resources", [&](in s) {
         for (const auto& entry : list_entries(s))
           option("--resource=" + as_resource(entry));
       }}};
  add_host_rules(rules, "node", node.place);
  apply_rules(settings, rules);
  return node;
}

/// The nodes' names in the order of the file, and the keys of each.
struct node_sections {
  setting_list& of(const std::string& name, const setting& cause) {
    constexpr size_t longest_name = 100;
    if (!is_plain_name(name, ".-") || name.size() > longest_name)
      refuse_setting(cause, "a node's section is [node.NAME], with a name of up to 100 letters, "
                            "digits, dots and dashes");
    if (!keys.contains(name))
      names.push_back(name);
    return keys[name];
  }

  std::vector<std::string> names;
  std::map<std::string, setting_list> keys;
};

} // namespace

cluster_plan read_cluster_plan(const std::filesystem::path& file) {
  const auto all = read_settings(file);
  cluster_plan plan;
  node_sections nodes;
  // A section without keys leaves no setting, and is a node all the same.
  size_t number = 0;
  for (const auto& line :
       std::filesystem::is_regular_file(file) ? read_lines(file) : std::vector<std::string>()) {
    plan.text += line + '\n';
    const auto origin = file.string() + ":" + std::to_string(++number);
    std::string word;
    // A BOM and the spaces of pasted text are not ASCII.
    const auto first = std::ranges::find_if(line, [](unsigned char c) { return c < 0x80; });
    std::istringstream(canonical_name(std::string(first, std::find(first, line.end(), ']')))) >>
        word;
    if (word.starts_with("[node.") || word == "[node")
      nodes.of(word.substr(std::min(word.size(), node_prefix.size() + 1)), {.origin = origin});
  }

  setting_list common;
  for (auto given : all) {
    if (!given.key.starts_with(node_prefix)) {
      common.push_back(given);
      continue;
    }
    const auto rest = given.key.substr(node_prefix.size());
    const auto dot = rest.rfind('.');
    auto& keys = nodes.of(dot == rest.npos ? "" : rest.substr(0, dot), given);
    given.key = "node" + rest.substr(dot);
    keys.push_back(given);
  }

  host_plan defaults;
  std::vector<key_rule> rules{
      {"supervisor.listen", [&](const setting& s) { plan.listen = s; }},
      {"supervisor.state", [&](const setting& s) { plan.state = as_path(s); }}};
  add_host_rules(rules, "supervisor", plan.supervisor);
  add_host_rules(rules, "hosts", defaults);
  plan.settings = parse_cluster(common, rules);
  inherit(plan.supervisor, defaults);
  for (const auto& name : nodes.names)
    inherit(plan.nodes.emplace_back(parse_node(name, nodes.keys[name])).place, defaults);
  return plan;
}

} // namespace troupe
