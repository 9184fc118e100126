// What goes wrong in the simulated cluster.
#include "base/errors.hpp"
#include "tests/state/simulation.hpp"

namespace troupe::testing {

simulation::process* simulation::victim() {
  const auto members = pool_.workers_of(1);
  if (members.empty())
    return nullptr;
  const auto found =
      processes_.find(members[static_cast<size_t>(world_.pick(static_cast<int>(members.size())))]);
  return found != processes_.end() && found->second.alive ? &found->second : nullptr;
}

void simulation::disconnect(process& from) {
  from.connected = false;
  from.inbox.clear();
  from.worker.outbox.clear();
}

void simulation::inject_fault() {
  auto* target = victim();
  if (target == nullptr)
    return;
  const auto until = now_ + 1 + world_.pick(150);
  const auto strike = [this](const char* name, const auto& action) {
    try {
      action();
      note(name);
    } catch (const input_error&) {
      note("command refused");
    }
  };
  const int kind = world_.pick(job_ ? 18 : 7);
  if (kind <= 1)
    strike("kill", [&] { target->alive = false; });
  else if (kind == 2)
    strike("freeze", [&] { target->frozen_until = until; });
  else if (kind == 3)
    strike("partition", [&] { cut_until_[target->node] = until; });
  else if (kind == 4)
    strike("lost messages", [&] { disconnect(*target); });
  else if (kind == 5 && target->worker.break_link())
    note("broken link", std::to_string(++broken_links_));
  else if (kind == 6 && world_.chance(0.3))
    strike("hang", [&] { target->hung = true; });
  else if (kind == 7)
    strike("scale", [&] { job_->scale(1 + world_.pick(6)); });
  else if (kind == 8)
    strike("drain", [&] { job_->drain(world_.pick(4)); });
  else if (kind == 9)
    strike("node leaves", [&] {
      for (const auto id : pool_.workers_on(target->node))
        job_->must_leave(id);
    });
  else if (kind == 10)
    strike("supervisor crash", [&] { crash_supervisor(); });
  else if (kind == 11)
    strike("supervisor freeze", [&] { supervisor_frozen_until_ = until; });
  else if (kind == 15 && target->worker.throw_exception())
    note("exception");
  else if (kind == 16)
    strike("move", [&] { job_->move_workers(1); });
  else if (kind == 17 && job_->set_aside(id_of(*target)))
    note("set aside");
  else if (kind == 14)
    strike("spoilt GPU", [&] { spoil_gpu(*target); });
  else if (kind == 13 && job_->request_checkpoint())
    note("checkpoint asked for");
  else if (kind == 12 && world_.chance(0.1))
    strike("cancel", [&] {
      cancelled_ = true;
      job_->stop({job_state::cancelled, "cancelled"}, world_.chance(0.5));
    });
}

worker_id simulation::id_of(const process& one) const {
  return std::ranges::find(processes_, &one, [](auto& each) { return &each.second; })->first;
}

void simulation::spoil_gpu(process& of) {
  using enum gpu_fault::source;
  const auto id = id_of(of);
  of.alive = false;
  const bool was_stopping = job_->stopping();
  job_->gpu_spoilt(id, 0, of.worker.step, {world_.chance(0.5) ? hardware : unclear, "bad"});
  pool_.remove(id);
  // Twice in one step is taken for the model's fault.
  cancelled_ = cancelled_ || job_->stopping() != was_stopping;
}

void simulation::crash_supervisor() {
  job_.reset();
  parts_ = {};
  attempts_.clear();
  restart_at_ = now_ + world_.pick(100);
  for (auto& [id, each] : processes_)
    disconnect(each);
}

void simulation::restart_supervisor() {
  pool_ = pool(pool_.next_worker());
  for (const auto* name : {"a", "b", "c"})
    pool_.add_node({.name = name, .address = "127.0.0.1"});
  for (const auto& entry : stored_.members) {
    const auto id = entry.terms.worker;
    pool_.restore(1, entry.terms);
    const auto [found, was_reaped] = processes_.try_emplace(id, id);
    auto& each = found->second;
    each.node = entry.terms.node;
    each.alive = each.alive && !was_reaped;
    each.expected = each.silent = true;
    each.doomed = false; // The order to kill it may have gone down with the supervisor.
  }
  job_.emplace(rules_, stored_, world_.checkpoint_step != no_step);
  wanted_ = granted_ = 0;
  stored_revision_ = -1;
  supervisor_frozen_until_ = 0;
}

} // namespace troupe::testing
