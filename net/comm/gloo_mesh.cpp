#include "net/comm/gloo_mesh.hpp"

#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <climits>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>
#include <set>

namespace troupe {
namespace {

using namespace std::chrono_literals;
using process_group = c10d::ProcessGroupGloo;

// Gloo waits five times this for a connection, and nothing can end that wait sooner.
constexpr auto connect_timeout = 2s;

// Gloo has no endless wait.
constexpr auto transfer_timeout = std::chrono::years(10);

constexpr int greeting_tag = INT_MAX;
constexpr int unanswered_tag = INT_MAX - 1;

/// Lets Gloo exchange addresses through the rendezvous.
class rendezvous_store final : public c10d::Store {
public:
  explicit rendezvous_store(std::weak_ptr<rendezvous> keys) : keys_(std::move(keys)) {}

  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    keys()->put("gloo/" + key, {value.begin(), value.end()});
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const auto value = keys()->get("gloo/" + key);
    return {value.begin(), value.end()};
  }

  // Gloo waits only for keys that it then gets, and `get` waits by itself.
  void wait(const std::vector<std::string>&) override {}
  void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) override {}

  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<rendezvous_store>(keys_);
  }
  int64_t add(const std::string&, int64_t) override { unsupported(); }
  bool deleteKey(const std::string&) override { unsupported(); }
  bool check(const std::vector<std::string>&) override { unsupported(); }
  int64_t getNumKeys() override { unsupported(); }

private:
  [[noreturn]] static void unsupported() {
    throw std::logic_error("Gloo asked the rendezvous for more than put and get");
  }

  std::shared_ptr<rendezvous> keys() const {
    auto keys = keys_.lock();
    if (!keys)
      throw interrupted();
    return keys;
  }

  std::weak_ptr<rendezvous> keys_;
};

/// The cause in one of Gloo's messages, without its source position, advice and backtrace.
std::string cause_of(const std::exception& error) {
  std::string_view text = error.what();
  text = text.substr(0, std::min(text.find('\n'), text.find(". This is typically")));
  if (const auto end = text.find("] "); text.starts_with('[') && end != std::string_view::npos)
    text.remove_prefix(end + 2);
  return std::string(text);
}

int name_of_rank(const communicator_options& options, int rank) {
  return options.rank_names.empty() ? rank : options.rank_names[rank];
}

/// Does `call`, and blames `peer` if it fails.
template <class Call>
auto with_peer(const communicator_options& options, int peer, const Call& call) {
  try {
    return call();
  } catch (const interrupted&) {
    throw;
  } catch (const std::exception& error) {
    const int name = name_of_rank(options, peer);
    throw communication_error(
        "cannot reach rank " + std::to_string(name) + " over Gloo: " + cause_of(error), name);
  }
}

std::vector<at::Tensor> as_tensors(byte_span bytes) {
  return {at::from_blob(bytes.data(), {static_cast<int64_t>(bytes.size())}, at::kByte)};
}

// A lazy device connects to a peer on first use, so a failure tells which peer it was.
c10::intrusive_ptr<c10d::Backend> open_group(const communicator_options& options,
                                             const c10::intrusive_ptr<c10d::Store>& store) {
  const char* names = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string list = names != nullptr ? names : "";
  const auto interface = list.substr(0, list.find(','));
  try {
    auto settings = process_group::Options::create(connect_timeout);
    settings->threads = 0; // They serve only Gloo's own collectives.
    settings->devices = {interface.empty()
                             ? process_group::createDeviceForHostname(options.address, true)
                             : process_group::createDeviceForInterface(interface, true)};
    return c10::make_intrusive<process_group>(store, options.rank, options.size, settings);
  } catch (const interrupted&) {
    throw;
  } catch (const std::exception& error) {
    const auto place = interface.empty() ? options.address + " (the agent's --address)"
                                         : interface + " (GLOO_SOCKET_IFNAME)";
    throw communication_error("Gloo cannot listen on " + place + ": " + cause_of(error),
                              name_of_rank(options, options.rank));
  }
}

} // namespace

broken_pipe_guard::broken_pipe_guard() {
  sigemptyset(&pipe_);
  sigaddset(&pipe_, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
}

broken_pipe_guard::~broken_pipe_guard() {
  const timespec at_once{};
  ::sigtimedwait(&pipe_, nullptr, &at_once);
  ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

struct gloo_mesh::state {
  struct transfer {
    int peer;
    c10::intrusive_ptr<c10d::Work> work;
  };

  void add(int peer, c10::intrusive_ptr<c10d::Work> work) {
    const std::lock_guard lock(mutex);
    transfers.push_back({peer, std::move(work)});
    if (stopped)
      throw interrupted();
  }

  using batch = std::vector<transfer>;

  c10::intrusive_ptr<c10d::Work> post(int tag, const byte_transfer& wanted) const {
    auto tensors = as_tensors(wanted.bytes);
    return with_peer(options, wanted.peer, [&] {
      return wanted.sends ? group->send(tensors, wanted.peer, tag)
                          : group->recv(tensors, wanted.peer, tag);
    });
  }

  bool doomed(const batch& some) const {
    return stopped ||
           std::ranges::any_of(some, [&](auto& each) { return cut_off.contains(each.peer); });
  }

  void wake_doomed() const {
    for (const auto& some : batches)
      if (doomed(some))
        for (const auto& each : some)
          each.work->abort();
  }

  communicator_options options;
  c10::intrusive_ptr<c10d::Backend> group;
  std::vector<int> connected;
  std::vector<std::byte> greetings;
  std::atomic<int> unreached = -1;
  std::mutex mutex; ///< Held to change what follows, and by `interrupt` to read it.
  std::deque<transfer> transfers;
  std::list<batch> batches;
  std::set<int> cut_off;
  bool stopped = false;
};

gloo_mesh::gloo_mesh(const communicator_options& options) : state_(std::make_unique<state>()) {
  state_->options = options;
}

gloo_mesh::~gloo_mesh() = default;

void gloo_mesh::connect(const std::weak_ptr<rendezvous>& keys) {
  const auto& options = state_->options;
  const auto store = c10::make_intrusive<rendezvous_store>(keys);
  state_->group = open_group(options, store);

  // Gloo's timeout starts only when everyone listens, so that a late member is no error.
  store->set("listening/" + std::to_string(options.rank), {1});
  for (int peer = 0; peer < options.size; ++peer)
    if (peer != options.rank)
      store->get("listening/" + std::to_string(peer));

  state_->greetings.resize(options.size);
  const byte_span greetings(state_->greetings);
  for (int peer = 0; peer < options.size; ++peer) {
    if (peer == options.rank)
      continue;
    state_->connected.push_back(peer);
    state_->unreached = peer;
    receive(peer, greeting_tag, greetings.subspan(peer, 1));
    send(peer, greeting_tag, greetings.subspan(options.rank, 1));
  }
  state_->unreached = -1;
  finish();
}

int gloo_mesh::unreached() const {
  return state_->unreached;
}

void gloo_mesh::send(int peer, int tag, byte_span bytes) {
  if (!bytes.empty())
    state_->add(peer, state_->post(tag, {peer, true, bytes}));
}

void gloo_mesh::receive(int peer, int tag, byte_span bytes) {
  if (!bytes.empty())
    state_->add(peer, state_->post(tag, {peer, false, bytes}));
}

void gloo_mesh::finish(size_t count) {
  for (; count > 0 && !state_->transfers.empty(); --count) {
    const auto& oldest = state_->transfers.front();
    const bool done = with_peer(state_->options, oldest.peer,
                                [&] { return oldest.work->wait(transfer_timeout); });
    const std::lock_guard lock(state_->mutex);
    if (!done || state_->stopped)
      throw interrupted();
    state_->transfers.pop_front();
  }
}

void gloo_mesh::exchange(int tag, std::span<const byte_transfer> transfers) {
  auto& self = *state_;
  std::list<state::batch> own(1); // Freed after unlocking.
  const auto batch = own.begin();
  for (const auto& each : transfers)
    if (!each.bytes.empty())
      batch->push_back({each.peer, self.post(tag, each)});

  std::unique_lock lock(self.mutex);
  bool done = !self.doomed(*batch);
  self.batches.splice(self.batches.end(), own);
  lock.unlock();
  {
    const auto take_back = c10::make_scope_exit([&] {
      lock.lock();
      own.splice(own.end(), self.batches, batch);
    });
    for (const auto& each : *batch)
      done = done &&
             with_peer(self.options, each.peer, [&] { return each.work->wait(transfer_timeout); });
  }
  if (done)
    return;
  // A dropped transfer would block its connection, which is still of use unless its peer is cut.
  for (const auto& each : *batch)
    if (!self.stopped && !self.cut_off.contains(each.peer))
      self.transfers.push_back(each);
  throw interrupted();
}

void gloo_mesh::cut(int peer) {
  const std::lock_guard lock(state_->mutex);
  state_->cut_off.insert(peer);
  state_->wake_doomed();
}

void gloo_mesh::interrupt() {
  const std::lock_guard lock(state_->mutex);
  state_->stopped = true;
  state_->wake_doomed();
  for (const auto& transfer : state_->transfers)
    transfer.work->abort();
}

void gloo_mesh::abandon() {
  // Freeing a transfer waits until Gloo's thread has let go of its bytes.
  std::deque<state::transfer> freed_after_unlocking;
  const std::lock_guard lock(state_->mutex);
  freed_after_unlocking.swap(state_->transfers);
}

void gloo_mesh::disconnect() {
  abandon();
  // Gloo's thread does not end while a connection holds data for an abandoned transfer. A receive
  // that times out closes them all; one from a peer already lost fails without doing so.
  std::byte unused{};
  auto tensors = as_tensors({&unused, 1});
  for (const int peer : state_->connected) {
    try {
      state_->group->recv(tensors, peer, unanswered_tag)->wait(1ms);
    } catch (const std::exception&) {
      continue;
    }
  }
  state_->group.reset();
}

} // namespace troupe
