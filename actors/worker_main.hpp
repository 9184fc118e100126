#pragma once

namespace troupe {

/// The whole `main` of a worker program, once it has registered its models. An agent starts it.
int run_worker();

} // namespace troupe
