#pragma once

#include "net/comm/buffer.hpp"
#include "net/tls.hpp"

#include <openssl/evp.h>

namespace troupe {

/// Seals or opens the records that go one way on a link, by AES-128-OCB (RFC 7253) with a key from
/// the link's handshake. A record's number is its nonce. TLS's own records take four times as long.
class record_cipher {
public:
  static constexpr size_t tag_bytes = 16;

  record_cipher(const tls_session& session, bool seals) : seals_(seals) {
    if (EVP_CipherInit(cipher_.get(), EVP_aes_128_ocb(), session.export_key(seals).data(), nullptr,
                       seals ? 1 : 0) != 1)
      throw std::runtime_error("OpenSSL offers no AES-128-OCB, which links between nodes need");
  }

  /// Returns false for a record that is not the peer's next one.
  bool apply(byte_span from, std::byte* to, std::byte* tag) {
    const auto raw = [](auto* bytes) { return reinterpret_cast<unsigned char*>(bytes); };
    std::array<uint64_t, 2> nonce{records_++};
    auto* cipher = cipher_.get();
    int count = 0;
    return EVP_CipherInit_ex(cipher, nullptr, nullptr, nullptr, raw(nonce.data()), -1) == 1 &&
           (seals_ || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, tag_bytes, tag) == 1) &&
           EVP_CipherUpdate(cipher, raw(to), &count, raw(from.data()),
                            static_cast<int>(from.size())) == 1 &&
           EVP_CipherFinal_ex(cipher, raw(to + count), &count) == 1 &&
           (!seals_ || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, tag_bytes, tag) == 1);
  }

private:
  std::shared_ptr<EVP_CIPHER_CTX> cipher_{EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free};
  bool seals_;
  uint64_t records_ = 0;
};

} // namespace troupe
