#include "tests/simulated_gpu/nccl_peers.hpp"

#include "tests/simulated_gpu/card.hpp"

#include <fcntl.h>
#include <random>
#include <set>
#include <sstream>
#include <sys/file.h>

namespace troupe::testing::nccl_double {
namespace {

std::string variable_or(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

} // namespace

ncclUniqueId peers::make_id() {
  std::random_device random;
  const auto name = "troupe-nccl-" + std::to_string(random()) + std::to_string(random());
  std::filesystem::create_directory(std::filesystem::temp_directory_path() / name);
  ncclUniqueId id{};
  name.copy(id.internal, sizeof id.internal - 1);
  return id;
}

peers::peers(const ncclUniqueId& id, int rank, int size, int card)
    : folder_(std::filesystem::temp_directory_path() / id.internal),
      keys_(std::make_shared<folder_rendezvous>(folder_)),
      collectives_(make_communicator({.rank = rank, .size = size})),
      own_{.host = variable_or("SIMULATED_HOST", "here"), .card = gpu::card_name(card)} {
  own_.host_id = variable_or("NCCL_HOSTID", own_.host);
}

std::filesystem::path peers::lock_of(int rank) const {
  return folder_ / ("lock " + std::to_string(rank));
}

void peers::connect() {
  const int rank = collectives_->rank();
  own_lock_ = unique_fd(::open(lock_of(rank).c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600));
  ::flock(own_lock_.get(), LOCK_EX);
  keys_->put("place " + std::to_string(rank), own_.host + " " + own_.host_id + " " + own_.card);
  for (int other = 0; other < collectives_->size(); ++other) {
    auto& theirs = places_.emplace_back();
    std::istringstream(keys_->get("place " + std::to_string(other))) >> theirs.host >>
        theirs.host_id >> theirs.card;
    if (other != rank && theirs.host_id == own_.host_id)
      neighbours_locks_.emplace_back(::open(lock_of(other).c_str(), O_RDONLY | O_CLOEXEC));
  }
  collectives_->connect(keys_);
}

bool peers::share_a_gpu() const {
  std::set<std::pair<std::string, std::string>> buses;
  // All MIG instances are on the bus of their GPU.
  for (const auto& each : places_)
    buses.emplace(each.host_id, each.card.starts_with("MIG-") ? "MIG" : each.card);
  return buses.size() < places_.size();
}

std::optional<ncclResult_t> peers::link_fault() const {
  for (const auto part : {&place::host, &place::card}) {
    std::set<std::string> names;
    for (const auto& each : places_)
      names.insert(each.*part);
    if (names.size() < 2)
      continue;
    for (const auto& name : names) {
      if (gpu::fault_fires("mute-" + name))
        return ncclSuccess;
      if (gpu::fault_fires("cut-" + name))
        return ncclRemoteError;
      if (gpu::fault_fires("one-sided-" + name))
        return own_.*part == name ? ncclSystemError : ncclSuccess;
      if (gpu::fault_fires("down-" + name))
        return own_.*part == name ? ncclSystemError : ncclRemoteError;
    }
  }
  return std::nullopt;
}

void peers::interrupt() {
  keys_->abort();
  collectives_->abort();
}

void peers::close() {
  own_lock_ = {};
  collectives_->close();
  for (const auto& lock : std::exchange(neighbours_locks_, {}))
    ::flock(lock.get(), LOCK_SH);
  std::error_code raced_with_a_peer;
  std::filesystem::remove_all(folder_, raced_with_a_peer);
}

} // namespace troupe::testing::nccl_double
