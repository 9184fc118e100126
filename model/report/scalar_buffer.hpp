#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace troupe {

/// Collects what `report_scalar` is given. Any thread may call it.
class scalar_buffer {
public:
  static constexpr size_t most_names = 64;
  static constexpr size_t longest_name = 100;

  /// The one that `report_scalar` writes to.
  static scalar_buffer& of_this_process();

  /// Throws `std::invalid_argument` past the limits.
  void report(const std::string& name, double value);

  /// For a group's worker, once: values then go to `sink`, and not in here.
  void divert(std::function<void(const std::string&, double)> sink);

  /// Keeps, or forgets, what was reported since the last call of either.
  void commit();
  void undo();

  /// The means of what was committed since the last call.
  std::map<std::string, double> take();

  /// The same for what is neither committed nor undone.
  std::map<std::string, double> take_open();

  /// Forgets the names too, for the next job.
  void clear();

private:
  struct sum {
    double total = 0;
    int64_t count = 0;
  };

  struct series {
    sum open;
    sum committed;
  };

  std::map<std::string, double> take(sum series::* which);

  std::function<void(const std::string&, double)> sink_;
  std::mutex mutex_;
  std::map<std::string, series> series_;
};

} // namespace troupe
