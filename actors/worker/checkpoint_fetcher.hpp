#pragma once

#include "actors/worker/file_outlet.hpp"
#include "model/files/file_source.hpp"

#include <condition_variable>

namespace troupe {

/// Gets the blocks of a checkpoint for a compute thread: from the job, or from `job.checkpoints`.
/// If one is damaged it tells the job, and throws `interrupted` once that has released the worker.
class checkpoint_fetcher : public std::enable_shared_from_this<checkpoint_fetcher> {
public:
  checkpoint_fetcher(file_outlet outlet, checkpoint_found found, std::stop_token released)
      : outlet_(std::move(outlet)), found_(std::move(found)), released_(std::move(released)) {}

  file_source source();

  void on(file_chunk chunk);

  /// After a broken connection, with which anything may have been lost.
  void ask_again();

private:
  struct request {
    byte_range place;
    std::optional<std::string> bytes;
  };

  std::string from_job(byte_range place);
  std::string from_store(const file_piece& piece);

  const file_outlet outlet_;
  const checkpoint_found found_;
  const std::stop_token released_;
  std::mutex mutex_;
  std::condition_variable_any answered_;
  std::map<uint64_t, request> requests_; ///< By offset.
  std::optional<piece_loaded> damage_;
};

} // namespace troupe
