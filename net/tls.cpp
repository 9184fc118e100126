#include "net/tls.hpp"

#include <algorithm>
#include <cstring>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <stdexcept>
#include <sys/socket.h>

namespace troupe {
namespace {

/// The key's public name, which also is the version of the gate's protocol.
constexpr std::string_view key_identity = "troupe-1";

std::string& claim_of(SSL* session) {
  return *static_cast<std::string*>(SSL_get_app_data(session));
}

unsigned copy_secret(SSL* session, unsigned char* into, unsigned room) {
  if (room < SHA256_DIGEST_LENGTH)
    return 0;
  std::memcpy(into, SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)), SHA256_DIGEST_LENGTH);
  return SHA256_DIGEST_LENGTH;
}

unsigned offer_key(SSL* session, const char* /*hint*/, char* identity, unsigned identity_room,
                   unsigned char* secret, unsigned secret_room) {
  const auto name = std::string(key_identity) + claim_of(session);
  if (identity_room <= name.size())
    return 0;
  *std::ranges::copy(name, identity).out = '\0';
  return copy_secret(session, secret, secret_room);
}

unsigned find_key(SSL* session, const char* identity, unsigned char* secret, unsigned room) {
  if (identity == nullptr || !std::string_view(identity).starts_with(key_identity))
    return 0;
  claim_of(session) = identity + key_identity.size();
  return copy_secret(session, secret, room);
}

void require_tls(bool worked) {
  if (worked)
    return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  throw std::runtime_error(std::string("OpenSSL cannot set up TLS 1.3: ") +
                           (reason != nullptr ? reason : "no reason given"));
}

/// Moves bytes by `call`, which takes the socket.
template <class Call>
int use_socket(BIO* bio, int direction, const Call& call) {
  BIO_clear_retry_flags(bio);
  const auto count = call(static_cast<int>(reinterpret_cast<intptr_t>(BIO_get_data(bio))));
  if (count < 0 && (errno == EAGAIN || errno == EINTR))
    BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
  return static_cast<int>(count);
}

/// OpenSSL's own kind of socket raises SIGPIPE, which belongs to the user's program.
const BIO_METHOD* quiet_socket() {
  static const auto* const method = [] {
    auto* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "quiet socket");
    BIO_meth_set_write(made, [](BIO* bio, const char* from, int size) {
      return use_socket(bio, BIO_FLAGS_WRITE,
                        [&](int socket) { return ::send(socket, from, size, MSG_NOSIGNAL); });
    });
    BIO_meth_set_read(made, [](BIO* bio, char* into, int size) {
      return use_socket(bio, BIO_FLAGS_READ,
                        [&](int socket) { return ::recv(socket, into, size, 0); });
    });
    BIO_meth_set_ctrl(made,
                      [](BIO*, int order, long, void*) -> long { return order == BIO_CTRL_FLUSH; });
    return made;
  }();
  return method;
}

} // namespace

tls_context::tls_context(const cluster_key& key)
    : context_(SSL_CTX_new(TLS_method()), &SSL_CTX_free) {
  auto* context = context_.get();
  require_tls(context != nullptr);
  SHA256(reinterpret_cast<const unsigned char*>(key.bytes.data()), key.bytes.size(),
         secret_.data());
  require_tls(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
              SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1);
  SSL_CTX_set_app_data(context, secret_.data());
  SSL_CTX_set_psk_client_callback(context, offer_key);
  SSL_CTX_set_psk_server_callback(context, find_key);
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  // An idle connection then holds no buffers.
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
}

tls_session::tls_session(const tls_context& context, int socket, tls_role role,
                         const std::string& claim)
    : claim_(std::make_unique<std::string>(claim)),
      session_(SSL_new(context.context_.get()), &SSL_free) {
  auto* bio = session_ ? BIO_new(quiet_socket()) : nullptr;
  require_tls(bio != nullptr);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only ever turned back.
  BIO_set_data(bio, reinterpret_cast<void*>(intptr_t{socket}));
  SSL_set_bio(session_.get(), bio, bio);
  SSL_set_app_data(session_.get(), claim_.get());
  if (role == tls_role::server) {
    SSL_set_accept_state(session_.get());
  } else {
    // No authority is trusted, so a server that answers with a certificate is refused.
    SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(session_.get());
  }
}

tls_result tls_session::handshake() {
  const int returned = SSL_do_handshake(session_.get());
  if (returned != 1)
    return explain(returned);
  return uses_key() ? tls_result::done : tls_result::foreign;
}

bool tls_session::uses_key() const {
  return SSL_session_reused(session_.get()) == 1;
}

std::array<unsigned char, 16> tls_session::export_key(bool sends) const {
  const std::string label =
      sends == (SSL_is_server(session_.get()) == 1) ? "troupe down" : "troupe up";
  std::array<unsigned char, 16> key{};
  require_tls(SSL_export_keying_material(session_.get(), key.data(), key.size(), label.data(),
                                         label.size(), nullptr, 0, 0) == 1);
  return key;
}

tls_result tls_session::read(std::span<char> into, size_t& count) {
  const int returned = SSL_read_ex(session_.get(), into.data(), into.size(), &count);
  return returned == 1 ? tls_result::done : explain(returned);
}

tls_result tls_session::write(std::string_view bytes) {
  size_t count = 0;
  const int returned = SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &count);
  return returned == 1 ? tls_result::done : explain(returned);
}

tls_result tls_session::end_writing() {
  const int returned = SSL_shutdown(session_.get());
  return returned >= 0 ? tls_result::done : explain(returned);
}

tls_result tls_session::explain(int returned) {
  const int error = SSL_get_error(session_.get(), returned);
  const int reason = ERR_GET_REASON(ERR_peek_error());
  // The queue belongs to the thread: left there, this failure would be blamed on the next session.
  ERR_clear_error();
  if (error == SSL_ERROR_WANT_READ)
    return tls_result::want_read;
  if (error == SSL_ERROR_WANT_WRITE)
    return tls_result::want_write;
  if (error != SSL_ERROR_SSL || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING)
    return tls_result::closed;
  // Versions of OpenSSL differ in the alert that they send for a key that does not match.
  if (reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER || reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR)
    return tls_result::wrong_key;
  return tls_result::foreign;
}

} // namespace troupe
