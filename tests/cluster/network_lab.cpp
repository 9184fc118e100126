#include "tests/cluster/network_lab.hpp"

#include "tests/cluster/tools.hpp"

#include <fmt/format.h>

namespace troupe::testing {
namespace {

arguments new_namespace(bool as_root) {
  return as_root ? arguments{tool("unshare"), "--net"}
                 : arguments{tool("unshare"), "--net", "--map-root-user"};
}

arguments followed_by(arguments first, const arguments& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

} // namespace

std::string network_lab::obstacle() {
  for (const auto* name : {"unshare", "nsenter", "ip", "nft"})
    if (tool(name).empty())
      return std::string(name) + " is not installed";
  child_process probe(
      {.argv = followed_by(new_namespace(::getuid() == 0),
                           {"sh", "-ec", "$0 link add v0 type veth peer v1; $1 add table ip t",
                            tool("ip"), tool("nft")})});
  return probe.wait() == 0 ? "" : "this user cannot make network namespaces: " + probe.err();
}

network_lab::network_lab(int hosts) {
  add_host();
  run_on(0, {tool("ip"), "-batch", "-"},
         fmt::format("link set lo up\nlink add bridge0 type bridge\n"
                     "address add {}/24 dev bridge0\nlink set bridge0 up\n",
                     address_of(0)));
  for (int host = 1; host < hosts; ++host) {
    add_host();
    run_on(0, {tool("ip"), "-batch", "-"},
           fmt::format("link add port{0} type veth peer eth0 netns {1}\n"
                       "link set port{0} master bridge0 up\n",
                       host, anchors_.back()->pid()));
    run_on(host, {tool("ip"), "-batch", "-"},
           fmt::format("link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up\n",
                       address_of(host)));
  }
}

void network_lab::add_host() {
  const auto enter =
      anchors_.empty() ? new_namespace(::getuid() == 0) : followed_by(on(0), new_namespace(true));
  anchors_.push_back(std::make_unique<child_process>(
      process_options{.argv = followed_by(enter, {"sh", "-c", "echo inside; exec cat"})}));
  anchors_.back()->wait_for_line("inside");
}

arguments network_lab::on(int host) const {
  const arguments enter{tool("nsenter"), "--net",
                        fmt::format("--target={}", anchors_.at(static_cast<size_t>(host))->pid())};
  return ::getuid() == 0 ? enter : followed_by(enter, {"--user", "--preserve-credentials"});
}

void network_lab::slow_down(int host, const std::string& rate) const {
  run_on(host, {tool("tc"), "-batch", "-"},
         fmt::format("qdisc add dev eth0 root tbf rate {} burst 32kb latency 50ms\n", rate));
}

void network_lab::cut(int host, const std::string& peers) const {
  run_on(host, {tool("nft"), "-f", "-"},
         fmt::format("add table ip cut\n"
                     "add chain ip cut in {{ type filter hook input priority 0; }}\n"
                     "add chain ip cut out {{ type filter hook output priority 0; }}\n"
                     "add rule ip cut in iifname eth0 ip saddr {0} drop\n"
                     "add rule ip cut out oifname eth0 ip daddr {0} drop\n",
                     peers));
}

void network_lab::heal(int host) const {
  run_on(host, {tool("nft"), "delete table ip cut"}, "");
}

void network_lab::run_on(int host, const arguments& argv, std::string_view input) const {
  must_succeed(followed_by(on(host), argv), input);
}

} // namespace troupe::testing
