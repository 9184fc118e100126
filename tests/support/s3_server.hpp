#pragma once

#include "tests/support/child_process.hpp"
#include "tests/support/reserved_port.hpp"
#include "tests/support/temp_dir.hpp"

namespace troupe::testing {

/// A real S3 server on loopback, with one empty bucket. Name the test's suite in `S3_PARTS` of
/// `troupe_test`, which runs it in a network namespace.
class s3_server {
public:
  /// Returns once it is ready. `certificates` is a folder with public.crt and private.key for
  /// HTTPS.
  explicit s3_server(const std::filesystem::path& certificates = {});

  /// `s3://bucket/prefix`.
  static std::string place(const std::string& prefix) { return "s3://bucket/" + prefix; }

  /// The variables that a client needs.
  const std::map<std::string, std::string>& environment() const { return environment_; }

  const std::string& secret() const { return environment_.at("AWS_SECRET_ACCESS_KEY"); }

  /// Ends it with SIGKILL.
  void kill();

  /// Starts it again, on the same port and with the same data.
  void restart();

  /// From now on it answers nothing, though the system still accepts connections for it.
  void freeze() const;
  void thaw() const;

  /// Whether a client has sent bytes that it has not read: proof that a freeze has hit a request.
  bool has_unread_request() const;

private:
  temp_dir folder_;
  reserved_port port_;
  std::map<std::string, std::string> environment_;
  std::optional<child_process> process_;
};

} // namespace troupe::testing
