#pragma once

#include "actors/protocol/messages.hpp"
#include "net/store/object_store.hpp"

#include <variant>

namespace troupe {

using file_message = std::variant<part_offer, file_chunk, piece_stored, checkpoint_wanted,
                                  chunk_wanted, piece_loaded, job_notice>;

/// Where a worker's files go to and come from. Any thread may use it.
struct file_outlet {
  worker_id worker = 0;
  std::function<void(file_message)> tell_job;
  std::shared_ptr<object_store> store; ///< `job.checkpoints`, if there is that.
};

} // namespace troupe
