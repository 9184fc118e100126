#pragma once

#include "actors/state/status.hpp"

#include <string>

namespace troupe {

/// `step 420/1000  loss 0.3121  52,000 samples/s  12 s left`, without what is not known yet.
std::string progress_line(const job_progress& progress);

/// The same behind a bar, in fewer than `width` columns: what does not fit is left out.
std::string progress_bar(const job_progress& progress, size_t width);

/// `420/1000`, or `420` while the length is not known.
std::string step_text(const job_progress& progress);

/// `0.25 ms`, `12.5 ms`, `3.20 s`: three digits, for a step or a part of one.
std::string step_time_text(double seconds);

/// `12 s`, `3 min 20 s`, `4.5 days`.
std::string time_text(double seconds);

/// `210 MB`, `1.25 GB`.
std::string bytes_text(int64_t bytes);

/// A loss to four digits.
std::string loss_text(double loss);

/// A job's reason, without the last lines that follow a script's failure.
std::string reason_line(const job_status& job);

} // namespace troupe
