#pragma once

#include "net/comm/host_channels.hpp"

#include <csignal>
#include <memory>

namespace troupe {

/// Keeps SIGPIPE from this thread and from those that it starts: Gloo writes without MSG_NOSIGNAL.
class broken_pipe_guard {
public:
  broken_pipe_guard();
  broken_pipe_guard(const broken_pipe_guard&) = delete;
  broken_pipe_guard& operator=(const broken_pipe_guard&) = delete;
  ~broken_pipe_guard();

private:
  sigset_t pipe_{};
  sigset_t before_{};
};

/// Gloo's connections from one member to all the others, as sends and receives of bytes.
///
/// Gloo's own collectives are not used, because they cannot always be stopped: failing a connection
/// does not wake a transfer that is half done. A single send or receive can always be woken, and it
/// knows its peer.
///
/// Unless said otherwise one thread makes the calls. A caller must hold a `broken_pipe_guard`.
class gloo_mesh {
public:
  explicit gloo_mesh(const communicator_options& options);
  ~gloo_mesh();

  /// Waits for every member. `interrupt` may take up to ten seconds to end this, so it holds
  /// `keys` weakly.
  void connect(const std::weak_ptr<rendezvous>& keys);

  /// The member that `connect` is trying to reach, or -1. Any thread.
  int unreached() const;

  /// Transfers between two members with one tag pair up in order. Empty ones are left out.
  void send(int peer, int tag, byte_span bytes);
  void receive(int peer, int tag, byte_span bytes);

  /// Waits for the `count` oldest transfers, or for all.
  void finish(size_t count = SIZE_MAX);

  /// Does `transfers` apart from all others. Any thread; see `host_channels` for this and `cut`.
  void exchange(int tag, std::span<const byte_transfer> transfers);
  void cut(int peer);

  /// Makes `finish` and `exchange` throw `interrupted`, now and later. Any thread.
  void interrupt();

  /// Drops unfinished transfers; their bytes are not touched after this.
  void abandon();

  /// Closes the connections and ends Gloo's thread, which takes some tens of milliseconds.
  void disconnect();

private:
  struct state;
  std::unique_ptr<state> state_;
};

} // namespace troupe
