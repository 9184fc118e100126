#pragma once

#include "tests/comm/thread_world.hpp"

#include <ATen/ATen.h>

#include <string_view>
#include <vector>

namespace troupe::testing {

/// Reports each operation of a real communicator. Like an aborted NCCL, it leaves junk in the
/// tensors of the operations that did not succeed.
class watched_communicator final : public communicator {
public:
  /// Called by a rank's thread with "all_reduce", "broadcast", "allocate", or after a wait
  /// "finished".
  using watcher = std::function<void(std::string_view moment)>;

  watched_communicator(const communicator_options& options, watcher watch)
      : communicator(options), inner_(make_communicator(options)), watch_(std::move(watch)) {}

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
    for (const auto& each : std::exchange(unfinished_, {}))
      std::ranges::fill(each.bytes(), std::byte{0xff});
  }

  void do_connect(const std::shared_ptr<rendezvous>& keys) override { inner_->connect(keys); }

  std::shared_ptr<std::byte> do_allocate_shared(size_t bytes) override {
    watch_("allocate");
    return inner_->allocate_shared(bytes);
  }

  void do_start(const collective& operation, bool /*awaited*/) override {
    watch_(operation.reduces() ? "all_reduce" : "broadcast");
    if (operation.reduces())
      reduced_addresses.push_back(operation.data.data);
    if (operation.kind != collective_kind::broadcast || operation.root != rank())
      unfinished_.push_back(operation.data);
    inner_->start(operation);
  }

  void do_wait(const condition& also) override {
    inner_->wait(also);
    watch_("finished");
    if (!fenced())
      unfinished_.clear();
  }

  void do_abort() override { inner_->abort(); }

  std::shared_ptr<communicator> inner_;
  watcher watch_;
  std::vector<buffer> unfinished_;
};

} // namespace troupe::testing
