#include "net/comm/gloo_mesh.hpp"

namespace troupe {
namespace {

class gloo_channels final : public host_channels {
public:
  explicit gloo_channels(const communicator_options& options) : mesh_(options) {}

  void connect(const std::shared_ptr<rendezvous>& keys) override {
    const broken_pipe_guard guard;
    mesh_.connect(keys);
  }

  void exchange(channel on, std::span<const byte_transfer> transfers) override {
    const broken_pipe_guard guard;
    mesh_.exchange(static_cast<int>(on), transfers);
  }

  bool has_room(int, size_t) const override { return false; }
  void cut(int peer) override { mesh_.cut(peer); }
  void interrupt() override { mesh_.interrupt(); }

  void close() override {
    const broken_pipe_guard guard;
    mesh_.disconnect();
  }

private:
  gloo_mesh mesh_;
};

} // namespace

std::unique_ptr<host_channels> make_gloo_channels(const communicator_options& options) {
  return std::make_unique<gloo_channels>(options);
}

} // namespace troupe
