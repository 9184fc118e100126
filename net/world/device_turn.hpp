#pragma once

#include <stop_token>

namespace troupe {

/// One world's claim on the turn that all NCCL worlds of a process share.
///
/// Communicators on one GPU can deadlock unless all ranks launch in one order. So a process has one
/// operation on its GPU at a time. The members of an operation take their turns only when all of
/// them have started it, and in the order of their process numbers, so no waits form a circle.
class device_turn {
public:
  device_turn() = default;
  device_turn(const device_turn&) = delete;
  device_turn& operator=(const device_turn&) = delete;

  /// For one operation. Throws `interrupted` on `stop`.
  void take(const std::stop_token& stop);

  /// Only after a success: a failed operation may still be on the GPU.
  void give_back();

  /// For the abort, which must not run beside another world's call either. An operation of this
  /// world that has the turn loses it to this.
  void take_for_good();
  void give_back_for_good();

private:
  bool for_good_ = false;
};

} // namespace troupe
