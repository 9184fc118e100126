#pragma once

#include "net/home.hpp"

#include <array>
#include <memory>
#include <openssl/types.h>
#include <span>
#include <string_view>

namespace troupe {

/// TLS 1.3 with the cluster key as an external pre-shared key, ephemeral Diffie-Hellman and no
/// certificates. It must outlive its sessions.
class tls_context {
public:
  explicit tls_context(const cluster_key& key);
  tls_context(const tls_context&) = delete;
  tls_context& operator=(const tls_context&) = delete;

private:
  friend class tls_session;

  std::array<unsigned char, 32> secret_{};
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_;
};

/// A `side_client` asks for the second service of a port.
enum class tls_role { client, side_client, server };

/// How a call on a session ended.
enum class tls_result {
  done,
  want_read,
  want_write,
  closed,    ///< The peer hung up, or the connection broke.
  wrong_key, ///< The peer knows our protocol and has another key.
  foreign    ///< The peer speaks something else.
};

/// One connection over a non-blocking socket, which it does not own. Writing can raise SIGPIPE.
class tls_session {
public:
  tls_session(const tls_context& context, int socket, tls_role role);

  /// `done` only if the peer has proved that it has the key.
  tls_result handshake();

  /// Whether the handshake, finished or not, is based on the key.
  bool uses_key() const;

  /// Whether its client is a `side_client`.
  bool by_side_door() const;

  tls_result read(std::span<char> into, size_t& count);

  /// Writes all of `bytes`; after `want_write` it must be called with the same ones.
  tls_result write(std::string_view bytes);

  /// Tells the peer that nothing more will come.
  tls_result end_writing();

private:
  tls_result explain(int returned);

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
};

} // namespace troupe
