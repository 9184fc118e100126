#pragma once

#include "actors/worker/file_outlet.hpp"
#include "model/files/file_part.hpp"

#include <deque>

namespace troupe {

/// Offers the job the parts of files that a worker has copied, and sends or stores them as ordered.
class part_sender {
public:
  /// `tell_now` is for the thread that makes all calls.
  part_sender(file_outlet outlet, std::function<void(file_message)> tell_now)
      : outlet_(std::move(outlet)), tell_now_(std::move(tell_now)) {}
  part_sender(const part_sender&) = delete;
  part_sender& operator=(const part_sender&) = delete;
  ~part_sender();

  /// A whole file waits its turn, in place of an older one of its kind that is still waiting.
  void add(file_kind kind, const save_id& id, std::shared_ptr<const file_part> part);

  void on(const part_order& given);
  void on(const chunk_taken& receipt);

  /// Returns whether a model was refused. That waits for `offer_again`.
  bool on(const part_done& news);

  /// After a broken connection, with which anything may have been lost.
  void offer_again();

  void drop_model();

private:
  struct parcel {
    part_offer offer;
    std::shared_ptr<const file_part> part;
    bool offered = false;
    int64_t attempt = 0;
    std::deque<file_part::stretch> unsent;
    std::stop_source storing;
  };

  void offer_next();
  void send_chunk(parcel& from) const;
  void store(const parcel& from, const part_order& given) const;

  file_outlet outlet_;
  std::function<void(file_message)> tell_now_;
  std::deque<parcel> parcels_;
};

} // namespace troupe
