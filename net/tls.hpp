#pragma once

#include "base/home.hpp"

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

enum class tls_role { client, server };

/// How a call on a session ended.
enum class tls_result {
  done,
  want_read,
  want_write,
  closed,    ///< The peer hung up, or the connection broke.
  wrong_key, ///< The peer knows our protocol and has another key.
  foreign    ///< The peer speaks something else.
};

/// One connection over a non-blocking socket, which it does not own.
class tls_session {
public:
  /// A client's `claim` says who it is. The key vouches for it, but it is not encrypted.
  tls_session(const tls_context& context, int socket, tls_role role, const std::string& claim = {});

  /// `done` only if the peer has proved that it has the key.
  tls_result handshake();

  /// Whether the handshake, finished or not, is based on the key.
  bool uses_key() const;

  const std::string& claim() const { return *claim_; }

  /// After the handshake: a new key for what this end sends, or else for what it receives.
  std::array<unsigned char, 16> export_key(bool sends) const;

  tls_result read(std::span<char> into, size_t& count);

  /// Takes all of `bytes`; after `want_write` it must be called with the same ones.
  tls_result write(std::string_view bytes);

  /// Tells the peer that nothing more will come.
  tls_result end_writing();

private:
  tls_result explain(int returned);

  std::unique_ptr<std::string> claim_;
  std::unique_ptr<SSL, void (*)(SSL*)> session_;
};

} // namespace troupe
