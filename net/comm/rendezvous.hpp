#pragma once

#include <memory>
#include <string>

namespace troupe {

/// Small values that the members of one generation exchange in order to connect.
/// Any thread may call it, also after the generation has ended.
class rendezvous {
public:
  virtual ~rendezvous() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;

  /// Waits until a member has put `key`. Throws `interrupted` once the generation is aborted.
  virtual std::string get(const std::string& key) = 0;
};

/// A share of the keys, for a second set of connections in one generation.
class prefixed_keys final : public rendezvous {
public:
  prefixed_keys(std::shared_ptr<rendezvous> keys, const std::string& name)
      : keys_(std::move(keys)), prefix_(name + "/") {}

  void put(const std::string& key, const std::string& value) override {
    keys_->put(prefix_ + key, value);
  }
  std::string get(const std::string& key) override { return keys_->get(prefix_ + key); }

private:
  std::shared_ptr<rendezvous> keys_;
  std::string prefix_;
};

} // namespace troupe
