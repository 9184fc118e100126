#pragma once

#include "actors/client/last_job.hpp"
#include "actors/services.hpp"
#include "base/home.hpp"
#include "net/supervisor_record.hpp"

namespace troupe {

/// A supervisor in this process that other commands can find.
class hosted_supervisor : public supervisor_service {
public:
  hosted_supervisor(const endpoint& listen, const cluster_settings& settings, notice_sink notice,
                    const std::filesystem::path& state = {})
      : supervisor_service(listen, settings, std::move(notice), state) {
    raise_file_limit();
    forget_last_job();
  }

private:
  supervisor_record record_{troupe_home(), address()};
};

} // namespace troupe
