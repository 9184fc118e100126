#pragma once

#include "net/frame_link.hpp"

#include <string>
#include <vector>

// What a process and the board of worlds tell each other, as frames. A frame's id is the ticket
// that the process has made up for one seat in one world. Its bytes are a list of fields.

namespace troupe {

/// The most members that a world can have: each is connected to all the others.
inline constexpr int max_world_size = 256;

enum class board_signal : uint32_t {
  beat, ///< From the board, with its timeout in milliseconds. It is answered by one.
  // From a member.
  join,    ///< A `seat_request`.
  key_put, ///< A key and its value, which the board passes on to all members.
  broken,  ///< Why it asks for the fence, and the rank to blame or -1.
  fenced,
  leave,    ///< For each rank, what it is to be told with `departed`.
  released, ///< A rank that has left, of which this member needs nothing more.
  // From the board.
  seated,
  refused,  ///< Why.
  complete, ///< The back end, and then each rank's process number.
  fence,    ///< As `broken`.
  abort,
  departed, ///< A rank, and its last words.
};

using field_list = std::vector<std::string>;

struct seat_request {
  std::string world;
  int rank = 0;
  int size = 1;
  std::string backend; ///< Empty for whichever fits.
  bool has_gpu = false;
  std::string machine; ///< The same for processes that can share memory.
  std::string process; ///< A random number, by which processes take turns at their GPUs.
  std::string who;     ///< Such as "pid 7 on a".

  field_list fields() const;
  static seat_request from(const field_list& fields);
};

shared_bytes encode_fields(const field_list& fields);

/// Throws `std::out_of_range` for what `encode_fields` did not make.
field_list decode_fields(std::string_view bytes);

inline void send_fields(frame_link& link, board_signal kind, uint64_t ticket,
                        const field_list& fields = {}) {
  link.send(static_cast<uint32_t>(kind), ticket, encode_fields(fields));
}

} // namespace troupe
