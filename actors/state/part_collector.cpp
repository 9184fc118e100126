#include "actors/state/part_collector.hpp"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

constexpr size_t most_ended_saves = 16;

bool parts_fit(const std::vector<part_offer>& parts) {
  uint64_t bytes = 0;
  for (int index = 0; const auto& part : parts) {
    if (part.outline.index != index++ || part.outline.layout != parts[0].outline.layout)
      return false;
    bytes += part.outline.bytes;
  }
  return bytes == parts[0].outline.file_bytes;
}

} // namespace

void part_collector::offered(const part_offer& offer) {
  const auto is_shared = offer.outline.count > 1;
  for (auto& each : files_) {
    auto& parts = each.attempt.parts;
    const auto own = std::ranges::find(parts, offer.worker, &part_offer::worker);
    if (own != parts.end() && own->parcel == offer.parcel) {
      if (each.attempt.number != 0 && !each.attempt.is_whole())
        end_attempt(each);
      return;
    }
    if (is_shared && own == parts.end() && each.any().id == offer.id && !each.has_all_parts()) {
      parts.push_back(offer);
      std::ranges::sort(parts, {}, [](const part_offer& part) { return part.outline.index; });
      return;
    }
  }
  if (is_shared && std::ranges::count(ended_, offer.id) > 0)
    news_.dropped.push_back(offer);
  else
    files_.push_back({{.parts = {offer}}});
}

void part_collector::end_attempt(file& which) {
  if (which.attempt.number != 0)
    news_.abandoned.push_back(which.attempt.number);
  which.attempt = {.parts = std::move(which.attempt.parts)};
}

void part_collector::remember_as_ended(const part_offer& offer) {
  if (offer.outline.count > 1)
    ended_.push_back(offer.id);
  if (ended_.size() > most_ended_saves)
    ended_.pop_front();
}

/// A file whose bytes are all stored needs its workers no more.
void part_collector::drop_if(const std::function<bool(const file&)>& test) {
  std::erase_if(files_, [&](file& each) {
    if ((each.attempt.number != 0 && each.attempt.is_whole()) || !test(each))
      return false;
    end_attempt(each);
    remember_as_ended(each.any());
    std::ranges::copy(each.attempt.parts, std::back_inserter(news_.dropped));
    return true;
  });
}

void part_collector::forget(worker_id worker) {
  drop_if([&](const file& each) {
    return std::ranges::count(each.attempt.parts, worker, &part_offer::worker) > 0;
  });
}

void part_collector::give_up(const save_id& id) {
  drop_if([&](const file& each) { return each.any().id == id && !each.has_all_parts(); });
  remember_as_ended({.id = id, .outline = {.count = 2}});
}

void part_collector::give_up(file_kind kind, std::optional<worker_id> of_worker) {
  drop_if([&](const file& each) {
    return each.any().kind == kind && of_worker.value_or(each.any().worker) == each.any().worker;
  });
}

file_attempt* part_collector::find(int64_t attempt) {
  const auto found =
      std::ranges::find(files_, attempt, [](const file& each) { return each.attempt.number; });
  return found == files_.end() ? nullptr : &found->attempt;
}

void part_collector::retry(int64_t attempt) {
  for (auto& each : files_)
    if (each.attempt.number == attempt)
      end_attempt(each);
}

void part_collector::retry_all() {
  for (auto& each : files_)
    if (!each.attempt.is_whole())
      end_attempt(each);
}

void part_collector::finish(int64_t attempt) {
  std::erase_if(files_, [&](file& each) {
    if (each.attempt.number != attempt)
      return false;
    remember_as_ended(each.any());
    end_attempt(each);
    return true;
  });
}

bool part_collector::is_next(const file& which) const {
  std::map<worker_id, int64_t> parcels;
  for (const auto& part : which.attempt.parts)
    parcels[part.worker] = part.parcel;
  return std::ranges::none_of(files_, [&](const file& other) {
    if (other.attempt.number != 0 && other.any().kind == file_kind::checkpoint &&
        which.any().kind == file_kind::checkpoint)
      return true;
    return std::ranges::any_of(other.attempt.parts, [&](const part_offer& part) {
      const auto found = parcels.find(part.worker);
      return found != parcels.end() && part.parcel < found->second;
    });
  });
}

part_collector::news part_collector::settle(const std::function<bool(const save_id&)>& may_come) {
  drop_if([&](const file& each) {
    if (!each.has_all_parts())
      return !may_come(each.any().id);
    if (each.attempt.number != 0 || parts_fit(each.attempt.parts))
      return false;
    news_.misfits.push_back(each.any());
    return true;
  });
  for (auto& each : files_)
    if (each.attempt.number == 0 && each.has_all_parts() && is_next(each)) {
      each.attempt.number = ++attempts_;
      news_.begun.push_back(&each.attempt);
    }
  return std::exchange(news_, {});
}

bool part_collector::has_whole_checkpoint() const {
  return std::ranges::any_of(files_, [](const file& each) {
    return each.any().kind == file_kind::checkpoint && each.has_all_parts();
  });
}

} // namespace troupe
