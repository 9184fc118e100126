#include "net/comm/tcp_link.hpp"

#include "net/tcp.hpp"

#include <cstring>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

namespace troupe {
namespace {

constexpr size_t record_bytes = size_t{64} << 10U;
constexpr size_t framing_bytes = sizeof(uint32_t) + record_cipher::tag_bytes;
constexpr size_t batch_bytes = 4 * (record_bytes + framing_bytes); ///< For one system call.

void take_front(std::deque<byte_span>& parts, size_t count) {
  for (; !parts.empty() && count >= parts.front().size(); parts.pop_front())
    count -= parts.front().size();
  if (count > 0)
    parts.front() = parts.front().subspan(count);
}

tcp_info info_of(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

int queued_bytes(int socket, unsigned long which) {
  int bytes = 0;
  ::ioctl(socket, which, &bytes);
  return bytes;
}

} // namespace

tcp_link::tcp_link(proven_socket proven, const link_settings& settings)
    : socket_(std::move(proven.socket)), settings_(settings) {
  for (const bool sends : {false, true})
    if (settings.encrypts)
      ways_.push_back(
          {{proven.session, sends}, std::make_unique_for_overwrite<std::byte[]>(batch_bytes)});
  // Frequent probes give `is_silent` something to go by. The kernel itself gives up much later.
  const auto interval = static_cast<int>(std::clamp<int64_t>(settings.silence_ms / 4000, 1, 3600));
  set_option(socket(), IPPROTO_TCP, TCP_KEEPIDLE, interval);
  set_option(socket(), IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(socket(), IPPROTO_TCP, TCP_KEEPCNT, 127);
}

tcp_link::outcome tcp_link::move(bool sends, std::deque<byte_span>& parts) {
  return ways_.empty() ? move_plain(sends, parts) : sends ? seal(parts) : open(parts);
}

tcp_link::outcome tcp_link::move_plain(bool sends, std::deque<byte_span>& parts) const {
  if (parts.empty())
    return outcome::done;
  std::array<iovec, 4> vectors{};
  msghdr message{.msg_iov = vectors.data(), .msg_iovlen = std::min(parts.size(), vectors.size())};
  for (size_t at = 0; at < message.msg_iovlen; ++at)
    vectors[at] = {parts[at].data(), parts[at].size()};
  const auto count =
      sends ? ::sendmsg(socket(), &message, MSG_NOSIGNAL) : ::recvmsg(socket(), &message, 0);
  if (count <= 0)
    return count < 0 && (errno == EAGAIN || errno == EINTR) ? outcome::blocked : outcome::closed;
  take_front(parts, static_cast<size_t>(count));
  return parts.empty() ? outcome::done : outcome::blocked;
}

tcp_link::outcome tcp_link::seal(std::deque<byte_span>& parts) {
  auto& [cipher, memory, sealed, opened] = ways_[1];
  for (size_t end = sealed.empty() ? 0 : batch_bytes;
       !parts.empty() && end + record_bytes + framing_bytes <= batch_bytes;) {
    const auto size = static_cast<uint32_t>(std::min(parts.front().size(), record_bytes));
    auto* text = std::copy_n(reinterpret_cast<const std::byte*>(&size), sizeof size, &memory[end]);
    if (!cipher.apply(parts.front().first(size), text, text + size))
      return outcome::closed;
    take_front(parts, size);
    sealed = {memory.get(), end += size + framing_bytes};
  }
  std::deque<byte_span> unsent(sealed.empty() ? 0 : 1, sealed);
  const auto result = move_plain(true, unsent);
  sealed = unsent.empty() ? byte_span() : unsent.front();
  return result == outcome::done && !parts.empty() ? outcome::moved : result;
}

tcp_link::outcome tcp_link::open(std::deque<byte_span>& parts) {
  auto& [cipher, memory, sealed, opened] = ways_[0];
  for (std::optional<outcome> received; !parts.empty();) {
    uint32_t size = record_bytes;
    if (sealed.size() >= sizeof size)
      std::memcpy(&size, sealed.data(), sizeof size);
    if (!opened.empty()) {
      const auto count = std::min(opened.size(), parts.front().size());
      std::memmove(parts.front().data(), opened.data(),
                   opened.data() == parts.front().data() ? 0 : count);
      take_front(parts, count);
      opened = opened.subspan(count);
    } else if (sealed.size() >= size + framing_bytes) {
      const auto text = sealed.subspan(sizeof size, size);
      opened = size <= parts.front().size() ? parts.front().first(size) : text;
      if (!cipher.apply(text, opened.data(), text.data() + size))
        return outcome::closed;
      sealed = sealed.subspan(size + framing_bytes);
    } else if (received || size > record_bytes) {
      return size > record_bytes          ? outcome::closed
             : *received == outcome::done ? outcome::moved
                                          : *received;
    } else {
      std::deque<byte_span> room{
          {std::ranges::copy(sealed, memory.get()).out, batch_bytes - sealed.size()}};
      received = move_plain(false, room);
      sealed = {memory.get(), batch_bytes - (room.empty() ? 0 : room.front().size())};
    }
  }
  return outcome::done;
}

bool tcp_link::has_left_host() {
  const bool waits = queued_bytes(socket(), SIOCOUTQNSD) > 0;
  if (std::exchange(awaits_window_, waits) != waits)
    set_option(socket(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, waits ? 1 : 0);
  return !waits;
}

bool tcp_link::is_delivered() const {
  // Bytes that have not even left belong to a send that has not ended.
  return queued_bytes(socket(), SIOCOUTQ) == queued_bytes(socket(), SIOCOUTQNSD) ||
         info_of(socket()).tcpi_state == TCP_CLOSE || is_silent();
}

// One probe is unanswered for a moment even on a sound link.
bool tcp_link::is_silent() const {
  const auto info = info_of(socket());
  return std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) >= settings_.silence_ms &&
         (info.tcpi_retransmits > 0 || info.tcpi_probes > 1);
}

} // namespace troupe
