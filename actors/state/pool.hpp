#pragma once

#include "actors/state/lease.hpp"

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace troupe {

/// What an agent offers.
struct node_offer {
  std::string name;
  std::string address;
  milli cpus = 0;
  std::vector<int> gpus;
  std::map<std::string, milli> resources;
  /// Its GPUs are MIG instances. A process can use only one, and NCCL takes all for the same GPU.
  bool mig = false;
};

/// What each worker of a job or a group needs.
struct demand {
  std::string program;
  bool cuda = false;
  milli cpus = 0;
  milli gpus = 0;
  int workers_per_gpu = 1; ///< How many of one job may share a GPU when none is free.
  std::set<std::string> avoided_nodes;
  std::map<std::string, milli> resources;
  job_id group = 0; ///< As in `worker_kind`.
  bool one_per_node = false;
  int64_t memory = 0; ///< In bytes, once it has been measured. It is not reserved.

  bool reserves() const { return cpus > 0 || gpus > 0 || !resources.empty(); }
};

/// What is reserved, in words: `2 CPU, 1 GPU and 0.5 disk`.
std::string format_amounts(milli cpus, milli gpus, const std::map<std::string, milli>& resources);

/// How the workers of a group lie on the nodes.
struct layout {
  bool packed = false; ///< On as few nodes as possible, and not evenly over all.
  bool own_gpus_only = false;
};

/// The cluster's nodes and workers, and what is reserved on them. Pure.
class pool {
public:
  struct worker {
    lease terms;
    job_id job = 0;        ///< 0 while it is idle.
    bool retiring = false; ///< It is lent to no other job.
  };

  struct grant {
    lease terms;
    bool is_new = false; ///< Its process has yet to be started.
  };

  explicit pool(worker_id first_worker = 1) : next_worker_(first_worker) {}

  /// Adds a node or updates it. It is open to new workers.
  void add_node(const node_offer& offer);
  void set_open(const std::string& node, bool open);
  /// What is left for new workers; negative if that is not known.
  void set_free_memory(const std::string& node, int64_t bytes);
  /// Changes that figure, if it is known.
  void add_free_memory(const std::string& node, int64_t bytes);
  /// Forgets a node that has no workers.
  void remove_node(const std::string& node);

  /// Gives a GPU to no more workers of `job`, or with 0 of anybody.
  void rule_out_gpu(const std::string& node, int gpu, job_id job, const std::string& why);
  /// Lets all of a node's GPUs be used again.
  void forgive_gpus(const std::string& node);
  /// Whether the cluster has GPUs, and all are ruled out for `job`.
  bool all_gpus_ruled_out(job_id job) const;
  /// A GPU that is ruled out for `job`, and why; empty if there is none.
  std::string gpu_outage(job_id job) const;
  /// Those of the open nodes, failed ones too.
  int offered_gpus() const;
  /// The idle workers whose CUDA context is on one of these GPUs.
  std::vector<worker_id> idle_on(const std::string& node, const std::vector<int>& gpus) const;

  /// Works out what `job.device` and `job.gpus` leave to the cluster. Throws `input_error`.
  demand demand_of(const job_settings& job) const;

  /// What `job.workers = auto` means. Throws `input_error`.
  int automatic_size(const demand& needs) const;

  /// Reserves one worker, a warm one if possible, on the node that has fewest of this job's, and
  /// of those on the least busy.
  std::optional<grant> lend(job_id job, const demand& needs);

  /// Reserves `count` more workers for `needs.group`, or none. Each is a process to be started.
  std::vector<lease> lend_all(const demand& needs, int count, const layout& how);

  /// Why `lend_all` finds no place.
  std::string shortage(const demand& needs, int count) const;

  /// The nodes on which `lend` could place one more.
  std::vector<std::string> nodes_with_room(job_id job, const demand& needs) const;

  /// Why `lend` finds no place.
  std::string shortage(const demand& needs) const;

  /// How many of a job's workers would be better placed elsewhere: on a GPU of their own, or on a
  /// node that has at least two fewer of them.
  int misplaced_workers(job_id job, demand needs) const;

  /// Adds an idle worker like one that was killed, if its node is open.
  std::optional<lease> add_idle(const lease& like);

  /// Takes over a lease from before a restart. Its node is closed until it joins.
  void restore(job_id job, const lease& terms);

  void give_back(worker_id id);
  void retire(worker_id id);
  void remove(worker_id id);

  const worker* find(worker_id id) const;
  std::vector<worker_id> workers_on(const std::string& node) const;
  std::vector<worker_id> workers_of(job_id job) const;
  int count_workers(job_id job) const;
  worker_id next_worker() const { return next_worker_; }
  bool has_open_node() const;

  /// All but `silent` and `idle_pids`, which the supervisor knows.
  std::vector<node_status> status() const;

private:
  struct node {
    node_offer offer;
    bool open = false;
    int64_t free_memory = -1;
    milli used_cpus = 0;
    std::map<int, milli> used_gpus;
    std::map<std::string, milli> used_resources;
    std::map<int, int> gpu_workers;
    std::map<int, int> gpu_sharers; ///< Workers that have reserved nothing of their GPU.
    std::map<std::pair<int, job_id>, std::string> ruled_out; ///< As in `rule_out_gpu`.
    std::map<job_id, int> job_workers;
    std::map<worker_id, worker> workers;
  };

  static constexpr milli whole = 1000;

  template <class Map, class Key>
  static typename Map::mapped_type amount_in(const Map& amounts, const Key& key) {
    const auto found = amounts.find(key);
    return found == amounts.end() ? 0 : found->second;
  }

  static std::optional<lease> fit(const node& host, job_id job, const demand& needs);
  // pool_gpus.cpp
  static bool may_use(const node& host, int gpu, job_id job);
  static milli free_share(const node& host, int gpu, job_id job);
  static bool choose_gpus(const node& host, job_id job, const demand& needs, lease& terms);
  static void show_usable_gpus(const node& host, job_id job, lease& terms);
  int working_gpus() const;

  static int busy_workers(const node& host);
  static int room_on(const node& host, const demand& needs, int most);
  std::set<std::string> all_but_best_to_pack(const demand& needs, int count) const;
  void show_gpus(worker_id id, bool own_only);
  static const worker* warm_worker(const node& host, const lease& terms);
  static lease idle_terms(const lease& lent);
  static void account(node& host, const worker& lent, int sign);
  void insert(const worker& added);

  std::map<std::string, node> nodes_;
  std::map<worker_id, std::string> homes_;
  worker_id next_worker_;
};

} // namespace troupe
