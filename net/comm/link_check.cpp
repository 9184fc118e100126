#include "net/comm/link_check.hpp"

#include "base/scope_exit.hpp"
#include "base/sleep.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

namespace troupe {
namespace {

/// Large enough that NCCL spreads it over all its channels, and so over all links.
constexpr int64_t trial_bytes = int64_t{4} << 20;

/// From best to worst.
enum class trial_result { passed, failed, failed_locally };

/// After a peer's error a member may still meet its own, which alone can show that the fault is
/// local.
constexpr std::chrono::seconds time_for_own_error{1};

class link_checker {
public:
  link_checker(const communicator_options& own, const std::vector<int>& starts,
               const std::shared_ptr<rendezvous>& keys, std::stop_token aborted,
               std::chrono::milliseconds patience)
      : own_(own), starts_(starts), keys_(std::make_shared<prefixed_keys>(keys, "link check")),
        aborted_(std::move(aborted)), patience_(patience),
        unit_(static_cast<int>(std::ranges::upper_bound(starts, own.rank) - starts.begin()) - 1) {}

  /// How much speaks against this member's unit.
  int score() {
    // Failing alone outweighs failing with both neighbours. A local error only breaks a tie.
    int points = fails({unit_}) ? 6 : 0;
    // A pair is named by its first unit. All take the even pairs first, so that none waits long.
    std::vector<int> pairs{(unit_ + units() - 1) % units(), unit_};
    std::ranges::sort(pairs, {}, [](int first) { return std::pair(first % 2, first); });
    for (const int first : std::span(pairs).first(std::min(units() - 1, 2)))
      points += fails({first, (first + 1) % units()}) ? 2 : 0;
    return points + (failed_locally_ ? 1 : 0);
  }

  /// Throws on all members unless every unit's score is 0.
  void judge(int score) const {
    if (own_.rank == starts_[unit_])
      keys_->put("score " + std::to_string(unit_), fmt::format("{} {}", score, problem_));
    if (own_.rank == 0)
      keys_->put("verdict", verdict());
    if (const auto found = keys_->get("verdict"); !found.empty())
      throw communication_error("a check of the links failed:" + found.substr(found.find(' ')),
                                std::stoi(found));
  }

private:
  int units() const { return static_cast<int>(starts_.size()); }

  /// The suspect, which is -1 if all units fared alike, and its problem. Empty if all is well.
  std::string verdict() const {
    std::vector<std::string> scores(starts_.size());
    for (int unit = 0; unit < units(); ++unit)
      scores[unit] = keys_->get("score " + std::to_string(unit));
    const auto points = [](const std::string& score) { return std::stoi(score); };
    const auto [best, worst] = std::ranges::minmax_element(scores, {}, points);
    if (points(*worst) == 0)
      return "";
    const int suspect = points(*best) == points(*worst) ? -1 : starts_[worst - scores.begin()];
    return std::to_string(suspect) + worst->substr(worst->find(' '));
  }

  std::vector<int> ranks_of(const std::vector<int>& among) const {
    std::vector<int> ranks;
    for (const int unit : among)
      for (int rank = starts_[unit]; rank < (unit + 1 < units() ? starts_[unit + 1] : own_.size);
           ++rank)
        ranks.push_back(rank);
    return ranks;
  }

  bool fails(const std::vector<int>& among) {
    const auto ranks = ranks_of(among);
    const auto keys = std::make_shared<prefixed_keys>(keys_, fmt::to_string(fmt::join(among, "+")));
    const auto exchange = [&](const std::string& topic, trial_result own) {
      keys->put(topic + std::to_string(own_.rank), std::to_string(static_cast<int>(own)));
      std::vector<trial_result> all;
      all.reserve(ranks.size());
      for (const int rank : ranks)
        all.push_back(
            static_cast<trial_result>(std::stoi(keys->get(topic + std::to_string(rank)))));
      return all;
    };
    auto options = own_;
    options.rank = static_cast<int>(std::ranges::find(ranks, own_.rank) - ranks.begin());
    options.size = static_cast<int>(ranks.size());
    const auto world = make_communicator(options);
    const scope_exit afterwards([&] { world->close(); });
    // No clock starts until all are here, and nobody hangs up on a peer that is still at work.
    exchange("ready ", trial_result::passed);
    // One member's error ends the try for all, or the others would wait out their time.
    const std::jthread listener([&](const std::stop_token& done) {
      try {
        keys->get("over");
        sleep_unless_stopped(done, time_for_own_error);
        world->abort();
      } catch (const interrupted&) {
        return;
      }
    });
    const auto end_try = [&] { keys->put("over", ""); };
    const scope_exit at_the_latest(end_try);
    const auto own = attempt(*world, keys);
    if (own != trial_result::passed)
      end_try();
    const auto results = exchange("result ", own);
    const auto mine = ranks_of({unit_});
    for (size_t at = 0; at < ranks.size(); ++at)
      failed_locally_ = failed_locally_ || (results[at] == trial_result::failed_locally &&
                                            std::ranges::count(mine, ranks[at]) > 0);
    return std::ranges::max(results) != trial_result::passed;
  }

  trial_result attempt(communicator& world, const std::shared_ptr<rendezvous>& keys) {
    const std::stop_callback end_early(aborted_, [&] { world.abort(); });
    const std::jthread timer([&](const std::stop_token& done) {
      if (sleep_unless_stopped(done, patience_))
        world.abort();
    });
    try {
      world.connect(keys);
      world.start_all_reduce(host_buffer(std::vector<uint8_t>(trial_bytes), data_type::uint8));
      world.wait();
      return trial_result::passed;
    } catch (const interrupted&) {
      return trial_result::failed;
    } catch (const communication_error& error) {
      problem_ = error.what();
      return error.suspect() == world.rank() ? trial_result::failed_locally : trial_result::failed;
    }
  }

  communicator_options own_;
  std::vector<int> starts_;
  std::shared_ptr<rendezvous> keys_;
  std::stop_token aborted_;
  std::chrono::milliseconds patience_;
  int unit_;
  bool failed_locally_ = false;
  std::string problem_ = "a collective did not end";
};

} // namespace

void check_links(const communicator_options& own, const std::vector<int>& unit_starts,
                 const std::shared_ptr<rendezvous>& keys, const std::stop_token& aborted,
                 std::chrono::milliseconds patience) {
  link_checker checker(own, unit_starts, keys, aborted, patience);
  checker.judge(checker.score());
}

} // namespace troupe
