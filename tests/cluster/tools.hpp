#pragma once

#include "tests/support/test_cluster.hpp"

#include <iostream>
#include <unistd.h>

namespace troupe::testing {

/// The path of one of the system's programs; empty if it is not installed.
inline std::string tool(const std::string& name) {
  for (const std::string folder : {"/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/"})
    if (::access((folder + name).c_str(), X_OK) == 0)
      return folder + name;
  return {};
}

/// Runs a program that must succeed.
inline void must_succeed(const arguments& argv, std::string_view input = "") {
  child_process program({.argv = argv});
  program.type(input);
  program.close_input();
  if (program.wait() != 0)
    throw std::runtime_error(program.transcript());
}

/// CTest shows a test that prints this as skipped, and bin/test repeats the line.
inline void skip(const std::string& reason) {
  std::cout << "SKIPPED: " << reason << '\n';
}

} // namespace troupe::testing
