#include "base/unique_fd.hpp"
#include "tests/data/file_bytes.hpp"
#include "tests/model/crew.hpp"
#include "tests/support/processes.hpp"
#include "troupe/program.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

namespace troupe::testing {
namespace {

/// A job on a file of zeros that is just large enough to be used where it lies.
struct job_on_disk {
  static constexpr int64_t rows = 1024;
  static constexpr int64_t row_bytes = 65536;
  static constexpr int64_t batch = 16;

  job_on_disk() {
    std::filesystem::resize_file(samples, std::filesystem::file_size(samples) + rows * row_bytes);
    register_builtin_models();
  }

  std::unique_ptr<trainer> make_trainer(int full_size) const {
    trainer_options options{
        .job =
            parse_job({parse_override("job.model=mlp"), parse_override("model.hidden=1"),
                       parse_override("model.classes=2"), parse_override("model.standardize=false"),
                       parse_override("job.shuffle=false"),
                       parse_override("job.batch=" + std::to_string(batch))}),
        .full_size = full_size};
    options.job.data = {.train = samples, .train_labels = labels};
    decoded_data files;
    options.decoded = files.add(options.job.data);
    // Its checksum has read it all.
    ::fdatasync(file.get());
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    return std::make_unique<trainer>(options);
  }

  /// Whether the middle of each of that step's samples is in memory.
  bool is_cached(int64_t step) const {
    for (auto row = step * batch; row < (step + 1) * batch; ++row) {
      void* page =
          ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, file.get(), row * row_bytes + row_bytes / 2);
      unsigned char resident = 0;
      ::mincore(page, 1, &resident);
      ::munmap(page, 1);
      if (resident % 2 == 0)
        return false;
    }
    return true;
  }

  temp_dir dir;
  std::filesystem::path samples = dir.write("x.npy", npy_start("<f4", {rows, row_bytes / 4}));
  std::filesystem::path labels =
      dir.write("y.npy", npy_start("|u1", {rows}) + std::string(rows - 1, 0) + '\1');
  unique_fd file{::open(samples.c_str(), O_RDONLY | O_CLOEXEC)};
};

bool temporary_files_are_on_disk(boost::unit_test::test_unit_id) {
  struct statfs found{};
  return ::statfs(std::filesystem::temp_directory_path().c_str(), &found) == 0 &&
         found.f_type != TMPFS_MAGIC && ::sysconf(_SC_PAGESIZE) < job_on_disk::row_bytes;
}

} // namespace

BOOST_FIXTURE_TEST_CASE(a_step_has_the_disk_read_the_samples_of_the_next, job_on_disk,
                        *boost::unit_test::precondition(temporary_files_are_on_disk)) {
  const crew team(*this, 2);
  team.train(9);
  BOOST_REQUIRE(!is_cached(10));
  team.train(10);
  BOOST_CHECK_NO_THROW(wait_until("the next step's samples", [&] { return is_cached(10); }));
  BOOST_TEST(!is_cached(11));
}

} // namespace troupe::testing
