#include "actors/disk/state_folder.hpp"

#include "base/errors.hpp"
#include "base/small_files.hpp"
#include "base/staged_file.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <fcntl.h>
#include <fstream>

namespace troupe {

// The names of these fields are the stored format.
NLOHMANN_JSON_SERIALIZE_ENUM(job_state, {{job_state::failed, "failed"},
                                         {job_state::cancelled, "cancelled"},
                                         {job_state::completed, "completed"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(setting, key, value, origin, folder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(worker_kind, program, cuda, own_host_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(lease, worker, kind, node, address, gpus, device, gpu_share,
                                   cpus, node_cpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(verdict, state, reason, bad_input)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(membership_record::entry, terms, pid, may_hold, leaving,
                                   released)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(membership_record, generation, wanted, intact, stopping, end,
                                   members)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(job_record, id, settings, out, full_size, membership, ended,
                                   last_step, total_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(python_program, interpreter, folder, arguments,
                                                environment, sources, script, standby)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(cluster_record, cluster, port, next_job, next_worker)

namespace fs = std::filesystem;
namespace {

constexpr int state_version = 1;
constexpr const char* cluster_copy_name = "cluster.copy.json";

class damaged_record : public input_error {
public:
  using input_error::input_error;
};

/// Reads the fields that a file of this version may lack. JSON has null for what is not finite.
void read_optional(const nlohmann::json& stored, job_record& record) {
  const auto loss = stored.value("last_loss", nlohmann::json(0));
  record.last_loss = loss.is_null() ? std::nan("") : loss.get<double>();
  record.checkpoint_step = stored.value("checkpoint_step", record.checkpoint_step);
}

template <class Record>
Record read_record(const fs::path& file) {
  try {
    // Arguments, variables and sources need not be UTF-8, which JSON would demand.
    const nlohmann::json stored =
        std::is_same_v<Record, python_program>
            ? nlohmann::json::from_cbor(std::ifstream(file, std::ios::binary))
            : nlohmann::json::parse(std::ifstream(file));
    if (const int version = stored.at("version"); version != state_version)
      throw input_error(
          fmt::format("{} has format version {}; it needs a later troupe", file.string(), version));
    auto record = stored.get<Record>();
    if constexpr (std::is_same_v<Record, job_record>) {
      read_optional(stored, record);
      if (stored.value("python", false) && !record.ended)
        record.python = std::make_shared<python_program>(
            read_record<python_program>(fs::path(file).replace_extension("python")));
    }
    return record;
  } catch (const nlohmann::json::exception& error) {
    throw damaged_record(fmt::format("{} is damaged ({})", file.string(), error.what()));
  }
}

void write_record(const fs::path& file, nlohmann::json record) {
  record["version"] = state_version;
  write_durably(file, record.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

} // namespace

state_folder::state_folder(const fs::path& path) : path_(fs::absolute(path)) {
  try {
    fs::create_directories(path_ / "jobs");
    lock_ = unique_fd(::open((path_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!lock_)
      throw_errno("lock");
  } catch (const std::system_error& error) {
    throw input_error(
        fmt::format("cannot keep state in {}: {}", path.string(), error.code().message()));
  }
  if (!try_lock(lock_))
    throw input_error(fmt::format("another supervisor keeps its state in {}", path.string()));
}

std::optional<cluster_record> state_folder::read_cluster(const complaint_sink& complain) const {
  const auto file = path_ / "cluster.json";
  const auto copy = path_ / cluster_copy_name;
  try {
    if (fs::exists(file))
      return read_record<cluster_record>(file);
  } catch (const damaged_record& error) {
    if (!fs::exists(copy))
      throw input_error(std::string(error.what()) + "; if you move it away, running jobs lose " +
                        "their workers, and go back to their checkpoints");
    complain(std::string(error.what()) + "; going on with its copy");
  }
  return fs::exists(copy) ? std::optional(read_record<cluster_record>(copy)) : std::nullopt;
}

std::vector<job_record> state_folder::read_jobs(const complaint_sink& complain) const {
  std::vector<job_record> jobs;
  for (const auto& entry : fs::directory_iterator(path_ / "jobs")) {
    try {
      if (entry.path().extension() == ".json")
        jobs.push_back(read_record<job_record>(entry.path()));
    } catch (const damaged_record& error) {
      complain(std::string(error.what()) + "; that job is not adopted, and `run --resume` goes " +
               "on from its checkpoint");
    }
  }
  for (auto& job : jobs) {
    auto& known = job.membership;
    for (const auto worker : notes(job.id, "gone"))
      std::erase_if(known.members, [&](const auto& each) { return each.terms.worker == worker; });
    for (const auto generation : notes(job.id, "generation")) {
      known.generation = std::max(known.generation, generation);
      known.intact = false;
    }
  }
  std::ranges::sort(jobs, {}, &job_record::id);
  return jobs;
}

// Without it no job can be adopted, so it is kept twice.
void state_folder::store(const cluster_record& record) const {
  write_record(path_ / "cluster.json", record);
  write_record(path_ / cluster_copy_name, record);
}

void state_folder::store(const job_record& record) const {
  nlohmann::json stored = record;
  stored["last_loss"] = record.last_loss;
  stored["checkpoint_step"] = record.checkpoint_step;
  stored["python"] = record.python != nullptr;
  const auto program_file = job_file(record.id, "python");
  if (record.python && !record.ended && !fs::exists(program_file)) {
    nlohmann::json program = *record.python;
    program["version"] = state_version;
    std::string bytes;
    nlohmann::json::to_cbor(program, bytes);
    publish_file(program_file, bytes, true);
  }
  write_record(job_file(record.id), std::move(stored));
  if (record.ended)
    fs::remove(program_file);
  remove_notes(record.id);
}

void state_folder::amend(const job_record& record) const {
  const auto note = [&](const char* kind, int64_t number) {
    if (!std::ofstream(path_ / "jobs" / fmt::format("{}.{}.{}", record.id, kind, number)))
      throw std::runtime_error("no room for a note");
  };
  const auto id_of = [](const membership_record::entry& each) { return each.terms.worker; };
  try {
    for (const auto& old : read_record<job_record>(job_file(record.id)).membership.members)
      if (std::ranges::count(record.membership.members, id_of(old), id_of) == 0)
        note("gone", id_of(old));
    note("generation", record.membership.generation);
  } catch (const std::exception&) {
    remove(record.id); // As it is, it could revive an evicted worker.
  }
}

std::vector<int64_t> state_folder::notes(job_id job, const char* kind) const {
  std::vector<int64_t> numbers;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path_ / "jobs", ignored))
    if (entry.path().stem() == fmt::format("{}.{}", job, kind))
      numbers.push_back(std::strtoll(entry.path().extension().c_str() + 1, nullptr, 10));
  return numbers;
}

void state_folder::remove_notes(job_id job) const {
  std::error_code ignored;
  for (const char* kind : {"gone", "generation"})
    for (const auto number : notes(job, kind))
      fs::remove(path_ / "jobs" / fmt::format("{}.{}.{}", job, kind, number), ignored);
}

void state_folder::remove(job_id job) const {
  std::error_code ignored;
  for (const char* extension : {"json", "python"})
    fs::remove(job_file(job, extension), ignored);
  remove_notes(job);
}

fs::path state_folder::job_file(job_id job, const char* extension) const {
  return path_ / "jobs" / fmt::format("{}.{}", job, extension);
}

} // namespace troupe
