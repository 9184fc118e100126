#pragma once

#include "base/unique_fd.hpp"
#include "net/comm/communicator.hpp"
#include "tests/comm/folder_rendezvous.hpp"

#include <nccl.h>

namespace troupe::testing::nccl_double {

/// Who the ranks of one communicator are, and the shared memory through which its kernels reach
/// them.
class peers {
public:
  peers(const ncclUniqueId& id, int rank, int size, int card);

  /// Makes an id, and the folder in which its ranks meet.
  static ncclUniqueId make_id();

  /// Throws `std::runtime_error` after `interrupt`, or if a peer is gone.
  void connect();

  bool share_a_gpu() const;

  /// Nothing if the links work. Otherwise the error that this rank gets, which may be none.
  std::optional<ncclResult_t> link_fault() const;

  communicator& collectives() const { return *collectives_; }

  /// Ends every wait. Any thread.
  void interrupt();

  /// Once no kernel runs. Waits for the ranks of this host to do the same, or to die.
  void close();

private:
  struct place {
    std::string host;    ///< Where it is.
    std::string host_id; ///< Where NCCL takes it to be.
    std::string card;
  };

  std::filesystem::path lock_of(int rank) const;

  std::filesystem::path folder_;
  std::shared_ptr<folder_rendezvous> keys_;
  std::shared_ptr<communicator> collectives_;
  place own_;
  std::vector<place> places_;
  unique_fd own_lock_;
  std::vector<unique_fd> neighbours_locks_;
};

} // namespace troupe::testing::nccl_double
