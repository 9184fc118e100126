#pragma once

#include "model/train/sharded_trainer.hpp"
#include "tests/comm/thread_world.hpp"
#include "tests/model/decoded_data.hpp"
#include "tests/model/idx_files.hpp"
#include "tests/model/tensor_values.hpp"
#include "tests/model/toy_models.hpp"

#include <algorithm>
#include <memory>
#include <vector>

namespace troupe::testing {

/// Shared memory reduces after backward, and TCP during it.
inline constexpr std::array cpu_backends = {backend::shared_memory, backend::tcp};

/// A job on toy images: 50 steps of 16, in epochs that end with a batch of 5.
struct toy_job {
  toy_job() { register_toy_models(); }

  /// Changes a setting, as `--set` would.
  toy_job& set(const std::string& assignment) {
    settings.push_back(parse_override(assignment));
    return *this;
  }

  toy_job& set(std::initializer_list<std::string> assignments) {
    for (const auto& assignment : assignments)
      set(assignment);
    return *this;
  }

  job_settings job() const {
    auto parsed = parse_job(settings);
    if (with_files)
      parsed.data = write_data(dir, train, test);
    return parsed;
  }

  /// Its buckets are so small that a toy model has several.
  std::unique_ptr<trainer> make_trainer(int full_size = 1, int device = -1) const {
    trainer_options options{
        .job = job(), .full_size = full_size, .device = device, .bucket_bytes = 512};
    decoded_data files;
    options.decoded = files.add(options.job.data);
    if (options.job.shard_optimizer)
      return std::make_unique<sharded_trainer>(options);
    return std::make_unique<trainer>(options);
  }

  bool with_files = true;
  temp_dir dir;
  toy_images train{101, 1};
  toy_images test{37, 2};
  setting_list settings = {parse_override("job.model=tangled"), parse_override("job.steps=50"),
                           parse_override("job.batch=16"), parse_override("optimizer.lr=0.01")};
};

/// The workers of one job as threads, led as a supervisor would lead them.
template <class Member>
struct crew_of {
  using work = std::function<void(Member&, communicator&)>;

  crew_of(const auto& job, int size, backend kind = backend::shared_memory) : kind(kind) {
    for (int rank = 0; rank < size; ++rank)
      members.push_back(job.make_trainer(size));
  }

  int size() const { return static_cast<int>(members.size()); }
  Member& operator[](int rank) const { return *members.at(rank); }

  sync_plan plan() const {
    const auto held = [](const auto& member) { return member->held_step(); };
    const auto source = std::ranges::max_element(members, {}, held);
    const auto behind = [&](const auto& member) { return held(member) != held(*source); };
    return {.source = static_cast<int>(source - members.begin()),
            .step = held(*source).value_or(0),
            .transfer = !held(*source) || std::ranges::any_of(members, behind)};
  }

  /// One generation: all members sync and do `task`, and are parked however that ends.
  void run(thread_world& world, const work& task) const {
    const auto agreed = plan();
    std::exception_ptr failure;
    try {
      world.run([&](communicator& comm) {
        auto own = agreed;
        own.leaving = comm.rank() >= size() - leavers;
        (*this)[comm.rank()].sync(comm, own);
        task((*this)[comm.rank()], comm);
      });
    } catch (...) {
      failure = std::current_exception();
    }
    world.close();
    for (const auto& member : members)
      member->park();
    if (failure)
      std::rethrow_exception(failure);
  }

  void run(const work& task) const {
    thread_world world(size(), kind);
    run(world, task);
  }

  /// Trains up to `last`, by default to the end, and checks that all members then agree.
  std::vector<step_result> train(std::optional<int64_t> last = {}) const {
    std::vector<std::vector<step_result>> results(members.size());
    run([&](Member& member, communicator& comm) {
      while (member.held_step() < last.value_or(endless_steps) && member.has_next_step(comm, {}))
        results[comm.rank()].push_back(member.step(comm, {}));
    });
    const auto loss_bits = [](const step_result& step) {
      return std::bit_cast<int64_t>(step.loss);
    };
    for (int rank = 1; rank < size(); ++rank) {
      BOOST_TEST(std::ranges::equal(results[rank], results[0], {}, loss_bits, loss_bits));
      BOOST_TEST((members[rank]->export_state() == members[0]->export_state()));
    }
    return results[0];
  }

  std::optional<evaluation> evaluate() const {
    std::vector<std::optional<evaluation>> results(members.size());
    run([&](Member& member, communicator& comm) {
      results[comm.rank()] = member.evaluate(comm, {}, [] {});
    });
    return results.back();
  }

  /// The state of rank 0 after training to the end.
  file_bytes final_state() const {
    train();
    return members[0]->export_state();
  }

  backend kind;
  int leavers = 0; ///< The last ranks.
  std::vector<std::shared_ptr<Member>> members;
};

using crew = crew_of<trainer>;

inline double weights_apart(const learner& one, const learner& other) {
  return largest_difference(read_safetensors(one.export_model()),
                            read_safetensors(other.export_model()));
}

} // namespace troupe::testing
