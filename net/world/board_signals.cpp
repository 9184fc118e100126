#include "net/world/board_signals.hpp"

#include <stdexcept>

namespace troupe {

field_list seat_request::fields() const {
  return {world,
          std::to_string(rank),
          std::to_string(size),
          backend,
          has_gpu ? "gpu" : "",
          machine,
          process,
          who};
}

seat_request seat_request::from(const field_list& fields) {
  return {fields.at(0),
          std::stoi(fields.at(1)),
          std::stoi(fields.at(2)),
          fields.at(3),
          !fields.at(4).empty(),
          fields.at(5),
          fields.at(6),
          fields.at(7)};
}

shared_bytes encode_fields(const field_list& fields) {
  std::string bytes;
  for (const auto& field : fields)
    bytes.append(std::to_string(field.size())).append(":").append(field);
  return share(std::move(bytes));
}

field_list decode_fields(std::string_view bytes) {
  field_list fields;
  while (!bytes.empty()) {
    const auto colon = bytes.find(':');
    if (colon == std::string_view::npos)
      throw std::out_of_range("a field has no length");
    const auto length = std::stoull(std::string(bytes.substr(0, colon)));
    fields.emplace_back(bytes.substr(colon + 1, length));
    bytes = bytes.substr(colon + 1).substr(length);
  }
  return fields;
}

} // namespace troupe
