#include "tests/model/crew.hpp"
#include "tests/model/heap.hpp"
#include "tests/model/tensor_values.hpp"

#include <random>

namespace troupe::testing {

struct saved_job : toy_job {
  file_bytes state_at(int64_t step) const {
    const crew team(*this, 2);
    team.train(step);
    return team[1].export_state();
  }
};

BOOST_FIXTURE_TEST_SUITE(saved_states, saved_job)

BOOST_AUTO_TEST_CASE(the_model_file_has_pytorchs_names_and_a_tied_tensor_under_each) {
  const auto file = make_trainer()->export_model();
  const auto header = nlohmann::json::parse(safetensors_json(file));
  BOOST_TEST(header.at("__metadata__").dump() == R"({"format":"pt"})");
  BOOST_TEST(header.at("fc2.weight").at("shape").dump() == "[10,16]");
  BOOST_TEST(safetensors_json(file).size() % 8 == 0U);
  const auto tensors = read_safetensors(file);
  BOOST_TEST(tensors.size() == 11U);
  BOOST_TEST(tensors.at("tied") == tensors.at("fc1.weight"));
}

BOOST_AUTO_TEST_CASE(resuming_continues_bit_for_bit) {
  for (const auto* change : {"job.model=tangled", "job.model=mixed", "job.model=normed",
                             "optimizer.name=sgd", "optimizer.momentum=0.9"}) {
    const crew team(set(change), 2);
    team[1].import_state(state_at(17));
    BOOST_TEST(team[1].held_step().value() == 17);
    BOOST_TEST((team.final_state() == state_at(50)), change);
  }
}

BOOST_AUTO_TEST_CASE(two_hundred_imports_leave_memory_flat_and_the_next_step_unchanged) {
  const crew team(set("job.model=normed"), 2);
  const auto saved = state_at(9);
  team.train(20);
  const auto before = allocated_bytes();
  for (int round = 0; round < 200; ++round)
    team[round % 2].import_state(saved);
  BOOST_TEST(allocated_bytes() - before < 10 * std::ssize(saved));
  team.train(10);
  BOOST_TEST((team[0].export_state() == state_at(10)));
}

BOOST_AUTO_TEST_CASE(trainers_and_generations_leave_no_memory_behind) {
  set({"job.model=mlp", "model.hidden=2000", "job.steps=1000"});
  crew team(*this, 2);
  const auto regroup = [&](int times) {
    for (int round = 0; round < times; ++round) {
      team.members[round % 2] = make_trainer(2);
      team.train(team.plan().step + 1);
    }
    return allocated_bytes();
  };
  const auto before = regroup(10);
  const auto growth = regroup(50) - before;
  BOOST_TEST(growth < std::ssize(team[0].export_state()));
}

BOOST_AUTO_TEST_CASE(a_longer_job_or_another_rate_may_resume) {
  const auto saved = state_at(50);
  const crew team(set({"job.steps=60", "optimizer.lr=0.5"}), 3);
  team[0].import_state(saved);
  BOOST_TEST(team.train().size() == 10U);
}

BOOST_AUTO_TEST_CASE(the_state_of_another_job_is_refused_with_the_difference) {
  set({"job.model=mlp", "model.hidden=8"});
  const auto saved = state_at(5);
  const auto check_bad = [&](const std::string& change, const std::string& words) {
    const auto member = set(change).make_trainer();
    settings.pop_back();
    check_refused([&] { member->import_state(saved); }, {words});
    BOOST_TEST(!member->held_step().has_value());
  };
  check_bad("model.hidden=9", "model.hidden is 8 there, but 9 here");
  check_bad("model.dropout=0.10", "model.dropout is 0 there, but 0.1 here");
  check_bad("job.exact=true", "job.exact is false there, but true, with 8 shards here");
  check_bad("optimizer.name=sgd", "optimizer.name is adamw there, but sgd");
  check_bad("job.batch=8", "job.batch is 16 there, but 8 here");
  check_bad("job.seed=3", "job.seed is 0 there, but 3 here");
  check_bad("job.steps=4", "is at step 5, but this job ends at step 4");
  train.labels[0] = train.labels[0] == 0 ? 1 : 0;
  check_bad("job.seed=0", "data.train-labels is 101 values with CRC");
}

BOOST_AUTO_TEST_CASE(a_cut_anywhere_or_another_format_is_refused_and_changes_nothing) {
  const auto saved = state_at(5);
  const auto before = state_at(2);
  const auto member = make_trainer();
  member->import_state(before);
  std::mt19937 random(23);
  for (int round = 0; round < 400; ++round) {
    const auto at = random() % (round % 2 == 0 ? safetensors_json(saved).size() : saved.size());
    check_refused([&] { member->import_state(saved.substr(0, at)); }, {"truncated"});
  }
  check_refused([&] { member->import_state(""); }, {"truncated"});
  check_refused([&] { member->import_state(member->export_model()); }, {"not a saved training"});
  auto newer = saved;
  newer.replace(newer.find(R"("troupe_state":"2")"), 18, R"("troupe_state":"3")");
  check_refused([&] { member->import_state(newer); }, {"has format 3"});
  BOOST_TEST((member->export_state() == before));
}

BOOST_AUTO_TEST_SUITE_END()

} // namespace troupe::testing
