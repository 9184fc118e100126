#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

/// What must hold for any bytes at all, for the fuzzer and for the tests that damage files.
namespace troupe::testing {

inline constexpr std::array reader_names = {"csv",    "npy",         "idx",     "text",
                                            "tokens", "safetensors", "manifest"};

/// Small good files of every kind that `reader` knows.
std::vector<std::string> seeds_for(std::string_view reader);

/// Whether `reader` accepts `bytes`. Throws unless it either refuses them in one printable line,
/// or gives a result that is consistent.
bool check_reader(std::string_view reader, const std::string& bytes);

} // namespace troupe::testing
