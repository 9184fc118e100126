#include "troupe/world.hpp"

#include "net/world/member.hpp"

namespace troupe {
namespace {

using kind = detail::call_kind;

detail::tensor_list run_in(detail::world_member& member, const detail::collective_call& call) {
  try {
    return member.run(call);
  } catch (const collective_mismatch& mismatch) {
    throw member.error(mismatch.what());
  }
}

at::Tensor defined(const at::Tensor& into) {
  if (!into.defined())
    throw input_error("cannot receive into an undefined tensor");
  return into;
}

} // namespace

const std::string& world::name() const {
  return member_->options().world;
}

int world::rank() const {
  return member_->options().rank;
}

std::weak_ptr<const void> world::connection() const {
  return member_;
}

int world::size() const {
  return member_->options().size;
}

operation world::formed() const {
  return member_->formed();
}

std::string world::backend() const {
  formed().wait();
  return name_of(member_->kind());
}

std::optional<std::string> world::ended() const {
  return member_->ended();
}

void world::leave() const {
  member_->leave();
}

operation world::start_send(const at::Tensor& tensor, int to) const {
  return member_->start_send({tensor}, to);
}

operation world::start_receive(int from) const {
  return member_->start_receive({}, from);
}

operation world::start_receive(const at::Tensor& into, int from) const {
  return member_->start_receive(defined(into), from);
}

operation world::start_broadcast(const at::Tensor& tensor, int root) const {
  return member_->start({kind::broadcast, {tensor}, root});
}

operation world::start_reduce(const at::Tensor& tensor, int root, reduce_op how) const {
  return member_->start({kind::reduce, {tensor}, root, how});
}

operation world::start_all_reduce(const at::Tensor& tensor, reduce_op how) const {
  return member_->start({kind::all_reduce, {tensor}, 0, how});
}

operation world::start_gather(const at::Tensor& tensor, int root) const {
  return member_->start({kind::gather, {tensor}, root});
}

operation world::start_all_gather(const at::Tensor& tensor) const {
  return member_->start({kind::all_gather, {tensor}});
}

operation world::start_all_to_all(const std::vector<at::Tensor>& parts) const {
  return member_->start({kind::all_to_all, parts});
}

operation world::start_scatter(const std::vector<at::Tensor>& parts, int root) const {
  return member_->start({kind::scatter, parts, root});
}

operation world::start_reduce_scatter(const at::Tensor& tensor, reduce_op how) const {
  return member_->start({kind::reduce_scatter, {tensor}, 0, how});
}

operation world::start_barrier() const {
  return member_->start({kind::barrier});
}

void world::send(const at::Tensor& tensor, int to) const {
  member_->send({tensor}, to);
}

at::Tensor world::receive(int from) const {
  return member_->receive({}, from).tensor;
}

void world::receive(const at::Tensor& into, int from) const {
  member_->receive(defined(into), from);
}

void world::all_reduce(const at::Tensor& tensor, reduce_op how) {
  run_in(*member_, {kind::all_reduce, {tensor}, 0, how});
}

void world::broadcast(const at::Tensor& tensor, int root) {
  run_in(*member_, {kind::broadcast, {tensor}, root});
}

std::vector<at::Tensor> world::all_gather(const at::Tensor& tensor) {
  return run_in(*member_, {kind::all_gather, {tensor}});
}

void world::barrier() {
  run_in(*member_, {kind::barrier});
}

} // namespace troupe
