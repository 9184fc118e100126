// ThreadSanitizer cannot see the atomics inside CAF's prebuilt library, and would call every
// message a race. In a TSan build these functions take the place of CAF's, tell it of the hand-off,
// and call the real ones. In any other build this file is empty.
#ifdef __SANITIZE_THREAD__

#include <caf/blocking_actor.hpp>
#include <caf/scheduled_actor.hpp>

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

namespace {

/// CAF's own version of the function that calls this, with `this` as its first argument.
template <class Function>
[[gnu::noinline]] Function* real_function() {
  Dl_info caller{};
  ::dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, caller.dli_sname));
}

/// An actor's turn follows its earlier turns, and the sending of its messages.
class turn {
public:
  explicit turn(void* actor) : actor_(actor) { __tsan_acquire(actor_); }
  ~turn() { __tsan_release(actor_); }

private:
  void* actor_;
};

/// Drops a reference in TSan's sight, unless it is the last, which is left to CAF.
bool drop_shared(std::atomic<size_t>& count) {
  for (auto seen = count.load(); seen > 1;)
    if (count.compare_exchange_weak(seen, seen - 1))
      return true;
  return false;
}

} // namespace

namespace caf {

void scheduled_actor::enqueue(mailbox_element_ptr element, execution_unit* unit) {
  static auto* real = real_function<void(scheduled_actor*, mailbox_element_ptr, execution_unit*)>();
  __tsan_release(this);
  real(this, std::move(element), unit);
}

bool scheduled_actor::activate(execution_unit* unit) {
  static auto* real = real_function<bool(scheduled_actor*, execution_unit*)>();
  const turn running(this);
  return real(this, unit);
}

scheduled_actor::activation_result scheduled_actor::reactivate(mailbox_element& element) {
  static auto* real = real_function<activation_result(scheduled_actor*, mailbox_element&)>();
  const turn running(this);
  return real(this, element);
}

void blocking_actor::enqueue(mailbox_element_ptr element, execution_unit* unit) {
  static auto* real = real_function<void(blocking_actor*, mailbox_element_ptr, execution_unit*)>();
  __tsan_release(this);
  real(this, std::move(element), unit);
}

intrusive::task_result blocking_actor::mailbox_visitor::operator()(mailbox_element& element) {
  static auto* real = real_function<intrusive::task_result(mailbox_visitor*, mailbox_element&)>();
  const turn running(self);
  return real(this, element);
}

void ref_counted::deref() const noexcept {
  static auto* real = real_function<void(const ref_counted*)>();
  if (!drop_shared(rc_))
    real(this);
}

void intrusive_ptr_release(actor_control_block* actor) {
  static auto* real = real_function<void(actor_control_block*)>();
  if (!drop_shared(actor->strong_refs))
    real(actor);
}

} // namespace caf

#endif
