#include "actors/worker/part_sender.hpp"

#include "actors/shelf/shelved_pieces.hpp"
#include "base/errors.hpp"

#include <algorithm>
#include <thread>

namespace troupe {
namespace {

/// Enough that a link or a disk has work while a piece is being summed up or confirmed.
constexpr size_t storing_threads = 3;

/// A warm worker may meet a job again that still knows its earlier parcels.
int64_t next_parcel() {
  static int64_t parcels = 0;
  return ++parcels;
}

} // namespace

part_sender::~part_sender() {
  for (const auto& each : parcels_)
    each.storing.request_stop();
}

void part_sender::add(file_kind kind, const save_id& id, std::shared_ptr<const file_part> part) {
  std::erase_if(parcels_,
                [&](const parcel& each) { return !each.offered && each.offer.kind == kind; });
  parcels_.push_back({{outlet_.worker, next_parcel(), kind, id, part->outline}, std::move(part)});
  offer_next();
}

/// The job must hear at once of a part that others wait for.
void part_sender::offer_next() {
  for (auto& each : parcels_)
    if (!each.offered && (&each == &parcels_.front() || each.offer.outline.count > 1)) {
      each.offered = true;
      tell_now_(each.offer);
    }
}

void part_sender::offer_again() {
  for (auto& each : parcels_)
    each.offered = false;
  offer_next();
}

void part_sender::on(const part_order& given) {
  const auto found = std::ranges::find(parcels_, given.parcel,
                                       [](const parcel& each) { return each.offer.parcel; });
  if (found == parcels_.end())
    return;
  std::exchange(found->storing, {}).request_stop();
  found->attempt = given.attempt;
  found->unsent.clear();
  if (!given.prefix.empty())
    return store(*found, given);
  const auto chunks = found->part->cut(given.header_bytes, chunk_bytes);
  found->unsent.assign(chunks.begin(), chunks.end());
  // One is on its way while the other is being written.
  send_chunk(*found);
  send_chunk(*found);
}

void part_sender::send_chunk(parcel& from) const {
  if (from.unsent.empty())
    return;
  const auto [offset, bytes] = from.unsent.front();
  from.unsent.pop_front();
  tell_now_(file_chunk{outlet_.worker, from.attempt, offset, std::string(bytes)});
}

void part_sender::on(const chunk_taken& receipt) {
  for (auto& each : parcels_)
    if (each.attempt == receipt.attempt)
      send_chunk(each);
}

void part_sender::store(const parcel& from, const part_order& given) const {
  const auto pieces = from.part->cut(given.header_bytes, piece_bytes);
  const auto taken = std::make_shared<std::atomic<size_t>>(0);
  const auto work = [=, outlet = outlet_, part = from.part, stop = from.storing.get_token()] {
    piece_stored news{outlet.worker, given.attempt};
    for (size_t next = 0; news.error.empty() && (next = (*taken)++) < pieces.size();) {
      try {
        news.piece =
            put_piece(*outlet.store, given.prefix, pieces[next].offset, pieces[next].bytes, stop);
      } catch (const std::exception& error) {
        news.error = error.what();
      }
      if (stop.stop_requested())
        return;
      outlet.tell_job(news);
    }
  };
  // The actor must never wait for a store, so nobody joins them.
  for (size_t count = 0; count < std::min(storing_threads, pieces.size()); ++count)
    std::thread(work).detach();
}

bool part_sender::on(const part_done& news) {
  const auto found = std::ranges::find(parcels_, news.parcel,
                                       [](const parcel& each) { return each.offer.parcel; });
  if (found == parcels_.end())
    return false;
  found->storing.request_stop();
  if (!news.stored && found->offer.kind == file_kind::model) {
    found->attempt = 0;
    return true;
  }
  parcels_.erase(found);
  offer_next();
  return false;
}

void part_sender::drop_model() {
  std::erase_if(parcels_, [](const parcel& each) { return each.offer.kind == file_kind::model; });
  offer_next();
}

} // namespace troupe
