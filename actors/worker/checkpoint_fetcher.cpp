#include "actors/worker/checkpoint_fetcher.hpp"

#include "actors/shelf/shelved_pieces.hpp"
#include "base/errors.hpp"
#include "base/sleep.hpp"

namespace troupe {

file_source checkpoint_fetcher::source() {
  std::vector<byte_range> blocks;
  blocks.reserve(found_.pieces.size());
  for (const auto& piece : found_.pieces)
    blocks.push_back(piece.place);
  for (uint64_t at = 0; found_.prefix.empty() && at < found_.bytes; at += chunk_bytes)
    blocks.push_back({at, std::min<uint64_t>(chunk_bytes, found_.bytes - at)});
  return {blocks, [blocks, self = shared_from_this()](size_t block) {
            return self->found_.prefix.empty() ? self->from_job(blocks[block])
                                               : self->from_store(self->found_.pieces[block]);
          }};
}

std::string checkpoint_fetcher::from_job(byte_range place) {
  std::unique_lock lock(mutex_);
  auto& asked = requests_[place.offset] = {place};
  outlet_.tell_job(chunk_wanted{outlet_.worker, found_.step, place});
  if (!answered_.wait(lock, released_, [&] { return asked.bytes.has_value(); }))
    throw interrupted();
  return std::move(requests_.extract(place.offset).mapped().bytes).value();
}

void checkpoint_fetcher::on(file_chunk chunk) {
  const std::lock_guard lock(mutex_);
  if (const auto asked = requests_.find(chunk.offset); asked != requests_.end())
    asked->second.bytes = std::move(chunk.bytes);
  answered_.notify_all();
}

void checkpoint_fetcher::ask_again() {
  const std::lock_guard lock(mutex_);
  for (const auto& [offset, asked] : requests_)
    outlet_.tell_job(chunk_wanted{outlet_.worker, found_.step, asked.place});
  if (damage_)
    outlet_.tell_job(*damage_);
}

/// A store that is away is waited for, since an older checkpoint would cost steps.
std::string checkpoint_fetcher::from_store(const file_piece& piece) {
  piece_loaded news{outlet_.worker, found_.prefix, piece.place.offset};
  do {
    try {
      auto bytes = get_piece(*outlet_.store, found_.prefix, piece, released_);
      outlet_.tell_job(news);
      return bytes;
    } catch (const damaged_checkpoint& error) {
      news.damage = error.what();
      const std::lock_guard lock(mutex_);
      outlet_.tell_job(damage_.emplace(news));
    } catch (const input_error&) {
      throw;
    } catch (const std::exception& error) {
      if (!released_.stop_requested())
        outlet_.tell_job(
            job_notice{std::string("the checkpoint cannot be read yet: ") + error.what(), true});
    }
  } while (news.damage.empty() && sleep_unless_stopped(released_, std::chrono::seconds(1)));
  sleep_unless_stopped(released_);
  throw interrupted();
}

} // namespace troupe
