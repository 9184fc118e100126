#include "cli/cluster/daemon_order.hpp"

#include "base/errors.hpp"

#include <nlohmann/json.hpp>

// A line with the version, then CBOR: unlike JSON, it takes keys, paths and logs that are not text.

namespace troupe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(daemon_order, cluster, name, home, key, config, words, env,
                                   ready, patience_ms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(daemon_answer, state, problem, log_file, log)

namespace {

constexpr std::string_view order_header = "troupe-daemon-order 1\n";
constexpr std::string_view answer_header = "troupe-daemon-answer 1\n";

std::string pack(std::string_view header, const nlohmann::json& fields) {
  std::string bytes(header);
  nlohmann::json::to_cbor(fields, bytes);
  return bytes;
}

template <class Message>
Message unpack(std::string_view header, std::string_view bytes) {
  const auto start = bytes.find(header);
  try {
    const auto body = start == bytes.npos ? "" : bytes.substr(start + header.size());
    return nlohmann::json::from_cbor(body, false).get<Message>();
  } catch (const nlohmann::json::exception&) {
    throw input_error("`troupe daemon` talks only to `up` and `down` of its own version; use one "
                      "version of troupe everywhere");
  }
}

} // namespace

std::string encode(const daemon_order& order) {
  return pack(order_header, order);
}

daemon_order decode_order(std::string_view bytes) {
  return unpack<daemon_order>(order_header, bytes);
}

std::string encode(const daemon_answer& answer) {
  return pack(answer_header, answer);
}

daemon_answer decode_answer(std::string_view bytes) {
  return unpack<daemon_answer>(answer_header, bytes);
}

} // namespace troupe
