#pragma once

#include "net/comm/back_ends.hpp"
#include "tests/comm/thread_world.hpp"

#include <ATen/ATen.h>

#include <string_view>
#include <vector>

namespace troupe::testing {

/// Reports each operation of a real communicator. Like an aborted NCCL, it leaves junk in the
/// tensors of the operations that did not succeed.
class watched_communicator final : public host_communicator {
public:
  /// Called by a rank's thread with "all_reduce", "broadcast", or after a wait "finished".
  using watcher = std::function<void(std::string_view moment)>;

  watched_communicator(const communicator_options& options, watcher watch)
      : host_communicator(options), inner_(make_communicator(options)), watch_(std::move(watch)) {}

  static thread_world::factory factory(const watcher& watch) {
    return [watch](const communicator_options& options) {
      return std::make_shared<watched_communicator>(options, watch);
    };
  }

  bool overlaps() const override { return inner_->overlaps(); }

  std::vector<const void*> reduced_addresses;

private:
  void do_close() override {
    inner_->close();
    for (const auto& tensor : std::exchange(unfinished_, {}))
      tensor.view({-1}).view(at::kByte).fill_(0xff);
  }

  void do_connect(const std::shared_ptr<rendezvous>& keys) override { inner_->connect(keys); }

  void do_expose(const at::Tensor& tensor) override { inner_->expose(tensor); }

  void do_all_reduce(const at::Tensor& tensor, reduction how) override {
    watch_("all_reduce");
    reduced_addresses.push_back(tensor.const_data_ptr());
    unfinished_.push_back(tensor);
    inner_->start_all_reduce(tensor, how);
  }

  void do_broadcast(const at::Tensor& tensor, int root) override {
    watch_("broadcast");
    if (root != rank())
      unfinished_.push_back(tensor);
    inner_->start_broadcast(tensor, root);
  }

  void do_wait() override {
    inner_->wait();
    watch_("finished");
    if (!fenced())
      unfinished_.clear();
  }

  void do_abort() override { inner_->abort(); }

  std::shared_ptr<communicator> inner_;
  watcher watch_;
  std::vector<at::Tensor> unfinished_;
};

} // namespace troupe::testing
