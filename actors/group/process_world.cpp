#include "actors/group/process_world.hpp"

#include "actors/group/group_lock.hpp"

#include <fmt/format.h>

namespace troupe::detail {
namespace {

uint64_t last_world = 0;

} // namespace

process_world::process_world(worker_list members, backend kind)
    : number_(++last_world), members_(std::move(members)), kind_(kind) {
  for (const auto& each : members_)
    unfenced_.insert(each.get());
}

worker_id process_world::rank_of(const remote_worker& member) const {
  return std::ranges::find_if(members_, [&](auto& each) { return each.get() == &member; }) -
         members_.begin();
}

void process_world::on(const remote_worker& from, signal_kind kind, std::string bytes) {
  if (kind == signal_kind::fenced) {
    count_fenced(from);
  } else if (kind == signal_kind::broken) {
    end(bytes);
  } else if (kind == signal_kind::key_wanted) {
    if (const auto value = keys_.get(bytes, rank_of(from)))
      from.tell(signal_kind::key_put, number_, packed(std::tie(bytes, *value)));
  } else {
    const auto [key, value] = unpacked<key_and_value>(bytes);
    const auto answer = share(std::move(bytes));
    for (const auto rank : keys_.put(key, value))
      members_.at(static_cast<size_t>(rank))->tell(signal_kind::key_put, number_, answer);
  }
}

void process_world::on_lost(const remote_worker& member) {
  end(fmt::format("rank {} {}", rank_of(member), *member.lost));
  count_fenced(member);
}

void process_world::end(const std::string& why) {
  if (ended_)
    return;
  ended_ = why;
  const auto reason = share(why);
  for (const auto& each : members_)
    each->tell(signal_kind::fence, number_, reason);
}

void process_world::count_fenced(const remote_worker& member) {
  if (unfenced_.erase(&member) == 0 || !unfenced_.empty())
    return;
  for (const auto& each : members_) {
    each->tell(signal_kind::abort, number_);
    each->world.reset();
  }
  group_lock::notify();
}

} // namespace troupe::detail
