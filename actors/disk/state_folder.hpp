#pragma once

#include "actors/state/membership_record.hpp"
#include "base/unique_fd.hpp"
#include "config/python_program.hpp"
#include "config/setting.hpp"

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

struct cluster_record {
  std::string cluster;
  uint16_t port = 0;
  job_id next_job = 1;
  worker_id next_worker = 1; ///< No worker has this id or a later one.
};

struct job_record {
  job_id id = 0;
  setting_list settings;
  std::string out;
  int full_size = 1;
  membership_record membership;
  bool ended = false;
  int64_t last_step = 0; ///< Once it has ended, as are the next three.
  int64_t total_steps = 0;
  double last_loss = 0;
  int64_t checkpoint_step = -1;
  /// Null unless it is a Python job. It has a private file of its own, until the job has ended.
  std::shared_ptr<const python_program> python;
};

/// A supervisor's `--state`, locked against a second one. Several threads may store at once, each
/// its own record. Reading throws `input_error`, and storing `std::system_error`.
class state_folder {
public:
  explicit state_folder(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  using complaint_sink = std::function<void(const std::string&)>;

  /// These two tell of damaged records that can be done without.
  std::optional<cluster_record> read_cluster(const complaint_sink& complain) const;
  std::vector<job_record> read_jobs(const complaint_sink& complain) const;

  void store(const cluster_record& record) const;
  void store(const job_record& record) const;
  /// For when that fails, as on a full disk: the old record stays, and empty files say which of its
  /// workers are gone and how far the generations have come. Failing that too, it is removed.
  void amend(const job_record& record) const;
  void remove(job_id job) const;

private:
  std::filesystem::path job_file(job_id job, const char* extension = "json") const;
  /// Returns the numbers of a job's notes of one `kind`, which `amend` has made.
  std::vector<int64_t> notes(job_id job, const char* kind) const;
  void remove_notes(job_id job) const;

  std::filesystem::path path_;
  unique_fd lock_;
};

} // namespace troupe
