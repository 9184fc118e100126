#pragma once

// The entry points of a program that links troupe. Register its models and functions first.

namespace troupe {

/// All that a `main` needs. In a worker, this serves. Otherwise the program acts as the `troupe`
/// command, with itself as the default of `job.program`. Returns the exit status.
int run_program(int argc, char** argv);

/// Registers the models that ship with troupe. Calling it again does nothing.
void register_builtin_models();

/// Serves as a worker. An agent starts such a program, and ends it.
int run_worker();

/// For a program that is both driver and worker: in a worker, this serves and never returns.
void serve_if_worker();

} // namespace troupe
