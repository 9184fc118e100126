#pragma once

// libtorch contains Gloo but ships none of its headers, though ProcessGroupGloo.hpp includes five.
// The build points them here. These declarations only let that header parse: no object of these
// types is made, and none of their members is called, outside libtorch.

#include <chrono>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
namespace gloo {

class Context {
public:
  void setTimeout(std::chrono::milliseconds);
};

namespace rendezvous {
class Store {
public:
  virtual ~Store();
  virtual void set(const std::string&, const std::vector<char>&) = 0;
  virtual std::vector<char> get(const std::string&) = 0;
  virtual void wait(const std::vector<std::string>&) = 0;
  virtual void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) = 0;
};
} // namespace rendezvous

namespace transport {
class Device;
class UnboundBuffer;
} // namespace transport

} // namespace gloo
// NOLINTEND(readability-identifier-naming)
