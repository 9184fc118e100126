#pragma once

// The entry points of a program that links troupe. Register its models and functions first.

namespace troupe {

/// Serves as a worker. An agent starts such a program, and ends it.
int run_worker();

/// For a program that is both driver and worker: in a worker, this serves and never returns.
void serve_if_worker();

} // namespace troupe
