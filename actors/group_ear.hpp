#pragma once

#include "actors/booking.hpp"
#include "actors/wire/interfaces.hpp"

#include <memory>

namespace troupe {

/// A booking, with the actor that listens for it.
class group_ear final : public booking {
public:
  group_ear(caf::actor_system& system, const supervisor_actor& supervisor, booking_listener tell);
  group_ear(const group_ear&) = delete;
  group_ear& operator=(const group_ear&) = delete;
  ~group_ear() override;

  caf::strong_actor_ptr handle() const;
  void opened_as(job_id group) { group_ = group; }

  job_id id() const override { return group_; }
  void change(int64_t request, const std::vector<worker_id>& release, int add) override;
  void end(int64_t request) override;
  void ranked(const std::vector<seat>& seats) override;

private:
  struct audience;
  class actor;

  supervisor_actor supervisor_;
  std::shared_ptr<audience> audience_;
  driver_actor actor_;
  job_id group_ = 0;
};

} // namespace troupe
